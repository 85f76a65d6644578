"""The sizes and thresholds of the CUDA back end. They come from operation counts and ptxas, not from timings.

`python -m bench sweep` tunes them on a device.
"""

from typing import NamedTuple

WARP = 32
TILE_LANES = 16  # a tile's threads form a square of this side


class Tile(NamedTuple):
    per_thread: int  # a thread holds this many values each way
    depth: int  # dense columns in a slice of shared memory
    resident: int  # blocks that must fit a multiprocessor, which caps the registers

    @property
    def side(self) -> int:
        return TILE_LANES * self.per_thread


# The tile for each layout of the rows and each size of a value, in bytes. Dense float32 makes 64 multiply-adds for four
# loads from shared memory, in 128 registers. Blocked sums take twice the registers, so half as many blocks fit. Sparse
# rows and stored values wait for global memory, which more resident blocks hide.
TILES = {
    ("Dense", 4): Tile(8, 8, 2),
    ("Dense", 8): Tile(4, 8, 2),
    ("Paired", 8): Tile(4, 8, 2),
    ("Blocked", 4): Tile(8, 8, 1),
    ("Sparse", 4): Tile(4, 16, 3),
    ("Sparse", 8): Tile(4, 8, 2),
    ("GeneralDense", 4): Tile(8, 8, 1),
    ("GeneralDense", 8): Tile(4, 8, 1),
    ("GeneralSparse", 4): Tile(4, 16, 2),
    ("GeneralSparse", 8): Tile(4, 8, 1),
    ("Summed", 4): Tile(4, 8, 3),
    ("Summed", 8): Tile(4, 8, 2),
    ("Precomputed", 4): Tile(4, 8, 4),
    ("Precomputed", 8): Tile(4, 8, 3),
}
# Dense float32 rows with more columns than this are summed in blocks, which shortens the chain of roundings.
BLOCKED_WIDTH = 128
BLOCK_COLUMNS = 32  # in such a block, as in tile.cuh
# The fused pass divides its sources among blocks until each multiprocessor gets about this many. The last blocks to
# run then leave the device idle only briefly.
BLOCKS_PER_MULTIPROCESSOR = 24
# The same with cells. There a tile of targets has only about one tile of sources in reach, and dividing those would
# leave tiles mostly empty.
CELL_BLOCKS_PER_MULTIPROCESSOR = 2

# COSTS of one kernel value, in multiply-adds of the dense product.
FUNCTION_COST = 16  # of the kernel's function, once the sum over the columns is known
SPARSE_COST = 256  # of a product of two sparse rows, whatever their length
NON_ZERO_COST = 16  # for each non-zero of those rows
READ_COST = 64  # of reading a stored float32 value
SUMMED_COST = 2 * READ_COST + FUNCTION_COST  # of reading its float64 sum over the columns, and applying the function
# A float64 value costs this many times what the device's peak rates suggest, for its smaller tile and its longer exp.
FLOAT64_OVERHEAD = 1.5

BYTE_COST = READ_COST / 4  # of moving a byte to or from global memory
INT8_COST = 1 / 8  # of an integer multiply-add on tensor cores
CUT_COST = 100  # of cutting one number into digits
PAIRED_COLUMN_COST = 7  # of one column in pairs of floats
PAIRED_FUNCTION_COST = 130  # of the RBF kernel's function in pairs of floats
PAIRED_FLOAT64S = 4  # float64 instructions that remain for such a value: three to convert it, and one to add it

# THE PRECISE PASSES; see screening.py
SLOW_FLOAT64 = 8  # the ratio of the peak rates, from which a device's float64 is worth avoiding
LEAST_PASS_SECONDS = 2e-3  # A pass that the float64 tile does in less time repays no other method.
LEAST_LIBRARY_SECONDS = 0.02  # The same for cuBLAS, which a process must first load.
FEWEST_DIGITS = 3
MOST_DIGITS = 6  # They hold 47 bits, about as many as the pair of floats that their products are added up in.
PREDICTION_ERROR = 1e-9  # the most that a default prediction may differ from float64's; see `prediction_method`
# The same for a search's sums over the columns. Its held-out values come from them, and only need to be far within
# `tol`.
SUMS_ERROR = 1e-8
LARGEST_SQUARE = 4096  # rows each way. Such a square keeps the device busy for far longer than its launches take.
SQUARE_BYTES = 1 << 29  # the most memory for one square, with cuBLAS's operands and products
SQUARE_SECONDS = 3e-4  # for one square's launches

