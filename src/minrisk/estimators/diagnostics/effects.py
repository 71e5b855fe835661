"""What each input column does in any model: how much it matters, and which way."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from minrisk.arrays import Array, Matrix, as_dense
from minrisk.encoding import Table, as_table
from minrisk.encoding.categorical import MISSING, match
from minrisk.encoding.columns import CATEGORICAL, LEFT_OUT, NUMERIC, Column
from minrisk.encoding.matching import find_columns, locate_columns
from minrisk.encoding.matrix import read_as_trained
from minrisk.encoding.surprises import Surprises
from minrisk.encoding.values import factorize
from minrisk.estimators.evaluation.choosing import mean_loss
from minrisk.estimators.evaluation.outcomes import Outcomes, truth_of
from minrisk.estimators.evaluation.sample import Sample
from minrisk.estimators.features import input_names
from minrisk.warning import silenced

# Each column is shuffled within this many rows, and as often as makes up this many.
SHUFFLED_ROWS, SHUFFLED_IN_ALL = 2000, 3000
MOST_COLUMNS = 100
BACKGROUND_ROWS, POINTS, MOST_LEVELS = 200, 30, 20


@dataclass(frozen=True)
class Effect:
    """The mean prediction when a `column` is set to each of its `values` in every row.

    `means` has a column for each of the `outputs`. `measure` is "prediction", "probability" or
    "score".
    """

    column: str
    values: Array
    means: Array
    outputs: list[str]
    measure: str


def column_importance(model: Any, X: Any, y: Any, **fit_arguments: Any) -> dict[str, float]:
    """How much the mean loss rises when each input column is shuffled, largest first.

    Give rows that the model was not fitted to. Columns that can stand in for each other may each
    seem slight. Of over 100 columns, those with the largest weights are tried.

    >>> from minrisk import Regressor
    >>> X, y = [[row, row % 2] for row in range(20)], [row % 2 for row in range(20)]
    >>> list(column_importance(Regressor().fit(X, y), X, y))[0]
    'x1'
    """
    check_is_fitted(model)
    rng, whole = np.random.default_rng(0), Sample.of(X, y, **fit_arguments)
    sample = whole.take(np.sort(rng.permutation(np.flatnonzero(whole.weights))[:SHUFFLED_ROWS]))
    encoded, truth = model._encoded(sample.X), truth_of(model, sample)
    sources = _sources(model)

    def loss(matrix: Matrix) -> float:
        outcomes = Outcomes.of(model, model._scores_of(matrix), truth, sample.exposure)
        return mean_loss(model, outcomes, sample.weights)

    repeats = min(10, -(-SHUFFLED_IN_ALL // sample.count))
    donors, own = [encoded[rng.permutation(sample.count)] for _ in range(repeats)], loss(encoded)
    names = input_names(model)
    rises = {
        names[j]: float(np.mean([loss(_swapped(encoded, d, sources == j)) for d in donors]) - own)
        for j in _worth_trying(model, encoded, sources)
    }
    return dict(sorted(rises.items(), key=lambda pair: -pair[1]))


def column_effect(model: Any, X: Any, column: str | int) -> Effect:
    """The partial dependence of the predictions for these rows on one input column.

    It shows what the model does, which need not be what the column causes. A date's effect is
    that of its trend.

    >>> from minrisk import Regressor
    >>> X, y = [[0, 1], [1, 0], [2, 2]], [1, 2, 6]
    >>> column_effect(Regressor(regularizer=None).fit(X, y), X, 0).means.round(6).ravel()
    array([1., 3., 5.])
    """
    check_is_fitted(model)
    table, names = as_table(X, model.n_features_in_), input_names(model)
    (j,) = find_columns([column], names)
    columns = model.encoder_.columns_ if model.encoder_ else [Column(n, "real") for n in names]
    if columns[j].kind not in NUMERIC + CATEGORICAL:
        raise ValueError(f"Column {names[j]!r} ({columns[j].kind}) has no effect to draw.")
    unused = [k for k, other in enumerate(columns) if other.kind in LEFT_OUT]
    place = locate_columns(model, table, unused)[j]
    values, examples = _examples(table, place, columns[j])
    if not len(values):
        raise ValueError(f"Column {names[j]!r} has no known value in these rows.")

    background = np.random.default_rng(0).permutation(table.shape[0])[:BACKGROUND_ROWS]
    with silenced():
        rows, donors = (model._encoded(table.take(some)) for some in (background, examples))
    marked = _sources(model) == j
    cycles = sum(len(part.outputs) for part in columns[j].calendar)
    marked[np.flatnonzero(marked)[len(columns[j].outputs) - cycles :]] = False
    settings = (_swapped(rows, donors[[k] * len(background)], marked) for k in range(len(values)))
    means = np.array([_shown(model, model._scores_of(rows)).mean(axis=0) for rows in settings])
    return Effect(names[j], values, means, *_outputs(model, means.shape[1]))


def _examples(table: Table, place: int, column: Column) -> tuple[Array, Array]:
    """Values that span the column, and a row that holds each."""
    if column.kind in CATEGORICAL:
        labels, codes = factorize(table, place)
        found = match(labels, column.levels, by_value=column.by_value)[codes]
        levels, rows, counts = np.unique(found, return_index=True, return_counts=True)
        known = np.flatnonzero(levels > MISSING)
        common = np.sort(known[np.argsort(-counts[known], kind="stable")[:MOST_LEVELS]])
        return np.array(column.levels, dtype=object)[levels[common]], rows[common]
    cells = read_as_trained(table, [column], [place], Surprises())[:, 0]
    values, rows = np.unique(cells, return_index=True)
    values, rows = values[~np.isnan(values)], rows[~np.isnan(values)]
    if len(values) > POINTS:
        ends = np.nanquantile(cells, [0.01, 0.99], method="nearest")
        low, high = ends if ends[1] > ends[0] else values[[0, -1]]
        grid = np.linspace(low, high, POINTS)
        chosen = np.unique(np.searchsorted(values, grid).clip(max=len(values) - 1))
        values, rows = values[chosen], rows[chosen]
    is_date = column.kind == "date"
    return (values * 86_400).round().astype("datetime64[s]") if is_date else values, rows


def _sources(model: Any) -> Array:
    if model.encoder_ is None:
        return np.arange(model.n_features_in_)
    widths = [len(column.outputs) for column in model.encoder_.columns_]
    return np.repeat(np.arange(len(widths)), widths)


def _worth_trying(model: Any, encoded: Matrix, sources: Array) -> list[int]:
    used = np.flatnonzero(model.support_)
    if len(used) > MOST_COLUMNS:
        inputs = model.hypothesis_.inputs(encoded)
        variances = (inputs * inputs).mean(axis=0) - inputs.mean(axis=0) ** 2
        squares = sum(np.square(one.weights[0]).sum(axis=1) for one in model._parameters())
        behind = sources[model.hypothesis_.sources(encoded.shape[1])]
        sizes = np.bincount(behind, squares * variances, model.n_features_in_)
        used = used[np.argsort(-sizes[used])[:MOST_COLUMNS]]
    return list(map(int, used))


def _swapped(rows: Matrix, donors: Matrix, marked: Array) -> Matrix:
    if sparse.issparse(rows):
        return sparse.csr_array(rows * ~marked + sparse.csr_array(donors) * marked)
    return np.where(marked, as_dense(donors), rows)


def _shown(model: Any, scores: Array) -> Array:
    if not is_classifier(model):
        return np.asarray(model._predictions(scores, None))
    decisions = model._decisions(scores)
    if hasattr(model, "predict_proba"):
        return np.asarray(np.exp(model._log_probabilities(decisions)))
    return (
        np.column_stack([-decisions, decisions]) if decisions.ndim == 1 else np.asarray(decisions)
    )


def _outputs(model: Any, count: int) -> tuple[list[str], str]:
    if not is_classifier(model):
        unnamed = map("target {}".format, range(count)) if count > 1 else ["the target"]
        return list(model.target_names_ or unnamed), "prediction"
    measure = "probability" if hasattr(model, "predict_proba") else "score"
    return list(map(str, model.classes_.tolist())), measure
