"""A learning problem, and the account of how well it was solved."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from minrisk.hypotheses import Hypothesis, Parameters
from minrisk.linalg import Design
from minrisk.linalg.rows import Rows
from minrisk.losses import ConvexLoss, Loss
from minrisk.losses.estimable import Estimable
from minrisk.losses.shifted import Shifted
from minrisk.regularizers import Constraint, ConvexPenalty, GraphPenalty, Penalty, Regularization
from minrisk.runtime.arrays import Array

Status: TypeAlias = Literal[
    "optimal", "local_minimum", "no_minimizer", "max_iter", "completed", "early_stopped"
]
# The rows to learn from, and the rows to hold out.
Split: TypeAlias = tuple[Array, Array]


@dataclass(frozen=True)
class Problem:
    """Minimise `sum(w · loss(y, hypothesis(x))) / sum(w) + penalty`, within any constraint."""

    hypothesis: Hypothesis
    loss: Loss
    penalty: ConvexPenalty
    rows: Rows
    # Among equally good weights, the smallest are chosen, after multiplying each by its unit.
    units: Array | None = None
    constraint: Constraint | None = None
    regularization: Regularization = field(default_factory=Regularization)
    # Norms measure the last layer times this, which undoes a change in the targets' unit.
    output_unit: float = 1.0
    # A constraint on each weight, which stays as it is while the penalty is tuned.
    bounds: ConvexPenalty | None = None
    # If parameters of the loss are to be estimated too: the loss without offsets, as it stands.
    estimate: Estimable | None = None

    def __post_init__(self) -> None:
        if self.loss.ties_rows:
            own = self.loss.for_rows(self.rows.y, self.rows.normalised_weights)
            object.__setattr__(self, "loss", own)

    @property
    def penalties(self) -> tuple[ConvexPenalty, ...]:
        return self.penalty, *self.regularization.penalties, *filter(None, [self.bounds])

    @property
    def kernel_penalties(self) -> list[Penalty]:
        return [penalty for penalty in self.penalties if isinstance(penalty, Penalty)]

    @property
    def graph_penalties(self) -> list[GraphPenalty]:
        return [penalty for penalty in self.penalties if isinstance(penalty, GraphPenalty)]

    @property
    def convex_loss(self) -> ConvexLoss:
        """The loss, for an exact solver."""
        assert isinstance(self.loss, ConvexLoss)
        return self.loss

    @property
    def norms(self) -> Penalty:
        """The penalty, for a method that has kernels for it."""
        assert isinstance(self.penalty, Penalty)
        return self.penalty

    @property
    def has_kernels(self) -> bool:
        return self.penalty.has_kernels and self.bounds is None

    @property
    def is_ridge(self) -> bool:
        return self.penalty.is_ridge and self.bounds is None

    @property
    def allows_zero(self) -> bool:
        balls = (constraint.shape for constraint in self.constraints)
        return all(penalty.allows_zero for penalty in (*self.penalties, *balls))

    def with_regularization(
        self, regularization: Regularization, leading: ConvexPenalty | None
    ) -> Problem:
        """With the regularization, as far as possible as the penalty and bounds of exact solvers.

        `leading` is the shape of a penalty or constraint that is still to come.
        """
        flat = [one for one in regularization.penalties if one.is_flat and not one.has_kernels]
        others = [one for one in regularization.penalties if all(one is not each for each in flat)]
        penalty, bounds = self.penalty, _sum_of(flat)
        if leading is None and (total := _sum_of(others)):
            penalty, others = total, []
        if bounds is None or bounds.plus(leading or penalty) is None:
            bounds, others = None, others + flat
        if regularization.max_norm and not all(one.allows_zero for one in flat):
            raise ValueError("MaxNorm cannot be combined with Bounds that exclude 0.")
        regularization = replace(regularization, penalties=tuple(others))
        return replace(self, penalty=penalty, bounds=bounds, regularization=regularization)

    def with_one_penalty(self) -> Problem:
        """With the bounds as a part of the penalty."""
        if self.bounds is None:
            return self
        total = self.bounds.plus(self.penalty)
        assert total is not None
        return self._keeping_scale(replace(self, penalty=total, bounds=None))

    def feasible(self, theta: Array) -> Array:
        """The nearest theta within the bounds. Its last row is the intercept."""
        return np.vstack([(self.bounds or self.penalty).project(theta[:-1]), theta[-1]])

    def mean_loss(self, theta: Array) -> float:
        """Of a linear model."""
        loss = self.loss.values
        return float(self.rows.reduce(lambda at: (at.mean(loss(at.y, at.matvec(theta))),))[0])

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        return (*filter(None, [self.constraint]), *self.regularization.constraints)

    def penalty_at(self, weights: Sequence[Array]) -> float:
        measured = [*weights[:-1], weights[-1] * np.float64(self.output_unit)]
        return sum(penalty.value(measured) for penalty in self.penalties)

    def penalized(self, penalty: ConvexPenalty) -> Problem:
        """The problem with another penalty and no constraint, keeping what they do not affect."""
        return self._keeping_scale(replace(self, penalty=penalty, constraint=None))

    def with_estimate(self, estimate: Estimable) -> Problem:
        """With other parameters in its loss, and the same scale."""
        loss = Shifted(estimate) if self.rows.has_offsets else estimate
        changed = replace(self, loss=loss, estimate=estimate)
        vars(changed).update(null=self.null)
        return changed

    def with_loss(self, loss: Loss) -> Problem:
        """With a loss that is close to its own, and the same scale."""
        return self._keeping_scale(replace(self, loss=loss))

    def on(self, design: Design) -> Problem:
        """With the same targets and scale, for columns that are cut or weighted otherwise."""
        return self._keeping_scale(replace(self, rows=self.rows.on(design)))

    def _keeping_scale(self, changed: Problem) -> Problem:
        vars(changed).update(best_intercept=self.best_intercept, floor=self.floor, null=self.null)
        return changed

    def select_columns(self, columns: Array) -> Problem:
        """The penalized problem in which all other columns have the weight 0."""
        rows, penalty = self.rows.select_columns(columns), self.penalty.select_columns(columns)
        bounds = self.bounds and self.bounds.select_columns(columns)
        plain = Problem(self.hypothesis, self.loss, penalty, rows)
        return replace(plain, bounds=bounds, estimate=self.estimate)

    def scale_columns(self, factors: Array) -> Problem:
        """With each column multiplied by a factor. The bounds allow the same models as before."""
        bounds = self.bounds and self.bounds.scale_columns(factors)
        return replace(self, rows=self.rows.scale_columns(factors), bounds=bounds)

    @cached_property
    def has_weights(self) -> bool:
        """Whether the hypothesis has any blocks that regularizers act on."""
        return self.hypothesis.has_output_layer or bool(self.start().weights)

    def start(self, seed: int = 0) -> Parameters:
        """The hypothesis's initial parameters for these rows."""
        rng = np.random.default_rng(seed)
        return self.hypothesis.initialize(self.rows.columns, self.rows.outputs, rng)

    @cached_property
    def best_intercept(self) -> Array:
        """The best intercept when all weights are 0."""
        if not self.hypothesis.intercept:
            return np.zeros(self.rows.outputs)
        return self.loss.best_constant(*self.rows.targets)

    @cached_property
    def unbounded_outputs(self) -> Array:
        """Marks the outputs whose loss falls for ever as their intercept alone moves."""
        if not self.loss.asymptotic or self.loss.coupled or self.loss.ties_rows:
            return np.zeros(self.rows.outputs, dtype=bool)
        y, gain = self.rows.targets[0], self.convex_loss.recession_gain

        def in_all(y: Array) -> Array:
            up = np.ones((len(y), self.rows.outputs))
            return np.asarray((gain(y, up) > 0).all(axis=0) | (gain(y, -up) > 0).all(axis=0))

        # A few rows nearly always settle it.
        return in_all(y) if (few := in_all(y[:1000])).any() else few

    @cached_property
    def floor(self) -> float:
        """No objective is lower than this."""
        return self.rows.mean_over_targets(self.loss.floor)

    @cached_property
    def null(self) -> float:
        """How far the null model, the best constant, is above the floor: the problem's scale."""
        return max(self.constant_loss(self.best_intercept) - self.floor, 0.0)

    def constant_loss(self, score: Array) -> float:
        def loss_of(y: Array) -> Array:
            return self.loss.values(y, np.broadcast_to(score, (len(y), self.rows.outputs)))

        return self.rows.mean_over_targets(loss_of)


