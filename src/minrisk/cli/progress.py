"""Shows what a fit is doing: a line for each stage, and a bar on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from minrisk.cli.messages import notice


@contextmanager
def progress() -> Iterator[tuple[Callable[[str], None], Callable[[int, int | None, float], None]]]:
    """Gives a function that prints a line, and one for an estimator's `verbose`."""
    columns = TextColumn("{task.description}", markup=False), BarColumn()
    on_terminal = sys.stderr.isatty()
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not on_terminal
    ) as bar:
        task = bar.add_task("", total=None)

        def say(line: str) -> None:
            bar.reset(task, total=None, description="")
            notice(line)

        def report(done: int, planned: int | None, objective: float) -> None:
            bar.update(
                task, completed=done, total=planned, description=f"objective {objective:.4g}"
            )

        yield say, report
