"""Several problems' variables laid end to end, so that one call of NumPy serves them all."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpusvm.backends.protocol import Counts, Floats, Mask


class Spans:
    """None is empty. A result has an entry for each span."""

    def __init__(self, sizes: ArrayLike) -> None:
        self.sizes: Counts = np.asarray(sizes, np.int64)
        self.starts = self.sizes.cumsum() - self.sizes
        self.count = self.sizes.size

    def own(self, k: int) -> slice:
        return slice(self.starts[k], self.starts[k] + self.sizes[k])

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """Each span's value, for each of its variables."""
        return values.repeat(self.sizes)

    def sum(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.add.reduceat(values, self.starts)

    def max(self, values: Floats, where: Mask | None = None) -> Floats:
        return np.maximum.reduceat(values if where is None else np.where(where, values, -np.inf), self.starts)

    def table(self, which: Mask) -> tuple[Counts, Mask]:
        """These spans' variables as the lines of a table, and which of its places are more than padding."""
        sizes = self.sizes[which, None]
        places = np.arange(sizes.max())
        return self.starts[which, None] + np.minimum(places, sizes - 1), places < sizes
