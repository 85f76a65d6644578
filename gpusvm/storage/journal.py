"""A checkpoint file: the work so far on one job, and the digests that tell whether a call is that same job."""

import os
import time
import warnings
from collections.abc import Callable
from itertools import product
from pathlib import Path
from types import FunctionType
from typing import Any

import joblib
import numpy as np
import scipy.sparse as sp

from gpusvm.storage.archive import read_archive, write_archive
from gpusvm.storage.atomic import remove_drafts

FORMAT = "gpusvm checkpoint"
VERSION = 1
# These say how to get a result, not which, so a resumed call may change them.
MEANS = frozenset(
    {"device", "n_jobs", "cache_size", "verbose", "checkpoint", "checkpoint_interval", "prediction_precision"}
)
LIMITS = frozenset({"max_time", "max_iter"})  # alike for a fit, but they change the scores that a search has kept
# For these, 1 and 1.0 are one value. For others they may not be: a pipeline's `max_df=1` is a count, and 1.0 a share.
REALS = frozenset({"C", "gamma", "coef0", "nu", "epsilon", "tol", "max_time", "class_weight"})

Spelling = Callable[[str, Any], Any]  # of a value, given its parameter's name, which is "" outside any parameter


class Journal:
    def __init__(
        self,
        path: str | os.PathLike[str],
        interval: float,
        identity: dict[str, Any],
        free: frozenset[str] = frozenset(),
    ) -> None:
        """`identity` names what the job is made of. A file with work in it must agree on each part that it has."""
        self._path = Path(path)
        self._interval = interval
        free |= MEANS
        self._identity = {name: digest(part, free) for name, part in identity.items()}
        self._written = time.monotonic()
        content = read_archive(path, FORMAT, VERSION) if self._path.exists() else {}
        self.found: Any = content.get("work")
        if self.found is None:  # a file with no work in it has nothing to lose
            self._store(None)  # a path that can't be written should fail before the work, not during it
            return
        stored = content["identity"]
        changed = [name for name in identity if stored.get(name, self._identity[name]) != self._identity[name]]
        if other := [name for name in changed if not _was_digest(stored.get(name), identity[name], free)]:
            raise ValueError(
                f"The checkpoint {path} belongs to other {' and '.join(other)}. Delete it, or name another."
            )

    def is_due(self) -> bool:
        return time.monotonic() - self._written >= self._interval

    def write(self, work: Any) -> None:
        try:
            self._store(work)
        except OSError as error:
            warnings.warn(f"The checkpoint wasn't updated, and the last one stays: {error}", stacklevel=2)
        self._written = time.monotonic()

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
        remove_drafts(self._path)

    def _store(self, work: Any) -> None:
        write_archive(self._path, FORMAT, VERSION, {"identity": self._identity, "work": work})


def digest(part: Any, free: frozenset[str]) -> str:
    """It doesn't depend on the `free` parameters, or on how numbers are spelled."""
    return _digest(part, free, _standard)


def _was_digest(stored: str | None, part: Any, free: frozenset[str]) -> bool:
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
