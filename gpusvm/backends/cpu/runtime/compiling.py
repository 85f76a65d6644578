"""How the back end's functions are compiled, and arrays as those want them."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numba import njit
from numba.core.compiler import Compiler
from numba.extending import overload
from numpy.typing import DTypeLike, NDArray

from gpusvm.backends import code_cache

CACHE_LINE = 64  # bytes
# Without Numba's runtime (`_nrt`) a function can't allocate, and threads don't fight over reference counts.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False}
# What is raised if Numba's private names go or change. The code is then compiled in every process.
_NUMBA_HAS_CHANGED = ImportError, AttributeError, TypeError


class _DiskCache:
    """In place of Numba's own, which raises where it can't write, and overlooks edits to a function's callees."""

    def __init__(self, name: str, numbas_own: Any) -> None:
        self._function = name
        self._numbas_own = numbas_own

    def __getattr__(self, name: str) -> Any:
        return getattr(self._numbas_own, name)

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(*_NUMBA_HAS_CHANGED):
            from numba.core.compiler import CompileResult

            context.refresh()
            if content := code_cache.read(self._name(signature)):
                return CompileResult._rebuild(context, *pickle.loads(content))
        code_cache.announce_compiling("CPU")
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(*_NUMBA_HAS_CHANGED):
            from numba.core import serialize

            if not result.library.has_dynamic_globals:  # addresses, which hold in this process only
                code_cache.write(self._name(signature), serialize.dumps(result._reduce()))

    def _name(self, signature: Any) -> str:
        return code_cache.cpu_name(self._function) + code_cache.digest(str(signature))


class _ForCallers(Compiler):
    """Leaves a function as plain LLVM code, for its callers to link.

    Numba would optimise it and make machine code of it, and then do both again within each caller, at every depth.
    """

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state = self.state
        try:
            library = _unoptimised_library(state.targetctx, function.__qualname__)
        except _NUMBA_HAS_CHANGED:
            return super().compile_extra(function)
        state.library = library
        state.flags.no_compile = True
        result = super().compile_extra(function)
        # Callers find the code by its entry point, which must be a built-in function, and is never called.
        result = result._replace(entry_point=object().__sizeof__)
        state.targetctx.insert_user_function(result.entry_point, result.fndesc, [library])
        return result


def _unoptimised_library(context: Any, name: str) -> Any:
    library = context.codegen().create_library(name)
    replacements = {
        "_optimize_final_module": lambda: None,
        "_finalize_final_module": partial(setattr, library, "_finalized", True),
    }
    for method, replacement in replacements.items():
        getattr(library, method)  # raises if Numba no longer has it
        setattr(library, method, replacement)
    return library


def compiled(function: Callable[..., Any], name: str | None = None) -> Any:
    """A function that Python calls. Its machine code is cached on disk, under the `name` if that is a `Purpose`."""
    dispatcher = njit(no_cfunc_wrapper=True, **_OPTIONS)(function)
    name = name or f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
    with suppress(*_NUMBA_HAS_CHANGED):
        dispatcher._cache = _DiskCache(name, dispatcher._cache)
    return dispatcher


_INTERNAL = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "pipeline_class": _ForCallers}
INLINED = _INTERNAL | {"forceinline": True}


def internal(function: Callable[..., Any]) -> Any:
    """A function that only compiled code calls."""
    return njit(**_INTERNAL)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """An internal function for inner loops, or one that takes the whole state, which a call would copy."""
    return njit(**INLINED)(function)


def by_type(versions: dict[type, Callable[..., Any]]) -> Any:
    """An inlined function whose version goes by its first argument, a named tuple. Only those in use are compiled."""

    def function(*arguments: Any) -> Any:
        raise TypeError("Only compiled code can call this.")

    overload(function, jit_options=INLINED, strict=False)(lambda first, *others: versions[first.instance_class])
    return function


def expanded(function: Callable[..., Any]) -> Any:
    """Pasted into its caller before typing, which lets it return a view of an array."""
    return njit(inline="always", **_OPTIONS)(function)


def aligned_zeros(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Starts on a cache line, so that no vector load spans two."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.__array_interface__["data"][0] % CACHE_LINE
    return raw[start : start + size].view(dtype)


def frozen(array: Any, dtype: DTypeLike) -> NDArray[Any]:
    """A flat read-only view. It protects the caller's data, and read-only input needs no second compilation."""
    view = np.ascontiguousarray(array, dtype).reshape(-1)
    view.flags.writeable = False
    return view