def _sum_of(penalties: Sequence[ConvexPenalty]) -> ConvexPenalty | None:
    total = penalties[0] if penalties else None
    for penalty in penalties[1:]:
        total = total and total.plus(penalty)
    return total


@dataclass(frozen=True)
class Result:
    """How well a fit solved its problem. An estimator keeps it as `result_`.

    Attributes
    ----------
    objective : float
        The weighted mean loss plus any penalty.
    gap : float or None
        A proven bound on `objective` minus the true optimum, or None where there is no proof.
    status : {"optimal", "local_minimum", "no_minimizer", "max_iter", "completed", "early_stopped"}
        Why the solver stopped. The last two are for descent, which has no proof. Only `Firth` ends
        at a "local_minimum", where it cannot prove that none is lower.
    solver : str
        The method that was used.
    history : dict of str to ndarray of shape (n_iterations,)
        The "objective", the "training_loss" and, if rows were held out, the "validation_loss".

    Examples
    --------
    >>> import minrisk as mr
    >>> result = mr.Regressor(regularizer=None).fit([[0], [0], [1]], [1, 3, 5]).result_
    >>> result.status, round(result.objective, 3), result.gap < 1e-12
    ('optimal', 0.333, True)
    """

    objective: float
    gap: float | None
    status: Status
    solver: str
    history: dict[str, Array] = field(repr=False)

    @property
    def iterations(self) -> int:
        """Or epochs, for a descent."""
        return len(self.history["objective"])

    @property
    def has_epochs(self) -> bool:
        """Whether the solver ran a course of steps with no test of optimality, as descent does."""
        return self.status in ("completed", "early_stopped")


