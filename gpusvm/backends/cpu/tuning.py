"""Every size and threshold of the CPU back end. None of them changes what a fit converges to."""

from numba.core import codegen, config

from gpusvm.backends import rules

# Those that Numba compiles for: the host's, unless NUMBA_CPU_FEATURES or NUMBA_CPU_NAME says otherwise.
_FEATURES = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
_AVX512, _AVX = "+avx512f" in _FEATURES, "+avx" in _FEATURES

VECTOR_BYTES = 64 if _AVX512 else 32 if _AVX else 16
# Eight accumulators in flight hide the latency of two FMA units.
SPARSE_STRIP_BYTES = 8 * VECTOR_BYTES
# Six sources share each dense strip; their accumulators take three quarters of the registers.
DENSE_STRIP_BYTES = 256 if _AVX512 else 64
# A kernel function is one long chain of dependent operations, so four vectors go through it side by side.
WIDE_BYTES = 4 * VECTOR_BYTES

PANEL = SPARSE_STRIP_BYTES // 4  # target rows that are transposed together
LONG_ITEM = 8 * PANEL  # targets in a thread's item that repay gathering its sources again, or clearing its block
VOTE_STRIP = 256  # rows whose votes are counted together
LINE = 16  # float32 values in a cache line
RUN = 24  # source rows whose values against a panel sit in the first-level cache
SUM_RUN = 4  # terms summed in float32; a short run tightens the error bound, and so saves float64 passes
FEATURE_BLOCK = 128  # dense columns summed on their own, which shortens the chain of roundings
PANEL_FEATURES = 16_384  # the most columns in a sparse panel
WIDE_COLUMNS = 1024  # beyond these, a sparse panel no longer fits the second-level cache
COMMON_ONE_IN = 20  # a wide panel holds the columns that one source in so many uses
FEW_TARGETS = 32  # so few don't repay listing the postings of wide sources
FEW_SOURCES, LONG_ROW = 3, 32  # so few dense sources of so many columns are multiplied with their targets in place
GATHER_ROWS = 65_536  # source rows converted at a time ...
GATHER_VALUES = 1 << 20  # ... and their values, unless RUN rows have more
POSTED_ROWS = 2048  # of wide sparse rows instead, whose products with a panel should stay in the second-level cache

SPARSE_DENSITY = 0.3  # dense data with fewer non-zeros than this skips its zeros
COPIES_ROWS, COPIES_SHARE = 2000, 0.1  # Among so many rows, this share of repeated ones repays sorting the variables.
KERNEL_FUNCTION_COST = 14  # of one value after its dot product, in multiply-adds
FLOAT64_COST = 2.3  # of a float64 value, in float32 values
COEFFICIENT_COST = 3  # of adding a value to one of many functions, in multiply-adds
PAIR_COST = 30  # of counting one row's vote for a pair, in multiply-adds
REPAIR_COST = 4  # of a value that is checked for being a near pair, in plain values
PACK_COST = 12  # of reading a target row and putting it in a panel, in its kernel values
THREAD_WORK = 4e6  # multiply-adds that are worth waking a thread for
ITEM_WORK = 5e9  # multiply-adds, about 0.2 s: the most in an item, and in a call that doesn't watch for Ctrl-C
PASS_VALUES = 1 << 24  # of X, read in one call
SCANNED_VALUES = 1 << 18  # of a precomputed kernel, in a thread's item
VARIABLE_COST = 100  # of one variable in a scalar pass, in vectorised multiply-adds
WEIGHT_COST = 16  # sparse linear models form w unless that makes so many more products a row than support vectors
SCREENING_ERROR = 1.0  # above this float32 error bound, too many votes would need float64 anyway
PREDICTION_VALUES = 1 << 23  # decision values and converted features held at a time

READ_COST = 12  # of one cached value, in multiply-adds
CHEAP_VALUE_COST = 64  # a value is worth keeping if its cost exceeds this ...
LOOKED_UP_COST = 70  # of a value whose sum over the columns is read from a matrix
MANY_FITS = 10  # ... or if so many fits share it, as in a search
CACHE_FILL_SHARE = 0.1  # no entry is made for a problem whose active targets are a smaller share of its segments
CACHE_SPAN, CACHE_GAP = 2048, 64  # values read from an entry at a time, and the most unwanted ones in a row among them
# Where a value costs this much, the block between two segments is computed whole, by symmetry, once this share of its
# rows have entries and a round still adds the second share of them.
DEAR_VALUE_COST, COMPLETED_SHARE, COMPLETED_GROWTH = 128, 0.5, 0.02
# With segments of at most so many rows on average, the first working sets need most of the matrix, so it is computed at
# once if values are worth keeping. Those of the second size would leave a tile nearly empty, so then it always is.
SMALL_SEGMENT, TINY_SEGMENT = 256, 32
FEW_SEGMENTS = 8  # so few share too little for that
SEVERAL_REGRESSIONS = 3  # So many on the same costly rows get the whole matrix too.
SQUARE_SIDE = 768  # rows each way in a piece of a symmetric block

SMALLEST_SET, LARGEST_SET = rules.SMALLEST_SET, 1536
SET_GROWTH = 5.0
# Once a set takes so many steps for each row that moves, it grows to so many places for each free variable.
CRAWLING_STEPS, PLACES_PER_FREE = 1.6, 1.6
WORST_ONE_IN = 8  # Where selection samples, one place in so many still goes to the worst violators of all.
# Where values are cheap, a set takes all the active variables once they are at most so many for each free one.
WHOLE_PER_FREE = 10.0
GROWN_SETS = 16  # Sets grow only if there is memory for so many of the largest blocks.
# A few problems start with larger sets if their values are read from memory: rounds read as much, but there are fewer.
STORED_SET_GROWTH, FEW_PROBLEMS = 10.0, 8
BLOCK_VALUES = 1 << 20  # of the working sets' blocks in a turn, so that they are solved from the last-level cache
TURNS = 3  # for each thread at least, or else all threads work on one
MOST_SETS = 8  # for a whole wave, if its problems are fewer; whatever the number of threads


def working_set_size(variables: int, stored: bool = False) -> int:
    """Selection costs O(n) a round and the block O(q²), so q grows as √n."""
    size = min(
        max((STORED_SET_GROWTH if stored else SET_GROWTH) * variables**0.5, SMALLEST_SET), LARGEST_SET, variables
    )
    return -(-int(size) // 16) * 16  # whole vectors


def largest_set_size(variables: int) -> int:
    return -(-min(LARGEST_SET, variables) // 16) * 16
