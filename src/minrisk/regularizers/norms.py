"""Norm penalties on the weights, each stated as a penalty, a norm-ball constraint or a prior.

    ridge         λ/2·‖θ‖₂²    Hoerl and Kennard (1970)
    lasso         λ·‖θ‖₁       Tibshirani (1996)
    elastic net   their mix    Zou and Hastie (2005)
    group lasso   λ·Σ‖θ_g‖₂    Yuan and Lin (2006)

The three forms agree by Lagrangian duality and by MAP estimation. See Hastie, Tibshirani and
Friedman (2009), "The Elements of Statistical Learning", section 3.4.
"""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Self

import numpy as np

from minrisk.piece import is_number, require_choice, require_number, stores_arguments
from minrisk.regularizers.base import Columns, FitContext, Regularization, Regularizer, register
from minrisk.regularizers.box import Box
from minrisk.regularizers.penalty import Constraint, ConvexPenalty, Penalty
from minrisk.runtime.arrays import Array
from minrisk.runtime.docstrings import shared_docs

FORMS = ("strength", "radius", "prior_scale")
_documented = shared_docs(
    options="""
    exclude : str, int or list of them, default=()
        Input columns to leave unpenalized. Intercepts and biases always are.
    factors : dict, optional
        Maps input columns to numbers that multiply their penalty. Others have 1.
    rule : {"min", "1se"}, default="min"
        Tuning takes the strength of the least held-out loss, or the greatest strength within one
        standard error of that.""",
)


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
        _require_by_column(self, "factors", at_least=0)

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


@register
@_documented
@stores_arguments
class L2(PriorNorm):
    """The ridge penalty, or weight decay, which shrinks all weights.

    Give one of `strength`, `radius` and `prior_scale`, or none to have it chosen by validation.

    Parameters
    ----------
    strength : float, optional
        The penalty `strength/2 · ‖θ‖₂²`.
    radius : float, optional
        The constraint `‖θ‖₂ ≤ radius`.
    prior_scale : float, optional
        The standard deviation of a Gaussian prior on each weight:
        `strength = noise_scale² / (prior_scale² · sum of the rows' weights)`.
    noise_scale : float, default=1.0
        The standard deviation of the noise, under the squared loss. Under the absolute and
        quantile losses it is not squared in that formula.
    {options}
    center : dict, optional
        Maps input columns to what their weights shrink towards, in the units of `coef_`: the mean
        of the prior. It is 0 for all others.

    Examples
    --------
    >>> L2(1e-3, exclude=["dose"])
    L2(exclude=['dose'], strength=0.001)
    """

    name = "l2"
    is_ridge = True
    norm_formula, formula = "‖θ‖₂", "‖θ‖₂² / 2"
    power = 2

    _: KW_ONLY
    center: Mapping[str | int, float] | None = None

    def validate(self) -> None:
        super().validate()
        _require_by_column(self, "center")

    @property
    def needs_linear_model(self) -> bool:  # type: ignore[override]
        return bool(self.center)

    def shape(self, context: FitContext) -> ConvexPenalty:
        norms = Penalty(context.select(self.exclude), l2=1.0)
        if not self.center:
            return self.with_factors(norms, context)
        if not (context.is_linear and context.has_ordered_scores):
            raise ValueError(
                "A center is for a linear model, with one weight for each column: not for a "
                "network, or for a score per class."
            )
        center = context.by_column(self.center, 0.0) * context.scales * ~context.is_gap
        return self.with_factors(norms, context, center)


@register
@_documented
class L1(PriorNorm):
    """The lasso penalty, which sets some weights to exactly 0.

    Give one of `strength`, `radius` and `prior_scale`, or none to have it chosen by validation.

    Parameters
    ----------
    strength : float, optional
        The penalty `strength · ‖θ‖₁`.
    radius : float, optional
        The constraint `‖θ‖₁ ≤ radius`.
    prior_scale : float, optional
        The scale of a Laplace prior on each weight:
        `strength = noise_scale² / (prior_scale · sum of the rows' weights)`.
    noise_scale : float, default=1.0
        The standard deviation of the noise, under the squared loss. Under the absolute and
        quantile losses it is not squared in that formula.
    {options}

    Examples
    --------
    >>> L1(radius=5)
    L1(radius=5)
    """

    name = "l1"
    norm_formula = "‖θ‖₁"
    power = 1

    def shape(self, context: FitContext) -> ConvexPenalty:
        return self.with_factors(Penalty(context.select(self.exclude), l1=1.0), context)


