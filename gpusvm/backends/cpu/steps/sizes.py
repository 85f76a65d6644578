"""How large a wave's working sets may be, and how many each problem may have."""

from typing import NamedTuple

from gpusvm.backends import rules
from gpusvm.backends.cpu import tuning
from gpusvm.backends.cpu.values.plan import Workload
from gpusvm.backends.kernel import Kind
from gpusvm.backends.protocol import Counts


class SetSizes(NamedTuple):
    usual: int  # variables in a set
    largest: int  # that a set may grow to
    most_sets: int  # for one problem
    whole_per_free: float  # see `tuning.WHOLE_PER_FREE`; 0 for never
    block_room: int  # bytes for the sets' blocks of kernel values
    extra_bytes: int  # the part of those that `Backend.problem_bytes` doesn't count


def block_bytes(set_size: int) -> int:
    return 8 * set_size * (set_size + tuning.LINE)


def set_sizes(offsets: Counts, work: Workload, room: int) -> SetSizes:
    """`room` is the bytes that larger blocks and stored kernel values share."""
    problems = offsets.size - 1
    variables = int((offsets[1:] - offsets[:-1]).max())
    grown_bytes = min(problems, tuning.GROWN_SETS) * block_bytes(tuning.largest_set_size(variables))
    may_grow = not work.has_cells and 4 * grown_bytes <= room
    # A small problem takes the same steps whether its kernel is given or computed.
    are_few_and_large = problems <= tuning.FEW_PROBLEMS and variables > 4 * tuning.SMALLEST_SET
    are_read = work.kind == Kind.PRECOMPUTED or work.is_dear
    usual = tuning.working_set_size(variables, may_grow and are_few_and_large and are_read)
    largest = max(tuning.largest_set_size(variables), usual) if may_grow else usual
    spare_blocks = room // (2 * block_bytes(largest))
    most_sets = rules.most_sets(tuning.MOST_SETS, offsets, largest, spare_blocks) if work.has_cells else 1
    block_room = max(grown_bytes if may_grow else 0, problems * most_sets * block_bytes(usual))
    counted_bytes = problems * block_bytes(tuning.working_set_size(variables))
    whole_per_free = tuning.WHOLE_PER_FREE if work.is_cheap else 0.0
    return SetSizes(usual, largest, most_sets, whole_per_free, block_room, block_room - counted_bytes)
