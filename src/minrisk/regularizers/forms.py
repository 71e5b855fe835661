"""The three forms of a norm: a penalty's strength, a constraint's radius, and a prior's scale.

They agree by Lagrangian duality and by MAP estimation. See Hastie, Tibshirani and Friedman (2009),
"The Elements of Statistical Learning", section 3.4.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Self

import numpy as np

from minrisk.piece import is_number, require_choice, require_number, stores_arguments
from minrisk.regularizers.base import Columns, FitContext, Regularization, Regularizer
from minrisk.regularizers.box import Box
from minrisk.regularizers.penalty import Constraint, ConvexPenalty, Penalty
from minrisk.runtime.arrays import Array

FORMS = ("strength", "radius", "prior_scale")


class Norm(Regularizer):
    """Given by at most one of `strength`, `radius` and `prior_scale`. With none, it is tuned."""

    strength: float | None
    radius: float | None = None
    exclude: Columns
    factors: Mapping[str | int, float] | None = None
    rule: str = "min"
    # For people to read: what a radius bounds, and what a strength multiplies if that differs.
    norm_formula, formula = "‖θ‖", ""

    @abstractmethod
    def shape(self, context: FitContext) -> ConvexPenalty:
        """The penalty at a strength of 1."""

    def validate(self) -> None:
        given = [form for form in FORMS if getattr(self, form, None) is not None]
        if len(given) > 1:
            raise ValueError(
                f"{type(self).__name__} has both {given[0]} and {given[1]}. They are views of one "
                "number: give one of them, or none to have it chosen by validation."
            )
        for form in {"strength", "radius"}.intersection(given):
            require_number(self, form, at_least=0)
        require_choice(self, "rule", ("min", "1se"))
        require_by_column(self, "factors", at_least=0)

    def for_columns(self, has_weights: Callable[[str | int], bool]) -> Self:
        """A copy for a fit that leaves out some columns, and so their `factors`."""
        narrowed = copy(self)
        if self.factors:
            narrowed.factors = {key: one for key, one in self.factors.items() if has_weights(key)}
        return narrowed

    def with_factors(
        self, norms: Penalty, context: FitContext, center: Array | None = None
    ) -> ConvexPenalty:
        """The norms with each column's penalty factor and centre. A factor of 0 excludes it."""
        if not self.factors and center is None:
            return norms
        factors = context.by_column(self.factors or {}, 1.0)
        norms = replace(norms, excluded=norms.excluded | (factors == 0))
        factors[norms.excluded] = 1.0
        center = np.zeros(len(factors)) if center is None else center * ~norms.excluded
        if (factors == 1).all() and not center.any():
            return norms
        upper = np.full((len(factors), 1), np.inf)
        return Box(-upper, upper, norms, factors=factors[:, None], center=center[:, None])

    @property
    def suits_kernels(self) -> bool:
        by_column = (getattr(self, name, None) for name in ("factors", "center", "groups"))
        names_columns = np.size(self.exclude) or any(by_column)
        return (self.is_ridge or self.selects_centers) and not names_columns

    @property
    def is_tuned(self) -> bool:
        return all(getattr(self, form, None) is None for form in FORMS)

    def given_strength(self, context: FitContext) -> float | None:
        return self.strength

    def describe(self) -> str:
        numbers = {name: getattr(self, name, None) for name in (*FORMS, "l1_ratio")}
        if (noise_scale := getattr(self, "noise_scale", 1)) != 1:
            numbers["noise_scale"] = noise_scale
        terms = (f"{k.replace('_', ' ')} {at:.4g}" for k, at in numbers.items() if at is not None)
        by_column = (f", {k} {v}" for k in ("factors", "center") if (v := getattr(self, k, None)))
        return f"{type(self).__name__} with {', '.join(terms)}{''.join(by_column)}"

    def add_to(self, total: Regularization, context: FitContext) -> Regularization:
        if constraint := self.constraint(context):
            return replace(total, constraints=(*total.constraints, constraint))
        penalty = self.shape(context).scaled(float(self.given_strength(context) or 0))
        return replace(total, penalties=(*total.penalties, penalty))

    def constraint(self, context: FitContext) -> Constraint | None:
        return None if self.radius is None else Constraint(self.shape(context), self.radius)

    def as_fitted(
        self, context: FitContext, strength: float | None, weights: Sequence[Array], excess: float
    ) -> Self:
        """A copy that has every form filled in. `strength` is None if it is not known.

        `excess` is how far the penalized objective is above its floor, for each output.
        """
        fitted = copy(self)
        fitted.strength = strength
        if self.radius is None and "radius" in vars(self):
            fitted.radius = Constraint(self.shape(context), 0.0).norm(weights)
        return fitted


