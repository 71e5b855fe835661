"""What a command prints: results on standard output; progress and errors on standard error."""

import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NoReturn

import typer

from minrisk.runtime import progress
from minrisk.runtime.errors import ON_COMMAND_LINE, MissingTargetError
from minrisk.runtime.progress import notice as notice


def print_result(result: object) -> None:
    """A dict is printed as JSON."""
    print(json.dumps(result, indent=2) if isinstance(result, dict) else result)


@contextmanager
def plain_errors() -> Iterator[list[str]]:
    """Print and collect each distinct warning, and turn bad input into one line and status 1."""
    from polars.exceptions import PolarsError

    messages: list[str] = []

    def show(message: object, *_: object) -> None:
        if (text := str(message)) not in messages:
            messages.append(text)
            notice(f"warning: {text}")

    token = ON_COMMAND_LINE.set(True)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = show  # type: ignore[assignment]
            yield messages
    except BrokenPipeError:
        raise
    except MissingTargetError as error:
        raise typer.BadParameter(str(error), param_hint="--target") from None
    except OSError as error:
        _fail(error, error.strerror or str(error))
    except (ArithmeticError, ImportError, MemoryError, PolarsError, TypeError, ValueError) as error:
        _fail(error, str(error))
    finally:
        ON_COMMAND_LINE.reset(token)


def _fail(error: Exception, text: str) -> NoReturn:
    name = getattr(error, "filename", None)
    notice(f"error: {name}: {text}" if name else f"error: {text}")
    raise typer.Exit(1) from None


def progress_bar() -> AbstractContextManager[None]:
    """Only a terminal gets one."""
    return progress.shown(sys.stderr.isatty())
