"""Two-sample tests for drift: how far the columns of new rows have moved from training's.

Numbers are compared by Kuiper's (1960) statistic V = max(F − G) − min(F − G) of their distribution
functions. Levels are compared by the total variation distance ½ Σ|p − q|, with the G-test, which is
the likelihood-ratio test of their counts. Bonferroni's correction covers all columns and tests.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, gammainc, gammaln, xlogy

from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import counted, listing
from minrisk.tables.drift.profile import FIRST_BIN, GAPS, MIN_LEVEL_ROWS, SPECIAL_BIN, Profile
from minrisk.tables.encoding.columns import CATEGORICAL, NUMERIC
from minrisk.tables.encoding.encoding import Encoding
from minrisk.tables.frames.table import Table

# A column has drifted from the first of these shifts on, and gets a warning from the second.
MODERATE_SHIFT, LARGE_SHIFT = 0.1, 0.25
# The chance that any column of rows like training's passes for drifted, at most.
FAMILY_WISE_ERROR = 0.01
MAX_LISTED = 3
# What can shift: the share of gaps, that of the values set apart, the spread of the others, and the
# share of some levels that were too rare to have a place in the profile.
OF_GAPS, OF_SPECIAL_BIN, OF_OTHER_BINS, OF_RARE_LEVELS = range(4)


@dataclass(frozen=True)
class Shifts:
    """The `counts` of some new `rows`, beside a `profile`'s. Those of several batches add up.

    A batch's counts may be scaled up from a sample. `squares` sums the squared weights that this
    gives its rows. `rare` has each category's counts of its levels without a place. Only `watched`
    columns get a warning. `pairs` counts those of rows within a group, if the groups are known.
    """

    encoding: Encoding
    profile: Profile
    watched: Array
    counts: Array
    rare: dict[int, Array]
    rows: int
    squares: float
    pairs: float | None = None
    # From the training rows without their weights, if these have none. They may be like either.
    unweighted: Shifts | None = None

    @classmethod
    def of(
        cls, encoding: Encoding, profile: Profile, watched: Array, sample: Table, rows: int
    ) -> Shifts:
        weight = rows / sample.shape[0]
        counts, rare = profile.count(encoding, sample)
        rare = {j: weight * own for j, own in rare.items()}
        return cls(encoding, profile, watched, weight * counts, rare, rows, weight * rows)

    def __add__(self, later: Shifts) -> Shifts:
        counts, rows = self.counts + later.counts, self.rows + later.rows
        rare = {j: own + later.rare[j] for j, own in self.rare.items()}
        return replace(
            self,
            counts=counts,
            rare=rare,
            rows=rows,
            squares=self.squares + later.squares,
            pairs=self.pairs and later.pairs and self.pairs + later.pairs,
            unweighted=self.unweighted and later.unweighted and self.unweighted + later.unweighted,
        )

    @cached_property
    def _design_effects(self) -> Array:
        if (known := self.profile.clustering) is None:
            return np.ones(len(self.counts))
        groups = self.rows**2 / self.pairs if self.pairs else max(self.rows / known.size, 1)
        now = np.array(self.rows**2 / self.squares)
        return known.design_effects(self.profile.counts.sum(axis=1), now, groups)

    @cached_property
    def measured(self) -> tuple[Array, Array, Array]:
        """For each column: its shift, whether that is beyond chance, and the aspect it is of."""
        old, new = self.profile.counts.astype(np.float64), self.counts * self.rows / self.squares
        old, new = (counts / self._design_effects[:, None] for counts in (old, new))
        is_category, is_date = (self._is_of_kinds(*kinds) for kinds in (CATEGORICAL, ["date"]))
        # For each aspect and column: the size of its shift, and a p-value.
        tests = np.tile([[0.0], [1.0]], (4, 1, len(old)))
        tests[OF_GAPS] = _missing_test(old, new)
        tests[OF_SPECIAL_BIN] = _special_bin_test(old, new, is_category | self._is_of_kinds("text"))
        tests[OF_OTHER_BINS] = _kuiper_test(old, new)
        for j in self.rare:
            tests[OF_RARE_LEVELS, :, j] = self._concentration(j)[1:]
        totals = [len(own) + self.encoding.column(j).unlisted for j, own in self.rare.items()]
        of_levels = _total_variation_test(old[is_category], new[is_category], np.array(totals))
        tests[OF_OTHER_BINS][:, is_category] = of_levels
        # Later rows have later dates.
        tests[OF_SPECIAL_BIN:, :, is_date] = [[0.0], [1.0]]
        sizes, is_significant = tests[:, 0], tests[:, 1] < FAMILY_WISE_ERROR / tests[:, 1].size
        aspects = (sizes + is_significant * (sizes >= MODERATE_SHIFT)).argmax(axis=0)
        chosen = aspects, np.arange(len(old))
        return sizes[chosen], is_significant[chosen], aspects

    def from_size(self, size: float) -> Array:
        """Marks the columns that have shifted this far, and beyond chance."""
        sizes, is_significant, _ = self.measured
        from_both = not self.unweighted or self.unweighted.from_size(min(size, MODERATE_SHIFT))
        return np.asarray(is_significant & (sizes >= size) & from_both)

    def notices(self) -> Iterator[str]:
        if len(large := np.flatnonzero(self.from_size(LARGE_SHIFT) & self.watched)):
            large, names = large[np.argsort(-self.measured[0][large])], self.encoding.inputs.labels
            sentences = [f"In {names[j]!r}, {self.describe(j)}." for j in large[:MAX_LISTED]]
            if rest := len(large[MAX_LISTED:]):
                sentences.append(f"drift lists {counted(rest, 'more column')}.")
            yield f"These rows have drifted from the training rows. {' '.join(sentences)}"

    def describe(self, j: int) -> str:
        """A column's shift in words."""
        aspect, both = self.measured[2][j], np.array([self.counts[j], self.profile.counts[j]])
        is_category = self.encoding.column(j).kind in CATEGORICAL
        k = np.searchsorted(self.encoding.of_kinds(*(CATEGORICAL if is_category else NUMERIC)), j)
        values, noun = _shares(both[:, SPECIAL_BIN:]), "values"
        if aspect == OF_GAPS:
            shares, noun, what = _shares(both)[:, GAPS], "rows", "are missing"
        elif aspect == OF_SPECIAL_BIN and is_category:
            return f"{values[0, 0]:.0%} of the values are levels that training did not have"
        elif self.encoding.column(j).kind == "text":
            shares, noun, what = values[:, 0], "texts", "have many unknown words"
        elif aspect == OF_RARE_LEVELS:
            places, size, _ = self._concentration(j)
            share = self.rare[j][places].sum() / both[0, SPECIAL_BIN:].sum()
            levels = listing((self.encoding.column(j).known[place] for place in places), MAX_LISTED)
            before = f"at most {share - size:.1%} in training"
            return f"{share:.0%} of the values are {levels}, against {before}"
        elif aspect == OF_SPECIAL_BIN:
            shares, what = values[:, 0], f"are {self.profile.modes[k]:.6g}"
        elif is_category:
            place = np.abs(values[0, 2:] - values[1, 2:]).argmax()
            level = self.encoding.column(j).known[self.profile.levels[k, place]]
            shares, what = values[:, 2 + place], f"are {level!r}"
        else:
            shares, what = _most_changed_range(both[:, FIRST_BIN:], self.profile.quantiles[k])
            if not np.isnan(modes := self.profile.modes[k]):
                noun = f"values other than {modes:.6g}"
        return f"{shares[0]:.0%} of the {noun} {what}, against {shares[1]:.0%} in training"

    def _concentration(self, j: int) -> tuple[Array, float, float]:
        """The rare levels that have most surely grown, their share's least growth, and a p-value.

        Each is taken to have had as many training rows as it could. Bonferroni's correction is for
        all sets of that many levels, and for each size of set.
        """
        scale, most = self.rows / self.squares, self.profile.max_unlisted_rows(j)
        before = float(self.profile.counts[j, SPECIAL_BIN:].sum())
        now = self.counts[j, SPECIAL_BIN:].sum()
        places = np.flatnonzero(self.rare[j] * before > most * now)
        if not len(places):
            return places, 0.0, 1.0
        places = places[np.argsort(-self.rare[j][places], kind="stable")]
        sizes, levels = np.arange(1, len(places) + 1), len(self.rare[j])
        old, new = most * sizes, self.rare[j][places].cumsum()
        old, new = np.c_[old, before - old], np.c_[new, np.fmax(now - new, 0)]
        # Chernoff's bound on each chance, whose logarithm does not underflow.
        log_tests = _log_binomial(levels, sizes) + np.log(sizes * (sizes + 1))
        logs = log_tests - _log_likelihood_ratio(old, scale * new) / self._design_effects[j]
        best = int(logs.argmin())
        growth = new[best, 0] / now - old[best, 0] / before
        return places[: best + 1], growth, np.exp(min(logs[best], 0.0))

    def _is_of_kinds(self, *kinds: str) -> Array:
        return np.isin(np.arange(len(self.counts)), self.encoding.of_kinds(*kinds))


