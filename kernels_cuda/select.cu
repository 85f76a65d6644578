// Step 1b: measure the gap, and choose the working set from the nominees.
// One block a set, with a thread for each place in it.
#include "share.cuh"

constexpr unsigned INELIGIBLE = 0xffffffffu;

// The `wanted` least keys are those below `key` and the first `ties` that equal it.
struct Cut {
    unsigned key;
    int ties;
};

// Radix select, a byte a pass from the top. With too few eligible keys, the cut takes them all.
__device__ inline Cut cut_least(const unsigned* keys, int count, int wanted) {
    constexpr int BINS = 256, BINS_A_LANE = BINS / WARP;
    __shared__ int histogram[BINS];
    __shared__ Cut found;
    Cut cut = {0, wanted};
    unsigned decided = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
        for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) histogram[bin] = 0;
        __syncthreads();
        for (int k = threadIdx.x; k < count; k += blockDim.x)
            if (keys[k] != INELIGIBLE && (keys[k] & decided) == cut.key) atomicAdd(&histogram[keys[k] >> shift & 255], 1);
        __syncthreads();
        if (threadIdx.x < WARP) {
            int bin = threadIdx.x * BINS_A_LANE, own = 0;
            for (int k = 0; k < BINS_A_LANE; ++k) own += histogram[bin + k];
            const int through = warp_running_sum(own);
            int before = through - own;
            if (before < cut.ties && cut.ties <= through) {
                while (before + histogram[bin] < cut.ties) before += histogram[bin++];
                found = {cut.key | unsigned(bin) << shift, cut.ties - before};
            }
            if (threadIdx.x == WARP - 1 && through < cut.ties) found = {INELIGIBLE, 0};
        }
        __syncthreads();
        cut = found;
        if (cut.key == INELIGIBLE) break;
        decided |= 255u << shift;
    }
    return cut;
}

// Takes the whole share if it fits, and returns its size; otherwise 0.
__device__ inline int choose_all(const Share& share, int* set) {
    const int targets = share.targets();
    if (targets > int(blockDim.x)) return 0;
    const int run = int(threadIdx.x) < targets ? share.target(threadIdx.x) : NONE;
    int length = 0, total;
    if (run != NONE) share.problem.each_in_run(run, [&](int) { ++length; });
    const int place = block_sum_before(length, total);
    if (total > int(blockDim.x)) return 0;
    for (int k = 0; k < length; ++k) set[place + k] = run + k;
    __syncthreads();
    return total;
}

// Keeps the share's free variables that entered last, up to half a set.
__device__ inline int keep_free(const Wave& wave, const Share& share, int* set) {
    const int* recent = wave.recent + share.problem.first_set() * wave.set_size;
    const int half = blockDim.x / 2;
    const auto pick = [&](int k) {
        return recent[k] != NONE && share.holds(recent[k]) && is_free(wave.ends_of(recent[k])) ? recent[k] : NONE;
    };
    const int free = compact(share.problem.status().sets * int(wave.set_size), pick, [&](int variable, int rank) {
        if (rank < half) set[half + rank] = variable;
    });
    const int kept = min(free, half);
    if (int(threadIdx.x) < kept) wave.is_chosen[set[threadIdx.x] = set[half + kept - 1 - threadIdx.x]] = 1;
    __syncthreads();
    return kept;
}

// Adds up to `wanted` of one end's best nominees that aren't yet chosen, and returns how many.
__device__ inline int choose_worst(const Wave& wave, const int* nominee, const double* value, int count, double reach,
                                   double gap, int wanted, unsigned* keys, int* set) {
    // As a share of the gap from the reach, a float resolves the worst violators best. Its bits order as it does.
    for (int k = threadIdx.x; k < count; k += blockDim.x) {
        const bool eligible = nominee[k] != NONE && !wave.is_chosen[nominee[k]];
        keys[k] = eligible ? __float_as_uint(float(fabs(reach - value[k]) / gap)) : INELIGIBLE;
    }
    const Cut cut = cut_least(keys, count, wanted);
    const auto take = [&](int k, int place) {
        set[place] = nominee[k];
        wave.is_chosen[nominee[k]] = 1;
    };
    const int below = compact(count, [&](int k) { return keys[k] < cut.key ? k : NONE; }, take);
    if (cut.ties == 0) return below;
    compact(count, [&](int k) { return keys[k] == cut.key ? k : NONE; }, [&](int k, int place) {
        if (place < cut.ties) take(k, below + place);
    });
    return wanted;
}

template <int MOST_BUCKETS> __global__ void __launch_bounds__(MOST_THREADS, 1) select_set(Coverage covered, Wave wave) {
    __shared__ unsigned keys[MOST_BUCKETS];
    __shared__ int set[MOST_THREADS];
    __shared__ Reach own_reach;
    const int number = covered.problem();
    const Share share(wave, number);
    Status& status = share.problem.status();
    const int count = share.buckets_of_all(), sampled = share.buckets() - count;
    const long long first_nominee = number * ENDS * wave.buckets, first_chosen = number * wave.set_size;
    if (!share.used) {
        if (threadIdx.x == 0) wave.chosen_count[number] = 0;
        return;
    }

    Reach reach = Reach::nothing();
#pragma unroll
    for (int end = 0; end < ENDS; ++end)
        for (int k = threadIdx.x; k < count; k += blockDim.x)
            reach.of[end] = fmax(reach.of[end], wave.nominee_value[first_nominee + end * wave.buckets + k]);
    reach.merge_over_block();
    const double gap = reach.gap();
    const bool running = gap > status.goal;
    if (threadIdx.x == 0) own_reach = reach;
    if (threadIdx.x == 0 && share.alone) status.measure(reach);

    int size = running ? choose_all(share, set) : 0;
    const bool whole = size > 0;
    if (running && !whole) {
        size = keep_free(wave, share, set);  // Its barriers publish own_reach.
        int ends_left = 0;
        for (int end = 0; end < ENDS; ++end) ends_left += own_reach.of[end] > -infinity();
        // Each end gets at least one place, so the set holds each group's worst pair.
        for (int end = 0; end < ENDS; ++end) {
            if (own_reach.of[end] == -infinity()) continue;
            const long long first = first_nominee + end * wave.buckets;
            const int full = size + (int(blockDim.x) - size) / ends_left--;
#pragma unroll 1
            for (int skipped = 0; skipped < count + sampled; skipped += skipped ? sampled : count) {
                const int wanted = sampled && !skipped ? ceil_div(full - size, WORST_ONE_IN) : full - size;
                if (wanted == 0) break;
                size += choose_worst(wave, wave.nominee + first + skipped, wave.nominee_value + first + skipped,
                                     skipped ? sampled : count, own_reach.of[end], gap, wanted, keys, set + size);
            }
        }
    }

    if (int(threadIdx.x) < size) {
        const int variable = set[threadIdx.x];
        wave.is_chosen[variable] = 0;
        wave.chosen[first_chosen + threadIdx.x] = variable;
        wave.chosen_row[first_chosen + threadIdx.x] = wave.row[variable];
        wave.chosen_diagonal[first_chosen + threadIdx.x] = wave.diagonal[variable];
    }
    if (threadIdx.x == 0)
        wave.chosen_count[number] = size, wave.set[number].gap = gap, wave.set[number].whole = whole && share.alone;
}
