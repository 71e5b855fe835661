"""Notices and errors, on standard error."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import typer


def notice(text: str) -> None:
    print(text, file=sys.stderr)


def warn(text: str) -> None:
    warnings.warn(text, stacklevel=2)


@contextmanager
def plain_errors(about: Path | None = None, shown: list[str] | None = None) -> Iterator[None]:
    """Show warnings once each, and end on bad input with a line that names the file.

    The warnings are added to `shown`.
    """
    from polars.exceptions import PolarsError

    from minrisk.errors import ON_COMMAND_LINE

    shown = [] if shown is None else shown
    name = "standard input" if str(about) == "-" else about

    def show(message: object, *_: object) -> None:
        if (text := str(message)) not in shown:
            shown.append(text)
            notice(f"warning: {text}")

    flags = ON_COMMAND_LINE.set(True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = show  # type: ignore[assignment]
            yield
    except BrokenPipeError:
        raise
    except OSError as error:
        notice(f"error: {error.filename or name}: {error.strerror or error}")
        raise typer.Exit(1) from None
    except (ArithmeticError, ImportError, MemoryError, PolarsError, TypeError, ValueError) as error:
        is_named = name is None or str(error).startswith(f"{name}: ")
        notice(f"error: {error}" if is_named else f"error: {name}: {error}")
        raise typer.Exit(1) from None
    finally:
        ON_COMMAND_LINE.reset(flags)


def check_outputs(outputs: list[Path], inputs: list[Path]) -> None:
    """Refuse before the work starts what could not, or must not, be written after it."""
    for number, output in enumerate(outputs):
        if output.is_dir():
            raise ValueError(f"{output} is a folder. Give the output a file name.")
        if not output.parent.is_dir():
            raise ValueError(f"The folder {output.parent} does not exist.")
        if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
            raise ValueError(f"{output} is also an input. Give the output another name.")
        if any(output.resolve() == other.resolve() for other in outputs[:number]):
            raise ValueError(f"{output} is given for two outputs. Give each its own name.")
