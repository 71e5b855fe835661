"""What `minrisk fit` says about its result."""

from pathlib import Path
from typing import Any

from minrisk.cli.scores import format_scores
from minrisk.cli.training import Trial
from minrisk.errors import counted


def fit_summary(
    model: Any, hypothesis: str, task: str, rows: int, trial: Trial | None, output: Path
) -> dict[str, Any]:
    result = model.result_
    return {
        "task": task,
        "target": model.target_names_,
        "rows": rows,
        "held_out_rows": trial.rows if trial else 0,
        "held_out": trial.scores if trial else None,
        "hypothesis": hypothesis,
        "loss": model.loss_.name,
        "solver": result.solver,
        "status": result.status,
        "objective": result.objective,
        "gap": result.gap,
        "model": str(output),
    }


def format_fit(summary: dict[str, Any]) -> str:
    lines = []
    if summary["held_out"]:
        lines.append(f"Scores on {counted(summary['held_out_rows'], 'held-out row')}:")
        lines.append(format_scores(summary["held_out"]))
    proof = "" if summary["gap"] is None else f", within {summary['gap']:.1g} of the optimum"
    lines.append(
        f"Saved {summary['model']}: {summary['hypothesis']}, fitted on all "
        f"{counted(summary['rows'], 'row')} ({summary['status']}{proof})."
    )
    return "\n".join(lines)
