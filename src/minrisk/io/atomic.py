"""Writes a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

DRAFT = ".minrisk-"


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A failure, a full disk or a kill leaves whatever was at `path` as it was."""
    try:
        # A device or a pipe, such as /dev/stdout, must be written to and not replaced.
        is_device = Path(path).exists() and not Path(path).is_file()
        with Path(path).open("wb") if is_device else _drafting(Path(path).resolve()) as file:
            yield file
    except OSError as error:
        # The caller may have been reading another file.
        if error.filename is not None and DRAFT not in str(error.filename):
            raise
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


@contextmanager
def _drafting(target: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f"{DRAFT}{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
