"""The fast path of permutation sampling for a network's Shapley values. It imports Numba.

A walk turns a background row into the explained row, one column at a time. Column `j` changes the
first layer's pre-activations by `(xⱼ − bⱼ) Wⱼ`, so only the later layers have to be computed again.
They are replayed natively, in float32. `shapley.sampled_shapley` is the plain definition.
The estimator is that of Castro, Gómez and Tejada (2009).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from minrisk import autodiff as ad
from minrisk.analysis.explanation.players import Players
from minrisk.autodiff.replay.call import allocate
from minrisk.autodiff.replay.record import record
from minrisk.autodiff.replay.tape import Tape
from minrisk.hypotheses import Parameters
from minrisk.hypotheses.expansion import BasisExpansion, Contrasts, pair_key
from minrisk.model import Model
from minrisk.runtime.arrays import Array, Matrix, as_dense
from minrisk.runtime.native import compiled_fused
from minrisk.runtime.threads import ThreadPool
from minrisk.solvers.descent.batches import expand

# So many points are scored at a time, and so many of the columns' pre-activations are cached.
BATCH_POINTS, CACHED_UNITS = 1024, 2**21
# The owner of an input whose column is no player.
NULL_PLAYER = -2


@dataclass(frozen=True)
class PermutationSampler:
    """The first layer's `inputs` in the rows and the background (`reference`), and their `owners`.

    An input of a pair has the owner -1, and its two columns in `pairs`. `mixed[a, b]` has its
    value by background row, row and input, where the first column is the row's if `a` is 1, and
    the second if `b` is. Columns go by their position among the players, and only the `kept`
    inputs are held, since the others are 0 throughout.
    """

    inputs: Array
    reference: Array
    owners: Array
    pairs: Array
    mixed: Array
    kept: Array
    activation: Callable[[ad.Node], ad.Node]

    @classmethod
    def of(
        cls, model: Model, X: Matrix, background: Matrix, players: Players
    ) -> PermutationSampler:
        hypothesis, sources = model.hypothesis, players.places(model.encoding.features.sources)
        owners, layers = sources[hypothesis.sources(X.shape[1])], hypothesis.hidden_layers()
        owners[owners < 0] = NULL_PLAYER
        assert layers is not None
        pairs, mixed = list[Array](), [np.empty((2, 2, background.shape[0], X.shape[0], 0))]
        if (expansion := hypothesis.expansion) and (contrasts := expansion.contrasts):
            is_contrast = expansion.sources < 0
            mixed.append(_mixed_contrasts(expansion, contrasts, X, background))
            pairs += list(sources[contrasts.columns.T[expansion.sources[is_contrast]]])
            owners[np.flatnonzero(is_contrast)] = -1
        if expansion and (statistics := expansion.statistics):
            binnings, stop = statistics.binnings, len(expansion.sources)
            bins = [np.broadcast_arrays(one(background)[:, None], one(X)) for one in binnings]
            for lookup in statistics.lookups:
                stop += (width := lookup.values.shape[1])
                if len(lookup.places) == 2:
                    firsts, seconds = (bins[place] for place in lookup.places)
                    corners = [[lookup.at(pair_key([a, b])) for b in seconds] for a in firsts]
                    mixed.append(np.array(corners))
                    pairs += [sources[[binnings[k].column for k in lookup.places]]] * width
                    owners[stop - width : stop] = -1
        inputs, is_kept = [hypothesis.inputs(rows) for rows in (X, background)], owners == -1
        for rows in inputs:
            is_kept[rows.indices if sparse.issparse(rows) else rows.any(axis=0)] = True
        kept = np.flatnonzero(is_kept)
        own, others = (as_dense(rows[:, kept], np.float32) for rows in inputs)
        values, columns = np.concatenate(mixed, 4, dtype=np.float32), np.array(pairs, np.int64)
        return cls(own, others, owners[kept], columns.reshape(-1, 2), values, kept, layers[1])

    def marginal_contributions(self, member: Parameters, orders: Array, directions: Array) -> Array:
        """The mean marginal contributions, by row and column."""
        first = np.asarray(member.input_weights[self.kept], np.float32)
        total = np.zeros((len(self.inputs), orders.shape[2]))
        columns, places = self._active_columns(np.asarray(first.any(axis=1)))
        if not len(columns):
            return total
        orders = columns.searchsorted(orders[np.isin(orders, columns)]).reshape(-1, len(columns))

        def parts(rows: Array) -> Array:
            return np.stack([rows[:, at] @ first[at] for at in places], axis=1)

        starts = self.reference @ first + member.input_biases.astype(np.float32)
        reference = parts(self.reference)
        pair_weights = first[self.owners == -1]
        used = np.flatnonzero(pair_weights.any(axis=1))
        of_pairs = used, columns.searchsorted(self.pairs), self.mixed, pair_weights
        batch = max(1, BATCH_POINTS // (len(columns) + 1))
        points, scores, tape = self._record(member, batch * (len(columns) + 1))
        size, serial = max(1, CACHED_UNITS // reference[0].size), ThreadPool()
        for offset in range(0, len(total), size):
            cached = parts(self.inputs[offset : offset + size])
            steps, count = np.zeros(cached.shape[:2]), len(cached) * len(orders)
            for walk in range(0, count, batch):
                stop = min(walk + batch, count)
                _fill_points(
                    points, walk, stop, orders, starts, reference, cached, offset, *of_pairs
                )
                tape.run(serial)
                _accumulate(steps, walk, stop, orders, scores, directions[offset : offset + size])
            total[offset : offset + size, columns] = steps / len(orders)
        return total

    def _active_columns(self, is_used: Array) -> tuple[Array, list[Array]]:
        """The columns that can change the score, and the inputs of each."""
        differs = (np.vstack([self.inputs, self.reference]) != self.reference[0]).any(axis=0)
        moves = np.flatnonzero(is_used & differs & (self.owners >= 0))
        columns = np.union1d(self.owners[moves], self.pairs)
        return columns, [moves[self.owners[moves] == column] for column in columns]

    def _record(self, member: Parameters, count: int) -> tuple[Array, Array, Tape]:
        """Buffers for the first layer's units and the scores, and a tape from one to the other."""
        points = allocate((count, len(member.input_biases)), np.float32)
        units: ad.Node = ad.variable(points)
        for layer in zip(member.weights[1:], member.biases[1:], strict=True):
            weights, bias = (ad.variable(np.array(block, np.float32, order="C")) for block in layer)
            units = self.activation(units) @ weights + bias
        scores = allocate(units.shape, np.float32)
        return points, scores, Tape(record([(units, scores)], np.float32))


