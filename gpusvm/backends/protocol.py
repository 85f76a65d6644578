"""What the solver and the estimators ask of a back end.

Every problem is one quadratic program in signed coefficients β:

    maximise  pᵀβ − ½ βᵀ(K + D)β    subject to  lower ≤ β ≤ upper,  Σβ fixed within each group

With g = p − (K + D)β, a group's *top* is max{gᵢ : βᵢ < upperᵢ} and its *bottom* is min{gᵢ : βᵢ > lowerᵢ}.
The *gap* is the largest top − bottom over the groups, and never below 0.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gpusvm.backends import host_memory
from gpusvm.backends.kernel import Kernel
from gpusvm.backends.rounding import ErrorBound

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.int32]
Counts: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
Precision: TypeAlias = type[np.float32] | type[np.float64]
# float32 or float64 rows, never written to: a C-ordered NumPy array, a SciPy CSR matrix with sorted indices and no
# duplicates or, for the CUDA back end, a CuPy array of any strides.
Matrix: TypeAlias = Any
# A result: a CuPy array if the rows came as one, else a NumPy array.
Array: TypeAlias = Any
Result = TypeVar("Result")


class Batch(NamedTuple):
    """Problems over one data set, laid end to end. Problem k owns the variables offsets[k]:offsets[k + 1]."""

    offsets: Counts
    row: Indices  # the data row of each variable; variables that share one are neighbours
    group: NDArray[np.int8]  # 0 or 1
    linear: Floats  # p
    diagonal: Floats  # D
    lower: Floats  # may be −inf, and may equal `upper`
    upper: Floats  # may be +inf
    beta: Floats  # a feasible start
    # The anchor is a point, feasible or not, whose gradient is known to within `anchor_error`.
    anchor_beta: Floats
    anchor_gradient: Floats
    anchor_error: Floats


class Progress(NamedTuple):
    """One entry a problem."""

    running: Mask
    gap: Floats  # on the active set, as the last selection saw it, or the last sub-solve if that held the whole set
    steps: Counts  # SMO steps so far
    serial_steps: Counts  # those of each round's longest sub-solve
    joins: Counts  # rounds so far that had several working sets
    short_joins: Counts  # those whose move had to be shortened
    # One number for the wave, if it has `costs`: the rows that moved times the active rows, summed over the rounds.
    updated: int = 0


class RoundCosts(NamedTuple):
    """Seconds on a nominal machine of the back end's kind. The policy of the rounds follows from them."""

    round: float  # whatever its work
    step: float  # of SMO
    value: float  # of the kernel, in the update
    side_by_side: int  # working sets whose steps take no longer than one's


class Certificate(NamedTuple):
    """One entry a problem."""

    gap: Floats  # NaN if a gradient isn't finite
    objective: Floats


class Cells(NamedTuple):
    """Groups of nearby rows; see `backends.cells`."""

    of_row: Indices  # never falls from one row to the next; neighbours in number are neighbours in space
    exponent: NDArray[np.uint8]  # (cells, cells): no kernel value between two cells exceeds exp(−exponent)
    seam: NDArray[np.uint8]  # for each cell, the depth of the tree's split between it and the one before


class Rows(Protocol):
    """A block of data rows, made ready for one kernel on one device, with whatever it stores of their values."""

    count: int
    kernel: Kernel
    cells: Cells | None  # If there are any, each problem lists its rows in rising order.

    @property
    def largest_norm(self) -> float:
        """Of x − shift (see `Kernel.divides`). For a precomputed kernel, max |K|."""

    @property
    def median_norm(self) -> float:
        """Asked only of rows that have a `float32_error`."""

    @property
    def float32_error(self) -> ErrorBound | None: ...

    def close(self) -> None:
        """Let go of the device's copy and of any cache."""