# STORED VALUES
SUMMED_SAVING = 2  # A search keeps the sums over the columns if that makes a value this many times cheaper.
# Values are stored only if computing one costs as much as this many reads. After shrinking, a read may fetch eight
# values to use one, so a smaller saving could turn into a loss.
STORED_READS = 4
SHARED_USES = 4  # Where each row is in this many problems, half of that saving is enough.
# Where the whole matrix doesn't fit, some rows get a line of stored values, if at least this share of them can.
LEAST_STORED_SHARE = 1 / 64
PARTIAL_SHARE = 0.75  # of the room, for those lines. The rest is left for the finish, and for larger waves.
USES_OF_A_LINE = 2  # Lines are added once the rounds have computed this many times the values that they would hold.
LOOK_GROWTH = 1.25  # The host looks for lines to add whenever the values computed have grown by this factor.
# Of the free memory, for stored values and the problems' state when `cache_size` is None. Little else wants a GPU's.
MEMORY_SHARE = 0.85

# SECONDS, by which the rounds and the finish choose what to do.
STEP_SECONDS = 1e-6  # for a step of SMO
MULTIPLY_SECONDS = 1e-11  # for a multiply-add on one multiprocessor
ROUND_SECONDS = 2e-4  # for a round's launches
FINISH_START_SECONDS = 0.1  # at least, for the finish's calls of cuSOLVER and cuBLAS, since the host waits for each
# The finish starts from a rougher point than on the CPU, and takes about 8 factorisations in place of 3.
FINISH_EFFORT = 2.7

# LAUNCHES. A display's watchdog ends a kernel after 2 s, so long passes are cut up.
LAUNCH_WORK = 2e10  # the most multiply-adds for each multiprocessor, in a launch or in the queue: about 0.2 s
STEP_WORK = 1e5  # multiply-adds that take as long as a step of the sub-solver
LEAST_WINDOW = 128  # sources or targets in a launch, which is a tile's side
ROUNDS_PER_POLL = 8  # rounds that are queued before the host waits for their progress
THREADS = 256  # in a block, where nothing else decides
COLLAPSE_THREADS = 512  # in a block that forms the linear kernel's weights
SHRINK_STRETCH = 1024  # variables that one block checks for shrinking
MOMENT_ROWS = 1024  # rows that one block adds to the columns' moments

# WORKING SETS
# The sub-solver stops when its gap falls to this share. Its steps are serial, so it stops sooner than on the CPU.
LOCAL_GAP_SHARE = 0.15
OVERSHOOT = 0.7  # A step is up to 1 + OVERSHOOT times the best length; see `relaxation` in subsolve.cu.
LARGEST_SET = 1024  # variables. It is a power of two, and selection gives each a thread.
MOST_SETS = 32  # shared among the problems of a wave. One warp deals them out, so there can't be more.
MOST_COUPLED_SETS = 4  # for a problem without cells. Its sets interact, and more would only shorten each other's moves.
SETS_SHARE = 0.25  # of the room for stored values, that the kernel values of those sets may take
PLACES_PER_THREAD = 8  # in the sub-solver, which then has one warp for each scheduler of a multiprocessor
# Selection spreads the variables over buckets, and takes at most one from each. With this many, about 3% of the worst
# 256 violators are missed because they share a bucket with a worse one.
MOST_BUCKETS = 4096
TARGETS_PER_NOMINATOR = 4  # variables that each thread looks at to fill the buckets

# MEMORY
CHUNK_BYTES = 1 << 30  # Prediction works in chunks of at most this size,
CHUNK_SHARE = 0.25  # and of at most this share of the free memory.
EXPANDED_SHARE = 0.5  # of the free memory, that CSR rows may take if they are faster as dense ones
MODEL_SHARE = 0.6  # of the free memory, for support vectors. More than that are taken in parts.
PIECE_BYTES = 1 << 26  # of X, in one upload


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(value: int, step: int) -> int:
    return ceil_div(value, step) * step


def set_tile(tile: Tile) -> Tile:
    """For a working set's block. A lone one is then 136 tiles and not 36, which fills even an H100."""
    return tile._replace(per_thread=4, resident=max(tile.resident, 2)) if tile.per_thread > 4 else tile


def set_size(variables: int) -> int:
    return min(max(1 << (variables - 1).bit_length(), WARP), LARGEST_SET)


def buckets(variables: int) -> int:
    return min(round_up(variables, WARP), MOST_BUCKETS)


def threads_for(items: int, each: int = 4) -> int:
    """A block that gives its threads about `each` items."""
    return min(max(round_up(ceil_div(items, each), WARP), WARP), WARP * WARP)


def chunk_bytes(free_bytes: int) -> int:
    return min(CHUNK_BYTES, int(CHUNK_SHARE * free_bytes))
