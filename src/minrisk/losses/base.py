"""What a loss is: one formula of the targets `y` and the scores `z`. It never sees X.

Its slopes and curvature come from the autodiff. A `Link` and a `Family` are its parts, and
`ConvexLoss` and `Estimable` are the abilities that only some losses have.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, TypeVar

import numpy as np

from minrisk import autodiff as ad
from minrisk.autodiff.forward import as_function
from minrisk.autodiff.graph import Leaf
from minrisk.losses.families import Family, Support
from minrisk.losses.links import LINKS, Link
from minrisk.piece import Omitted, Piece, require_choice, stores_arguments
from minrisk.runtime.arrays import Array, Shape
from minrisk.runtime.errors import counted, rows_named

# On this few scores, building a graph takes about as long as evaluating it, so it is kept.
MAX_CACHED_ENTRIES = 2**16
# From this many rows at once, compiled kernels take the place of NumPy's slow functions.
KERNEL_ROWS = 2048
# These members describe the targets and the predictions, so they hold for any formula.
INHERITED = {"tasks", "coupled", "link_name", "support", "predict", "validate"}

LOSSES: dict[str, type[Loss]] = {}
LossClass = TypeVar("LossClass", bound="type[Loss]")


def register(loss: LossClass) -> LossClass:
    """Make a loss available by name, in model files and to the tests."""
    LOSSES[loss.name] = loss
    return loss


@dataclass
class Curvature:
    """Each row's Hessian by its scores: `diag(diagonal)`, less `outer(coupling, coupling)`."""

    # If so, only `matvec` gives the Hessian, which has entries for pairs of rows too.
    ties_rows: ClassVar[bool] = False

    diagonal: Array
    coupling: Array | None = None

    def hessian_diagonal(self) -> Array:
        """The diagonal of each row's Hessian."""
        if self.coupling is None:
            return self.diagonal
        return np.asarray(np.maximum(self.diagonal - np.square(self.coupling), 0.0))

    def matvec(self, change: Array) -> Array:
        product: Array = self.diagonal * change
        if self.coupling is not None:
            product -= self.coupling * np.einsum("ik,ik->i", self.coupling, change)[:, None]
        return product


