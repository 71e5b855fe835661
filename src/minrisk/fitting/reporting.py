"""What a fit tells the user: progress on the way, and any failure to converge."""

from dataclasses import replace

import numpy as np

from minrisk.fitting.pieces import unmet_for_firth
from minrisk.fitting.setup import Setup
from minrisk.model.spec import Reporter
from minrisk.problem import Solution
from minrisk.regularizers import Firth
from minrisk.runtime import progress
from minrisk.runtime.errors import ON_COMMAND_LINE, listing, option
from minrisk.tables.encoding import Encoding


def progress_reporter(verbose: bool | Reporter) -> Reporter:
    """A solver's reports go to any bar that is shown, and to the user's function."""

    def report(done: int, planned: int | None, objective: float) -> None:
        step = f"epoch {done}/{planned}" if planned else f"iteration {done}"
        progress.update("solver", f"{step}, objective {objective:.4g}", planned and done / planned)
        if callable(verbose):
            verbose(done, planned, objective)

    return report


def convergence_message(solution: Solution, setup: Setup) -> str | None:
    result = solution.result
    if result.status == "no_minimizer":
        if not solution.diverging_columns:
            return (
                "No minimiser exists: a target is always 0, or a label is the same in all rows, "
                "so its intercept runs off and the model never predicts anything else."
            )
        if setup.nystroem:
            return (
                "No minimiser exists: the kernel fits some rows ever better as its weights grow "
                "without bound (separation). Penalize them with L2."
            )
        spec = replace(setup.spec, regularizer=None)
        suits_firth = not unmet_for_firth(spec, setup.problem.hypothesis, setup.task)
        return _separation(solution.diverging_columns, setup.encoding, suits_firth)
    if result.status == "max_iter":
        advice = solution.warning or "Raise max_iter or tol, regularize more, or standardise X."
        stopped = f"The solver stopped after {result.iterations} iterations"
        if result.gap is None:
            return f"{stopped}, short of a minimum. Raise max_iter."
        return f"{stopped}, up to {result.gap:.3g} above the optimum. {advice}"
    return solution.warning


def _separation(columns: tuple[int, ...], encoding: Encoding, suits_firth: bool) -> str:
    """A reference level that separates takes all of its column's weights with it."""
    names, sources = encoding.feature_names, encoding.features.sources
    n_separating = np.bincount(sources[list(columns)], minlength=encoding.inputs.count)
    references = {}
    for j in encoding.of_kinds("nominal"):
        column = encoding.described[j]
        if column.reference and n_separating[j] == np.sum(sources == j) > 1:
            references[j] = column
    labels = (
        references[sources[k]].name if sources[k] in references else names[k] for k in columns
    )
    given = option("regularizer", Firth.name if ON_COMMAND_LINE.get() else Firth())
    firth = f"For finite estimates, use Firth's method, with {given}. Or penalize"
    return (
        "No minimiser exists: some rows are fitted ever better as the weights of "
        f"{listing(dict.fromkeys(labels))} grow without bound (separation), so the size of those "
        f"weights means nothing. {firth if suits_firth else 'Penalize'} them, for example with L2, "
        "or leave those columns out."
    ) + "".join(
        f" All levels of {column.name!r} are measured against {column.levels[0]!r}, so another "
        "reference level may leave most of them finite."
        for column in references.values()
    )
