"""Where a fit's kernel values come from. Every such choice on the CPU is made here, from sizes and costs alone."""

from enum import Enum, auto
from typing import NamedTuple

from gpusvm.backends import rules
from gpusvm.backends.cpu import tuning
from gpusvm.backends.kernel import Kind


class Route(Enum):
    COMPUTED = auto()  # each time that they are needed
    GIVEN = auto()  # read from the user's precomputed matrix
    MATRIX = auto()  # all computed at the start, in float64, and then read
    CACHE = auto()  # float32 values are kept as they are computed, and float64 ones are computed each time


class Workload(NamedTuple):
    kind: Kind
    rows: int
    value_cost: float  # of computing one value, in multiply-adds
    has_cells: bool
    allows_float32: bool
    segments: int = 1  # see `Backend.wave`
    fits: int = 1  # that are expected to use these rows, as in a search
    budget: int = 0  # bytes for stored values

    @property
    def is_cheap(self) -> bool:
        """Whether getting a value costs about as little as storing it and reading it back."""
        return self.kind == Kind.PRECOMPUTED or self.value_cost <= tuning.CHEAP_VALUE_COST

    @property
    def is_dear(self) -> bool:
        """Whether computing a value costs far more than reading it from memory."""
        return self.kind != Kind.PRECOMPUTED and self.value_cost >= tuning.DEAR_VALUE_COST


class Plan(NamedTuple):
    route: Route
    reads_blocks: bool = False  # A block's scattered values are read from the store, and not computed again.
    shares_certificates: bool = False  # They may compute a value once for all its uses; see `backends.sharing`.
    float64_cost: float = 1.0  # of a certificate's value, in float32 ones. At 1, a certificate has no use for float32.


def plan_values(work: Workload) -> Plan:
    """Unless they are given."""
    is_reused = not work.is_cheap or work.fits >= tuning.MANY_FITS
    # These need most of the matrix: the first working sets of many small classes, and a small problem's one block.
    small = tuning.SMALL_SEGMENT if is_reused else tuning.TINY_SEGMENT
    has_small_classes = work.segments > tuning.FEW_SEGMENTS and work.rows <= small * work.segments
    is_one_block = work.rows <= rules.WHOLE_SET
    if (has_small_classes or (is_one_block and not work.is_cheap)) and matrix_bytes(work.rows) <= work.budget:
        return Plan(Route.MATRIX, reads_blocks=True)
    # The linear kernel's sums go through the weights w, which are float64. Cells make a float64 certificate cheap,
    # and it clears the running gradient of its rounding, which saves steps.
    if work.kind == Kind.LINEAR or work.has_cells:
        return Plan(Route.COMPUTED)
    index_bytes = 8 * work.rows * work.segments  # The cache's index may take a quarter of the budget.
    if is_one_block or 4 * index_bytes > work.budget or not (is_reused and work.allows_float32):
        with_bound = 1 + 2 * tuning.COEFFICIENT_COST / work.value_cost  # which takes two more sums
        return Plan(Route.COMPUTED, shares_certificates=True, float64_cost=tuning.FLOAT64_COST / with_bound)
    float64_cost = tuning.FLOAT64_COST * max(work.value_cost / tuning.READ_COST, 1.0)
    return Plan(Route.CACHE, reads_blocks=not work.is_cheap, shares_certificates=True, float64_cost=float64_cost)


def shares_sums(work: Workload) -> bool:
    """Whether a search over several kernels should keep the sums over the columns; see `Backend.share_sums`."""
    return work.is_dear and not work.has_cells and matrix_bytes(work.rows) <= work.budget


def matrix_bytes(rows: int) -> int:
    """In float64, with each row's padding and the index of its start."""
    return 8 * rows * (rows + tuning.LINE + 1)
