"""Arrays as the compiled functions want them."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

CACHE_LINE = 64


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
