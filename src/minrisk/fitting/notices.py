"""What a fit tells the user: progress on the way, and any doubt at the end."""

import sys
import time

from minrisk.encoding import Encoding
from minrisk.errors import listing
from minrisk.model.spec import Reporter
from minrisk.problem import Solution

SECONDS_BETWEEN_LINES = 1.0


def reporter(verbose: bool | Reporter) -> Reporter:
    if callable(verbose):
        return verbose
    last_line = -float("inf")

    def report(done: int, planned: int | None, objective: float) -> None:
        nonlocal last_line
        if verbose and (done == planned or time.monotonic() - last_line > SECONDS_BETWEEN_LINES):
            last_line = time.monotonic()
            stage = f"epoch {done}/{planned}" if planned else f"iteration {done}"
            print(f"{stage}: objective {objective:.6g}", file=sys.stderr)

    return report


def doubt(solution: Solution, encoding: Encoding) -> str | None:
    result = solution.result
    if result.status == "no_minimizer":
        names = encoding.feature_names
        columns = listing(names[j] for j in solution.runaway_columns)
        if not columns:
            return "No minimiser exists: the target is always 0, so the intercept falls for ever."
        return (
            f"No minimiser exists: some rows are fitted ever better as the weights of {columns} "
            "grow without bound (separation), so the size of those weights means nothing. "
            "Penalize them, for example with L2, or leave those columns out."
        )
    if result.status == "max_iter":
        advice = solution.warning or "Raise max_iter or tol, regularize more, or standardise X."
        return (
            f"The solver stopped after {result.iterations} iterations, up to {result.gap:.3g} "
            f"above the optimum. {advice}"
        )
    return solution.warning
