"""What `Regressor` and `Classifier` share: from table to problem, and from weights to scores."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, check_random_state

from minrisk.arrays import Array, Matrix
from minrisk.encoding import as_table
from minrisk.encoding.matching import locate_columns, remember_columns
from minrisk.encoding.matrix import encode
from minrisk.encoding.values import finite_numbers
from minrisk.estimators import notices, resuming, summary
from minrisk.estimators.features import Features, is_one_to_one
from minrisk.estimators.pieces import is_named
from minrisk.estimators.regularized import Fit, fit_regularized
from minrisk.estimators.selection import fit_selected, used_inputs
from minrisk.estimators.setup import Setup
from minrisk.estimators.streaming.budget import in_bytes
from minrisk.estimators.streaming.source import Source, collected
from minrisk.estimators.streaming.task import StreamedTask
from minrisk.estimators.task import Task
from minrisk.estimators.tuning.folds import check_cv_argument
from minrisk.hypotheses import MLP, Linear, Parameters
from minrisk.piece import Piece, require_choice, require_number
from minrisk.problem import Controls
from minrisk.solvers import Descent
from minrisk.threads import teamwork
from minrisk.warning import warn


def trains_by_descent(estimator: "Estimator") -> bool:
    is_network = isinstance(estimator.hypothesis, MLP) and is_named(estimator.solver, "auto")
    if not (is_network or isinstance(estimator.solver, Descent)):
        raise AttributeError("partial_fit needs MLP(...), or GD, SGD or Adam as the solver.")
    return True


class Estimator(BaseEstimator):  # type: ignore[misc]
    hypothesis: Any
    loss: Any
    regularizer: Any
    solver: Any
    encoder: Any
    cv: Any
    max_columns: int | None
    refit: bool
    warm_start: bool
    tol: float
    max_iter: int | None
    memory: Any
    n_jobs: int | None
    random_state: Any
    verbose: bool | notices.Reporter

    @property
    def coef_(self) -> Array:
        """A linear model's weights: one for each encoded column, in the units of the inputs."""
        if "coef_" not in vars(self):
            raise AttributeError("Only a fitted linear model has coef_.")
        # scikit-learn's selectors take coef_ for one weight per input column without checking,
        # and turn to feature_importances_ only if there is none.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if caller.startswith("sklearn.feature_selection") and not is_one_to_one(self.encoder_):
            raise AttributeError(
                "coef_ has a weight for each encoded column, and not for each input column. Give "
                "importance_getter='feature_importances_'."
            )
        coef: Array = vars(self)["coef_"]
        return coef

    @coef_.setter
    def coef_(self, coef: Array) -> None:
        self.__dict__["coef_"] = coef

    @coef_.deleter
    def coef_(self) -> None:
        del self.__dict__["coef_"]

    @property
    def feature_importances_(self) -> Array:
        """For each input column of a linear model, the norm of its weights as they are penalized.

        Real columns are standardised by then, so their units do not matter.
        """
        weights = np.atleast_2d(self.coef_)
        features = Features.of_inputs(self.encoder_, self.n_features_in_, str)
        squares = np.square(weights * features.scales).sum(axis=0)
        return np.sqrt(np.bincount(features.sources, squares, self.n_features_in_))

    @property
    def members_(self) -> list[Self]:
        """Each network of an ensemble, as a fitted estimator."""
        members = [copy(self) for _ in self.member_parameters_]
        for member, parameters in zip(members, self.member_parameters_, strict=True):
            del member.member_parameters_
            member.coefs_, member.intercepts_ = parameters.weights, parameters.biases
            member.progress_ = None
            member._drop_calibration()
        return members

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The regularizers in a list have names such as `regularizer__0__strength`."""
        arguments: dict[str, Any] = super().get_params(deep)
        listed = self.regularizer if deep and isinstance(self.regularizer, list | tuple) else ()
        for position, piece in enumerate(listed):
            arguments[prefix := f"regularizer__{position}"] = piece
            inner = piece.get_params() if isinstance(piece, Piece) else {}
            arguments |= {f"{prefix}__{name}": value for name, value in inner.items()}
        return arguments

    def set_params(self, **arguments: Any) -> Self:
        listed = {k: v for k, v in arguments.items() if re.match(r"regularizer__\d+(__|$)", k)}
        super().set_params(**{k: v for k, v in arguments.items() if k not in listed})
        for key in sorted(listed, key=len):
            _, position, *name = key.split("__", 2)
            if f"regularizer__{position}" not in self.get_params():
                raise ValueError(f"Invalid parameter {key!r} for regularizer={self.regularizer!r}.")
            if name:
                self.regularizer[int(position)].set_params(**{name[0]: listed[key]})
            else:
                self.regularizer = list(self.regularizer)
                self.regularizer[int(position)] = listed[key]
        return self

    def _fit_lazily(self, X: Any, y: Any, **extras: Any) -> Self:
        if y is None and not isinstance(X, Source):
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        if arguments := collected(X, self.memory, y=y, **extras):
            return self.fit(**arguments)  # type: ignore[no-any-return]
        self._controls()
        with teamwork(self.n_jobs) as team:
            source = Source.of(X, self.memory, y=y, **extras).in_fixed_order(team)
            task = StreamedTask.of(self, source, team)
            return self._learn(task, task.survey.target_names)

    def _learn(self, task: Task, names: list[str] | None) -> Self:
        """Fit, and keep what is particular to the kind of target."""
        raise NotImplementedError

    def _fit(self, task: Task, *, one_epoch: bool = False) -> bool:
        """Returns whether fits on parts of this task could repeat this one."""
        controls = replace(self._controls(), one_epoch=one_epoch)
        with teamwork(self.n_jobs) as team:
            setup, controls = resuming.prepare(self, task, team, controls)
            fit = setup.interruptibly(lambda: self._solve(setup, controls))
            if doubt := notices.doubt(fit.solution, task.table, setup.encoder):
                warn(doubt, ConvergenceWarning)
            self._keep(setup, fit)
            is_repeatable = not (one_epoch or task.is_streamed)
            is_repeatable &= controls.start is None or setup.is_exact
            self._after_fitting(setup, fit, is_repeatable=is_repeatable)
        return is_repeatable

    def _after_fitting(self, setup: Setup, fit: Fit, *, is_repeatable: bool) -> None:
        """Keep what later calibration needs, while the rows are at hand."""

    def _solve(self, setup: Setup, controls: Controls) -> Fit:
        if self.max_columns is None and not self.refit:
            return fit_regularized(setup, setup.regularizer, controls)
        return fit_selected(setup, controls, self.max_columns, self.refit)

    def _keep(self, setup: Setup, fit: Fit) -> None:
        """Store the fit under scikit-learn's names and in its shapes."""
        task, solution = setup.task, setup.for_users(fit.solution)
        self._forget()
        if not setup.resumed:
            remember_columns(self, task.table)
        self.hypothesis_, self.loss_ = setup.problem.hypothesis, task.loss
        self.regularizer_, self.encoder_ = setup.as_fitted(fit.regularizer), setup.encoder
        self.result_, self.n_iter_ = solution.result, solution.result.iterations
        self.validation_, self.progress_ = fit.validation, resuming.worth_keeping(setup, solution)
        used = [used_inputs(setup, member) for member in solution.members]
        self.support_ = np.isin(np.arange(self.n_features_in_), np.concatenate(used))
        parameters = solution.parameters
        if setup.recipe:
            self.member_parameters_ = list(solution.members)
        elif not setup.is_linear:
            self.coefs_, self.intercepts_ = parameters.weights, parameters.biases
        else:
            coef, intercept = np.ascontiguousarray(parameters.weights[0].T), parameters.biases[0]
            self.coef_ = coef[0] if task.is_flat else coef
            self.intercept_ = float(intercept[0]) if task.is_flat else intercept

    def _parameters(self) -> list[Parameters]:
        """Those of each member."""
        if isinstance(self.hypothesis_, Linear):
            return [Parameters([np.atleast_2d(self.coef_).T], [np.atleast_1d(self.intercept_)])]
        if hasattr(self, "member_parameters_"):
            return self.member_parameters_
        return [Parameters(self.coefs_, self.intercepts_)]

    def _scores(self, X: Any) -> Array:
        return self._scores_of(self._encoded(X))

    def _scores_of(self, encoded: Matrix) -> Array:
        return self.hypothesis_.scores(encoded, *self._parameters())

    def _encoded(self, X: Any) -> Matrix:
        check_is_fitted(self)
        table, is_linear = as_table(X, self.n_features_in_), isinstance(self.hypothesis_, Linear)
        if self.encoder_ is None:
            return finite_numbers(table, locate_columns(self, table))
        matrix, surprises = encode(self.encoder_, table, scaled=not is_linear, compact=True)
        surprises.report()
        return matrix

    def _drop_calibration(self) -> None:
        """Forget what was measured for the model as a whole, and does not hold for a member."""

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """A failed fit leaves the estimator as it was."""
        self._list_the_splits()
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    @property
    def _repr_html_(self) -> Callable[[], str]:
        if not hasattr(self, "result_"):
            return super()._repr_html_  # type: ignore[no-any-return]
        return partial(summary.as_html, self)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle: dict[str, str] = super()._repr_mimebundle_(**options)
        return bundle | {"text/html": summary.as_html(self)} if hasattr(self, "result_") else bundle

    def _controls(self) -> Controls:
        require_number(self, "tol", above=0)
        for name in ("max_iter", "max_columns"):
            if getattr(self, name) is not None:
                require_number(self, name, at_least=1, whole=True)
        for name in ("refit", "warm_start"):
            require_choice(self, name, (True, False))
        check_cv_argument(self.cv)
        self._list_the_splits()
        in_bytes(self.memory)
        if self.n_jobs is not None and not (isinstance(self.n_jobs, Integral) and self.n_jobs):
            raise ValueError(f"n_jobs must be None or a whole number but 0, not {self.n_jobs!r}.")
        if isinstance(self.random_state, np.random.Generator):
            seed = self.random_state.integers(2**31)
        else:
            seed = check_random_state(self.random_state).randint(2**31 - 1)
        return Controls(self.tol, self.max_iter, int(seed), notices.reporter(self.verbose))

    def _list_the_splits(self) -> None:
        """A generator can be neither read twice nor copied, so its list takes its place."""
        if isinstance(self.cv, Iterator):
            self.cv = list(self.cv)

    def __sklearn_clone__(self) -> Self:
        self._list_the_splits()
        return super().__sklearn_clone__()  # type: ignore[no-any-return]

    def _forget(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            if name not in ("n_features_in_", "feature_names_in_", "numbered_columns_"):
                delattr(self, name)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.encoder is not None
        return tags
