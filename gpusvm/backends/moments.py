"""Means and variances of X, for gamma="scale" and the shift. A row of weight w counts as w equal rows."""

from functools import partial
from typing import Any

import numpy as np

from gpusvm.backends.arrays import device_selected, on_device_of, to_host
from gpusvm.backends.protocol import Floats, Matrix

BLOCK_VALUES = 1 << 20  # of dense rows at a time, so that their float64 copies take a few times 8 MB


@np.errstate(over="ignore", invalid="ignore")
def of_weighted_columns(X: Matrix, weight: Floats) -> tuple[Floats, Floats]:
    """Each dense column's mean and variance, found where X is. Rows of weight 0 aren't read."""
    rows = np.flatnonzero(weight)
    share = weight / weight.sum()
    step = max(1, BLOCK_VALUES // X.shape[1])
    first, second = np.zeros((2, X.shape[1]))
    with device_selected(X):
        origin = X[int(weight.argmax())].astype(np.float64)  # Moments about a data row don't cancel.
        for start in range(0, rows.size, step):
            block = rows[start : start + step]
            moved = X[on_device_of(block, X)] - origin
            weighted = on_device_of(share[block, None], X) * moved
            first += to_host(weighted.sum(axis=0))
            second += to_host((weighted * moved).sum(axis=0))
    return to_host(origin) + first, np.maximum(second - first**2, 0)


@np.errstate(over="ignore", invalid="ignore")
def pooled(means: Floats, variances: Floats, weight: Floats | None = None) -> tuple[float, float]:
    """The mean and variance of all the entries, from those of the columns or of the rows."""
    average: Any = np.ndarray.mean if weight is None else partial(np.average, weights=weight)  # The first is quicker.
    offsets = means - means[0 if weight is None else weight.argmax()]  # so that a constant has no variance at all
    return average(means), average(variances) + average((offsets - average(offsets)) ** 2)


@np.errstate(over="ignore", invalid="ignore")
def of_sparse_entries(X: Matrix, weight: Floats | None) -> tuple[float, float]:
    """The mean and variance of all the entries, with the zeros that aren't stored."""
    lengths = np.diff(X.indptr).astype(np.int64)
    values = X.data.astype(np.float64)
    counts: Floats | float = 1.0
    if weight is None:
        weight = np.ones(lengths.size)
    else:
        values = values[(weight > 0).repeat(lengths)]
        counts = weight[weight > 0].repeat(lengths[weight > 0])
    entries = weight.sum() * X.shape[1]
    zeros = (weight * (X.shape[1] - lengths)).sum()
    mean = (counts * values).sum() / entries
    if not zeros:  # so that a constant has no variance at all
        values -= values[0]
    middle = (counts * values).sum() / entries
    return mean, ((counts * np.square(values - middle)).sum() + zeros * middle**2) / entries
