"""Keeps the queue of launches short. A wait for the device can't be interrupted, so none may be long."""

import math
import time
from collections.abc import Iterable
from typing import TypeAlias

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device.driver import Device
from gpusvm.backends.cuda.device.kernels import Launch

CostedLaunch: TypeAlias = tuple[Launch, float]  # and the most work that it can be, in multiply-adds


def launch_work(device: Device) -> float:
    return tuning.LAUNCH_WORK * device.multiprocessors


class Pacer:
    def __init__(self, device: Device) -> None:
        self._device = device
        self.deadline = math.inf
        self.queued = 0.0  # work since the last wait

    def run(self, jobs: Iterable[CostedLaunch]) -> None:
        for launch, work in jobs:
            if self.queued and self.queued + work > launch_work(self._device):
                self._device.synchronize()
                self.queued = 0.0
                self.check_deadline()
            self.queued += work
            launch()

    def check_deadline(self) -> None:
        if time.monotonic() > self.deadline:
            raise TimeoutError
