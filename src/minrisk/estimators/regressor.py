"""The estimator for numeric targets."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from minrisk.arrays import Array
from minrisk.encoding import as_table
from minrisk.encoding.weights import check_weights
from minrisk.errors import ON_COMMAND_LINE
from minrisk.estimators.base import Estimator, trains_by_descent
from minrisk.estimators.calibration.intervals import Intervals, rows_needed
from minrisk.estimators.calibration.pending import FurtherFits, HeldOutRows, pending_intervals
from minrisk.estimators.notices import Reporter
from minrisk.estimators.pairing import mention_other_orders
from minrisk.estimators.regularized import Fit
from minrisk.estimators.setup import Setup
from minrisk.estimators.streaming.predicting import by_partition
from minrisk.estimators.streaming.scoring import streamed_r2
from minrisk.estimators.streaming.source import is_lazy
from minrisk.estimators.targets import (
    in_trained_order,
    mention_a_missing_exposure,
    read_exposure,
    read_groups,
    read_numeric_targets,
    target_names,
)
from minrisk.estimators.task import Task
from minrisk.estimators.tuning.folds import FEWEST_ROWS, OutOfFold
from minrisk.losses import Loss, resolve_loss
from minrisk.piece import require_choice
from minrisk.warning import in_turn, warn

RATES = "The model was fitted with an exposure, so these predictions are rates per unit of it."
ROUTING = (
    "scikit-learn's named scorers never pass it. In a search or cross-validation, leave scoring "
    "at None, call sklearn.set_config(enable_metadata_routing=True), and give the model "
    ".set_fit_request(exposure=True).set_score_request(exposure=True)."
)
NO_EXPOSURE = f"{RATES} Give exposure= for counts, or exposure=1 if you want rates. {ROUTING}"


class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """Predicts one or several numbers, by minimising `mean(loss) + regularizer`.

    A name picks a tuned default, and an object means exactly what it says.

    Parameters
    ----------
    hypothesis
        "linear", "mlp", `Linear(...)` or `MLP(...)`.
    loss
        "squared", "absolute", "quantile", "huber", "poisson", `Quantile(q)`, `Huber(delta)`, or a
        function `(y, z)` written with `minrisk.autodiff`.
    regularizer
        "auto", None, or one or a list of `L2`, `L1`, `ElasticNet`, `GroupLasso`, `Dropout`,
        `MaxNorm`, `LabelSmoothing`, `InputNoise`, `ImageShift`, `ImageFlip` and `Augment`.
    solver
        "auto", "normal" (the closed form), `GD(...)`, `SGD(...)` or `Adam(...)`.
    encoder
        "auto", `TableEncoder(...)`, or None to use X as it is.
    cv
        The splits that tune a strength and stop a descent: a number of folds, a splitter such as
        `TimeSeriesSplit()`, or a list of splits. None picks folds by the number of rows.
    intervals
        When to prepare `predict_interval`. "auto" waits until it is first called, or the model is
        saved or pickled. True does it in `fit`, and False never. Unless a strength was tuned, it
        takes further fits, and until then the model refers to X.
    max_columns, refit
        A linear model uses at most `max_columns` input columns. With `refit`, the columns that a
        sparse regularizer keeps are fitted again without it.
    warm_start
        Start from the weights of the last fit, if they have the right shape, and from its
        optimiser's state.
    tol, max_iter
        An exact solver stops once it proves a gap of at most `tol` times the constant model's
        objective, or after `max_iter` iterations. An automatic descent runs `max_iter` epochs at
        most. `GD`, `SGD` and `Adam` state their own length.
    memory
        A polars LazyFrame that would need more, such as "4GB", the default, is streamed.
    n_jobs
        The number of threads, which never changes the result. None is all cores or OpenMP's limit.
    random_state
        Fixes a network's first weights and the order of batches, and varies the folds.
    verbose
        True prints progress. A function is called with (done, planned or None, objective).

    Attributes
    ----------
    coef_, intercept_
        A linear model's weights, one per encoded column, in the units of the user's columns.
    coefs_, intercepts_
        A network's weights and biases, per layer.
    members_
        With `hypothesis="mlp"`, each network of the ensemble, as a fitted estimator.
    result_
        The `Result`: objective, gap, status, solver and history.
    hypothesis_, loss_, regularizer_, encoder_
        The pieces that were used. The regularizer has its strength, radius and prior filled in.
    validation_
        If a strength was tuned: the `strengths` that were tried, and their held-out `losses`.
    support_
        For each input column, whether the model uses it.
    progress_
        After a descent, the optimiser's state. Set it to None for a smaller model.

    Examples
    --------
    >>> model = Regressor(regularizer=None).fit([[0], [2], [4]], [1, 5, 9])
    >>> model.coef_.round(6), round(model.intercept_, 6), model.result_.status
    (array([2.]), 1.0, 'optimal')
    """

    _pending: HeldOutRows | FurtherFits | None = None

    def __init__(
        self,
        hypothesis: Any = "linear",
        loss: Any = "squared",
        regularizer: Any = "auto",
        solver: Any = "auto",
        *,
        encoder: Any = "auto",
        cv: Any = None,
        intervals: bool | str = "auto",
        max_columns: int | None = None,
        refit: bool = False,
        warm_start: bool = False,
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory: float | str | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | Reporter = False,
    ) -> None:
        self.hypothesis = hypothesis
        self.loss = loss
        self.regularizer = regularizer
        self.solver = solver
        self.encoder = encoder
        self.cv = cv
        self.intervals = intervals
        self.max_columns = max_columns
        self.refit = refit
        self.warm_start = warm_start
        self.tol = tol
        self.max_iter = max_iter
        self.memory = memory
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> Self:
        """Learn from a frame, array or sparse matrix. A weight of 2 equals a repeated row.

        Internal validation keeps the rows of each of the `groups` together. With the Poisson loss,
        a row's mean is its `exposure` times the model's rate.

        X may be a polars LazyFrame or a Dask collection. The others may then name its columns.
        """
        if is_lazy(X):
            return self._fit_lazily(
                X, y, sample_weight=sample_weight, groups=groups, exposure=exposure
            )
        return self._learn(self._task(X, y, sample_weight, groups, exposure), target_names(y))

    @available_if(trains_by_descent)  # type: ignore[untyped-decorator]
    def partial_fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> Self:
        """Run one more epoch, on these rows. The first call fixes how columns are encoded."""
        y = in_trained_order(y, self)
        mention_a_missing_exposure(self, exposure)
        task = self._task(X, y, sample_weight, None, exposure)
        return self._learn(task, target_names(y), one_epoch=True)

    @by_partition
    def predict(self, X: Any, exposure: ArrayLike | None = None) -> Array:
        """One prediction per row, or a row of them if `y` had columns.

        A Poisson model predicts the mean at the given `exposure`, and without one the rate.
        """
        mention_other_orders(X=X, exposure=exposure)
        scores = self._scores(X)
        if self.has_exposure_ and exposure is None:
            warn(RATES if ON_COMMAND_LINE.get() else NO_EXPOSURE)
        return self._shaped(self._predictions(scores, exposure))

    @by_partition
    def predict_interval(
        self, X: Any, coverage: float = 0.9, exposure: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """Lower and upper bounds, shaped like `predict`'s result, for this share of new targets.

        They come from the errors of fits that left rows out, and are wider where those were larger.
        The share holds for rows that are like the training rows.
        """
        rows_needed(coverage)
        mention_other_orders(X=X, exposure=exposure)
        encoded = self._encoded(X)
        self._settle()
        if self.intervals_ is None:
            raise ValueError(
                "This model has no intervals: it was fitted without them, on too few rows, or on "
                "rows in parts. In Python, calibrate gives it some, from rows that it has not seen."
            )
        if self.has_exposure_ and exposure is None:
            raise ValueError("The model was fitted with an exposure, so intervals need one too.")
        predictions = self._predictions(self._scores_of(encoded), exposure)
        lower, upper = self.intervals_.bounds(encoded, predictions, coverage, self.loss_)
        return self._shaped(lower), self._shaped(upper)

    def calibrate(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Set the intervals from the errors on rows that the model has not been fitted to."""
        y = in_trained_order(y, self)
        scores, task = (
            self._scores(X),
            self._task(X, y, sample_weight, groups, exposure, self.loss_),
        )
        if task.y.shape != scores.shape or self.has_exposure_ != (exposure is not None):
            raise ValueError("calibrate needs the same targets as fit, and an exposure if it had.")
        rows = np.flatnonzero(task.counted)
        self._calibrate_on(task, OutOfFold(rows, scores[rows]))
        return self

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> float:
        """R², the share of the target's variance that the predictions explain."""
        if is_lazy(X):
            return streamed_r2(self, X, y, sample_weight=sample_weight, exposure=exposure)
        mention_other_orders(X=X, y=y, sample_weight=sample_weight, exposure=exposure)
        scores = self._scores(X)
        if self.has_exposure_ and exposure is None:
            raise ValueError(
                f"The model was fitted with an exposure, so score needs one too. {ROUTING}"
            )
        predictions = self._shaped(self._predictions(scores, exposure))
        truth = in_trained_order(y, self)
        return float(in_turn(r2_score)(truth, predictions, sample_weight=sample_weight))

    def _learn(self, task: Task, names: list[str] | None, *, one_epoch: bool = False) -> Self:
        require_choice(self, "intervals", ("auto", True, False))
        if self.intervals is True and task.is_streamed:
            raise ValueError("A streamed fit makes no intervals. Call calibrate with other rows.")
        if not task.has_rows:
            raise ValueError("Every exposure is zero, so there is nothing to fit.")
        with self._all_or_nothing():
            self._fit(task, one_epoch=one_epoch)
            self.target_names_, self.target_ndim_ = names, 1 if task.is_flat else 2
            self.has_exposure_ = task.exposure is not None
            if self.intervals != "auto":
                self._settle()
        return self

    def _after_fitting(self, setup: Setup, fit: Fit, *, is_repeatable: bool) -> None:
        self._drop_calibration()
        if self.intervals and is_repeatable and setup.task.counted.sum() >= FEWEST_ROWS:
            self._pending = pending_intervals(self, setup, fit.unseen)

    def _predictions(self, scores: Array, exposure: ArrayLike | None) -> Array:
        predictions = self.loss_.predict(scores)
        if exposure is None:
            return predictions
        return np.asarray(predictions * read_exposure(exposure, len(scores), self.loss_)[:, None])

    def _shaped(self, columns: Array) -> Array:
        return columns[:, 0] if self.target_ndim_ == 1 else columns

    def _drop_calibration(self) -> None:
        self.intervals_: Intervals | None = None
        self.__dict__.pop("_pending", None)

    def _calibrate_on(self, task: Task, unseen: OutOfFold) -> None:
        self.intervals_ = HeldOutRows.of(task, unseen).settle(self)
        self.__dict__.pop("_pending", None)

    def _settle(self) -> None:
        if self._pending:
            self.intervals_ = self._pending.settle(self)
            self.__dict__.pop("_pending", None)

    def __getstate__(self) -> dict[str, Any]:
        """What leaves the process has its intervals, and never the training rows."""
        try:
            self._settle()
        except (ArithmeticError, ValueError) as error:
            warn(f"The model is stored without intervals. {error}", UserWarning)
        return {name: item for name, item in super().__getstate__().items() if name != "_pending"}

    def _task(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        loss: Loss | None = None,
    ) -> Task:
        mention_other_orders(
            X=X, y=y, sample_weight=sample_weight, groups=groups, exposure=exposure
        )
        loss, table = loss or resolve_loss(self.loss, "regression"), as_table(X)
        targets = read_numeric_targets(y, count := table.shape[0])
        weights, columns = check_weights(sample_weight, count), targets.reshape(count, -1)
        loss.check_targets(columns if weights.all() else columns[weights > 0])
        times = (
            None
            if exposure is None
            else read_exposure(exposure, count, loss, columns * weights[:, None])
        )
        codes = read_groups(groups, count)
        return Task(X, table, columns, weights, loss, codes, None, times, targets.ndim == 1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = isinstance(self.loss, str) and self.loss == "poisson"
        return tags
