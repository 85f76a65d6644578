"""The values that are bound into a job's functions, such as a scorer's costs. Its code alone doesn't show them."""

import dis
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

CHANGING_METHODS = frozenset({"append", "extend", "add", "update", "pop"})


def bindings(value: Any) -> list[Any]:
    """Those of every function in these estimators, lists and tables, as plain values."""
    if hasattr(value, "get_params") and not isinstance(value, type):
        return bindings(value.get_params(deep=False))
    if isinstance(value, dict):
        return bindings([value[key] for key in sorted(value, key=str)])
    if isinstance(value, list | tuple):
        return [bound for item in value for bound in bindings(item)]
    return [_described(value, frozenset())] if callable(value) else []


def _described(value: Any, within: frozenset[int]) -> Any:
    """`within` names the objects that hold this one. Of one that is neither data nor callable, the type counts."""
    if (
        value is None
        or isinstance(value, str | bytes | int | float | np.generic | np.ndarray)
        or hasattr(value, "iloc")
    ):
        return value
    if id(value) in within or isinstance(value, type):
        return getattr(value, "__qualname__", None)
    within |= {id(value)}
    if isinstance(value, list | tuple):
        return [_described(item, within) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    if isinstance(value, dict):
        return [(str(key), _described(value[key], within)) for key in sorted(value, key=str)]
    if isinstance(value, partial):
        return _described([value.func, value.args, value.keywords], within)
    if isinstance(value, MethodType):
        return _described([value.__func__, getattr(value.__self__, "__dict__", None)], within)
    if isinstance(value, FunctionType):
        return value.__qualname__, _described(_parts(value), within)
    return type(value).__name__, _described(getattr(value, "__dict__", None) if callable(value) else None, within)


def _parts(function: FunctionType) -> list[Any]:
    """Its code, its defaults and the outer variables that it reads, but not those that it changes, as a counter."""
    if (function.__module__ or "").partition(".")[0] in ("sklearn", "numpy", "scipy", "gpusvm"):
        return []
    steps = list(_instructions(function.__code__))
    read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF")}
    read -= {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    outer = {name: cells[name].cell_contents if name in cells else function.__globals__.get(name) for name in read}
    if any(step.opname == "STORE_SUBSCR" or step.argval in CHANGING_METHODS for step in steps):
        outer = {name: value for name, value in outer.items() if not isinstance(value, list | dict | set)}
    code = [(step.opname, step.argval) for step in steps]
    return [code, function.__defaults__, function.__kwdefaults__, outer]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """With those of the functions and comprehensions inside it."""
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval)
        else:
            yield step
