"""The device's copy of the rows' cells, for cells.cuh."""

import numpy as np

from gpusvm.backends.cells import NEGLIGIBLE
from gpusvm.backends.cuda.device import driver
from gpusvm.backends.cuda.device.driver import Device
from gpusvm.backends.protocol import Cells, Precision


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
