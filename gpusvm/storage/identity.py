"""Digests that tell whether a checkpoint was written by the same job."""

from collections.abc import Callable
from itertools import product
from types import FunctionType
from typing import Any

import joblib
import numpy as np
import scipy.sparse as sp

# For these, 1 and 1.0 are one value. For others they may not be: a pipeline's `max_df=1` is a count, and 1.0 a share.
REALS = frozenset({"C", "gamma", "coef0", "nu", "epsilon", "tol", "max_time", "class_weight"})

Spelling = Callable[[str, Any], Any]  # of a value, given its parameter's name, which is "" outside any parameter


def digest(part: Any, free: frozenset[str]) -> str:
    """It doesn't depend on the `free` parameters, or on how numbers are spelled."""
    return _digest(part, free, _standard)


def was_digest(stored: str | None, part: Any, free: frozenset[str]) -> bool:
    """Whether the first release, which took numbers as they were spelled, gave this digest for some spelling."""
    whole = set()

    def noting(name: str, value: Any) -> None:
        if name in REALS and _is_whole(value):
            whole.add(name)

    def spelling(types: dict[str, Any]) -> Spelling:
        return lambda name, value: types[name](value) if types.get(name) and _is_whole(value) else value

    _plain(part, free, noting, "")
    return any(
        stored == _digest(part, free, spelling(dict(zip(whole, types, strict=True))))
        for types in product((None, int, float), repeat=len(whole))
    )


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | float | np.number) and float(value).is_integer()


def _standard(name: str, value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if (name in REALS or not name) and _is_whole(value) else value


def _digest(part: Any, free: frozenset[str], spell: Spelling) -> str:
    return joblib.hash(_plain(part, free, spell, ""), "sha1", coerce_mmap=True)


def _plain(value: Any, free: frozenset[str], spell: Spelling, name: str) -> Any:
    """The value without the free parameters, and without what differs between processes: cached flags and addresses."""
    if hasattr(value, "get_params") and not isinstance(value, type):
        return type(value).__name__, _plain(value.get_params(deep=False), free, spell, name)
    if isinstance(value, dict):
        pairs = [
            (str(spell("", key)), _plain(item, free, spell, name if name == "class_weight" else own))
            for key, item in value.items()
            if (own := str(key).rpartition("__")[2]) not in free
        ]
        return sorted(pairs, key=lambda pair: pair[0])
    if isinstance(value, list | tuple):
        return [_plain(item, free, spell, name) for item in value]
    if isinstance(value, FunctionType):
        code = value.__code__
        constants = [item for item in code.co_consts if isinstance(item, str | int | float)]
        return value.__qualname__, code.co_code, code.co_names, constants
    if sp.issparse(value):
        rows = value.tocsr()
        return rows.shape, rows.data, rows.indices, rows.indptr
    if hasattr(value, "iloc"):
        import pandas as pd

        return str(list(getattr(value, "columns", []))), pd.util.hash_pandas_object(value, index=False).to_numpy()
    if isinstance(value, np.ndarray) and value.dtype == object:
        return repr(value.tolist())
    if callable(value):  # such as a class, or one of scikit-learn's scorers
        return getattr(value, "__qualname__", None) or repr(value).partition(" at 0x")[0]
    return spell(name, value)
