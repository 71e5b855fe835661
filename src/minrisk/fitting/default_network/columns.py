"""The columns that all trials of a search share: which are one-hot, and which target encoded."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from minrisk.fitting.default_network import target_encoding
from minrisk.fitting.default_network.config import Config, activation
from minrisk.fitting.default_network.contrasts import choose_contrasts
from minrisk.fitting.default_network.least_squares import LeastSquares
from minrisk.fitting.default_network.linear import LinearFit, fit_linear, linear_cost
from minrisk.fitting.default_network.preprocessing import has_shared_scale
from minrisk.fitting.default_network.target_encoding import CrossFitting, TargetEncoder
from minrisk.fitting.default_network.text import TextInputs
from minrisk.fitting.task import Task
from minrisk.fitting.tuning.folds import fold_assigner
from minrisk.hypotheses import Linear
from minrisk.hypotheses.expansion import Binning, Contrasts
from minrisk.linalg.rows import Rows
from minrisk.problem import Problem, Split
from minrisk.regularizers import Penalty
from minrisk.runtime.arrays import Array, as_dense
from minrisk.tables.encoding import Encoding
from minrisk.tables.encoding.categorical import warn_of_pooled_levels
from minrisk.tables.encoding.columns import CATEGORICAL
from minrisk.tables.frames.table import is_sparse

# A category with more levels is one-hot encoded for only this many, and target encoded for all.
MANY_LEVELS = 48
# Target statistics cannot say how a level changes another column's effect. So one trial has up to
# this many more indicators, of levels with this many rows, if they cover this share of all rows.
MAX_EXTRA_LEVELS, MIN_LEVEL_ROWS, MIN_COVERAGE = 512, 4, 0.05
# Where numeric columns are target encoded too, so is any column with more levels than this.
FEW_LEVELS = 4
# A sparse matrix is made dense, which lets its inputs be centred, up to this size and width.
DENSE_ENTRIES, DENSE_COLUMNS = 2**25, 1000
# No more numeric columns than this are binned for target encoding.
MAX_BINNED_COLUMNS = 100
# Contrasts are those of all pairs among so many columns.
CONTRASTED_COLUMNS = 14
# At the default effort, the linear model is tried only if a product for all its folds costs this.
MAX_LINEAR_COST = 3e7
# With so many rows for each weight it seldom beats the networks, and may cost only this.
ROWS_PER_WEIGHT, MAX_TALL_LINEAR_COST = 10, 4e6


def target_encoded_columns(encoding: Encoding, directions: tuple[int, ...]) -> tuple[int, ...]:
    """The categories to target encode. A monotone column would not stay so, and is left out."""
    levels = {j: len(encoding.described[j].known) for j in encoding.of_kinds(*CATEGORICAL)}
    monotone = encoding.features.sources[np.flatnonzero(directions)]
    candidates = [j for j in levels if levels[j] > 2 and j not in monotone]
    ranked = sorted(candidates, key=lambda j: -levels[j])
    many = sum(count > MANY_LEVELS for count in levels.values())
    return tuple(ranked[: max(many, target_encoding.PAIRED_COLUMNS)])


@dataclass(frozen=True)
class ColumnSubset:
    """`rows` has just the encoded columns that are `used`."""

    used: Array
    rows: Rows
    extremes: Array
    # If given, they are the last columns, and `used` numbers them below 0.
    contrasts: Contrasts | None = None


class SharedColumns:
    def __init__(
        self, problem: Problem, task: Task, encoding: Encoding, splits: list[Split], effort: float
    ) -> None:
        self.problem, self.task, self.encoding, self.splits = problem, task, encoding, splits
        self.effort, self.are_related = effort, not task.coded.are_exchangeable
        self.cross_fitting = CrossFitting.of(task, splits)
        # A member whose rows are all of one group or time would never see a statistic vary.
        self.can_encode = all(self.cross_fitting.has_several_folds(rows) for rows, _ in splits)
        rows, directions = problem.rows, problem.regularization.directions
        self.directions = np.array(directions) if directions else np.zeros(rows.columns, int)
        self.activation = activation(bool(directions))
        self.has_shared_scale = has_shared_scale(encoding.features)
        self.numbered = target_encoded_columns(encoding, directions) if self.can_encode else ()
        # The categories' codes follow the encoded columns.
        self._binnings = [Binning(rows.columns + k) for k in range(len(self.numbered))]
        self._codes: list[Array] = []
        if self.numbered:
            codes = replace(encoding, numbered=self.numbered).level_numbers(task.part.table)
            self._codes = list(codes[task.coded.counted].T)
        self._encoders = {0: self._encoder([], MANY_LEVELS)}
        self._rare = rare = self._rare_indicators()
        self.usual = self._without(rare)
        shares = rows.design.means[rare] / rows.design.total if len(rare) else np.empty(0)
        ranked = np.argsort(-shares, kind="stable")[:MAX_EXTRA_LEVELS]
        self._extra = ranked[shares[ranked] * rows.count > MIN_LEVEL_ROWS - 0.5]
        self.has_more_levels = bool(shares[self._extra].sum() > MIN_COVERAGE)

    @cached_property
    def with_more_levels(self) -> ColumnSubset:
        return self._without(np.delete(self._rare, self._extra))

    @cached_property
    def surrogate(self) -> LeastSquares:
        """For models other than the networks, whose targets still have any trend in them."""
        problem, target, trend = self.problem, self.task.target, self.problem.hypothesis.trend
        rows = problem.rows.minus(trend.scaled(-1.0)) if trend else problem.rows
        problem = Problem(Linear(), problem.loss, Penalty.none(rows.columns), rows)
        kind = {"is_residual": target.has_residual_loss, "has_labels": target.has_labels}
        return LeastSquares(problem, **kind)

    @cached_property
    def linear(self) -> LinearFit | None:
        """With text, it gives the networks inputs, so it runs at any cost and scores every row."""
        rows, features, splits = self.problem.rows, self.encoding.features, self.splits
        is_tall = rows.count > ROWS_PER_WEIGHT * rows.columns * rows.outputs
        limit = MAX_TALL_LINEAR_COST if is_tall else MAX_LINEAR_COST
        if features.is_term.any():
            splits = self.cross_fitting.splits(rows.count, 0)
            splits = fold_assigner(self.task.coded).train_on_all_strata(splits)
        elif linear_cost(rows, len(splits)) > self.effort * limit:
            return None
        is_bounded = features.is_real & (not is_sparse(self.task.part.table))
        return fit_linear(self.surrogate, np.flatnonzero(is_bounded), splits) if splits else None

    @cached_property
    def text(self) -> TextInputs | None:
        if not (features := self.encoding.features).is_term.any():
            return None
        return TextInputs.fit(self.problem.rows, features, self.linear)

    @cached_property
    def with_contrasts(self) -> ColumnSubset:
        features, usual, rows = self.encoding.features, self.usual, self.problem.rows
        if usual.rows.design.is_sparse or self.has_shared_scale:
            return usual
        candidates = np.flatnonzero(features.is_real & (self.directions == 0))
        count = min(CONTRASTED_COLUMNS, int((2 * DENSE_ENTRIES / rows.count) ** 0.5))
        contrasts = choose_contrasts(rows, features, candidates, self.surrogate.targets, count)
        if contrasts is None:
            return usual
        own = replace(contrasts, columns=usual.used.searchsorted(contrasts.columns))
        rows = rows.with_columns(own.appended_to(usual.rows.X))
        used = np.append(usual.used, np.arange(-contrasts.columns.shape[1], 0))
        return ColumnSubset(used, rows, rows.extremes(), contrasts)

    def subset_for(self, config: Config) -> ColumnSubset:
        if config.one_hot:
            return self.with_more_levels
        return self.with_contrasts if config.contrasts else self.usual

    def target_encoder(self, bins: int) -> TargetEncoder | None:
        """With `bins`, it encodes numeric columns too. Trials that ask for the same share it."""
        if bins not in self._encoders:
            real = np.flatnonzero(self.encoding.features.is_real & (self.directions == 0))
            real = real[: MAX_BINNED_COLUMNS * (self.can_encode and not self.has_shared_scale)]
            X = self.problem.rows.X
            binnings = [target_encoding.quantile_binning(X, j, bins) for j in real.tolist()]
            self._encoders[bins] = self._encoder(list(filter(None, binnings)), FEW_LEVELS)
        return self._encoders[bins] if self._encoders[bins].width else None

    def _encoder(self, numeric: list[Binning], min_levels: int) -> TargetEncoder:
        binnings = self._binnings + numeric
        codes = self._codes + [binning(self.problem.rows.X) for binning in numeric]
        return TargetEncoder(self.problem, binnings, codes, min_levels, self.cross_fitting)

    def _without(self, dropped: Array) -> ColumnSubset:
        rows = self.problem.rows
        dropped = np.append(dropped, np.flatnonzero(self.encoding.features.is_term))
        used = np.delete(np.arange(rows.columns), dropped)
        if not len(used):
            # Text alone has only its projection. A network's expansion needs a column.
            used = np.zeros(1, np.int64)
        rows = rows.with_columns(rows.X[:, used]) if len(dropped) else rows
        is_small = rows.columns <= min(DENSE_COLUMNS, DENSE_ENTRIES / rows.count)
        if rows.design.is_sparse and is_small and self.encoding.of_kinds(*CATEGORICAL, "text"):
            rows = rows.with_columns(as_dense(rows.X))
        return ColumnSubset(used, rows, rows.extremes())

    def _rare_indicators(self) -> Array:
        """The indicators of rare levels, which add little to their target statistics."""
        rows, sources = self.problem.rows, self.encoding.features.sources
        kept, encoder = np.ones(rows.columns, bool), self._encoders[0]
        encoded = {self.numbered[places[0]] for places in encoder.places if len(places) == 1}
        for j in self.encoding.of_kinds("nominal"):
            if j in encoded:
                levels = np.flatnonzero((sources == j) & ~self.encoding.features.is_term)
                ranked = levels[np.argsort(-rows.design.means[levels], kind="stable")]
                kept[ranked[MANY_LEVELS:]] = False
            else:
                warn_of_pooled_levels(self.encoding.described[j])
        return np.flatnonzero(~kept)
