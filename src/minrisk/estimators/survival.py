"""The estimator for the time to an event."""

from dataclasses import KW_ONLY
from typing import Any, Self

from numpy.typing import ArrayLike

from minrisk.analysis.evaluation.single_scores import concordance
from minrisk.estimators.base import Estimator
from minrisk.estimators.docstrings import documenter
from minrisk.model import Model, as_model
from minrisk.model.spec import Reporter
from minrisk.piece import with_constructor
from minrisk.runtime.arrays import Array

PARAMETERS = """
loss : "cox", default="cox"
    Cox's partial likelihood, with Efron's approximation for tied times.
time : array-like of shape (n_rows,) or str
    How long each row was followed, until the event or until censoring. It may also be an array
    of records with a time and a boolean event, as in scikit-survival.
event : array-like of shape (n_rows,), str, dict or True
    Yes, true or 1 where the event was observed, and no, false or 0 where the time is censored.
    For other codes, name the column and the value of an event, as in {"status": 2}.
entry : array-like of shape (n_rows,) or str, optional
    For late entry: a row is at risk only after this time.
strata : array-like of shape (n_rows,) or str, optional
    Each stratum has a baseline hazard of its own, and rows are compared only within it.
times : float or array-like of shape (n_times,)
    In the unit of the fit's times.
"""
documented = documenter(PARAMETERS)


@documented
@with_constructor
class Survival(Estimator):
    """Predicts when an event happens, from times that may be censored: Cox's model.

    A row's hazard is a baseline that depends on time, times the exponential of its score. With its
    defaults it is linear, with a tuned ridge penalty. `regularizer=None` is the classical model.

    {parameters}

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        A linear model's log hazard ratios, one per encoded column, in the units of the inputs.
    intercept_ : float
        It makes the mean score of the training rows 0.
    {attributes}

    Examples
    --------
    >>> X, time, event = [[1], [0], [1], [0]], [2, 3, 5, 7], [1, 1, 1, 0]
    >>> model = Survival(regularizer=None).fit(X, time, event=event)
    >>> model.coef_.round(3), model.result_.status
    (array([0.941]), 'optimal')
    """

    task = "survival"

    hypothesis: Any = "linear"
    loss: Any = "cox"
    regularizer: Any = "auto"
    solver: Any = "auto"
    _: KW_ONLY
    encoder: Any = "auto"
    cv: Any = None
    effort: float = 1
    max_columns: int | None = None
    refit: bool = False
    warm_start: bool = False
    tol: float = 1e-6
    max_iter: int | None = None
    memory: float | str | None = None
    n_jobs: int | None = None
    random_state: Any = None
    verbose: bool | Reporter = False

    @documented
    def fit(
        self,
        X: Any,
        time: Any,
        event: Any = None,
        entry: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Self:
        """Learn from a table.

        {parameters}
        """
        follow_up: dict[str, Any] = {"event": event, "entry": entry, "strata": strata}
        return self._fit(
            X, time, sample_weight=sample_weight, groups=groups, offset=offset, **follow_up
        )

    @documented
    def predict(self, X: Any, offset: ArrayLike | None = None) -> Array:
        """The hazard, relative to that of a row with the mean score of the training rows.

        {parameters}

        Returns
        -------
        ndarray of shape (n_rows,)
            A higher one means an earlier event. It compares rows of the same stratum.
        """
        return self._from_scores(X, offset, lambda model, scores: model.target.predict(scores))

    @documented
    def predict_survival(
        self,
        X: Any,
        times: ArrayLike,
        strata: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Array:
        """Survival curves: the chance that the event has not happened by each of the times.

        {parameters}

        Returns
        -------
        ndarray of shape (n_rows, n_times)
            It is NaN beyond the longest time that any row of the stratum was followed.
        """
        return Model.predict_survival(as_model(self), X, times, strata, offset)

    @documented
    def score(
        self,
        X: Any,
        time: Any,
        event: Any = None,
        entry: ArrayLike | None = None,
        strata: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> float:
        """Harrell's concordance: how often the earlier event of two rows has the higher hazard.

        {parameters}

        Returns
        -------
        float
            Chance gives 0.5, and a perfect order 1. Rows are compared within their stratum.
        """
        model, extras = as_model(self), {"event": event, "entry": entry, "strata": strata}
        extras |= {"sample_weight": sample_weight, "offset": offset}
        return concordance(model, model.rows_to_score(X, time, **extras))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