class Wave(Protocol):
    """The state of a batch while it is solved. It stays on the device; only the calls that return a value wait.

    At first no problem runs, every variable is active and g is the anchor's gradient.
    The steps of a round pass over the problems that aren't running.
    """

    rounds_per_poll: int
    most_sets: int  # working sets that one problem can have in a round
    sets_are_local: bool  # each holds rows from a few cells, so the sets barely interact

    @property
    def kernel_values(self) -> int:
        """How many have been computed, as of the last `solution`."""

    @property
    def costs(self) -> RoundCosts | None:
        """In the present precision, and with the values stored by now. None if fewer active rows always pay."""

    def resume(self, which: Mask, goal: Floats, step_limit: Counts, precision: Precision) -> None:
        """Run exactly these problems, with kernel values in this precision."""

    def divide(self, sets: Counts) -> None:
        """From now on give each problem up to so many working sets a round. At first it has one."""

    def select(self) -> None:
        """Measure the gap on the active set and choose the working sets. Stop where gap ≤ goal, or is NaN.

        No two sets share a variable, and the first holds the pair that sets the gap.
        """

    def block(self) -> None:
        """Compute K + D on each working set."""

    def subsolve(self) -> None:
        """Run SMO on each working set alone and write β. Stop a problem that is at its step limit or can't move."""

    def update(self) -> None:
        """Bring g up to date on the active set, from the variables that changed."""

    def join(self) -> None:
        """Where several sets have moved at once and overshot, take β and g back to the best point along the move."""

    def shrink(self) -> None:
        """Drop from the active set the variables that sit on a bound, well away from violating."""

    def poll(self) -> Progress: ...

    def move_to(self, beta: Floats) -> None:
        """Replace the whole batch's β by a feasible one. A problem whose β has changed must be certified next."""

    def certify(self, which: Mask, far: float = np.inf) -> Certificate:
        """Move these problems' anchors to β, make all their variables active and measure the gap.

        Afterwards g has float64 accuracy wherever it could be a top or a bottom, and a harmless error where it is free.
        That is skipped where the gap is above `far` without it, which is a reason to go on but proves nothing.
        The other problems keep their entries from earlier calls.
        """

    def solution(self) -> tuple[Floats, Floats, Floats]:
        """The anchors' β, gradient and error, on the host."""

    def snapshot(self) -> tuple[Floats, Floats]:
        """β and the running g, on the host. β is feasible at any time; g is stale where it was shrunk or stopped."""

    def stop_at(self, deadline: float) -> None:
        """Past this `time.monotonic`, a step may raise TimeoutError. That leaves `move_to`, `snapshot` and `close`."""

    def close(self) -> None:
        """Give back memory and threads."""


class Costs(NamedTuple):
    """Seconds on a nominal machine of the back end's kind. Only their ratios matter."""

    step: float  # of SMO, without the update of g
    value: float  # of the kernel
    factor: float  # a multiply-add in a factorisation
    side_by_side: int  # problems whose steps take no longer than one's
    start: float = 0.0  # the least that an attempt takes, whatever its size
    effort: float = 1.0  # how many times its nominal cost the active-set method takes


class Factor(Protocol):
    """A lower triangle L. Operands and results are on the host, and results have the factor's precision."""

    def forward(self, rows: NDArray[Any]) -> NDArray[Any]:
        """L⁻¹x for each row x."""

    def backward(self, vector: NDArray[Any]) -> NDArray[Any]:
        """L⁻ᵀx."""


class Algebra(Protocol):
    """Dense linear algebra on the kernel matrix, between lists of data rows in any order, which may repeat."""

    room: int  # the bytes that may be used

    def costs(self, variables: int) -> Costs:
        """For a problem of this size."""

    def factor_bytes(self, size: int) -> float:
        """The most that a factor of this size takes. Infinite if making it would keep Ctrl-C waiting."""

    def values(self, down: Indices, across: Indices, precision: Precision) -> NDArray[Any]:
        """K[down, across], on the host."""

    def product(self, targets: Indices, sources: Indices, coef: Floats, precision: Precision) -> Floats:
        """K[targets, sources]·coef, on the host."""

    def factor(self, rows: Indices, diagonal: Floats, precision: Precision) -> Factor:
        """LLᵀ = K[rows, rows] + diag(diagonal). Raises LinAlgError unless that is positive definite."""

    def close(self) -> None:
        """Give back any threads."""
        return None


