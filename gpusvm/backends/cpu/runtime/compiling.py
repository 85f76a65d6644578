"""How the back end's functions are compiled."""

import pickle
from collections.abc import Callable
from typing import Any

from numba import njit
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

from gpusvm.backends import code_cache

# Without Numba's runtime (`_nrt`) a function can't allocate, and threads don't fight over reference counts.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}


class _DiskCache(NullCache):
    """In place of Numba's own, which raises where it can't write, and overlooks edits to a function's callees."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        if content := code_cache.read(self._name(signature)):
            return CompileResult._rebuild(context, *pickle.loads(content))
        code_cache.announce_compiling("CPU")
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:  # addresses, which hold in this process only
            code_cache.write(self._name(signature), serialize.dumps(result._reduce()))

    def _name(self, signature: Any) -> str:
        return code_cache.cpu_name(self._function) + code_cache.digest(str(signature))


def compiled(function: Callable[..., Any]) -> Any:
    """A function that Python calls. Its machine code is cached on disk."""
    dispatcher = njit(no_cfunc_wrapper=True, **_OPTIONS)(function)
    dispatcher._cache = _DiskCache(function)
    return dispatcher


def internal(function: Callable[..., Any]) -> Any:
    """A function that only compiled code calls."""
    return njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """An internal function for inner loops, or one that takes the whole state, which a call would copy."""
    return njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def expanded(function: Callable[..., Any]) -> Any:
    """Pasted into its caller before typing, which lets it return a view of an array."""
    return njit(inline="always", **_OPTIONS)(function)
