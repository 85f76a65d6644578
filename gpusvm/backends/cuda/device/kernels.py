"""Launching kernels. Every launch goes through the catalogue, so the tests can compile all the instantiations."""

import math
import time
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, TypeAlias

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import ahead, failures, loader
from gpusvm.backends.cuda.device.driver import Device

# A kernel's name and then, where it has variants, their layout and bytes a value.
Key: TypeAlias = str | tuple[str, int] | tuple[str, str, int]
Launch: TypeAlias = Callable[[], None]

_TYPES = {4: "float", 8: "double"}
_PLAIN = {
    "apply.cu": ("apply_square",),
    "certify.cu": ("plan_move", "list_doubtful", "measure"),
    "combine.cu": ("add_splits",),
    "deal.cu": ("survey", "deal"),
    "join.cu": ("gather", "search_line", "shorten"),
    "linear.cu": ("collapse", "project"),
    "nominate.cu": ("nominate",),
    "operands.cu": ("copy_rows", "cut_rows", "check_int8", "check_float64"),
    "separate.cu": ("separate",),
    "shrink.cu": ("activate", "sift", "close_up"),
    "update.cu": ("update",),
    "vote.cu": ("vote", "class_scores"),
}
_TYPED = {
    "combine.cu": ("combine",),
    "moments.cu": ("moments",),
    "prepare.cu": ("prepare_dense", "prepare_sparse", "prepare_precomputed"),
}


@cache
def catalogue() -> dict[Key, tuple[str, str]]:
    """Each kernel's file and name expression. Clear the cache after changing `tuning`."""
    entries: dict[Key, tuple[str, str]] = {name: (file, name) for file, names in _PLAIN.items() for name in names}
    entries["select_set"] = "select.cu", f"select_set<{tuning.MOST_BUCKETS}>"
    entries |= {("forms", 4): ("forms.cu", "forms<int>"), ("forms", 8): ("forms.cu", "forms<double>")}
    for size, real in _TYPES.items():
        entries |= {(name, size): (file, f"{name}<{real}>") for file, names in _TYPED.items() for name in names}
        entries["subsolve", size] = "subsolve.cu", f"subsolve<{real}, {tuning.LARGEST_SET}, {tuning.PLACES_PER_THREAD}>"
    for (layout, size), tile in tuning.TILES.items():
        arguments, small = (", ".join(map(str, (_TYPES[size], layout, *x))) for x in (tile, tuning.set_tile(tile)))
        if layout != "Paired":  # It serves no rounds.
            entries["set_gram", layout, size] = "gram.cu", f"gram<{small}>"
        entries["gram", layout, size] = "gram.cu", f"gram<{arguments}>"
        entries["sums", layout, size] = "sums.cu", f"sums<{arguments}, false>"
        if layout in ("Dense", "Paired"):
            entries["cell_sums", layout, size] = "sums.cu", f"sums<{arguments}, true>"
    return entries


def load(device: Device, keys: Iterable[Key]) -> None:
    """Compile these side by side, where their launches would compile them one after another."""
    device.loader.load(catalogue()[key] for key in keys)


def launch(device: Device, key: Key, blocks: int | tuple[int, ...], threads: int, *args: Any) -> None:
    device.launch(*catalogue()[key], blocks if isinstance(blocks, tuple) else (blocks,), threads, *args)


def build_all(capability: int) -> None:
    """Compile every kernel for this compute capability, into gpusvm's own cache."""
    cupy = failures.import_cupy()
    failures.require_compiler(cupy, 10**6)
    if capability not in (known := cupy.cuda.nvrtc.getSupportedArchs()):
        raise ValueError(
            f"Compute capability {capability} is unknown to this NVRTC, which has {', '.join(map(str, known))}."
        )
    for source, template in {loader.Unit.of(*entry) for entry in catalogue().values()}:
        ahead.build(cupy, ahead.Program(loader.read_source(source), template, loader.COMPILE_OPTIONS, capability))


CostedLaunch: TypeAlias = tuple[Launch, float]  # and the most work that it can be, in multiply-adds


def launch_work(device: Device) -> float:
    return tuning.LAUNCH_WORK * device.multiprocessors


class Pacer:
    """Keeps the queue of launches short. A wait for the device can't be interrupted, so none may be long."""

    def __init__(self, device: Device, deadline: float = math.inf) -> None:
        self.device = device
        self.deadline = deadline
        self.queued = 0.0  # work since the last wait

    def run(self, jobs: Iterable[CostedLaunch]) -> None:
        for launch, work in jobs:
            if self.queued and self.queued + work > launch_work(self.device):
                self.device.synchronize()
                self.queued = 0.0
                self.check_deadline()
            self.queued += work
            launch()

    def check_deadline(self) -> None:
        if time.monotonic() > self.deadline:
            raise TimeoutError
