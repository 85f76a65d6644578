"""Copies from the host that overlap compute: two lanes of pinned and device buffers, and a second stream."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from gpusvm.backends.cuda.device.driver import Device, DeviceArray

LANES = 2


class Lane(NamedTuple):
    pinned: list[NDArray[Any]]
    arrived: list[DeviceArray]
    copied: Any  # an event: the pinned buffers have been read
    used: Any  # an event: the device's buffers have been read


class Uploader:
    """Carries a few arrays at a time, each of at most a given size and converted to a given type."""

    def __init__(self, device: Device, parts: Sequence[tuple[int, DTypeLike]]) -> None:
        self._device = device
        self._stream = device.new_stream()
        self._turn = 0
        self._lanes: list[Lane] = []
        for _ in range(LANES):
            pinned, arrived = [device.pinned(*part) for part in parts], [device.empty(*part) for part in parts]
            self._lanes.append(Lane(pinned, arrived, device.new_event(), device.new_event()))
            # The pool hands out memory that kernels queued earlier may still be using.
            device.record(self._lanes[-1].used)

    def send(self, arrays: Sequence[NDArray[Any]]) -> list[DeviceArray]:
        """The arrays, flat, for the kernels that are queued before the next call."""
        device = self._device
        last = self._lanes[self._turn]
        self._turn = (self._turn + 1) % LANES
        lane = self._lanes[self._turn]
        views = []
        lane.copied.synchronize()
        device.wait(lane.used, self._stream)
        for array, pinned, arrived in zip(arrays, lane.pinned, lane.arrived, strict=True):
            np.copyto(pinned[: array.size].reshape(array.shape), array, "same_kind")
            views.append(arrived[: array.size])
            device.copy_in(views[-1], pinned[: array.size], self._stream)
        device.record(lane.copied, self._stream)
        device.record(last.used)
        device.wait(lane.copied)
        return views

    def close(self) -> None:
        """The pools know nothing of the second stream, so its copies must end before their buffers go back."""
        self._device.drain(self._stream)
        self._lanes.clear()
        self._device.release_pinned()
