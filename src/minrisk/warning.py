"""Gives warnings, and holds them back without touching the filters that all threads share."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from minrisk.errors import DataWarning

_Catcher = tuple[tuple[type[Warning], ...], list[str]]
# The innermost comes first.
_CATCHERS: ContextVar[tuple[_Catcher, ...]] = ContextVar("catchers", default=())


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Warn at the line of the user's code that called minrisk, unless this is `silenced`."""
    for categories, messages in _CATCHERS.get():
        if issubclass(category, categories):
            messages.append(message)
            return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("minrisk."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


@contextmanager
def silenced(*categories: type[Warning]) -> Iterator[list[str]]:
    """Collect minrisk's warnings of these kinds, by default all, from this thread and its team."""
    messages: list[str] = []
    token = _CATCHERS.set(((categories or (Warning,), messages), *_CATCHERS.get()))
    try:
        yield messages
    finally:
        _CATCHERS.reset(token)