class Loss(Piece):
    """A loss is defined once, by `__call__`, and its derivatives come from the autodiff.

    Targets `y` and scores `z` have one row per example and one column per output. For
    classification, `y` is +1 in the column of the row's class and -1 elsewhere.

    Attributes
    ----------
    smooth : bool, default=False
        Declares that it is convex in `z`, with a continuous slope. A linear model is then solved
        by Newton's method, with a proof.
    link_name : {"identity", "log", "logit"}, default="identity"
        What a regressor's score is of its prediction.

    Examples
    --------
    >>> class LogCosh(Loss):
    ...     def __call__(self, y, z):
    ...         return ad.softplus(2 * (z - y)) - (z - y)
    """

    name: str = "custom"
    # For people to read.
    formula: str = "loss(y, z)"
    tasks: ClassVar[tuple[str, ...]] = ("regression", "classification")
    smooth: bool = False
    # Two straight pieces that meet at z = y, with the `dual_bounds` as their slopes.
    piecewise_linear: bool = False
    # Has the same curvature everywhere, so one linear system gives the optimum.
    quadratic: bool = False
    # Ties the outputs of a row together, and is unchanged when all its scores shift alike.
    coupled: bool = False
    # Compares each row's score with others', and is unchanged when all of them shift alike. It
    # has values only `for_rows` that it is told of.
    ties_rows: bool = False
    # Approaches its floor without reaching it, so a minimiser may not exist.
    asymptotic: bool = False
    # For a function of the residual: the power of the target's unit that the loss is measured in.
    degree: int | None = None
    link_name: str = "identity"
    # The targets that it takes, if not all.
    support: Support | None = None
    # It is the negative log-likelihood of its `family`.
    is_likelihood: bool = False
    # Under a log link: the power of the mean that the variance goes with.
    variance_power: float | None = None
    # A classifier's scores are log-odds.
    gives_probabilities: bool = False
    # A classifier's classes have an order, and its targets are their places.
    is_ordinal: bool = False

    def __init_subclass__(cls, **options: Any) -> None:
        """A class with a new formula inherits nothing that was true of its parent's."""
        super().__init_subclass__(**options)
        own = stated_members(cls) | INHERITED
        if has_new_formula(cls):
            for name, default in vars(Loss).items():
                if not (name in own or name.startswith("_")):
                    setattr(cls, name, default)

    def validate(self) -> None:
        require_choice(self, "link_name", LINKS)

    @property
    def has_free_parameters(self) -> bool:
        """Whether a fit is to estimate parameters of the loss itself. See `Estimable`."""
        return False

    @property
    def levels(self) -> list[float]:
        """If there is a score for each of several quantiles of one target: those."""
        return []

    def __call__(self, y: ad.Node, z: ad.Node) -> ad.Node:
        """Write the loss with `minrisk.autodiff`.

        Parameters
        ----------
        y, z : Node of shape (n_rows, n_outputs)
            The targets and the scores.

        Returns
        -------
        Node of shape (n_rows, n_outputs), (n_rows, 1) or (n_rows,)
            The loss of each entry, or of each row.
        """
        raise NotImplementedError(f"{type(self).__name__} must define __call__(self, y, z).")

    def predict(self, z: Array) -> Array:
        """Turn a regressor's scores into predictions, by the inverse of the link."""
        return self.link.inverse(ad.variable(z)).value

    @property
    def link(self) -> Link:
        return LINKS[self.link_name]

    @property
    def family(self) -> Family:
        return Family(self.variance_power)

    def best_constant(self, y: Array, weights: Array) -> Array:
        """The score per output with the least loss, where known, and otherwise 0."""
        return np.zeros(y.shape[1])

    def floor(self, y: Array) -> Array:
        """The infimum of each entry's loss over the score."""
        return np.zeros_like(y)

    def in_units(self, unit: Any) -> Loss:
        """The loss to use when the targets have been divided by `unit`, a number for each."""
        return self

    def for_rows(self, y: Array, weights: Array, parts: Array | None = None) -> Loss:
        """The loss to use on just these rows. Only those of the same one of the `parts` compare."""
        return self

    def values(self, y: Array, z: Array) -> Array:
        return self.derivatives(y, z, 0, often=False)[0]

    def slopes(self, y: Array, z: Array) -> tuple[Array, Array]:
        """The values, and their derivative by each score."""
        values, slopes = self.derivatives(y, z, 1)
        return values, slopes

    def quadratic_expansion(self, y: Array, z: Array) -> tuple[Array, Array, Curvature]:
        """The values, slopes and curvature."""
        values, slopes, curvature = self.derivatives(y, z, 2)
        return values, slopes, Curvature(curvature)

    def derivatives(self, y: Array, z: Array, order: int, *, often: bool = True) -> list[Array]:
        """From the values up to an order. Kernels are loaded for a caller that asks `often`."""
        compiled = often and len(z) >= KERNEL_ROWS
        if compiled and self.is_built_in and (power := self.variance_power or 0) > 1:
            from minrisk.losses.kernels import tweedie  # imports Numba

            return tweedie(y, z, power)[: order + 1]
        targets, scores = ad.variable(y), ad.variable(z)
        # A user's own loss may depend on more than its arguments.
        if self.is_built_in and scores.data.size <= MAX_CACHED_ENTRIES:
            formula: Any = pickle.dumps(self) if vars(self) else type(self)
            function = _cached_function(formula, targets.shape, scores.shape, order, compiled)
            return function(targets.data, scores.data)
        return as_function(self._derivative_nodes(targets, scores, order), (), _kernels(compiled))()

    def graph(self, y: ad.Node, z: ad.Node) -> ad.Node:
        """`self(y, z)`, checked: a loss that has lost its rows would ignore their weights."""
        values = self(y, z)
        rows = z.shape[0]
        if not isinstance(values, ad.Node) or values.shape not in {z.shape, (rows, 1), (rows,)}:
            raise ValueError(
                f"A loss must return a node with a value per entry or per row of the scores, "
                f"whose shape is {z.shape}. It returned {values!r}."
            )
        return ad.reshape(values, (rows, 1)) if values.ndim == 1 else values

    def label_smoothed(self, y: ad.Node, z: ad.Node, share: float) -> ad.Node:
        """A classifier's loss, with this share of each label spread evenly over the classes."""
        if not share:
            return self.graph(y, z)
        return (1 - share / 2) * self.graph(y, z) + share / 2 * self.graph(-y, z)

    @property
    def is_built_in(self) -> bool:
        return LOSSES.get(self.name) is type(self)

    def _derivative_nodes(self, y: ad.Node, z: ad.Node, order: int) -> list[ad.Node]:
        nodes = [self.graph(y, z)]
        for _ in range(order):
            nodes += ad.gradients(ad.sum(nodes[-1]), [z])
        return nodes