def pair_inputs(expansion: BasisExpansion | None) -> int:
    """At most how many of its inputs depend on two columns."""
    if expansion is None:
        return 0
    return len(expansion.all_sources) - int(np.count_nonzero(expansion.sources >= 0))


def _mixed_contrasts(
    expansion: BasisExpansion, contrasts: Contrasts, X: Matrix, background: Matrix
) -> Array:
    is_own = expansion.sources < 0
    ramps = expansion.with_arrays(array[is_own] for array in expansion.arrays)
    ramps = replace(ramps, smooth=int(is_own[: expansion.smooth].sum()))
    terms = contrasts.terms(background)[:, None], contrasts.terms(X)[None]
    mixed = np.empty((2, 2, background.shape[0], X.shape[0], len(ramps.sources)), np.float32)
    for a, b in np.ndindex(2, 2):
        values = contrasts.between(terms[a][:, :, 0], terms[b][:, :, 1])
        inputs = np.empty((values[..., 0].size, len(ramps.sources)), np.float32)
        expand(ramps, values.reshape(len(inputs), -1).astype(np.float32), inputs)
        mixed[a, b] = inputs.reshape(*values.shape[:2], -1)
    return mixed


@compiled_fused
def _fill_points(
    points: Array,
    first: int,
    stop: int,
    orders: Array,
    starts: Array,
    reference: Array,
    cached: Array,
    offset: int,
    used: Array,
    pairs: Array,
    mixed: Array,
    pair_weights: Array,
) -> None:
    """Fill `points` with each walk's pre-activations. Walks go by row, then by permutation."""
    at, switched = 0, np.zeros(orders.shape[1], np.int64)
    for walk in range(first, stop):
        row, order = divmod(walk, len(orders))
        donor = order % len(starts)
        for unit in range(points.shape[1]):
            points[at, unit] = starts[donor, unit]
        switched[:] = 0
        for column in orders[order]:
            before, now = points[at], points[at + 1]
            gained, lost = cached[row, column], reference[donor, column]
            for unit in range(len(now)):
                now[unit] = before[unit] + (gained[unit] - lost[unit])
            for k in used:
                a, b = pairs[k, 0], pairs[k, 1]
                if column in (a, b):
                    next_a, next_b = switched[a] + (a == column), switched[b] + (b == column)
                    step = mixed[next_a, next_b, donor, offset + row, k]
                    step -= mixed[switched[a], switched[b], donor, offset + row, k]
                    # Most ramps are flat at both points.
                    if step != 0:
                        for unit in range(len(now)):
                            now[unit] += step * pair_weights[k, unit]
            switched[column] = 1
            at += 1
        at += 1


@compiled_fused
def _accumulate(
    steps: Array, first: int, stop: int, orders: Array, scores: Array, directions: Array
) -> None:
    """Credit each change of the score along a walk to the column that was switched."""
    at = 0
    for walk in range(first, stop):
        row, order = divmod(walk, len(orders))
        for column in orders[order]:
            for k in range(scores.shape[1]):
                steps[row, column] += directions[row, k] * (scores[at + 1, k] - scores[at, k])
            at += 1
        at += 1
