"""The estimator for numeric targets."""

from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from minrisk.arrays import Array
from minrisk.encoding import as_table
from minrisk.encoding.weights import check_weights
from minrisk.estimators.base import Estimator
from minrisk.estimators.notices import Reporter
from minrisk.estimators.targets import read_numeric_targets, target_names
from minrisk.losses import resolve_loss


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
        "auto", None, `L2(...)` or `L1(...)`.
    solver
        "auto", "normal" (the closed form), `GD(...)`, `SGD(...)` or `Adam(...)`.
    encoder
        "auto", `TableEncoder(...)`, or None to use X as it is.
    tol, max_iter
        An exact solver stops once it proves a gap of at most `tol` times the constant model's
        objective, or after `max_iter` iterations. Descent solvers state their own length.
    n_jobs
        The number of threads. None is all cores. It never changes the result.
    random_state
        Fixes a network's first weights and the order of batches.
    verbose
        True prints progress. A function is called with (done, planned or None, objective).

    Attributes
    ----------
    coef_, intercept_
        A linear model's weights, one per encoded column, in the units of the user's columns.
    coefs_, intercepts_
        A network's weights and biases, per layer.
    result_
        The `Result`: objective, gap, status, solver and history.
    hypothesis_, loss_, regularizer_, encoder_
        The pieces that were used.

    Examples
    --------
    >>> model = Regressor(regularizer=None).fit([[0], [2], [4]], [1, 5, 9])
    >>> model.coef_.round(6), round(model.intercept_, 6), model.result_.status
    (array([2.]), 1.0, 'optimal')
    """

    def __init__(
        self,
        hypothesis: Any = "linear",
        loss: Any = "squared",
        regularizer: Any = "auto",
        solver: Any = "auto",
        *,
        encoder: Any = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | Reporter = False,
    ) -> None:
        self.hypothesis = hypothesis
        self.loss = loss
        self.regularizer = regularizer
        self.solver = solver
        self.encoder = encoder
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from a frame, array or sparse matrix. A weight of 2 equals a repeated row."""
        loss, table = resolve_loss(self.loss, "regression"), as_table(X)
        targets = read_numeric_targets(y, table.shape[0])
        weights = check_weights(sample_weight, len(targets))
        columns = targets.reshape(len(targets), -1)
        loss.check_targets(columns[weights > 0])
        parameters = self._fit(table, columns, weights, loss, rescale_targets=True)
        self._keep(parameters, single_output=targets.ndim == 1)
        self.target_names_, self.target_ndim_ = target_names(y), targets.ndim
        return self

    def predict(self, X: Any) -> Array:
        """One prediction per row, or a row of them if `y` had columns."""
        scores = self._scores(X)
        return self.loss_.predict(scores[:, 0] if self.target_ndim_ == 1 else scores)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = isinstance(self.loss, str) and self.loss == "poisson"
        return tags
