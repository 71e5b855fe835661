"""Lets an error say which file it is about."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def about(file: str | os.PathLike[str]) -> Iterator[None]:
    """As an OSError does, an error gets the file's name as its `filename`, unless it has one."""
    name = "standard input" if str(file) == "-" else str(file)
    try:
        yield
    except Exception as error:
        if not getattr(error, "filename", None) and not str(error).startswith(f"{name}: "):
            error.filename = name  # type: ignore[attr-defined]
            error.add_note(f"In {name}.")
        raise
