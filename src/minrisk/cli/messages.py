"""Notices and errors, on standard error."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer


def notice(text: str) -> None:
    print(text, file=sys.stderr)


@contextmanager
def plain_errors(about: Path | None = None) -> Iterator[None]:
    """Show warnings once each, and end on bad input with a line that names the file."""
    from polars.exceptions import PolarsError

    shown = set()

    def show(message: object, *_: object) -> None:
        if (text := str(message)) not in shown:
            shown.add(text)
            notice(f"warning: {text}")

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = show  # type: ignore[assignment]
            yield
    except BrokenPipeError:
        raise
    except OSError as error:
        notice(f"error: {error.filename or about}: {error.strerror or error}")
        raise typer.Exit(1) from None
    except (ArithmeticError, MemoryError, PolarsError, TypeError, ValueError) as error:
        notice(f"error: {about}: {error}" if about else f"error: {error}")
        raise typer.Exit(1) from None


def check_output(output: Path, *inputs: Path) -> None:
    """Refuse before the work starts what could not, or must not, be written after it."""
    if output.is_dir():
        raise ValueError(f"{output} is a folder. Give --output a file name.")
    if not output.parent.is_dir():
        raise ValueError(f"The folder {output.parent} does not exist.")
    if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"{output} is also an input. Give --output another name.")