def _shares(counts: Array) -> Array:
    return np.asarray(counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1e-300))


def _first_and_rest(counts: Array) -> Array:
    return np.column_stack([counts[:, 0], counts[:, 1:].sum(axis=1)])


def _missing_test(old: Array, new: Array) -> tuple[Array, Array]:
    """A column that was mostly missing can still lose all its values."""
    old, new = _first_and_rest(old), _first_and_rest(new)
    before, now = _shares(old)[:, 1], _shares(new)[:, 1]
    lost = (before - now) / np.maximum(before, 1e-300)
    return np.maximum(now - before, lost), _p_value(old, new)


def _special_bin_test(old: Array, new: Array, is_one_sided: Array) -> tuple[Array, Array]:
    old, new = (_first_and_rest(counts[:, SPECIAL_BIN:]) for counts in (old, new))
    rise = (_shares(new) - _shares(old))[:, 0] * (old.any(axis=1) & new.any(axis=1))
    return np.where(is_one_sided, np.maximum(rise, 0), np.abs(rise)), _p_value(old, new)


def _kuiper_test(old: Array, new: Array) -> tuple[Array, Array]:
    """Kuiper's (1960) test: the most that any range's share of the values has changed."""
    old, new = old[:, FIRST_BIN:], new[:, FIRST_BIN:]
    before, now = old.sum(axis=1), new.sum(axis=1)
    sizes = np.ptp(np.cumsum(_shares(new) - _shares(old), axis=1), axis=1) * (before * now > 0)
    squares = np.maximum(sizes**2 * before * now / np.maximum(before + now, 1), 1)
    return sizes, 2 * (4 * squares - 1) * np.exp(-2 * squares)


