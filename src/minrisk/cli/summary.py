"""What the commands say about their results."""

import math
from pathlib import Path
from typing import Any

from minrisk.errors import counted
from minrisk.estimators.evaluation import Evaluation, Scorecard
from minrisk.estimators.summary import describe_threshold


def score_summary(card: Scorecard) -> tuple[dict[str, Any], dict[str, Any]]:
    """For JSON: the scores, and their confidence intervals."""
    columns = card.columns().items()
    values = {name: {k: _finite(s.value) for k, s in scores.items()} for name, scores in columns}
    ranges = {
        name: {k: [_finite(s.low), _finite(s.high)] for k, s in scores.items()}
        for name, scores in columns
    }
    return values, ranges


def fit_summary(model: Any, name: str, result: Evaluation | None) -> dict[str, Any]:
    scores, ranges = score_summary(result) if result else (None, None)
    checks = [vars(check) for check in result.checks] if result else []
    return {
        "target": model.target_names_,
        "split": result and result.split,
        "held_out_rows": result.sample.count if result else 0,
        "held_out": scores,
        "confidence": ranges,
        "checks": checks,
        "hypothesis": name,
        "loss": model.loss_.name,
        "solver": model.result_.solver,
        "status": model.result_.status,
        "objective": model.result_.objective,
        "gap": model.result_.gap,
        "threshold": _finite(getattr(model, "threshold_", None)),
    }


def format_fit(
    summary: dict[str, Any], model: Any, result: Evaluation | None, others: list[Path]
) -> str:
    lines = [repr(result)] if result else []
    doubts = (check["text"] for check in summary["checks"] if not check["passed"])
    lines += [f"Caution: {text}" for text in doubts if text not in summary["warnings"]]
    if getattr(model, "cutoff_", None):
        lines.append(f"Threshold: {describe_threshold(model)}.")
    proof = "" if summary["gap"] is None else f", within {summary['gap']:.1g} of the optimum"
    lines.append(
        f"Saved {summary['model']}: {summary['hypothesis']}, fitted on all "
        f"{counted(summary['rows'], 'row')} ({summary['status']}{proof})."
    )
    return "\n".join([*lines, *(f"Saved {path}." for path in others)])


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
