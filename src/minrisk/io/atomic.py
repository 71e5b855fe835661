"""Writes a file whole or not at all."""

import os
import secrets
import shutil
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """A failure, a full disk or a kill leaves whatever was at `path` as it was."""
    if Path(path).exists() and not Path(path).is_file():
        # A device or a pipe, such as /dev/stdout, must be written to and not replaced.
        Path(path).write_bytes(content)
        return
    target = Path(path).resolve()
    draft = target.with_name(f".minrisk-{secrets.token_hex(6)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)
