"""A wave's arrays on the device, field for field as in wave.cuh."""

from typing import NamedTuple

import numpy as np

from gpusvm.backends.cuda import tuning
from gpusvm.backends.cuda.device import driver
from gpusvm.backends.cuda.device.driver import Device, DeviceArray
from gpusvm.backends.protocol import Batch

ENDS = 4
STATUS = np.dtype(
    [
        ("reach", np.float64, ENDS),
        *((name, np.float64) for name in ("gap", "objective", "goal", "back")),
        *((name, np.int64) for name in ("steps", "serial_steps", "step_limit", "kernel_values", "updated")),
        *((name, np.int32) for name in ("joins", "short_joins", "running", "sets", "in_float32", "sources")),
        ("thinning", np.int32),
    ],
    align=True,
)
SET_BYTES = 32
ARC_BYTES = 64


class State(NamedTuple):
    offsets: DeviceArray
    status: DeviceArray
    target_count: DeviceArray
    source_count: DeviceArray
    allowed_sets: DeviceArray
    row: DeviceArray
    group: DeviceArray
    linear: DeviceArray
    diagonal: DeviceArray
    lower: DeviceArray
    upper: DeviceArray
    beta: DeviceArray
    gradient: DeviceArray
    anchor_beta: DeviceArray
    anchor_gradient: DeviceArray
    anchor_error: DeviceArray
    gradient_before: DeviceArray
    is_chosen: DeviceArray
    target_variable: DeviceArray
    target_row: DeviceArray
    source_row: DeviceArray
    source_coef: DeviceArray
    set: DeviceArray
    chosen_count: DeviceArray
    arcs: DeviceArray
    chosen: DeviceArray
    chosen_row: DeviceArray
    chosen_diagonal: DeviceArray
    chosen_change: DeviceArray
    recent: DeviceArray
    nominee: DeviceArray
    nominee_value: DeviceArray
    set_size: int
    buckets: int
    most_sets: int

    @property
    def struct(self) -> driver.Struct:
        return driver.struct(*(np.int64(field) if isinstance(field, int) else field for field in self))


def new_state(device: Device, batch: Batch, most_sets: int) -> State:
    problems = batch.offsets.size - 1
    variables = batch.row.size
    largest = int(np.diff(batch.offsets).max())
    sets = problems * most_sets
    set_size = tuning.set_size(largest)
    buckets = tuning.buckets(largest)
    return State(
        **{name: device.upload(array) for name, array in batch._asdict().items()},
        status=device.zeros(problems * STATUS.itemsize, np.uint8),
        target_count=device.zeros(problems, np.int32),
        source_count=device.zeros(problems, np.int32),
        allowed_sets=device.upload(np.ones(problems, np.int32)),
        gradient=device.empty(variables, np.float64),
        gradient_before=device.empty(variables, np.float64) if most_sets > 1 else None,
        is_chosen=device.zeros(variables, np.int8),
        target_variable=device.empty(variables, np.int32),
        target_row=device.empty(variables, np.int32),
        source_row=device.empty(variables, np.int32),
        source_coef=device.empty(variables, np.float64),
        set=device.empty(sets * SET_BYTES, np.uint8),
        chosen_count=device.zeros(sets, np.int32),
        arcs=device.empty(2 * sets * ARC_BYTES, np.uint8) if most_sets > 1 else None,
        chosen=device.empty((sets, set_size), np.int32),
        chosen_row=device.empty((sets, set_size), np.int32),
        chosen_diagonal=device.empty((sets, set_size), np.float64),
        chosen_change=device.empty((sets, set_size), np.float64),
        recent=device.empty((sets, set_size), np.int32),
        nominee=device.empty((sets, ENDS, buckets), np.int32),
        nominee_value=device.empty((sets, ENDS, buckets), np.float64),
        set_size=set_size,
        buckets=buckets,
        most_sets=most_sets,
    )


def set_bytes(variables: int) -> int:
    """A float64 block, the set's lists and its nominees."""
    q = tuning.set_size(variables)
    return 8 * q * q + 28 * q + 12 * ENDS * tuning.buckets(variables) + SET_BYTES + 2 * ARC_BYTES


def problem_bytes(variables: int) -> int:
    """The state, the partial sums and their bounds, one working set and a problem's entries in the launches' tables."""
    return 128 * variables + set_bytes(variables) + 3 * STATUS.itemsize
