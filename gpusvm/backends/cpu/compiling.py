"""How the back end's functions are compiled."""

from collections.abc import Callable
from typing import Any

from numba import njit

# Without Numba's runtime (`_nrt`) a function can't allocate, and threads don't fight over reference counts.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}


def compiled(function: Callable[..., Any]) -> Any:
    """A function that Python calls. Its machine code is cached on disk."""
    return njit(cache=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def internal(function: Callable[..., Any]) -> Any:
    """A function that only compiled code calls."""
    return njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """An internal function for inner loops, or one that takes the whole state, which a call would copy."""
    return njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def expanded(function: Callable[..., Any]) -> Any:
    """Pasted into its caller before typing, which lets it return a view of an array."""
    return njit(inline="always", **_OPTIONS)(function)
