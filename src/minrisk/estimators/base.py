"""What the estimators share: from arguments to a specification, and on to a model."""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import partial
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, clone

from minrisk.estimators.table_encoder import TableEncoder, names_array
from minrisk.fitting import fit
from minrisk.hypotheses import Hypothesis, Parameters
from minrisk.losses import Loss
from minrisk.model import Model, Spec, as_model, summary
from minrisk.model.spec import declared_inputs
from minrisk.model.validation import Validation
from minrisk.piece import Piece
from minrisk.problem import Progress, Result
from minrisk.runtime.arrays import Array
from minrisk.solvers import Descent
from minrisk.tables.dataset import Dataset, Partition
from minrisk.tables.dataset.lazy import is_lazy
from minrisk.tables.dataset.predicting import Predictor
from minrisk.tables.encoding import EncoderOptions

Output = TypeVar("Output")


def trains_by_descent(estimator: "Estimator") -> bool:
    hypothesis, solver = estimator.hypothesis, estimator.solver
    if getattr(hypothesis, "is_kernel", False) or hypothesis == "kernel":
        raise AttributeError("A kernel has no partial_fit, since its centres come from all rows.")
    is_network = isinstance(hypothesis, Hypothesis) and not hypothesis.is_linear
    if not (isinstance(solver, Descent) or (is_network and solver == "auto")):
        raise AttributeError("partial_fit needs MLP(...), or GD, SGD or Adam as the solver.")
    return True


