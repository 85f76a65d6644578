"""The host's side of what tells a launch its rows: `Lists` and `Coverage` in rows.cuh, and `Cells` in cells.cuh."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpusvm.backends.cells import NEGLIGIBLE
from gpusvm.backends.cuda.device import driver, kernels
from gpusvm.backends.cuda.device.driver import Device, DeviceArray
from gpusvm.backends.protocol import Cells, Precision


class Lists(NamedTuple):
    """Row numbers with coefficients: a list a problem or, without offsets and counts, one list of `longest` rows."""

    longest: int  # a longer list is cut off here
    rows: DeviceArray = None  # None stands for 0, 1, 2, ...
    coef: DeviceArray = None
    offsets: DeviceArray = None
    counts: DeviceArray = None
    skipped: int = 0  # entries at the start of each list; needs `rows` and `counts`

    def row_numbers(self, device: Device) -> DeviceArray:
        """Of a single list, as an array that can be sliced."""
        if self.rows is None:
            return device.upload(np.arange(self.longest, dtype=np.int32))
        return self.rows[: self.longest]

    @property
    def struct(self) -> driver.Struct:
        return driver.struct(
            self.rows, self.coef, self.offsets, self.counts, *map(np.int32, (self.longest, self.skipped))
        )


class Coverage(NamedTuple):
    """The problems that a launch covers."""

    device: Device
    size: int = 1
    problems: DeviceArray = None  # ascending; None stands for 0, 1, 2, ...

    def split(self, most: int) -> list["Coverage"]:
        """Coverages of at most so many problems, and at least one."""
        most = max(most, 1)
        parts = (self.problems[first : first + most] for first in range(0, self.size, most))
        return [Coverage(self.device, part.size, part) for part in parts]

    def bind(self, key: kernels.Key, blocks_each: int, threads: int, *args: Any) -> kernels.Launch:
        covered = driver.struct(self.problems, np.int64(blocks_each))
        return partial(kernels.launch, self.device, key, self.size * blocks_each, threads, covered, *args)


class DeviceCells:
    def __init__(self, device: Device, cells: Cells) -> None:
        self._device = device
        self._count = len(cells.exponent)
        self._tables = [device.upload(table) for table in cells]
        self._computed = device.zeros(1, np.uint64)

    def kernel_values(self) -> int:
        """How many the passes that used these cells have computed."""
        return int(self._device.download(self._computed)[0])

    def struct(self, precision: Precision) -> driver.Struct:
        negligible = NEGLIGIBLE[np.dtype(precision).itemsize]
        return driver.struct(*self._tables, self._computed, np.int32(self._count), np.int32(negligible))


def no_cells() -> driver.Struct:
    return driver.struct(None, None, None, None, np.int32(0), np.int32(0))