def stated_members(kind: type[Loss]) -> set[str]:
    """The members that were written for this class's formula. `Loss`'s defaults do not count."""
    end = [*_formula_authors(kind)[1:], Loss][0]
    own = {name for one in kind.__mro__[: kind.__mro__.index(end)] for name in vars(one)}
    return {name for name in own if getattr(kind, name, None) is not getattr(Loss, name, ...)}


def has_new_formula(kind: type[Loss]) -> bool:
    return len(_formula_authors(kind)) > 1


def _formula_authors(kind: type[Loss]) -> list[type]:
    """The class and its ancestors that each define a formula, from the latest on."""
    ancestors = kind.__mro__[: kind.__mro__.index(Loss)]
    return [one for one in ancestors if {"__call__", "graph"} & vars(one).keys()]


@lru_cache(maxsize=256)
def _cached_function(
    formula: bytes | type[Loss], y: Shape, z: Shape, order: int, compiled: bool
) -> Callable[..., list[Array]]:
    leaves = [ad.variable(np.broadcast_to(0.0, shape)) for shape in (y, z)]
    loss = pickle.loads(formula) if isinstance(formula, bytes) else formula()
    outputs = loss._derivative_nodes(leaves[0], leaves[1], order)
    for node in ad.topological_order(outputs):
        if isinstance(node, Leaf):
            node.data.flags.writeable = False  # A constant may be handed out as a result.
    return as_function(outputs, leaves, _kernels(compiled))


def _kernels(compiled: bool) -> dict[str, Any] | None:
    if not compiled:
        return None
    from minrisk.losses.kernels import BY_NAME  # imports Numba

    return BY_NAME


@stores_arguments
class FunctionLoss(Loss):
    """A user's plain function `(y, z) -> node`, or what a model file keeps of a user's class."""

    function: Callable[[ad.Node, ad.Node], ad.Node]
    link_name: str = "identity"
    variance_power: float | None = None

    def __call__(self, y: ad.Node, z: ad.Node) -> ad.Node:
        return self.function(y, z)


def has_its_code(loss: Loss) -> bool:
    """False for a user's loss from a model file, which holds no code."""
    return not (isinstance(loss, FunctionLoss) and isinstance(loss.function, Omitted))


def have_one_link(first: Loss, second: Loss) -> bool:
    return type(first).predict is type(second).predict and first.link_name == second.link_name


@np.errstate(all="ignore")
def prediction_range(loss: Loss) -> tuple[float, float]:
    """The least and the greatest prediction."""
    lowest, highest = loss.predict(np.array([[-np.inf], [np.inf]]))[:, 0]
    return (float(lowest), float(highest)) if lowest < highest else (-np.inf, np.inf)


def check_support(loss: Loss, y: Array, positions: Array) -> None:
    """`positions` are those of the rows in the user's table."""
    if not (support := loss.support):
        return
    is_outside = ((y < support.low) | (y > support.high)).any(axis=1)
    if len(rows := np.sort(positions[is_outside])):
        raise ValueError(
            f"The {loss.name} loss needs targets {support.inside}, but the target is "
            f"{support.outside} in {counted(len(rows), 'row')}: {rows_named(rows + 1)}."
        )


def deviance(loss: Loss, y: Array, z: Array) -> Array:
    """For each row: twice its loss above that of the saturated model."""
    return np.asarray(2 * (loss.values(y, z).sum(axis=1) - loss.floor(y).sum(axis=1)))


def weighted_mean(y: Array, weights: Array) -> Array:
    """Per column. Measured from the first row, so that a constant column's mean is exact."""
    return np.asarray(y[0] + weights @ (y - y[0]) / weights.sum())