@dataclass(frozen=True)
class Progress:
    """Where a descent stands, so that it can go on as if it had not paused."""

    seed: int
    epochs: int
    # For each member: its steps so far, and its flat vectors by name, such as Adam's moments.
    steps: list[int]
    vectors: list[dict[str, Array]]
    # The offset and unit of each target, if they were standardised.
    units: tuple[Array, Array] | None = None


@dataclass(frozen=True)
class Solution:
    parameters: Parameters
    result: Result
    # With status "no_minimizer": the encoded columns whose weights grow for ever, largest first.
    diverging_columns: tuple[int, ...] = ()
    # A doubt about the fit that the status does not express.
    warning: str | None = None
    # Under a constraint: the strength of the penalty that has the same solution, if it is known.
    strength: float | None = None
    # In an ensemble: the members after the first.
    other_members: tuple[Parameters, ...] = ()
    progress: Progress | None = None
    # If the solver chose it: the hypothesis that these are the parameters of.
    hypothesis: Hypothesis | None = None
    # If its parameters were estimated: the loss that has them.
    estimate: Estimable | None = None
    # If the solver has them: some rows' numbers, and their scores from members that left them out.
    out_of_fold: tuple[Array, Array] | None = None

    @property
    def members(self) -> tuple[Parameters, ...]:
        return self.parameters, *self.other_members


@dataclass(frozen=True)
class WarmStart:
    """The parameters of each member to start from, if any, and the state that a descent resumes."""

    members: tuple[Parameters, ...] = ()
    progress: Progress | None = None

    @property
    def first(self) -> Parameters | None:
        return self.members[0] if self.members else None


@dataclass(frozen=True)
class Controls:
    """The settings of an estimator that solvers obey."""

    tol: float = 1e-6
    max_iter: int | None = None
    seed: int = 0
    # Is called with (iterations done, iterations planned or None, objective).
    report: Callable[[int, int | None, float], None] = lambda done, planned, objective: None
    warm_start: WarmStart = WarmStart()
    # How many models a descent trains side by side.
    members: int = 1
    # Gives the splits on which so many members validate, from a seed. There may be none.
    splits: Callable[[int, int], list[Split]] = lambda members, seed: []
    # Whether to run only the next epoch of a descent.
    one_epoch: bool = False
    # Whether a network's last biases start at the best constant, and not at 0.
    from_best_constant: bool = False
    # Whether least squares is factored wherever that fits, even if iterations would cost less.
    closed_form: bool = False
    # Whether this is the descent that a solver's callback sees, unlike those that tune a strength.
    calls_back: bool = False
