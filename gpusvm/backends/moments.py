"""Means and variances of X, for gamma="scale" and the shift. A row of weight w counts as w equal rows."""

from functools import partial
from typing import Any

import numpy as np

from gpusvm.backends.arrays import is_device_array, to_host
from gpusvm.backends.protocol import Floats, Matrix

BLOCK_VALUES = 1 << 17  # of dense rows at a time, so that their float64 copies stay in the processor's cache


@np.errstate(over="ignore", invalid="ignore")
def of_columns(X: Matrix, weight: Floats | None = None) -> tuple[Floats, Floats]:
    """Each dense column's mean and variance, found where X is. NaN or infinity shows in the mean."""
    share = None if weight is None else weight / weight.mean()
    # Sums about one of the rows don't cancel.
    origin = to_host(X[0 if share is None else int(share.argmax())]).astype(np.float64)
    if is_device_array(X):
        from gpusvm.backends.cuda.values.rows import moment_sums

        sums = moment_sums(X, share, origin)
    else:
        sums = np.zeros((2, X.shape[1]))
        step = max(1, BLOCK_VALUES // X.shape[1])
        for start in range(0, len(X), step):
            weighted = moved = X[start : start + step] - origin
            if share is not None:
                moved[share[start : start + step] == 0] = 0
                weighted = share[start : start + step, None] * moved
            sums[0] += np.einsum("ij->j", weighted)
            sums[1] += np.einsum("ij,ij->j", weighted, moved)
    first, second = sums / len(X)
    return origin + first, np.maximum(second - first**2, 0)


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
