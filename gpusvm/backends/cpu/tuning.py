"""The CPU back end's tile sizes, costs and thresholds. None of them changes what a fit converges to.

The limits of one algorithm, such as the cell tree's, and the finish's rates stand at the top of their own files.
"""

from numba.core import codegen, config

from gpusvm.backends import rules

# Those that Numba compiles for: the host's, unless NUMBA_CPU_FEATURES or NUMBA_CPU_NAME says otherwise.
_FEATURES = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
_WIDTHS = {"+avx512f": 64, "+avx": 32}  # bytes in a register. NEON and SSE have 16.

# VECTORS AND TILES
VECTOR_BYTES = max(_WIDTHS.get(feature, 16) for feature in _FEATURES)
# A sparse source meets eight vectors of targets at a time, since eight accumulators hide the latency of two FMA units.
SPARSE_STRIP_BYTES = 8 * VECTOR_BYTES
# Six dense sources meet so many bytes of targets at a time. Their accumulators take three quarters of the registers.
DENSE_STRIP_BYTES = 256 if VECTOR_BYTES == 64 else 64
# A kernel function is one long chain of dependent operations, so four vectors go through it side by side.
WIDE_BYTES = 4 * VECTOR_BYTES
LINE = 16  # float32 values in a cache line
PANEL = SPARSE_STRIP_BYTES // 4  # target rows that are transposed together
RUN = 24  # source rows in a tile, so that their values against a panel stay in the first-level cache
SUM_RUN = 4  # terms that are added in float32. So few keep the error bound tight, which saves float64 passes.
FEATURE_BLOCK = 128  # dense columns that are summed on their own, which shortens the chain of roundings
SQUARE_SIDE = 768  # rows each way, in one piece of a symmetric block
VOTE_STRIP = 256  # rows whose votes are counted together
GATHER_ROWS = 65_536  # the most source rows that a thread converts at a time
GATHER_VALUES = 1 << 20  # and the most values in them, unless one tile's rows have more

# SPARSE ROWS
SPARSE_DENSITY = 0.3  # Dense data with a smaller share of non-zeros is held as sparse, so that its zeros are skipped.
WIDE_COLUMNS = 1024  # With more, a panel wouldn't fit the second-level cache, so rare columns go through postings.
COMMON_ONE_IN = 20  # A column stays in the panel if at least one source in so many uses it.
PANEL_FEATURES = 16_384  # the most columns in a sparse panel
POSTED_ROWS = 2048  # sources that are indexed at a time, so that their products stay in the second-level cache

# PREDICTION
FEW_TARGETS = 32  # So few rows don't repay indexing the postings of the support vectors.
FEW_ROWS = 4  # So few rows meet the support vectors one by one, without a panel.
WEIGHT_COST = 16  # A sparse linear model forms w unless that takes this many times the support vectors' products.
SCREENING_ERROR = 1.0  # With a larger bound on float32's error, most votes would have to be repeated in float64.
PREDICTION_VALUES = 1 << 23  # decision values and converted features that are held at a time

# COSTS, in vectorised float32 multiply-adds unless they say otherwise.
KERNEL_FUNCTION_COST = 14  # of a value, once its sum over the columns is known
LOOKED_UP_COST = 70  # of a value whose sum over the columns is read from a matrix
READ_COST = 12  # of reading a stored value
SQUARE_VALUE_COST = 80  # of writing a float64 value to a square, and of reading it back for BLAS
COEFFICIENT_COST = 3  # of adding a value to one of many functions
PAIR_COST = 30  # of counting one row's vote in one pair of classes
VARIABLE_COST = 100  # of one variable, in a pass that isn't vectorised
FLOAT64_COST = 2.3  # of a float64 value, in float32 values
REPAIR_COST = 4  # of a value that is checked for being a near pair, in unchecked values
PACK_COST = 12  # of putting a target row in a panel, in that row's kernel values

# THREADS
THREAD_WORK = 4e6  # multiply-adds that repay waking a thread
ITEM_WORK = 5e9  # the most multiply-adds between two looks for Ctrl-C: about 0.2 s
PASS_VALUES = 1 << 20  # of X in one block of a pass over the data
LONG_ITEM = 1024  # targets in a thread's item, where each item must gather its many sources anew: enough to repay that

# STORED VALUES; see values/plan.py
CHEAP_VALUE_COST = 64  # A value that costs no more is about as quick to compute again as to store and read,
MANY_FITS = 10  # unless this many fits will read it, as in a search.
DEAR_VALUE_COST = 128  # A value that costs this much is far quicker to read from memory than to compute.
# With more than FEW_SEGMENTS classes of at most SMALL_SEGMENT rows on average, the first working sets need most of the
# matrix, so it is computed at the start. If values are cheap, the limit is TINY_SEGMENT: such classes would leave the
# tiles nearly empty.
FEW_SEGMENTS = 8
SMALL_SEGMENT = 256
TINY_SEGMENT = 32
CACHE_SPAN = 2048  # values that are read from an entry at a time
CACHE_GAP = 64  # A span ends where it would pass over this many unwanted values.
COPIES_ROWS = 2000  # With at least this many rows, repeated ones are computed once,
COPIES_SHARE = 0.1  # if they are this share of all. Fewer don't repay sorting the variables.

# WORKING SETS, in variables
SMALLEST_SET = 256
LARGEST_SET = 1536
SET_GROWTH = 5.0  # A set starts with this many times the root of its problem's variables,
STORED_SET_GROWTH = 10.0  # or this many if its values are read from memory, where fewer rounds are a clear gain,
FEW_PROBLEMS = 8  # and the wave has at most this many problems.
CRAWLING_STEPS = 1.6  # A set grows once it takes this many steps for each variable that moves,
PLACES_PER_FREE = 1.6  # to this many places for each free variable.
WHOLE_PER_FREE = 10.0  # If values are cheap, it takes all the active variables once one in so many is free.
GROWN_SETS = 16  # Sets may grow only if there is memory for this many of the largest.
WORST_ONE_IN = 8  # Where selection samples, one place in so many still goes to the worst violators of all.
MOST_SETS = 8  # shared among the problems of a wave. It doesn't depend on the threads, so neither does the result.
BLOCK_VALUES = 1 << 20  # of the sets that take a turn together, so that they are solved from the last-level cache
TURNS = 3  # the fewest for each thread. With fewer, all the threads work on one turn.


def working_set_size(variables: int, stored: bool = False) -> int:
    """Selection costs O(n) a round and the block O(q²), so q grows as √n."""
    size = min(max((STORED_SET_GROWTH if stored else SET_GROWTH) * variables**0.5, SMALLEST_SET), LARGEST_SET)
    if variables <= rules.WHOLE_SET:
        size = variables
    return -(-int(size) // 16) * 16  # whole vectors


def largest_set_size(variables: int) -> int:
    return -(-min(LARGEST_SET, variables) // 16) * 16