class ReportedScale(float):
    """A fit's prior scale. It holds only with the fit's noise scale, which it therefore carries."""

    noise_scale: float

    def __new__(cls, scale: float, noise_scale: float = 1.0) -> Self:
        reported = super().__new__(cls, scale)
        reported.noise_scale = noise_scale
        return reported


@stores_arguments
class PriorNorm(Norm):
    """The negative log of the prior `exp(−|weight / prior_scale|^power / power)`."""

    power: ClassVar[int]

    strength: float | None = None
    _: KW_ONLY
    radius: float | None = None
    prior_scale: float | None = None
    noise_scale: float = 1.0
    exclude: Columns = ()
    factors: Mapping[str | int, float] | None = None
    rule: str = "min"

    def __post_init__(self) -> None:
        """The two scales go together, also through a model file, which keeps plain numbers."""
        if self._noise_scale != self.noise_scale:
            self.noise_scale = self._noise_scale
        is_fitted = self.strength is not None and self.noise_scale != 1
        if is_fitted and type(self.prior_scale) is float:
            self.prior_scale = ReportedScale(self.prior_scale, self.noise_scale)

    def validate(self) -> None:
        super().validate()
        require_number(self, "noise_scale", above=0)
        if self.prior_scale not in (None, math.inf):
            require_number(self, "prior_scale", above=0)

    def given_strength(self, context: FitContext) -> float | None:
        unit = self._unit_strength(context)
        return self.strength if self.prior_scale is None else unit / self.prior_scale**self.power

    def as_fitted(
        self, context: FitContext, strength: float | None, weights: Sequence[Array], excess: float
    ) -> Self:
        """A strength fixes only the ratio of the noise to the prior, so the noise is estimated.

        For ridge regression, `2·excess` is the variance of greatest marginal likelihood.
        """
        fitted = super().as_fitted(context, strength, weights, excess)
        fitted.noise_scale = self._noise_scale
        is_given = self.prior_scale is not None and strength == self.given_strength(context)
        if strength is None or is_given:
            return fitted
        if (power := context.noise_power) and fitted.noise_scale == 1 and excess > 0:
            fitted.noise_scale = float((power * excess) ** (1 / power))
        fitted.prior_scale = None
        unit = fitted._unit_strength(context)
        scale = (unit / strength) ** (1 / self.power) if strength else math.inf
        fitted.prior_scale = ReportedScale(scale, fitted.noise_scale)
        return fitted

    @property
    def _noise_scale(self) -> float:
        if self.noise_scale == 1 and isinstance(self.prior_scale, ReportedScale):
            return self.prior_scale.noise_scale
        return self.noise_scale

    def _unit_strength(self, context: FitContext) -> float:
        """The strength of a prior of scale 1."""
        if self._noise_scale != 1 and not context.noise_power:
            raise ValueError(
                "noise_scale is for a loss whose noise has a scale, such as the squared loss. "
                "This one has none."
            )
        return float(self._noise_scale ** (context.noise_power or 1) / context.total_weight)


def require_by_column(owner: Norm, name: str, at_least: float = -math.inf) -> None:
    given = getattr(owner, name)
    values: Any = given.values() if isinstance(given, Mapping) else [] if given is None else [None]
    if not all(is_number(value) and math.isfinite(value) and value >= at_least for value in values):
        bound = f" of at least {at_least:g}" * math.isfinite(at_least)
        raise ValueError(
            f"{type(owner).__name__}'s {name} must be a dict from columns to numbers{bound}, "
            f"not {given!r}."
        )