@register
@_documented
@stores_arguments
class ElasticNet(Norm):
    """The elastic net, `strength · (l1_ratio·‖θ‖₁ + (1 − l1_ratio)/2·‖θ‖₂²)`.

    It selects columns as `L1` does, but keeps correlated ones together.

    Parameters
    ----------
    strength : float, optional
        The factor on the penalty. By default it is chosen by validation.
    l1_ratio : float, default=0.5
        The share of L1, from 0 to 1.
    {options}

    Examples
    --------
    >>> ElasticNet(0.01, l1_ratio=0.9)
    ElasticNet(l1_ratio=0.9, strength=0.01)
    """

    name = "elastic_net"
    formula = "(l1_ratio · ‖θ‖₁ + (1 − l1_ratio) · ‖θ‖₂² / 2)"

    strength: float | None = None
    l1_ratio: float = 0.5
    _: KW_ONLY
    exclude: Columns = ()
    factors: Mapping[str | int, float] | None = None
    rule: str = "min"

    def validate(self) -> None:
        super().validate()
        require_number(self, "l1_ratio", at_least=0, at_most=1)

    def shape(self, context: FitContext) -> ConvexPenalty:
        norms = Penalty(context.select(self.exclude), float(self.l1_ratio), 1.0 - self.l1_ratio)
        return self.with_factors(norms, context)


@register
@_documented
@stores_arguments
class GroupLasso(Norm):
    """The group lasso, which sets whole groups of weights to exactly 0, for all outputs at once.

    Give `strength` or `radius`. With neither number, the strength is chosen by validation.

    Parameters
    ----------
    strength : float, optional
        The penalty `strength · Σ‖θ_g‖₂`.
    groups : list of lists of str or int, optional
        Groups of input columns, which may not overlap. Each input column in none of them is a group
        of its own, with all the columns that encode it.
    radius : float, optional
        The constraint `Σ‖θ_g‖₂ ≤ radius`.
    {options}

    Examples
    --------
    >>> GroupLasso(0.01, groups=[["height", "width"], ["colour"]])
    GroupLasso(groups=[['height', 'width'], ['colour']], strength=0.01)
    """

    name = "group_lasso"
    norm_formula = "Σ‖θ_g‖₂"

    strength: float | None = None
    groups: Sequence[Columns] | None = None
    _: KW_ONLY
    radius: float | None = None
    exclude: Columns = ()
    factors: Mapping[str | int, float] | None = None
    rule: str = "min"

    def validate(self) -> None:
        super().validate()
        # A flat list might be meant as a label for each column, as other libraries take it.
        groups = [] if self.groups is None else self.groups
        if not (_is_list(groups) and all(map(_is_list, groups))):
            raise ValueError(
                "GroupLasso's groups must be a list of lists of columns, such as [[0, 1], [2]], "
                f"not {self.groups!r}."
            )

    def shape(self, context: FitContext) -> ConvexPenalty:
        labels = context.sources.copy()
        for number, group in enumerate(() if self.groups is None else self.groups):
            members = context.select(group)
            if (labels[members] < 0).any():
                raise ValueError(f"Groups may not overlap, but {group!r} overlaps an earlier one.")
            if self.factors and len(set(context.by_column(self.factors, 1.0)[members])) > 1:
                raise ValueError(f"The columns of the group {group!r} must have the same factor.")
            labels[members] = -1 - number
        groups = np.unique(labels, return_inverse=True)[1]
        norms = Penalty(context.select(self.exclude), l1=1.0, groups=groups)
        return self.with_factors(norms, context)


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | dict)


def _require_by_column(owner: Norm, name: str, at_least: float = -math.inf) -> None:
    given = getattr(owner, name)
    values: Any = given.values() if isinstance(given, Mapping) else [] if given is None else [None]
    if not all(is_number(value) and math.isfinite(value) and value >= at_least for value in values):
        bound = f" of at least {at_least:g}" * math.isfinite(at_least)
        raise ValueError(
            f"{type(owner).__name__}'s {name} must be a dict from columns to numbers{bound}, "
            f"not {given!r}."
        )
