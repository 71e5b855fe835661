"""A fitted model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from minrisk.arrays import Array, Matrix
from minrisk.data import Dataset
from minrisk.data.columns import read_exposure
from minrisk.data.pairing import mention_other_orders
from minrisk.encoding import Encoding
from minrisk.errors import ON_COMMAND_LINE
from minrisk.hypotheses import Hypothesis, Parameters
from minrisk.losses import Loss
from minrisk.model.intervals import Deferred, Intervals, rows_needed
from minrisk.model.spec import Spec
from minrisk.problem import Progress, Result
from minrisk.regularizers import Regularizer
from minrisk.targets import Outcomes, Quantities, Target
from minrisk.warning import warn

RATES = "The model was fitted with an exposure, so these predictions are rates per unit of it."
ROUTING = (
    "scikit-learn's named scorers never pass it. In a search or cross-validation, leave scoring "
    "at None, call sklearn.set_config(enable_metadata_routing=True), and give the model "
    ".set_fit_request(exposure=True).set_score_request(exposure=True)."
)


@dataclass(frozen=True)
class Validation:
    """The mean held-out loss at each strength that was tried, from the strongest down."""

    strengths: Array
    losses: Array

    @property
    def best(self) -> float:
        """Of strengths that differ only by rounding, the strongest."""
        losses = np.nan_to_num(self.losses, nan=np.inf)
        return float(self.strengths[np.argmax(losses <= losses.min() + 1e-9 * abs(losses.min()))])


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """All that a fit found: how to encode a table, score its rows, and read the scores.

    An estimator keeps it as `model_`. It never changes: `dataclasses.replace` gives a variant.

    Attributes
    ----------
    spec : Spec
        What was asked for.
    encoding : Encoding
        The input columns, and how each is encoded.
    target : Target
        The kind of target, with the loss and any classes and threshold.
    hypothesis : Hypothesis
        The function of the encoded rows and the parameters.
    members : tuple of Parameters
        One set of parameters, or one for each member of an ensemble. A linear model's are in the
        units of the input columns.
    regularizers : tuple of Regularizer
        As they were used, with a norm's strength, radius and prior filled in.
    result : Result
        How well the fit solved its problem.
    support : ndarray of shape (n_inputs,)
        Marks the input columns that are used.
    validation : Validation or None
        The held-out losses, if a strength was tuned.
    progress : Progress or None
        After a descent, the optimiser's state.
    calibration : Intervals, Deferred or None
        What prediction intervals are made from, or the work that finds it when they are asked for.
    conventions : mapping
        How the training file was spelt, for reading the files to predict for.

    Examples
    --------
    >>> from minrisk import Regressor
    >>> model = Regressor(regularizer=None).fit([[0], [1], [2]], [1, 3, 5]).model_
    >>> model.members[0].weights[0].round(6), model.result.status
    (array([[2.]]), 'optimal')
    """

    spec: Spec
    encoding: Encoding
    target: Target
    hypothesis: Hypothesis
    members: tuple[Parameters, ...]
    regularizers: tuple[Regularizer, ...]
    result: Result
    support: Array
    validation: Validation | None = None
    progress: Progress | None = None
    calibration: Intervals | Deferred | None = None
    conventions: Mapping[str, Any] = field(default_factory=dict)

    @property
    def loss(self) -> Loss:
        return self.target.loss

    @property
    def is_ensemble(self) -> bool:
        return len(self.members) > 1

    @property
    def has_exposure(self) -> bool:
        return self.target.has_exposure

    @property
    def is_pending(self) -> bool:
        """Whether its intervals are still to be worked out."""
        return isinstance(self.calibration, Deferred) and self.calibration.is_pending

    @property
    def intervals(self) -> Intervals | None:
        """If they were deferred, they are worked out now."""
        calibration = self.calibration
        return calibration.resolve() if isinstance(calibration, Deferred) else calibration

    @cached_property
    def coefficients(self) -> Array:
        """A view of a linear model's weights, of shape (n_features,) or (n_outputs, n_features)."""
        weights = self.members[0].weights[0].T
        return weights[0] if self.target.is_flat else weights

    def encode(self, X: Any) -> Matrix:
        """The matrix that the hypothesis takes.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_rows, n_inputs)
            A table in memory.

        Returns
        -------
        ndarray or sparse array of shape (n_rows, n_features)
        """
        return self.encoding.matrix(X, scaled=not self.hypothesis.is_linear, compact=True)

    def scores_of(self, encoded: Matrix) -> Array:
        """The scores, of shape (n_rows, n_outputs), of rows that are already encoded."""
        return self.hypothesis.scores(encoded, *self.members)

    def scores(self, X: Any) -> Array:
        """The hypothesis's scores, before any link or threshold.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_rows, n_inputs)
            A table in memory.

        Returns
        -------
        ndarray of shape (n_rows, n_outputs)
        """
        return self.scores_of(self.encode(X))

    def predict(self, X: Any, exposure: Any = None) -> Array:
        """A prediction for each row, in the form of the training targets.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_rows, n_inputs)
            A table in memory.
        exposure : float or array-like of shape (n_rows,), optional
            Multiplies each row's predicted rate.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_targets)
        """
        scores = self.scores(X)
        return self.target.predict(scores, self._exposure(X, exposure, len(scores)))

    def predict_interval(
        self, X: Any, coverage: float, exposure: Any = None
    ) -> tuple[Array, Array]:
        """A regression's prediction intervals.

        Parameters
        ----------
        X : array-like or dataframe of shape (n_rows, n_inputs)
            A table in memory.
        coverage : float
            The share of new targets that they should hold, between 0 and 1.
        exposure : float or array-like of shape (n_rows,), optional
            Multiplies each row's predicted rate.

        Returns
        -------
        lower, upper : ndarray of shape (n_rows,) or (n_rows, n_targets)
        """
        outcomes = self.outcomes(X, None, exposure, coverage)
        assert isinstance(self.target, Quantities)
        assert outcomes.lower is not None
        assert outcomes.upper is not None
        return self.target.shaped(outcomes.lower), self.target.shaped(outcomes.upper)

    def outcomes(
        self, X: Any, truth: Array | None, exposure: Any, coverage: float | None
    ) -> Outcomes:
        """All that the model says about some rows, with intervals if there is a `coverage`."""
        encoded, intervals = self.encode(X), None
        if coverage is not None:
            rows_needed(coverage)
            if (intervals := self.intervals) is None:
                raise ValueError(
                    "This model has no intervals: it was fitted without them, on too few rows, or "
                    "on rows in parts. In Python, calibrate gives it some, from rows that it has "
                    "not seen."
                )
            if self.has_exposure and exposure is None:
                raise ValueError(
                    "The model was fitted with an exposure, so intervals need one too."
                )
        exposure = self._exposure(X, exposure, encoded.shape[0])
        outcomes = self.target.outcomes(self.scores_of(encoded), truth, exposure)
        if intervals is None or coverage is None:
            return outcomes
        lower, upper = intervals.bounds(encoded, outcomes.predicted, coverage, self.loss)
        return replace(outcomes, lower=lower, upper=upper)

    def rows_to_score(self, X: Any, y: Any, **extras: Any) -> Dataset:
        """A column that an extra names stays in X if the model needs it there."""
        inputs = self.encoding.inputs.names or ()
        return Dataset.of(X, y, memory=self.spec.memory, inputs=inputs, **extras)

    def for_predicting(self, *, intervals: bool = False) -> Model:
        """A copy with just what prediction needs, to send to other processes."""
        spec = replace(self.spec, verbose=False, cv=None)
        calibration = self.intervals if intervals else None
        return replace(self, spec=spec, progress=None, calibration=calibration)

    @staticmethod
    def mention_rates() -> None:
        advice = f" Give exposure= for counts, or exposure=1 if you want rates. {ROUTING}"
        warn(RATES + ("" if ON_COMMAND_LINE.get() else advice))

    def __getstate__(self) -> dict[str, Any]:
        # A copy of a view would no longer follow the weights.
        return {name: value for name, value in vars(self).items() if name != "coefficients"}

    def __repr__(self) -> str:
        return f"<Model: {self.hypothesis!r} with {self.loss!r}, {self.result.status}>"

    def _exposure(self, X: Any, exposure: Any, rows: int) -> Array | None:
        if exposure is not None:
            mention_other_orders(X=X, exposure=exposure)
            return read_exposure(exposure, rows)
        if self.has_exposure:
            self.mention_rates()
        return None
