"""Regularizers that measure the weights by a norm."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY

import numpy as np

from minrisk.piece import require_number, stores_arguments
from minrisk.regularizers.base import Columns, Setting, register
from minrisk.regularizers.convex import ConvexPenalty
from minrisk.regularizers.penalty import Penalty
from minrisk.regularizers.views import Norm, WithPrior, require_by_column


@register
@stores_arguments
class L2(WithPrior):
    """Shrinks all weights. Give one of three numbers, or none to have it chosen by validation.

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
        The standard deviation of the noise, for the squared loss only.
    exclude : str, int or list of them, default=()
        Input columns to leave unpenalized. Intercepts and biases always are.
    factors : dict, optional
        Maps input columns to numbers that multiply their penalty. Others have 1.
    rule : {"min", "1se"}, default="min"
        Tuning takes the strength of the least held-out loss, or the greatest strength within one
        standard error of that.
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
    measure, formula = "‖θ‖₂", "‖θ‖₂² / 2"
    power = 2

    _: KW_ONLY
    center: Mapping[str | int, float] | None = None

    def validate(self) -> None:
        super().validate()
        require_by_column(self, "center")

    @property
    def is_in_units(self) -> bool:
        return bool(self.center)

    @property
    def needs_a_linear_model(self) -> bool:  # type: ignore[override]
        return bool(self.center)

    def shape(self, setting: Setting) -> ConvexPenalty:
        norms = Penalty(setting.select(self.exclude), l2=1.0)
        if not self.center:
            return self.weighted(norms, setting)
        if not (setting.is_linear and setting.has_direction):
            raise ValueError(
                "A center is for a linear model, with one weight for each column: not for a "
                "network, or for a score per class."
            )
        center = setting.by_column(self.center, 0.0) * setting.scales * ~setting.is_gap
        return self.weighted(norms, setting, center)


@register
class L1(WithPrior):
    """Sets some weights to exactly 0.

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
        The standard deviation of the noise, for the squared loss only.
    exclude : str, int or list of them, default=()
        Input columns to leave unpenalized. Intercepts and biases always are.
    factors : dict, optional
        Maps input columns to numbers that multiply their penalty. Others have 1.
    rule : {"min", "1se"}, default="min"
        Tuning takes the strength of the least held-out loss, or the greatest strength within one
        standard error of that.

    Examples
    --------
    >>> L1(radius=5)
    L1(radius=5)
    """

    name = "l1"
    measure = "‖θ‖₁"
    power = 1

    def shape(self, setting: Setting) -> ConvexPenalty:
        return self.weighted(Penalty(setting.select(self.exclude), l1=1.0), setting)


@register
@stores_arguments
class ElasticNet(Norm):
    """The penalty `strength · (l1_ratio·‖θ‖₁ + (1 − l1_ratio)/2·‖θ‖₂²)`.

    It selects columns as `L1` does, but keeps correlated ones together.

    Parameters
    ----------
    strength : float, optional
        The factor on the penalty. By default it is chosen by validation.
    l1_ratio : float, default=0.5
        The share of L1, from 0 to 1.
    exclude : str, int or list of them, default=()
        Input columns to leave unpenalized. Intercepts and biases always are.
    factors : dict, optional
        Maps input columns to numbers that multiply their penalty. Others have 1.
    rule : {"min", "1se"}, default="min"
        Tuning takes the strength of the least held-out loss, or the greatest strength within one
        standard error of that.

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

    def shape(self, setting: Setting) -> ConvexPenalty:
        norms = Penalty(setting.select(self.exclude), float(self.l1_ratio), 1.0 - self.l1_ratio)
        return self.weighted(norms, setting)


@register
@stores_arguments
class GroupLasso(Norm):
    """Sets whole groups of weights to exactly 0, for all outputs at once.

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
    exclude : str, int or list of them, default=()
        Input columns to leave unpenalized. Intercepts and biases always are.
    factors : dict, optional
        Maps input columns to numbers that multiply their penalty. Others have 1.
    rule : {"min", "1se"}, default="min"
        Tuning takes the strength of the least held-out loss, or the greatest strength within one
        standard error of that.

    Examples
    --------
    >>> GroupLasso(0.01, groups=[["height", "width"], ["colour"]])
    GroupLasso(groups=[['height', 'width'], ['colour']], strength=0.01)
    """

    name = "group_lasso"
    measure = "Σ‖θ_g‖₂"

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

    def shape(self, setting: Setting) -> ConvexPenalty:
        labels = setting.sources.copy()
        for number, group in enumerate(() if self.groups is None else self.groups):
            members = setting.select(group)
            if (labels[members] < 0).any():
                raise ValueError(f"Groups may not overlap, but {group!r} overlaps an earlier one.")
            if self.factors and len(set(setting.by_column(self.factors, 1.0)[members])) > 1:
                raise ValueError(f"The columns of the group {group!r} must have the same factor.")
            labels[members] = -1 - number
        groups = np.unique(labels, return_inverse=True)[1]
        return self.weighted(Penalty(setting.select(self.exclude), l1=1.0, groups=groups), setting)


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | dict)
