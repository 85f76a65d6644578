"""Every size and threshold of the CUDA back end. They come from operation counts and ptxas, not from timings.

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


# By layout and bytes a value. Dense float32 makes 64 multiply-adds for four shared loads, in 128 registers.
# Blocked sums take twice the registers. Sparse rows and stored values wait on memory instead, and want more blocks.
TILES = {
    ("Dense", 4): Tile(8, 8, 2),
    ("Dense", 8): Tile(4, 8, 2),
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
# Dense float32 rows wider than this are summed in blocks of so many columns, as in tile.cuh. They never have cells.
BLOCKED_WIDTH, BLOCK_COLUMNS = 128, 32
# The fused pass splits its sources until a multiprocessor gets about this many blocks, so that the last wave is small.
BLOCKS_PER_MULTIPROCESSOR = 24
# With cells, a working set has about one tile of sources near a tile of targets, and each split would pay for it anew.
NEAR_BLOCKS_PER_MULTIPROCESSOR = 2

# In multiply-adds of the dense product: a kernel function, a sparse product with each non-zero of its rows,
# and reading a stored value.
FUNCTION_COST = 16
SPARSE_COST, NON_ZERO_COST = 256, 16
READ_COST = 64
# A value whose float64 sum over the columns is read. A search keeps the sums if they save this factor.
SUMMED_COST, SUMMED_SAVING = 2 * READ_COST + FUNCTION_COST, 2
# Values are stored only if they cost so many reads, or half as many where each row serves SHARED_USES problems.
# After shrinking a read may fetch eight values to use one, so a smaller saving could turn into a loss.
STORED_READS, SHARED_USES = 4, 4
# Where the whole matrix doesn't fit, part of it is stored if this share of the rows can have a line.
LEAST_STORED_SHARE = 1 / 64
PARTIAL_SHARE = 0.75  # of the room, that such a part takes. The rest is for the finish, and for larger waves.
# Lines are added once the rounds have needed so many times their values. The host looks for rows to add each time that
# this need has grown by the second factor.
USES_OF_A_LINE, LOOK_GROWTH = 2, 1.25
# Of the free memory, for stored values and the problems' state when `cache_size` is None. Little else wants a GPU's.
MEMORY_SHARE = 0.85
# Seconds, for the policy of the rounds and of the finish.
STEP_SECONDS = 1e-6  # of SMO
MULTIPLY_SECONDS = 1e-11  # a multiply-add on one multiprocessor
ROUND_SECONDS = 2e-4  # a round's launches
FINISH_START_SECONDS = 0.1  # the least that the finish's calls of cuSOLVER and cuBLAS take, each with its wait
FINISH_EFFORT = 2.7  # It starts from a rougher point than on the CPU, and takes about 8 factorisations in place of 3.
# A float64 value costs this much more than the ratio of the device's peak rates, for its smaller tile and longer exp.
FLOAT64_OVERHEAD = 1.5
# The most multiply-adds in a launch or in the queue, for each multiprocessor: about 0.2 s. A watchdog allows 2 s.
LAUNCH_WORK = 2e10
STEP_WORK = 1e5  # a step of the sub-solver holds its share of a multiprocessor for as long as these multiply-adds
LEAST_WINDOW = 128  # sources or targets in a launch: a tile's side

# The sub-solver stops when its gap falls to this share. Its steps are serial, so it stops sooner than on the CPU.
LOCAL_GAP_SHARE = 0.15
OVERSHOOT = 0.7  # A step is up to 1 + OVERSHOOT times the best length; see `relaxation` in subsolve.cu.
LARGEST_SET = 1024  # a power of two; selection gives each place a thread
MOST_SETS = 32  # for a whole wave, if its problems are fewer; at most a warp
MOST_COUPLED_SETS = 4  # for a problem without cells, whose sets interact; more only shorten each other's moves
SETS_SHARE = 0.25  # of the room for stored values, that the blocks of such sets may take
PLACES_PER_THREAD = 8  # in the sub-solver, which then has one warp for each scheduler of a multiprocessor
MOST_BUCKETS = 4096  # the worst 256 of an end then lose 3% of their number to shared buckets
TARGETS_PER_NOMINATOR = 4
ROUNDS_PER_POLL = 8
SHRINK_STRETCH = 1024  # targets a block

THREADS = 256  # in a block, where nothing else decides
COLLAPSE_THREADS = 512
MOMENT_ROWS = 1024  # in a band
# Prediction and column moments work in chunks of at most these bytes, and this share of the free memory.
CHUNK_BYTES = 1 << 30
CHUNK_SHARE = 0.25
# CSR rows become dense where that is faster and takes at most this share of the free memory.
EXPANDED_SHARE = 0.5
MODEL_SHARE = 0.6  # of the free memory, for support vectors; more are taken in parts
KEPT_BYTES = 1 << 20  # Support vectors that take less travel again for prediction, which takes under 0.1 ms.
PIECE_BYTES = 1 << 26  # of X in one upload
STREAM_BYTES = 1 << 30  # the most that the blocks of streamed rows take in all
LEAST_BLOCK_ROWS = 32  # a power of two, and whole packs of a working set's block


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