class Estimator(BaseEstimator):  # type: ignore[misc]
    """Each fitted attribute is a read-only view of `model_`. Setting one replaces `model_`."""

    model_: Model
    task: ClassVar[Literal["regression", "classification", "survival"]]
    regularizer: Any
    cv: Any

    @classmethod
    def from_model(cls, model: Model) -> Self:
        """A fitted estimator, with the arguments of the model's specification."""
        arguments = {name: getattr(model.spec, name) for name in cls().get_params(deep=False)}
        if isinstance(options := arguments["encoder"], EncoderOptions):
            arguments["encoder"] = TableEncoder(**vars(options))
        estimator = cls(**arguments)
        estimator.model_ = model
        return estimator

    def to_spec(self) -> Spec:
        """The estimator's arguments, as the specification of a fit."""
        self._materialize_splits()
        names = (field.name for field in fields(Spec))
        arguments = {name: getattr(self, name) for name in names if hasattr(self, name)}
        if type(encoder := arguments["encoder"]) is TableEncoder:
            arguments["encoder"] = encoder.to_options()
        overrides_fit = not type(self).fit.__module__.startswith("minrisk.")
        return Spec(**arguments, own_fit=clone(self)._fit_a_copy if overrides_fit else None)

    def with_model(self, model: Model) -> Self:
        """A copy of the estimator that has this fitted model."""
        estimator: Self = clone(self)
        estimator.cv, estimator.model_ = model.spec.cv, model
        return estimator

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments. Regularizers in a list have names such as `regularizer__0__strength`."""
        arguments: dict[str, Any] = super().get_params(deep)
        listed = self.regularizer if deep and isinstance(self.regularizer, list | tuple) else ()
        for position, piece in enumerate(listed):
            arguments[prefix := f"regularizer__{position}"] = piece
            inner = piece.get_params() if isinstance(piece, Piece) else {}
            arguments |= {f"{prefix}__{name}": value for name, value in inner.items()}
        return arguments

    def set_params(self, **arguments: Any) -> Self:
        """Change arguments, by the names that `get_params` gives them."""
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

    def _fit_a_copy(self, spec: Spec, rows: Partition) -> Model:
        """Evaluation fits through this, so that it does not bypass a subclass's `fit`."""
        estimator = clone(self)
        for name in {"cv", "intervals", "verbose"} & vars(self).keys():
            setattr(estimator, name, getattr(spec, name))
        roles = "groups", "sample_weight", "exposure", "offset", "event", "entry", "strata"
        extras = {role: values for role in roles if (values := getattr(rows, role)) is not None}
        return as_model(estimator.fit(rows.X, rows.y, **extras))

    def _fit(
        self, X: Any, y: Any, *, one_epoch: bool = False, classes: Any = None, **extras: Any
    ) -> Self:
        """A failed fit leaves the estimator as it was."""
        spec = replace(self.to_spec(), own_fit=None)
        spec.validate()
        if one_epoch and is_lazy(X):
            raise TypeError("X is lazy, and partial_fit needs its rows in memory.")
        start = getattr(self, "model_", None) if spec.warm_start or one_epoch else None
        extras = start.with_remembered(X, extras) if start and one_epoch else extras
        inputs, order = declared_inputs(spec.encoder), getattr(spec.encoder, "date_order", None)
        data = Dataset.of(X, y, memory=spec.memory, inputs=inputs, date_order=order, **extras)
        model = fit(spec, data, start, one_epoch=one_epoch, classes=classes)
        # partial_fit keeps the encoding, and so also the spelling of the file that it came from.
        if start and one_epoch:
            roles = {**start.roles, **model.roles}
            model = replace(model, conventions=start.conventions, roles=roles)
        self.model_ = model
        return self

    def _from_scores(self, X: Any, offset: Any, convert: Callable[[Model, Array], Array]) -> Array:
        def predict(model: Model, rows: Any, offset: Any) -> Array:
            return convert(model, model.shifted_scores(rows, offset))

        return self._predict(predict, X, {"offset": offset}, convert)

    def _predict(
        self,
        predict: Callable[..., Output],
        X: Any,
        extras: dict[str, Any],
        convert: Callable[[Model, Array], Output],
        intervals: bool = False,
    ) -> Output:
        """`predict(model, X, **extras)`. For lazy rows, `convert` of no scores gives the shape."""
        model = as_model(self)
        if not is_lazy(X):
            return predict(model, X, **extras)
        empty = convert(model, np.empty((0, model.target.outputs)))
        predictor = Predictor(partial(predict, model.for_predicting(intervals=intervals)), empty)
        extras, inputs = model.required_extras(X, **extras), model.encoding.inputs.names or ()
        return predictor.of_lazy_rows(X, extras, self.memory, inputs)  # type: ignore[no-any-return]

    def _materialize_splits(self) -> None:
        """A generator can be neither read twice nor copied, so its list takes its place."""
        if isinstance(self.cv, Iterator):
            self.cv = list(self.cv)

    def __sklearn_clone__(self) -> Self:
        self._materialize_splits()
        return super().__sklearn_clone__()  # type: ignore[no-any-return]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.encoder is not None
        return tags

    @property
    def _repr_html_(self) -> Callable[[], str]:
        if not hasattr(self, "model_"):
            return super()._repr_html_  # type: ignore[no-any-return]
        return partial(summary.as_html, self.model_, type(self).__name__)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if hasattr(self, "model_"):
            return {"text/plain": repr(self), "text/html": self._repr_html_()}
        return super()._repr_mimebundle_(**options)  # type: ignore[no-any-return]

    @property
    def coef_(self) -> Array:
        """A linear model's weights: one for each encoded column, in the units of the inputs."""
        self._linear()
        # scikit-learn's selectors take coef_ for one weight per input column without checking,
        # and turn to feature_importances_ only if there is none. They ask for no tag and call no
        # method first, so only the caller's module tells them from a user.
        if sys._getframe(1).f_globals.get("__name__", "").startswith("sklearn.feature_selection"):
            encoding = self.model_.encoding
            if not np.array_equal(encoding.features.sources, np.arange(encoding.inputs.count)):
                raise AttributeError(
                    "coef_ has a weight for each encoded column, and not for each input column. "
                    "Give importance_getter='feature_importances_'."
                )
        return self.model_.coefficients

    @coef_.setter
    def coef_(self, coef: Array) -> None:
        self._set_parameters(replace(self._linear(), weights=[np.atleast_2d(coef).T]))

    @property
    def intercept_(self) -> Array | float:
        """A linear model's intercept: a number, or one for each output."""
        bias = self._linear().output_biases
        return float(bias[0]) if self.model_.target.is_flat else bias

    @intercept_.setter
    def intercept_(self, intercept: Array | float) -> None:
        self._set_parameters(replace(self._linear(), biases=[np.atleast_1d(intercept)]))

    @property
    def feature_importances_(self) -> Array:
        """For each input column of a linear model, the norm of its weights as they are penalized.

        Real columns are standardised by then, so their units do not matter.
        """
        weights, features = self._linear().input_weights, self.model_.encoding.features
        squares = np.square(weights).sum(axis=1) * np.square(features.scales)
        return np.sqrt(self.model_.encoding.by_input(features.sources, squares))

    @property
    def coefs_(self) -> list[Array]:
        """A network's weights: for each layer, an array of shape (n_inputs, n_units)."""
        return _Layers(self, "coefs_", self._network().weights)

    @coefs_.setter
    def coefs_(self, weights: list[Array]) -> None:
        self._set_parameters(replace(self._network(), weights=weights))

    @property
    def intercepts_(self) -> list[Array]:
        """A network's biases: for each layer, an array of shape (n_units,)."""
        return _Layers(self, "intercepts_", self._network().biases)

    @intercepts_.setter
    def intercepts_(self, biases: list[Array]) -> None:
        self._set_parameters(replace(self._network(), biases=biases))

    @property
    def parameters_(self) -> Parameters:
        """All parameters, as named blocks: `parameters_["weights_0"]`, for example."""
        if self.model_.is_ensemble:
            raise AttributeError("An ensemble has parameters_ for each of its members_.")
        return self.model_.members[0]

    @property
    def members_(self) -> list[Self]:
        """Each network of an ensemble, as a fitted estimator."""
        if not self.model_.is_ensemble:
            raise AttributeError("Only an ensemble has members_.")
        model = replace(self.model_, progress=None, calibration=None)
        return [
            self.with_model(replace(model, hypothesis=model.hypothesis.of_member(m), members=(m,)))
            for m in model.members
        ]

    @property
    def progress_(self) -> Progress | None:
        """After a descent, the optimiser's state. Set it to None for a smaller model."""
        return self.model_.progress

    @progress_.setter
    def progress_(self, progress: Progress | None) -> None:
        self.model_ = replace(self.model_, progress=progress)

    @property
    def result_(self) -> Result:
        """The objective, gap, status, solver and history of the fit."""
        return self.model_.result

    @property
    def n_iter_(self) -> int:
        """The solver's iterations, or epochs."""
        return self.model_.result.iterations

    @property
    def hypothesis_(self) -> Hypothesis:
        """The hypothesis that was used."""
        return self.model_.hypothesis

    @property
    def loss_(self) -> Loss:
        """The loss that was used."""
        return self.model_.loss

    @property
    def regularizer_(self) -> Any:
        """In the form that it was given, with a norm's strength, radius and prior filled in."""
        fitted = list(self.model_.regularizers)
        as_list = isinstance(self.model_.spec.regularizer, list | tuple) or len(fitted) > 1
        return fitted if as_list else next(iter(fitted), None)

    @property
    def encoder_(self) -> TableEncoder | None:
        """The fitted encoder, or None if X is used as it is."""
        encoding = replace(self.model_.encoding, numbered=())
        if encoding.options is None:
            return None
        encoder: TableEncoder = TableEncoder.from_encoding(encoding, self.model_.sampling.rows or 0)
        return encoder

    @property
    def validation_(self) -> Validation | None:
        """If a strength was tuned: the `strengths` that were tried, and their held-out `losses`."""
        return self.model_.validation

    @property
    def support_(self) -> Array:
        """For each input column, whether the model uses it."""
        return self.model_.support

    @property
    def n_features_in_(self) -> int:
        """The number of input columns."""
        return self.model_.encoding.inputs.count

    @property
    def feature_names_in_(self) -> Array:
        """The names of the input columns, if they had any."""
        return names_array(self.model_.encoding)

    def _linear(self) -> Parameters:
        if not self.model_.hypothesis.is_linear:
            raise AttributeError("Only a linear model has coef_ and intercept_.")
        return self.model_.members[0]

    def _network(self) -> Parameters:
        hypothesis = self.model_.hypothesis
        if hypothesis.is_linear or hypothesis.is_kernel or self.model_.is_ensemble:
            raise AttributeError("Only a single network has coefs_ and intercepts_.")
        return self.model_.members[0]

    def _set_parameters(self, parameters: Parameters) -> None:
        copies = parameters.with_blocks(map(np.array, parameters.blocks.values()))
        self.model_ = replace(self.model_, members=(copies,))


class _Layers(list[Array]):
    """Setting an item sets the estimator's attribute, where a plain copy would lose the change."""

    def __init__(self, owner: Estimator, name: str, layers: list[Array]) -> None:
        super().__init__(layers)
        self._owner, self._name = owner, name

    def __setitem__(self, index: Any, layer: Any) -> None:
        super().__setitem__(index, layer)
        setattr(self._owner, self._name, list(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
