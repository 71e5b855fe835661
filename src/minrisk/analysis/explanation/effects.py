"""Permutation importance and partial dependence, which treat the model as a black box.

A column's permutation importance is the rise in the mean loss when its values are shuffled among
the rows (Breiman, 2001, "Random forests"). Its partial dependence at a value `v` is the mean over
the rows of `f(x with xⱼ = v)` (Friedman, 2001, "Greedy function approximation").
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from minrisk.analysis.evaluation.external import Estimator, ExternalModel, Scored, is_external
from minrisk.analysis.explanation.sensitivity import graph_operations, squared_slopes
from minrisk.analysis.metrics import scorer_of
from minrisk.analysis.metrics.base import units_of
from minrisk.analysis.metrics.uncertainty import Mean, Scores
from minrisk.analysis.objective import labelled_rows, row_docs
from minrisk.model import Fitted, Model, as_model
from minrisk.runtime.arrays import Array, Matrix, as_dense
from minrisk.runtime.warning import silenced, with_filters_lock
from minrisk.tables.dataset import Partition
from minrisk.tables.dataset.columns import is_frame
from minrisk.tables.dataset.resampling import split_counts
from minrisk.tables.encoding import Table, as_table
from minrisk.tables.encoding.categorical import MISSING, match
from minrisk.tables.encoding.columns import CATEGORICAL, NUMERIC, Column
from minrisk.tables.encoding.input_warnings import InputWarnings
from minrisk.tables.encoding.matrix import read_as_trained
from minrisk.tables.frames.matching import find_columns
from minrisk.tables.frames.values import factorize
from minrisk.targets import as_binary

# At most so many columns are shuffled, of a minrisk model and of a scikit-learn estimator.
MAX_CANDIDATES, MAX_EXTERNAL_COLUMNS = 100, 1000
# As many rows are scored, within these limits, as take about this many multiplications in all.
MIN_ROWS, MAX_ROWS, BUDGET = 2000, 100_000, 2e10
# A network of any layers takes fewer rows, if those would take over so many times the budget.
OVERRUN, FEWEST_ROWS = 3, 100
# So do many classes, if those would have over so many scores in all.
MAX_SCORES = 5e7
# The cost of handling one encoded cell, and of one row for a scikit-learn estimator.
CELL_COST, EXTERNAL_COST = 100, 200_000
# Few rows are shuffled several times, up to this many rows in all.
MAX_SHUFFLED_ROWS, MAX_REPEATS = 50_000, 20
# The grid leaves out values that lie this many times the central 98% range beyond that range.
GRID_SIZE, MAX_LEVELS, OUTLIER_FENCE = 30, 20, 3
MAX_CLASS_CURVES = 5


class Importances(dict[str, float]):
    """The rise in the mean loss by column, and a `Score` for each. See `column_importance`."""

    intervals: Scores


@dataclass(frozen=True)
class Band:
    """A curve of `estimates` and its confidence limits. See `column_effect`."""

    estimates: Array
    lower: Array
    upper: Array
    level: float
    fit: str | None


@dataclass(frozen=True)
class Effect:
    """The partial dependence of the predictions on one column. See `column_effect`."""

    column: str
    values: Array
    means: Array
    outputs: list[str]
    measure: str
    band: Band | None = None


@row_docs
def column_importance(
    model: Fitted | Estimator, X: Any, y: Any, **fit_arguments: Any
) -> Importances:
    """Permutation importance: the rise in the mean loss when each column is shuffled.

    Give rows that the model was not fitted to. Columns that can stand in for each other may each
    seem unimportant. Of over 100 columns, those with the largest weights or gradients are tried.
    Of a scikit-learn estimator all are, and it can have 1,000.

    Parameters
    ----------
    model : Regressor, Classifier, Model or scikit-learn estimator
        A fitted model.
    {X_y}
    {fit_arguments}

    Returns
    -------
    dict of str to float
        The rise in the mean loss, by the column's name and largest first. Its `intervals` have
        the `low` and `high` end of each rise's 95% confidence interval.

    Examples
    --------
    >>> from minrisk import Regressor
    >>> X, y = [[row, row % 2] for row in range(20)], [row % 2 for row in range(20)]
    >>> list(column_importance(Regressor().fit(X, y), X, y))[0]
    'x1'
    """
    if is_external(model):
        return permutation_importance(*ExternalModel.with_rows(model, X, y, **fit_arguments))
    model = as_model(model)
    return permutation_importance(model, labelled_rows(model, X, y, fit_arguments))


def permutation_importance(model: Scored, whole: Partition) -> Importances:
    rng, whole = np.random.default_rng(0), split_counts(whole)
    affordable = _affordable_rows(model, min(model.encoding.inputs.count, MAX_CANDIDATES))
    chosen = rng.permutation(np.flatnonzero(whole.weights))
    if (sets := whole.matched_sets) is not None:  # A row counts only beside the others of its set.
        chosen = chosen[np.argsort(rng.permutation(sets.max() + 1)[sets[chosen]], kind="stable")]
    sample = whole.take(np.sort(chosen[:affordable]))
    rows, truth = perturbable(model, sample.X), model.target.truth(sample)
    weights = (scorer := scorer_of(model.target)).with_class_weights(truth, sample.weights)

    def losses(scores: Array) -> Array:
        scores = model.target.shifted(scores, sample.offset)
        return scorer.losses(model.target.outcomes(scores, truth, sample.exposure), weights)

    def shuffle() -> Array:
        """Donor rows, by systematic resampling: each as often as its weight says."""
        steps = (np.arange(sample.count) + rng.random()) / sample.count
        shares = np.cumsum(sample.weights) / sample.weights.sum()
        return rng.permutation(np.searchsorted(shares[:-1], steps, "right"))

    repeats = np.clip(min(affordable, MAX_SHUFFLED_ROWS) // sample.count, 1, MAX_REPEATS)
    shuffles, units = [shuffle() for _ in range(repeats)], units_of(model.target, sample)
    donors, baseline, scores = [rows.take(order) for order in shuffles], losses(rows.scores()), {}
    for j in rows.candidate_columns():
        shuffled = np.array([losses(rows.scores_with(donor, j)) for donor in donors])
        rise = Mean.of(shuffled.mean(axis=0) - baseline, weights)
        # A row also has an influence through the values that it gives to others.
        as_donor = Mean.of((shuffled - shuffled.mean(axis=0)).ravel(), np.tile(weights, repeats))
        influence = np.bincount(np.ravel(shuffles), as_donor.influence, sample.count)
        rise = replace(rise, influence=rise.influence + influence)
        scores[model.encoding.inputs.labels[j]] = units.t_interval(rise, is_long_tailed=True)
    ordered = dict(sorted(scores.items(), key=lambda pair: -pair[1].value))
    rises = Importances({name: score.value for name, score in ordered.items()})
    rises.intervals = ordered
    return rises


def _affordable_rows(model: Scored, passes: int) -> int:
    cost = EXTERNAL_COST
    if isinstance(model, Model):
        cost = sum(one.flattened().size for one in model.members)
        cost += CELL_COST * (len(model.encoding.features.sources) + CELL_COST // 10)
        if operations := graph_operations(model):
            affordable = BUDGET / (passes * (cost + operations))
            fewest = np.clip(OVERRUN * affordable, FEWEST_ROWS, MIN_ROWS)
            return int(np.clip(affordable, fewest, MAX_ROWS))
    by_scores = max(MAX_SCORES / (passes * model.target.outputs), 2 * FEWEST_ROWS)
    return int(min(np.clip(BUDGET / (cost * passes), MIN_ROWS, MAX_ROWS), by_scores))


@dataclass(frozen=True)
class Grid:
    """The `values` to give an input column, a row that holds each, and the rows to average over."""

    position: int
    values: Array
    examples: Array
    background: Array

    @classmethod
    def of(cls, model: Scored, part: Partition, column: str | int) -> Self:
        encoding, names, table = model.encoding, model.encoding.inputs.labels, _table(model, part)
        columns, (j,) = encoding.described, find_columns([column], names)
        if columns[j].kind not in NUMERIC + CATEGORICAL:
            raise ValueError(f"Column {names[j]!r} ({columns[j].kind}) has no effect to draw.")
        values, examples = _grid(table, encoding.locate(table)[j], columns[j])
        if not len(values):
            raise ValueError(f"Column {names[j]!r} has no known value in these rows.")
        background = np.random.default_rng(0).permutation(np.flatnonzero(part.weights))
        return cls(j, values, examples, background[: _affordable_rows(model, 4 * len(values))])


def partial_dependence(model: Scored, part: Partition, grid: Grid) -> Effect:
    table, j, means = _table(model, part), grid.position, []
    sample = replace(part, X=None).take(grid.background)
    weights = sample.weights / sample.weights.sum()
    weights = weights if sample.exposure is None else weights * sample.exposure
    with silenced():
        rows = perturbable(model, table.take(grid.background).native)
        donors = perturbable(model, table.take(grid.examples).native)
        for k in range(len(grid.values)):
            scores = rows.scores_with(donors.take(np.full(sample.count, k)), j, seasonal=False)
            scores = model.target.shifted(scores, sample.offset)
            responses, outputs, measure = model.target.responses(scores)
            means.append(weights @ responses)
    measure = "rate" if model.target.has_exposure and part.exposure is None else measure
    return Effect(model.encoding.inputs.labels[j], grid.values, np.array(means), outputs, measure)


def leading_outputs(effect: Effect, model: Scored) -> list[int]:
    """Those to show: all quantiles, the first target, or the classes that change most."""
    if not model.target.has_labels:
        return list(range(len(model.target.loss.levels))) or [0]
    if binary := as_binary(model.target):
        return [binary.positive]
    return sorted(map(int, np.argsort(-np.ptp(effect.means, axis=0))[:MAX_CLASS_CURVES]))


def _table(model: Scored, part: Partition) -> Table:
    if isinstance(model, Model):
        return model.with_unused_columns(part.X)
    return model.encoding.table(part.X)


def _grid(table: Table, place: int, column: Column) -> tuple[Array, Array]:
    """Values that span the column, and a row that holds each."""
    if column.kind in CATEGORICAL:
        labels, codes = factorize(table, place)
        matched = match(labels, column.levels, by_value=column.by_value)[codes]
        levels, rows, counts = np.unique(matched, return_index=True, return_counts=True)
        known = np.flatnonzero(levels > MISSING)
        common = np.sort(known[np.argsort(-counts[known], kind="stable")[:MAX_LEVELS]])
        return np.array(column.levels, dtype=object)[levels[common]], rows[common]
    cells = read_as_trained(table, column, place, InputWarnings())
    values, rows = np.unique(cells, return_index=True)
    values, rows = values[~np.isnan(values)], rows[~np.isnan(values)]
    if len(values) > GRID_SIZE:
        ends = np.nanquantile(cells, [0.01, 0.99], method="nearest")
        # The whole range, but for outliers that would squeeze all other values into one point.
        reach = OUTLIER_FENCE * (ends[1] - ends[0]) or np.inf
        low, high = values[(ends[0] - reach <= values) & (values <= ends[1] + reach)][[0, -1]]
        grid = np.linspace(low, high, GRID_SIZE)
        chosen = np.unique(np.searchsorted(values, grid).clip(max=len(values) - 1))
        values, rows = values[chosen], rows[chosen]
    is_date = column.kind == "date"
    return (values * 86_400).round().astype("datetime64[s]") if is_date else values, rows


def perturbable(model: Scored, X: Any) -> Rows:
    """Rows that can be scored with one input column taken from some donor rows."""
    if isinstance(model, ExternalModel):
        return RawRows(model, X)
    return EncodedRows(model, model.encode(X))


@dataclass(frozen=True)
class EncodedRows:
    """The rows of a minrisk model, which are encoded just once."""

    model: Model
    X: Matrix

    def take(self, rows: Array) -> Self:
        return replace(self, X=self.X[rows])

    def scores(self) -> Array:
        return self.model.scores_of(self.X)

    def scores_with(self, donors: Rows, column: int, *, seasonal: bool = True) -> Array:
        """Unless `seasonal`, a date keeps its place in the calendar."""
        encoding = self.model.encoding
        mask = encoding.features.sources == column
        if not seasonal:
            width = len((date := encoding.column(column)).outputs)
            mask[np.flatnonzero(mask)[width - len(date.seasonal) : width]] = False
        X = _substitute(self.X, donors.X, mask)
        return self.model.scores_of(encoding.products.recompute(X) if encoding.products else X)

    def candidate_columns(self) -> list[int]:
        """Of too many, those that add the most variance, by their weights or gradients."""
        model, used = self.model, np.flatnonzero(self.model.support)
        if len(used) > MAX_CANDIDATES and model.members[0].weights:
            inputs = model.hypothesis.inputs(self.X)
            variances = (inputs * inputs).mean(axis=0) - inputs.mean(axis=0) ** 2
            if model.hypothesis.has_input_layer:
                squares = sum(np.square(one.input_weights).sum(axis=1) for one in model.members)
            else:
                squares = squared_slopes(model, inputs)
            sources = model.encoding.features.sources[model.hypothesis.sources(self.X.shape[1])]
            sizes = np.bincount(sources, squares * variances, model.encoding.inputs.count)
            if trend := model.hypothesis.trend:
                # The sizes of a network's weights have no unit, so each part ranks the columns.
                own = np.bincount(model.encoding.features.sources, trend.variances(self.X))
                sizes = np.maximum(*(v.argsort().argsort() for v in (sizes[: len(own)], own)))
            used = used[np.argsort(-sizes[used])[:MAX_CANDIDATES]]
        return list(map(int, used))


@dataclass(frozen=True)
class RawRows:
    """The rows of a scikit-learn estimator, as the user gave them."""

    external: ExternalModel
    X: Any

    def take(self, rows: Array) -> Self:
        return replace(self, X=as_table(self.X).take(rows).native)

    def scores(self) -> Array:
        return self.external.scores(self.X)

    def scores_with(self, donors: Rows, column: int, *, seasonal: bool = True) -> Array:
        if is_frame(self.X):
            return self.external.scores(_with_column(self.X, donors.X, column))
        mask = np.zeros(self.X.shape[1:], bool)
        mask.flat[column] = True
        return self.external.scores(_substitute(self.X, donors.X, mask))

    def candidate_columns(self) -> list[int]:
        if (width := self.X.shape[1]) > MAX_EXTERNAL_COLUMNS:
            raise ValueError(
                f"Each column of a scikit-learn estimator has to be tried, so it can have "
                f"{MAX_EXTERNAL_COLUMNS:,}, and X has {width:,}."
            )
        return list(range(width))


Rows: TypeAlias = EncodedRows | RawRows


def _substitute(rows: Matrix, donors: Matrix, mask: Array) -> Matrix:
    if sparse.issparse(rows):
        return sparse.csr_array(rows * ~mask + sparse.csr_array(donors) * mask)
    return np.where(mask, as_dense(donors), rows)


@with_filters_lock
def _with_column(frame: Any, donors: Any, column: int) -> Any:
    rows, other = (nw.from_native(one, eager_only=True) for one in (frame, donors))
    return rows.with_columns(other[:, column]).to_native()