class Expansion(Protocol):
    """Functions fₖ(x) = Σⱼ coef[j, k]·K(vectorⱼ, x) + intercept[k], held ready on a device."""

    def evaluate(self, X: Matrix, precision: Precision = np.float64) -> Array:
        """f(X) as float64, shaped (rows, functions). X is sparse exactly if the vectors are.

        The kernel values have at least this precision. Float32 is used only where `rounding.float32_error` bounds it.
        """

    def vote(self, X: Matrix, n_classes: int) -> Array:
        """For each row, the class that wins the most pairs, the first of them on a tie, as int32.

        The functions are the pairs (0, 1), (0, 2), ..., and f > 0 is a win for a pair's first class.
        The result is that of float64, whatever precision found it.
        """

    def class_scores(self, X: Matrix, n_classes: int, precision: Precision = np.float64) -> Array:
        """Each class's votes plus s/(3(|s| + 1)), where s sums its pairs' values: scikit-learn's "ovr" shape."""


class Backend(Protocol):
    """The defaults are those of a back end on the host that takes no shortcuts."""

    name: str = "cpu"  # or "cuda:N"
    on_host: bool = True  # it computes in the host's memory
    uses_cells: bool = False
    memory_share: float = host_memory.HOST_SHARE  # of what is free, for the budget when `cache_size` is None

    def free_bytes(self) -> int:
        return host_memory.free_bytes()

    def least_bytes(self, X: Matrix) -> int:
        """The memory that `rows` and the steps of a fit need with no room for a copy of X, besides the problems'."""

    def release(self) -> None:
        """Return to the system the memory that is pooled but unused."""
        return None

    def staged(self, X: Matrix, room: int, use: Callable[[Matrix], Result]) -> Result:
        """use(X), which may read X several times. It gets a copy on the device instead, if there is room for one."""
        return use(X)

    def rows(
        self, X: Matrix, kernel: Kernel, shift: Floats | None, room: int | None = None, cells: Cells | None = None
    ) -> Rows:
        """Prepare X. `shift` is given exactly if X is dense and the kernel isn't precomputed.

        A fit gives `room`, the bytes that working copies may take. With little, the rows take their smallest form.
        """

    def first_copies(self, rows: Rows, segment: Indices) -> Indices | None:
        """For each row, the first equal one in its segment. None where sharing their values wouldn't pay."""
        return None

    def gram(self, a: Rows, b: Rows, precision: Precision) -> Array:
        """K(a, b), shaped (rows of a, rows of b). Both are dense with one shift, or both sparse."""

    def sums(self, rows: Rows, coef: Floats, precision: Precision) -> tuple[Floats, Floats]:
        """Σⱼ coefⱼ·K(sourceⱼ, target) for each target, and a bound on its error, which is 0 in float64.

        The first rows are the sources, and the others the targets. Float32 needs rows with a `float32_error`.
        """

    def share_sums(self, rows: Rows, sums: Array | None, room: int) -> Array | None:
        """Have the rows look up their sums over the columns, which don't depend on gamma, degree or coef0.

        `sums` is what an earlier call gave for the same X, or else they are computed, as a float64 matrix.
        Returns None, and changes nothing, unless that pays and fits in `room`.
        """
        return None

    def problem_bytes(self, variables: int) -> int:
        """The memory that a wave needs for each problem, if its largest has this many variables."""

    def side_by_side(self, rows: Rows, variables: int, budget: int) -> int:
        """How many problems of this size a wave can hold before its rounds take much longer than those of one."""
        return 1

    def wave(self, rows: Rows, batch: Batch, segment: Indices, cache_bytes: int, fits: int = 1) -> Wave:
        """`segment` labels each data row from 0. A problem tends to use all of a segment or none, as with classes.

        So many `fits` are expected to use these rows, in this wave and later ones.
        """

    def algebra(self, rows: Rows, room: int, deadline: float) -> Algebra | None:
        """It shares `room` with the rows' cache, and may raise TimeoutError past `deadline`.

        None for rows that are solved in blocks.
        """

    def expansion(
        self, vectors: Matrix, kernel: Kernel, shift: Floats | None, coef: sp.csr_array, intercept: Floats
    ) -> Expansion:
        """All on the host, and perhaps with no vectors. Only a GPU gets a precomputed kernel's column numbers."""
