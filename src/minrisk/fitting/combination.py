"""Puts a list of regularizers into a problem."""

from collections.abc import Sequence

from minrisk.problem import Problem
from minrisk.regularizers import Norm, Regularizer, Restraints, Setting


def leading_norm(regularizers: Sequence[Regularizer]) -> Norm | None:
    """The norm that a fit tunes and reports on: the one with no number, or else the only one."""
    norms = [piece for piece in regularizers if isinstance(piece, Norm)]
    tuned = [norm for norm in norms if norm.is_tuned]
    if len(tuned) > 1:
        raise ValueError(f"Only one strength can be tuned, but {tuned} have no number.")
    return tuned[0] if tuned else norms[0] if len(norms) == 1 else None


def restrained(
    problem: Problem, regularizers: Sequence[Regularizer], columns: Setting, inputs: Setting
) -> Problem:
    """Add all but the leading norm. Norms act on the first layer's `inputs`."""
    leader, restraints = leading_norm(regularizers), Restraints()
    for piece in regularizers:
        if piece is not leader:
            restraints = piece.added_to(restraints, inputs if isinstance(piece, Norm) else columns)
    return problem.restrained(restraints, leader.shape(inputs) if leader else None)
