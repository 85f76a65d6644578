"""A search's X, left on its GPU."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusvm.backends.arrays import device_selected, to_host
from gpusvm.backends.protocol import Array


@dataclass(frozen=True, eq=False)
class DeviceTable:
    """scikit-learn's splitters and scorers take it for a host array, and so results for it come to the host."""

    values: Array
    header: Any  # a frame with the columns' names, or None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "DeviceTable":
        with device_selected(self.values):
            return DeviceTable(self.values[rows], self.header)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """For a splitter that looks at the values."""
        return np.asarray(to_host(self.values), dtype)
