"""What each input column does in any model: how much it matters, and which way."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from minrisk.arrays import Array
from minrisk.data import Part
from minrisk.encoding import Table
from minrisk.encoding.categorical import MISSING, match
from minrisk.encoding.columns import CATEGORICAL, NUMERIC, Column
from minrisk.encoding.matching import find_columns
from minrisk.encoding.matrix import read_as_trained
from minrisk.encoding.surprises import Surprises
from minrisk.encoding.values import factorize
from minrisk.evaluation.observing import mean_loss
from minrisk.evaluation.peers import Estimator, Peer, Scored, is_peer, with_its_rows
from minrisk.inspection.fitted_problem import rows_of
from minrisk.inspection.swapping import rows_for
from minrisk.model import Fitted, Model, as_model
from minrisk.warning import silenced

# Each column is shuffled within this many rows, and as often as makes up this many.
SHUFFLED_ROWS, SHUFFLED_IN_ALL = 2000, 3000
BACKGROUND_ROWS, POINTS, MOST_LEVELS = 200, 30, 20


@dataclass(frozen=True)
class Effect:
    """What `column_effect` gives: the partial dependence of the predictions on one column.

    Attributes
    ----------
    column : str
        The name of the input column.
    values : ndarray of shape (n_values,)
        Numbers, dates or levels that span it.
    means : ndarray of shape (n_values, n_outputs)
        The mean over the rows, with the column set to each value in all of them.
    outputs : list of str
        The name of each target, class or label.
    measure : {"prediction", "probability", "score"}
        What the means are of.
    """

    column: str
    values: Array
    means: Array
    outputs: list[str]
    measure: str


def column_importance(
    model: Fitted | Estimator, X: Any, y: Any, **fit_arguments: Any
) -> dict[str, float]:
    """How much the mean loss rises when each input column is shuffled, largest first.

    Columns that can stand in for each other may each seem slight. Of over 100 columns, those with
    the largest weights are tried. Of a scikit-learn estimator all are, and it can have 1,000.

    Parameters
    ----------
    model : Regressor, Classifier, Model or scikit-learn estimator
        A fitted model.
    X : frame, array or sparse matrix of shape (n_rows, n_columns)
        Give rows that the model was not fitted to.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        The targets.
    **fit_arguments
        Further arguments of `fit`, such as `sample_weight`.

    Returns
    -------
    dict of str to float
        The rise in the mean loss, by the column's name.

    Examples
    --------
    >>> from minrisk import Regressor
    >>> X, y = [[row, row % 2] for row in range(20)], [row % 2 for row in range(20)]
    >>> list(column_importance(Regressor().fit(X, y), X, y))[0]
    'x1'
    """
    if is_peer(model):
        peer, data = with_its_rows(model, X, y, **fit_arguments)
        assert data.whole is not None
        return importances(peer, data.whole)
    model = as_model(model)
    return importances(model, rows_of(model, X, y, fit_arguments))


def importances(model: Scored, whole: Part) -> dict[str, float]:
    rng = np.random.default_rng(0)
    sample = whole.take(np.sort(rng.permutation(np.flatnonzero(whole.weights))[:SHUFFLED_ROWS]))
    rows, truth = rows_for(model, sample.X), model.target.truth(sample)

    def loss(scores: Array) -> float:
        scores = model.target.shifted(scores, sample.offset)
        return mean_loss(model, model.target.outcomes(scores, truth, sample.exposure), sample)

    repeats = min(10, -(-SHUFFLED_IN_ALL // sample.count))
    donors, own = (
        [rows.take(rng.permutation(sample.count)) for _ in range(repeats)],
        loss(rows.scores()),
    )
    names = model.encoding.inputs.labels
    rises = {
        names[j]: float(np.mean([loss(rows.scores_with(donor, j)) for donor in donors]) - own)
        for j in rows.worth_trying()
    }
    return dict(sorted(rises.items(), key=lambda pair: -pair[1]))


def column_effect(model: Fitted | Estimator, X: Any, column: str | int) -> Effect:
    """The partial dependence of the predictions for these rows on one input column.

    It shows what the model does, which need not be what the column causes. A date's effect is
    that of its trend, but for a scikit-learn estimator.

    Parameters
    ----------
    model : Regressor, Classifier, Model or scikit-learn estimator
        A fitted model.
    X : frame, array or sparse matrix of shape (n_rows, n_columns)
        The rows to average over. Of many, a sample is taken.
    column : str or int
        The name or position of an input column.

    Returns
    -------
    Effect
        `means`, of shape (n_values, n_outputs), is the mean prediction with the `column` set to
        each of its `values`. `outputs` names the outputs, and `measure` is "prediction",
        "probability" or "score".

    Examples
    --------
    >>> from minrisk import Regressor
    >>> X, y = [[0, 1], [1, 0], [2, 2]], [1, 2, 6]
    >>> column_effect(Regressor(regularizer=None).fit(X, y), X, 0).means.round(6).ravel()
    array([1., 3., 5.])
    """
    return effect_of(
        Peer.without_targets(model, X) if is_peer(model) else as_model(model), X, column
    )


def effect_of(model: Scored, X: Any, column: str | int) -> Effect:
    encoding, names = model.encoding, model.encoding.inputs.labels
    table = model.completed(X) if isinstance(model, Model) else encoding.table(X)
    columns, (j,) = encoding.described, find_columns([column], names)
    if columns[j].kind not in NUMERIC + CATEGORICAL:
        raise ValueError(f"Column {names[j]!r} ({columns[j].kind}) has no effect to draw.")
    place = encoding.locate(table)[j]
    values, examples = _examples(table, place, columns[j])
    if not len(values):
        raise ValueError(f"Column {names[j]!r} has no known value in these rows.")

    background = np.random.default_rng(0).permutation(table.shape[0])[:BACKGROUND_ROWS]
    with silenced():
        rows, donors = (rows_for(model, table.take(some).native) for some in (background, examples))
        settings = (donors.take(np.full(len(background), k)) for k in range(len(values)))
        scores = (rows.scores_with(setting, j, seasonal=False) for setting in settings)
        responses = list(map(model.target.responses, scores))
    means = np.array([shown.mean(axis=0) for shown, _, _ in responses])
    return Effect(names[j], values, means, *responses[0][1:])


def _examples(table: Table, place: int, column: Column) -> tuple[Array, Array]:
    """Values that span the column, and a row that holds each."""
    if column.kind in CATEGORICAL:
        labels, codes = factorize(table, place)
        found = match(labels, column.levels, by_value=column.by_value)[codes]
        levels, rows, counts = np.unique(found, return_index=True, return_counts=True)
        known = np.flatnonzero(levels > MISSING)
        common = np.sort(known[np.argsort(-counts[known], kind="stable")[:MOST_LEVELS]])
        return np.array(column.levels, dtype=object)[levels[common]], rows[common]
    cells = read_as_trained(table, column, place, Surprises())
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
