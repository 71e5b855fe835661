"""What `Regressor` and `Classifier` share: from table to problem, and from weights to scores."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, check_random_state

from minrisk.arrays import Array, Matrix
from minrisk.encoding import Table, TableEncoder, as_table
from minrisk.encoding.matching import locate_columns, remember_columns
from minrisk.encoding.values import finite_numbers
from minrisk.errors import DataWarning
from minrisk.estimators import notices, pieces, recipe
from minrisk.estimators.features import Features
from minrisk.hypotheses import Linear, Parameters
from minrisk.losses import Loss
from minrisk.piece import require_number
from minrisk.problem import Controls, Problem, Solution
from minrisk.regularizers import Penalty, Setting
from minrisk.rows import Rows
from minrisk.solvers import choose_solver
from minrisk.threads import teamwork


class Estimator(BaseEstimator):  # type: ignore[misc]
    hypothesis: Any
    loss: Any
    regularizer: Any
    solver: Any
    encoder: Any
    tol: float
    max_iter: int | None
    n_jobs: int | None
    random_state: Any
    verbose: bool | notices.Reporter

    def _fit(
        self, table: Table, y: Array, weights: Array, loss: Loss, *, rescale_targets: bool = False
    ) -> Parameters:
        """Fit targets with a column per output. A failed fit leaves the estimator as it was."""
        controls = self._controls()
        hypothesis = pieces.resolve_hypothesis(self.hypothesis)
        regularizer = pieces.resolve_regularizer(self.regularizer, hypothesis, weights)
        encoder = pieces.resolve_encoder(self.encoder, hypothesis, regularizer is not None)
        is_linear, is_recipe = (
            isinstance(hypothesis, Linear),
            pieces.is_named(self.hypothesis, "mlp"),
        )
        if encoder is not None:
            if encoder.center and encoder.scale and not hypothesis.intercept:
                raise ValueError(
                    "Centring the columns would give the model an intercept. With "
                    "Linear(intercept=False), use TableEncoder(center=False)."
                )
            encoder.fit(table, sample_weight=weights)
        features = Features.of(table, encoder)
        penalty = Penalty.none(len(features.names))
        if regularizer is not None:
            penalty = regularizer.penalty(Setting(features.select, float(weights.sum())))

        # Least squares does not depend on units, and standardising would round its data.
        unscaled = (
            is_linear and loss.quadratic and regularizer is None and isinstance(self.solver, str)
        )
        X = _encode(table, encoder, scaled=not unscaled, dtype=hypothesis.training_dtype)
        if not weights.all():
            X, y, weights = (part[weights > 0] for part in (X, y, weights))
        with teamwork(self.n_jobs) as team:
            units = features.scales if unscaled else None
            problem = Problem(hypothesis, loss, penalty, Rows(X, y, weights, team), units)
            tuned = is_recipe and pieces.is_named(self.solver, "auto")
            solver = choose_solver(recipe.optimiser(len(y)) if tuned else self.solver, problem)
            automatic = is_recipe or (not is_linear and pieces.is_named(self.solver, "auto"))
            if automatic and rescale_targets and loss.degree:
                solution = recipe.solve_standardised(problem, solver, controls)
            else:
                solution = solver.solve(problem, controls)

        if doubt := notices.doubt(solution, features.names):
            warnings.warn(doubt, ConvergenceWarning, stacklevel=3)
        self._forget()
        remember_columns(self, table)
        self.hypothesis_, self.loss_, self.regularizer_ = hypothesis, loss, regularizer
        self.encoder_, self.result_ = encoder, solution.result
        self.n_iter_ = solution.result.iterations
        return (
            _in_user_units(solution, features)
            if is_linear and not unscaled
            else solution.parameters
        )

    def _keep(self, parameters: Parameters, *, single_output: bool = False) -> None:
        """Store the weights under scikit-learn's names and in its shapes."""
        if not isinstance(self.hypothesis_, Linear):
            self.coefs_, self.intercepts_ = parameters.weights, parameters.biases
            return
        coef, intercept = np.ascontiguousarray(parameters.weights[0].T), parameters.biases[0]
        self.coef_ = coef[0] if single_output else coef
        self.intercept_ = float(intercept[0]) if single_output else intercept

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        table, is_linear = as_table(X), isinstance(self.hypothesis_, Linear)
        if self.encoder_ is None:
            matrix = finite_numbers(table, locate_columns(self, table))
        else:
            matrix, surprises = self.encoder_._encode(table, scaled=not is_linear)
            for surprise in surprises:
                warnings.warn(surprise, DataWarning, stacklevel=3)
        if is_linear:
            parameters = Parameters([np.atleast_2d(self.coef_).T], [np.atleast_1d(self.intercept_)])
        else:
            parameters = Parameters(self.coefs_, self.intercepts_)
        return self.hypothesis_.scores(matrix, parameters)

    def _controls(self) -> Controls:
        require_number(self, "tol", above=0)
        if self.max_iter is not None:
            require_number(self, "max_iter", at_least=1, whole=True)
        if self.n_jobs is not None and not (isinstance(self.n_jobs, Integral) and self.n_jobs):
            raise ValueError(f"n_jobs must be None or a whole number but 0, not {self.n_jobs!r}.")
        if isinstance(self.random_state, np.random.Generator):
            seed = self.random_state.integers(2**31)
        else:
            seed = check_random_state(self.random_state).randint(2**31 - 1)
        return Controls(self.tol, self.max_iter, int(seed), notices.reporter(self.verbose))

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.encoder is not None
        return tags


def _encode(table: Table, encoder: TableEncoder | None, *, scaled: bool, dtype: Any) -> Matrix:
    if encoder is None:
        return finite_numbers(table, range(table.shape[1]))
    return encoder._encode(table, scaled=scaled, dtype=dtype)[0]


def _in_user_units(solution: Solution, features: Features) -> Parameters:
    weights, bias = features.in_user_units(
        *solution.parameters.weights, *solution.parameters.biases
    )
    return Parameters([weights], [bias])
