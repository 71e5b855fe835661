"""Sums over the risk set of each event time, and their transpose. Importing this imports Numba.

A row is at risk at the event times of its stratum within `(entry, time]`. With those times in
order, that is an interval. A sum over each risk set is then a scan from the last time to the first
or, with late entry, a pass down a segment tree. Neither subtracts, so no digits are lost.
"""

import numpy as np

from minrisk.runtime.arrays import Array
from minrisk.runtime.native import compiled_fused


class RiskSets:
    """Each of the `count` event times has two nodes: for the rows that survive, and that fail.

    The first `count` nodes are of the first kind, the next of the second, and others the tree's.
    """

    def __init__(self, entry: Array, time: Array, strata: Array, fails: Array) -> None:
        self.rows = len(time)
        # Ranks among the event times, and then with the strata one after another.
        distinct, last = np.unique(time, return_inverse=True)
        is_event: Array = np.bincount(last[fails], minlength=len(distinct)) > 0
        times, last = distinct[is_event], np.cumsum(is_event)[last]
        first, keys = np.searchsorted(times, entry, "right"), np.arange(1, len(times) + 1)
        if strata.any():
            base = strata.astype(np.int64) * (len(times) + 1)
            keys = np.unique((base + last)[fails])
            first, last = (np.searchsorted(keys, base + end, "right") for end in (first, last))
        self.count = count = len(keys)
        self.strata, self.times = keys // (len(times) + 1), times[keys % (len(times) + 1) - 1]
        self.failing = np.flatnonzero(fails)
        self.place = last[self.failing] - 1
        # Risk sets are connected if they share a row. Only differences within those matter.
        spans = first < last
        ends = first[spans] + 1, last[spans]
        opened, closed = (np.bincount(end, minlength=count + 1) for end in ends)
        is_start = np.cumsum(opened - closed)[:count] == 0
        # They are numbered from 1, and a row that is never at risk has 0.
        self.components = np.where(spans, np.append(np.cumsum(is_start), 0)[first], 0)
        survivors = np.flatnonzero(first < (last := last - fails))
        if is_start[first[survivors]].all():
            nodes, earlier = last[survivors] - 1, np.flatnonzero(~is_start[1:])[::-1]
            self.size, parents, children = 2 * count, earlier + 1, earlier
        else:
            survivors, nodes, parents, children = _segment_tree(first, last, survivors, count)
            self.size = 3 * count
        self._links = np.append(survivors, self.failing), np.append(nodes, count + self.place)
        self._down = parents.copy(), children.copy()
        self._up = children[::-1].copy(), parents[::-1].copy()

    def sums(self, values: Array, *, largest: bool = False) -> tuple[Array, Array]:
        """For each event time, over the rows that survive it and over those that fail at it."""
        nodes = np.full((self.size, values.shape[1]), -np.inf if largest else 0.0)
        _accumulate(np.ascontiguousarray(values), *self._links, nodes, largest)
        _accumulate(nodes, *self._down, nodes, largest)
        return nodes[: self.count], nodes[self.count : 2 * self.count]

    def spread(self, surviving: Array, failing: Array, *, largest: bool = False) -> Array:
        """For each row, the sum over the event times that it survives, and at which it fails."""
        shape = surviving.shape[1]
        nodes, rows = (np.zeros((size, shape)) for size in (self.size, self.rows))
        if largest:
            nodes[:] = rows[:] = -np.inf
        nodes[: self.count], nodes[self.count : 2 * self.count] = surviving, failing
        _accumulate(nodes, *self._up, nodes, largest)
        _accumulate(nodes, *self._links[::-1], rows, largest)
        return rows

    def centred(self, values: Array, weights: Array) -> Array:
        """Less their weighted mean in each connected set of rows."""
        weights = weights * (self.components > 0)
        totals = np.maximum(np.bincount(self.components, weights), 1e-300)
        if len(totals) == 2:
            return np.asarray(values - weights @ values / totals[1])
        sums, weighted = np.zeros((len(totals), values.shape[1])), weights[:, None] * values
        _accumulate(
            np.ascontiguousarray(weighted), np.arange(self.rows), self.components, sums, False
        )
        return np.asarray(values - (sums / totals[:, None])[self.components])


def _segment_tree(first: Array, last: Array, rows: Array, count: int) -> tuple[Array, ...]:
    """Rows with the nodes that cover their intervals, and the tree's edges from the root down."""

    def node(heap: Array) -> Array:
        return np.where(heap >= count, heap - count, 2 * count + heap)

    low, high, found = first[rows] + count, last[rows] + count, []
    while len(rows):
        at_low, at_high = low % 2 == 1, high % 2 == 1
        found += [(rows[at_low], low[at_low]), (rows[at_high], high[at_high] - 1)]
        low, high = (low + 1) // 2, high // 2
        rows, low, high = rows[low < high], low[low < high], high[low < high]
    rows, covering = map(np.concatenate, zip(*found, strict=True))
    order, children = np.argsort(rows, kind="stable"), np.arange(2, 2 * count)
    return rows[order], node(covering[order]), node(children // 2), node(children)


@compiled_fused
def _accumulate(source: Array, sources: Array, targets: Array, out: Array, largest: bool) -> None:
    """`out[targets] += source[sources]`, one after another. The two may be the same array."""
    if largest:
        for m in range(len(sources)):
            out[targets[m], 0] = max(out[targets[m], 0], source[sources[m], 0])
    elif out.shape[1] == 1:
        for m in range(len(sources)):
            out[targets[m], 0] += source[sources[m], 0]
    else:
        for m in range(len(sources)):
            one, other = out[targets[m]], source[sources[m]]
            for j in range(len(one)):
                one[j] += other[j]


@compiled_fused
def efron_means(surviving: Array, failing: Array, ties: Array, out: Array) -> None:
    """Means over `g = 1, 1 − 1/d, … 1/d` for `d` ties, with `s = surviving + g·failing`.

    The rows of `out` get those of `log(s/g)`, `1/s`, `g/s`, `1/s²`, `g/s²` and `g²/s²`. The first
    is exponentiated where there are no ties, so that the caller can take all logarithms at once.
    """
    for k in range(len(ties)):
        logs = a = b = c = d = e = 0.0
        for tie in range(ties[k]):
            g = (ties[k] - tie) / ties[k]
            inverse = 1 / (surviving[k] + g * failing[k])
            logs += np.log(g * inverse) if ties[k] > 1 else 0.0
            a, b, c = a + inverse, b + g * inverse, c + inverse * inverse
            d, e = d + g * inverse * inverse, e + (g * inverse) ** 2
        share = 1 / ties[k]
        out[0, k] = np.exp(-logs * share) if ties[k] > 1 else surviving[k] + failing[k]
        out[1, k], out[2, k], out[3, k] = a * share, b * share, c * share
        out[4, k], out[5, k] = d * share, e * share
