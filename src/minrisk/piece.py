"""What hypotheses, losses, regularizers and solvers have in common."""

import inspect
import math
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NoReturn, Self, TypeVar, dataclass_transform

from minrisk.runtime.errors import listing

Kind = TypeVar("Kind")


class Piece:
    """Stores its arguments untouched, so that scikit-learn's `clone` and searches work on it.

    It does without scikit-learn's base class, whose import would take most of a prediction's time.
    """

    def validate(self) -> None:
        """Raise a ValueError if an argument is unusable. Called when a fit starts."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments that it was made with.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add those of a piece among them, under names such as `stop__patience`.

        Returns
        -------
        dict
            Each argument by its name.
        """
        arguments = {name: getattr(self, name) for name in _defaults(self)}
        for name, value in list(arguments.items()) if deep else ():
            if isinstance(value, Piece):
                arguments |= {f"{name}__{key}": at for key, at in value.get_params().items()}
        return arguments

    def set_params(self, **arguments: Any) -> Self:
        """Change arguments.

        Parameters
        ----------
        **arguments
            New values, by the names that `get_params` gives.

        Returns
        -------
        self
        """
        for key in sorted(arguments, key=lambda key: "__" in key):
            name, _, inner = key.partition("__")
            if name not in (known := _defaults(self)):
                raise ValueError(
                    f"Invalid parameter {name!r} for {self!r}. It takes {listing(known, 20)}."
                )
            if inner:
                getattr(self, name).set_params(**{inner: arguments[key]})
            else:
                setattr(self, name, arguments[key])
        return self

    def __repr__(self) -> str:
        defaults = _defaults(self)
        # A user's constructor need not store its arguments.
        given = {name: getattr(self, name) for name in defaults if hasattr(self, name)}
        changed = (f"{k}={v!r}" for k, v in given.items() if repr(v) != repr(defaults[k]))
        return f"{type(self).__name__}({', '.join(changed)})"


@dataclass_transform(eq_default=False)
def stores_arguments(kind: type[Kind]) -> type[Kind]:
    """Write a piece's constructor from its annotated fields."""
    return dataclass(eq=False, repr=False)(kind)


@dataclass_transform(eq_default=False)
def with_constructor(estimator: type[Kind]) -> type[Kind]:
    """The same for an estimator. Dask would rebuild a dataclass, and so lose its fit."""
    delattr(stores_arguments(estimator), "__dataclass_fields__")
    return estimator


def declare_arguments(kind: type[Piece]) -> None:
    """For a user's subclass: its annotated attributes become arguments, without a decorator."""
    if kind.__module__.startswith("minrisk.") or "__init__" in vars(kind):
        return
    inherited = vars(kind).keys() & getattr(kind, "__dataclass_fields__", {}).keys()
    # A new default for an inherited argument counts even without an annotation.
    if annotations := dict.fromkeys(inherited, Any) | inspect.get_annotations(kind):
        kind.__annotations__ = annotations
        stores_arguments(kind)


def _defaults(piece: Piece) -> dict[str, Any]:
    parameters = sorted(inspect.signature(type(piece)).parameters.items())
    return {k: p.default for k, p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}


def is_number(value: object, *, whole: bool = False) -> bool:
    return isinstance(value, Integral if whole else Real) and not isinstance(value, bool)


def require_number(
    owner: object,
    name: str,
    *,
    above: float = -math.inf,
    at_least: float = -math.inf,
    below: float = math.inf,
    at_most: float = math.inf,
    whole: bool = False,
    owner_name: str | None = None,
) -> None:
    value: Any = getattr(owner, name)
    if is_number(value, whole=whole) and above < value < below and at_least <= value <= at_most:
        return
    bounds = {"above": above, "of at least": at_least, "below": below, "at most": at_most}
    wanted = " and ".join(f"{word} {at:g}" for word, at in bounds.items() if math.isfinite(at))
    kind = "whole number" if whole else "number"
    owner_name = owner_name or type(owner).__name__
    raise ValueError(f"{owner_name}'s {name} must be a {kind} {wanted}, not {value!r}.")


def require_choice(
    owner: object, name: str, choices: Collection[object], owner_name: str | None = None
) -> None:
    value = getattr(owner, name)
    if value not in list(choices):
        owner_name = owner_name or type(owner).__name__
        raise ValueError(
            f"{owner_name}'s {name} must be one of {listing(choices, 20)}, not {value!r}."
        )


@dataclass(frozen=True)
class Omitted:
    """Stands in a loaded model for the user's own code, which only its training needed."""

    name: str

    def __call__(self, *arguments: Any) -> NoReturn:
        raise ValueError(
            f"This model was trained with {self.name}, and a model file holds no code. Give it "
            "again with set_params."
        )
