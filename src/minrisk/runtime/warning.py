"""Gives warnings, and holds them back without touching the filters that all threads share."""

import inspect
import logging  # noqa: F401  (so that a fork takes its lock after ours, whose holder may log)
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Literal, ParamSpec, TypeVar

from minrisk.runtime import progress
from minrisk.runtime.errors import DataWarning

# Besides minrisk's own modules, those of the decorators that stand between its functions.
_INTERNAL_MODULES = ("minrisk.", "numpy._core", "contextlib", "functools")
# The kinds of warning to list, the list, and whether they also pass. The innermost comes first.
_Collector = tuple[tuple[type[Warning], ...], list[str], bool]
_COLLECTORS: ContextVar[tuple[_Collector, ...]] = ContextVar("collectors", default=())
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Class = TypeVar("Class", bound=type)

# scikit-learn, pandas, Numba and Matplotlib swap the filters for a moment, and put back what they
# found. If two threads overlap in that, a swapped set stays for good. So such calls hold this lock.
# Whoever holds it must not wait for a thread pool.
FILTERS_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=FILTERS_LOCK.acquire,
        after_in_parent=FILTERS_LOCK.release,
        after_in_child=FILTERS_LOCK.release,
    )


def with_filters_lock(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """The function, holding `FILTERS_LOCK`."""

    @wraps(function)
    def locked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with FILTERS_LOCK:
            return function(*arguments, **options)

    return locked


def methods_with_filters_lock(kind: Class) -> Class:
    """Each public method of a class holds `FILTERS_LOCK`."""
    for name, method in inspect.getmembers(kind, inspect.isfunction):
        if not name.startswith("_"):
            setattr(kind, name, with_filters_lock(method))
    return kind


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Warn at the line of the user's code that called minrisk, unless this is `silenced`."""
    for categories, messages, passes in _COLLECTORS.get():
        if issubclass(category, categories):
            messages.append(message)
            if not passes:
                return
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_INTERNAL_MODULES):
        frame, level = frame.f_back, level + 1
    with FILTERS_LOCK, progress.cleared():
        warnings.warn(message, category, stacklevel=level)


@contextmanager
def silenced(*categories: type[Warning], passes: bool = False) -> Iterator[list[str]]:
    """Collect minrisk's warnings of these kinds, by default all, from this thread and its pool."""
    messages: list[str] = []
    token = _COLLECTORS.set(((categories or (Warning,), messages, passes), *_COLLECTORS.get()))
    try:
        yield messages
    finally:
        _COLLECTORS.reset(token)


# Lists minrisk's warnings, and lets them pass.
recorded_warnings = partial(silenced, passes=True)


@contextmanager
def filtered(action: Literal["error", "ignore"], pattern: str) -> Iterator[None]:
    """Raise or drop a library's warnings that start so, by one filter that is taken out again."""
    # A comment makes it differ from any of the user's, which an equal filter would replace.
    pattern += "(?#minrisk)"
    if getattr(sys.flags, "context_aware_warnings", False):
        # `warnings.filters` may not be the list in use here, and swapping that is safe.
        with warnings.catch_warnings():
            warnings.filterwarnings(action, pattern)
            yield
        return
    with FILTERS_LOCK:
        warnings.filterwarnings(action, pattern)
        filters = warnings.filters
        own = filters[0]
        try:
            yield
        finally:
            filters.remove(own)  # type: ignore[attr-defined]


ignored = partial(filtered, "ignore")
