"""Norm penalties on the weights, each stated as a penalty, a norm-ball constraint or a prior.

ridge         λ/2·‖θ‖₂²    Hoerl and Kennard (1970)
lasso         λ·‖θ‖₁       Tibshirani (1996)
elastic net   their mix    Zou and Hastie (2005)
group lasso   λ·Σ‖θ_g‖₂    Yuan and Lin (2006)
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY

import numpy as np

from minrisk.piece import require_number, stores_arguments
from minrisk.regularizers.base import Columns, FitContext, register
from minrisk.regularizers.forms import Norm, PriorNorm, require_by_column
from minrisk.regularizers.penalty import ConvexPenalty, Penalty
from minrisk.runtime.docstrings import shared_docs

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
        require_by_column(self, "center")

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
    selects_centers = True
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
    selects_centers = True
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
    selects_centers = True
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