def _total_variation_test(old: Array, new: Array, totals: Array) -> tuple[Array, Array]:
    """The total variation: the most that any set of levels' share has changed.

    Each category has its entry in `totals` of levels, of which only the commonest have places.
    """
    starts = [SPECIAL_BIN, *range(FIRST_BIN + 1, old.shape[1])]
    old, new = np.add.reduceat(old, starts, axis=1), np.add.reduceat(new, starts, axis=1)
    sizes = np.abs(_shares(new) - _shares(old)).sum(axis=1) / 2
    p_values = _p_value(old, new, _selection_bias(old, new, totals))
    return sizes * (old.any(axis=1) & new.any(axis=1)), p_values


def _selection_bias(old: Array, new: Array, totals: Array) -> Array:
    """How much of the log-likelihood ratio may be the winner's curse of the levels with places.

    Their counts are taken as Poisson, given that they reached a place. Bonferroni's correction for
    all choices of so many levels bounds that.
    """
    own, least = old[:, 1:], np.maximum(old[:, -1:], MIN_LEVEL_ROWS)
    pooled = (_shares(old + new) * old.sum(axis=1, keepdims=True))[:, 1:]
    reached = [np.log(np.maximum(gammainc(least, means), 1e-300)) for means in (own, pooled)]
    bias = np.sum(np.maximum(reached[0] - reached[1], 0), axis=1, where=own > 0)
    return np.asarray(np.minimum(bias, _log_binomial(totals, np.count_nonzero(own, axis=1))))


def _log_binomial(total: Array | int, chosen: Array) -> Array:
    return np.asarray(gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1))


def _p_value(old: Array, new: Array, bias: Array | float = 0.0) -> Array:
    """Of the G-test, for each row of counts."""
    degrees_of_freedom = np.maximum(np.count_nonzero(old + new, axis=1) - 1, 1)
    statistic = 2 * np.maximum(_log_likelihood_ratio(old, new) - bias, 0)
    return np.asarray(chdtrc(degrees_of_freedom, statistic))


def _log_likelihood_ratio(old: Array, new: Array) -> Array:
    """Of the likelihoods with shares of their own, and with the same shares."""
    fits = [xlogy(counts, _shares(counts)).sum(axis=1) for counts in (old, new, old + new)]
    return np.asarray(np.maximum(fits[0] + fits[1] - fits[2], 0))


def _most_changed_range(counts: Array, quantiles: Array) -> tuple[Array, str]:
    """The range whose share has changed most. `counts` has a row for now, and one for before."""
    below = np.cumsum(np.pad(_shares(counts), ((0, 0), (1, 0))), axis=1)
    cdf_gap = np.round(below[0] - below[1], 9)[:-1]
    first, last = sorted([cdf_gap.argmin(), cdf_gap.argmax()])
    # Each quantile ends two bins: that of the values below it, and that of those at it.
    low, high = (f"{quantiles[(end - 1) // 2]:.6g}" for end in (first, last))
    upper = f"{'below' if last % 2 else 'at most'} {high}"
    lower = f"{'at least' if first % 2 else 'above'} {low} and " * bool(first)
    return below[:, last] - below[:, first], f"are {lower}{upper}"
