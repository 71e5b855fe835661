"""The work of `minrisk fit`: score candidates on held-out rows, then refit the best on all."""

import sys
import time
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from sklearn.base import clone

import minrisk as mr
from minrisk.arrays import Array
from minrisk.cli.messages import notice, warn
from minrisk.cli.scores import Scores, error_of, score_constant, score_model


@dataclass(frozen=True)
class Trial:
    rows: int
    scores: dict[str, Scores]
    best: str


def held_out_rows(target: pl.DataFrame, share: float, by_class: bool, seed: int) -> Array:
    """A random mask. Each class gives its share, and keeps at least one row for training."""
    rng = np.random.default_rng(seed)
    strata = target.to_series().rank("dense").to_numpy() if by_class else np.zeros(target.height)
    held = np.zeros(target.height, dtype=bool)
    for stratum in np.unique(strata):
        members = rng.permutation(np.flatnonzero(strata == stratum))
        held[members[: min(round(share * len(members)), len(members) - 1)]] = True
    return held


def compare(
    candidates: dict[str, Any], X: pl.DataFrame, target: pl.DataFrame, held: Array
) -> Trial:
    known, unknown = target.filter(~held), target.filter(held)
    scores: dict[str, Scores] = {}
    for name, candidate in candidates.items():
        # Held-out rows may hold categories that the others lack. That is part of the test.
        with warnings.catch_warnings(action="ignore", category=mr.DataWarning):
            try:
                model = train(candidate, name, X.filter(~held), known)
            except mr.DivergenceError as error:
                if not scores and name == list(candidates)[-1]:
                    raise
                warn(f"The {name} model is left out. {error}")
            else:
                scores[name] = score_model(model, X.filter(held), unknown)
    best = min(scores, key=lambda name: error_of(scores[name]))
    return Trial(unknown.height, {"constant": score_constant(model, known, unknown)} | scores, best)


def train(candidate: Any, name: str, X: pl.DataFrame, target: pl.DataFrame) -> Any:
    """Fit a copy, with a progress bar on a terminal and a line when it is done."""
    stage, start = f"{name} on {X.height:,} rows", time.perf_counter()
    columns = TextColumn("Fitting {task.description}"), BarColumn(), TextColumn("{task.fields[at]}")
    on_terminal = sys.stderr.isatty()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not on_terminal
    ) as bar:
        task = bar.add_task(stage, total=None, at="")

        def report(done: int, planned: int | None, objective: float) -> None:
            bar.update(task, completed=done, total=planned, at=f"objective {objective:.4g}")

        model = clone(candidate).set_params(verbose=report)
        model.fit(X, target if target.width > 1 else target.to_series())
    notice(f"Fitted {stage} in {time.perf_counter() - start:.1f} s: {model.result_.status}.")
    return model
