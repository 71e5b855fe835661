"""Picks a solver by what the pieces can do, and refuses one that does not apply."""

from minrisk.piece import Omitted
from minrisk.problem import Problem
from minrisk.runtime.errors import option
from minrisk.solvers.base import Solver
from minrisk.solvers.convex.exact import ClosedForm, Exact
from minrisk.solvers.descent import Adam
from minrisk.solvers.firth.solver import FirthNewton
from minrisk.solvers.local_search import LocalSearch

CHOICES = "'auto', 'normal', GD(...), SGD(...), Adam(...) or an instance of your own UpdateRule"
# The multiplications of all forward passes in the automatic training of a costly network.
MAX_OPERATIONS, MIN_EPOCHS = 2e12, 5


def choose_solver(choice: object, problem: Problem, epochs: int | None = None) -> Solver:
    """`epochs` replaces the length of an automatic descent."""
    if problem.regularization.jeffreys:
        if not (isinstance(choice, str) and choice == "auto"):
            raise ValueError(
                "Firth has a solver of its own, which needs all rows at once. Use fit, with "
                f"{option('solver', 'auto')}."
            )
        return FirthNewton()
    if isinstance(choice, Solver):
        solver = choice
    elif isinstance(choice, str) and choice in ("auto", "normal"):
        solver = ClosedForm() if choice == "normal" else _automatic(problem, epochs)
    elif isinstance(choice, Omitted):
        choice()
    else:
        raise ValueError(f"Unknown solver {choice!r}. Choose {CHOICES}.")
    solver.validate()
    if need := solver.unmet_requirement(problem):
        working = {"'auto'": _automatic(problem), "GD(...), SGD(...) or Adam(...)": Adam()}
        names = ", ".join(
            name for name, other in working.items() if not other.unmet_requirement(problem)
        )
        advice = f" For this model, choose {names}." if names else ""
        raise ValueError(f"The solver {solver.name!r} needs {need}.{advice}")
    return solver


def _automatic(problem: Problem, epochs: int | None = None) -> Solver:
    if not Exact().unmet_requirement(problem):
        return Exact()
    if not LocalSearch().unmet_requirement(problem):
        return LocalSearch()
    rows = problem.rows.count
    if problem.hypothesis.is_linear or not problem.has_weights:
        batch_size = min(rows, 1024)
        epochs = epochs or max(20, 3000 * batch_size // rows)
        return Adam(0.05, batch_size, epochs, schedule="cosine")
    epochs = epochs or _default_epochs(problem)
    return Adam(0.005, min(128, max(16, rows // 16)), epochs, schedule="warmup_cosine")


def _default_epochs(problem: Problem) -> int:
    rows, hypothesis = problem.rows, problem.hypothesis
    epochs = min(200, max(20, 1_000_000 // rows.count))
    if not hypothesis.is_neural or hypothesis.hidden_layers():
        return epochs
    operations = rows.count * hypothesis.row_cost(problem.start(), rows.columns).operations
    return min(epochs, max(MIN_EPOCHS, int(MAX_OPERATIONS / operations)))
