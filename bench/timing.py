"""Clocks."""

from collections.abc import Callable
from time import perf_counter
from typing import Any


def synchronise(backend: Any) -> None:
    if backend.name != "cpu":
        backend.device.synchronize()


def seconds_of(call: Callable[[], Any]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start


def warm_times(call: Callable[[], Any], budget: float) -> list[float]:
    """After one untimed call, as many as fit in `budget` seconds, and at least one."""
    call()
    end = perf_counter() + budget
    times = [seconds_of(call)]
    while perf_counter() < end:
        times.append(seconds_of(call))
    return times


def serial_share(processor: float, wall: float, threads: int) -> float | None:
    """The share of the processor time in which one thread worked alone. One thread can't show it.

    With S seconds of that and P shared by all, processor = S + P and wall = S + P/threads (Amdahl's law).
    """
    return min(max((threads * wall / processor - 1) / (threads - 1), 0.0), 1.0) if threads > 1 else None
