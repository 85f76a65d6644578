"""Training and test rows."""

from typing import Any, NamedTuple

import numpy as np

from gpusvm.backends.arrays import to_host
from gpusvm.backends.protocol import Counts


class Split(NamedTuple):
    """Leave-one-out would need n² numbers for its training rows, so "all the others" isn't stored."""

    rows: int
    test: Counts
    listed_train: Counts | None

    @classmethod
    def of(cls, count: int, train: Any, test: Any) -> "Split":
        rows = np.arange(count)
        train = rows[to_host(train)]
        split = cls(count, rows[to_host(test)], None)
        return split if np.array_equal(train, split.train) else split._replace(listed_train=train)

    @property
    def train(self) -> Counts:
        return np.delete(np.arange(self.rows), self.test) if self.listed_train is None else self.listed_train

    @property
    def is_in_order(self) -> bool:
        return self.listed_train is None or bool((np.diff(self.listed_train) > 0).all())
