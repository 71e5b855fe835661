"""Numba's decorators, with our settings and with types. Import this on first use: it is slow."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numba.extending

from minrisk.runtime.warning import with_filters_lock

Function = TypeVar("Function", bound=Callable[..., Any])


def has_a_cache(function: Callable[..., Any]) -> bool:
    """Numba refuses to compile with `cache=True` if it can write to none of its folders."""
    try:
        numba.njit(function, cache=True)
    except RuntimeError:
        return False
    return True


def compiled(function: Function) -> Function:
    """Compile on first call, cache on disk, and run without the GIL. Sums may be reordered."""
    return _jit(function, error_model="numpy", fastmath={"contract", "reassoc"})


def compiled_fused(function: Function) -> Function:
    """As `compiled`, but sums keep their order. A product may be added without rounding it."""
    return _jit(function, error_model="numpy", fastmath={"contract"})


def compiled_exactly(function: Function) -> Function:
    """As `compiled`, for code that depends on how each operation rounds."""
    return _jit(function)


def _jit(function: Function, **options: Any) -> Function:
    options |= {"nogil": True, "cache": has_a_cache(function), "no_cfunc_wrapper": True}
    dispatcher = numba.njit(function, **options)
    dispatcher.compile = with_filters_lock(dispatcher.compile)
    return cast(Function, dispatcher)


def helper(function: Function) -> Function:
    """Let compiled code call a function. Keep both in one file: the cache watches no other."""
    options = {"error_model": "numpy", "fastmath": {"contract"}, "forceinline": True}
    numba.extending.register_jitable(no_cfunc_wrapper=True, **options)(function)
    return function


def intrinsic(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that writes LLVM instructions in place of its call."""
    return cast(Callable[..., Any], numba.extending.intrinsic(prefer_literal=True)(function))
