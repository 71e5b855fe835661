"""Shows what a fit is doing: a line for each stage, and a bar on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from minrisk.cli.messages import notice
from minrisk.estimators.notices import Reporter


@contextmanager
def progress() -> Iterator[tuple[Callable[[str], None], Reporter]]:
    """Gives a function that announces a stage, and one for an estimator's `verbose`."""
    columns = TextColumn("{task.description}", markup=False), BarColumn()
    on_terminal, announced = sys.stderr.isatty(), set()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not on_terminal
    ) as bar:
        task = bar.add_task("", total=None)

        def announce(stage: str) -> None:
            bar.reset(task, total=None, description="")
            if stage not in announced:
                announced.add(stage)
                notice(f"{stage}.")

        def report(done: int, planned: int | None, objective: float) -> None:
            bar.update(
                task, completed=done, total=planned, description=f"objective {objective:.4g}"
            )

        yield announce, report
