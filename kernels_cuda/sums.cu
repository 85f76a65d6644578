// The fused pass Σⱼ coefⱼ·K(sourceⱼ, target), behind the gradient update, the float64 check and prediction.
// A block takes one tile of targets and one split of the sources. Kernel values never leave its registers.
// With SKIPS it fills its tiles with only those sources whose cell is in reach of one of its targets' cells.
#include "cells.cuh"
#include "sweep.cuh"
#include "tile.cuh"

// Adds 2N sums across the two lanes that differ in `bit`. The lower lane keeps the first N, the upper the others.
template <int N, class T> __device__ inline void fold(T* sum, int bit) {
    const bool upper = threadIdx.x & bit;
#pragma unroll
    for (int k = 0; k < N; ++k)
        sum[k] = (upper ? sum[k + N] : sum[k]) + __shfl_xor_sync(ALL_LANES, upper ? sum[k] : sum[k + N], bit);
}

template <int N, class Term> __device__ __forceinline__ auto in_pairs(int first, Term term) {
    if constexpr (N == 1) return term(first);
    else return in_pairs<N / 2>(first, term) + in_pairs<N / 2>(first + N / 2, term);
}

// total[warp][target] += Σₛ term(s, t). A warp adds its 4 × PER terms for each target in T, and only then pays for
// float64. Adding them in pairs leaves each term log₂(4 × PER) roundings.
template <class Values, int PER, class Term>
__device__ __forceinline__ void add_up(double (*total)[Values::SIDE], Term term) {
    constexpr int KEPT = PER / SOURCE_LANES_IN_WARP;
    decltype(term(0, 0)) sum[PER];
#pragma unroll
    for (int t = 0; t < PER; ++t) sum[t] = in_pairs<PER>(0, [&](int s) { return term(s, t); });
    fold<2 * KEPT>(sum, HIGH_SOURCE_BIT);
    fold<KEPT>(sum, LOW_SOURCE_BIT);
    const int warp = source_lane() / SOURCE_LANES_IN_WARP, first_kept = source_lane() % SOURCE_LANES_IN_WARP * KEPT;
#pragma unroll
    for (int k = 0; k < KEPT; ++k) total[warp][Values::place(target_lane(), first_kept + k)] += sum[k];
}

template <class T, class Layout, int PER, int DEPTH, int RESIDENT, bool SKIPS>
__global__ void __launch_bounds__(TILE_THREADS, (RESIDENT_BLOCKS<PER, RESIDENT>))
    sums(Coverage covered, KernelParameters<T> function, Rows<T> source_rows, Lists source_lists, Rows<T> target_rows,
         Lists target_lists, Sweep sweep, Cells cells) {
    using Values = Tile<T, Layout, PER, DEPTH>;
    constexpr int SIDE = Values::SIDE;
    constexpr int SOURCE_WARPS = TILE_LANES / SOURCE_LANES_IN_WARP;
    constexpr int TOTALS = sizeof(T) == 4 ? 2 : 1;  // the sums, and in float32 their bounds
    const Weighing& weighing = sweep.weighing;
    const bool weighs = TOTALS == 2 && weighing.partial;
    __shared__ typename Values::Shared shared;
    __shared__ T coef[SIDE];
    __shared__ float row_error[2][SIDE];
    __shared__ double total[TOTALS][SOURCE_WARPS][SIDE];
    // Values needed once a tile wait here, which leaves the registers to the product.
    __shared__ List sources;
    __shared__ long long out;
    __shared__ int targets_here;
    __shared__ SourcesInReach<SKIPS ? SIDE : 1, SKIPS ? TILE_THREADS : 1> in_reach;

    int first;
    {
        const Splits splits(covered, sweep, source_lists, target_lists);
        if (covered.block() >= splits.count * splits.target_tiles) return;
        const Placing placing(covered.block(), splits.count, splits.target_tiles);
        const int split = placing.source, first_target = placing.target * SIDE;
        first = sweep.first_source + split * splits.sources_each;
        Values::stage(shared, TARGET, target_rows, target_lists.of(covered.problem()), first_target);
        if (threadIdx.x == 0) {
            sources = source_lists.of(covered.problem());
            sources.count = min(first + splits.sources_each, sweep.first_source + splits.sources);
            out = splits.first + 1LL * split * splits.targets + first_target;
            targets_here = min(SIDE, splits.targets - first_target);
        }
    }
    if (weighs && threadIdx.x < SIDE) row_error[TARGET][threadIdx.x] = weighing.error_of(shared.row[TARGET][threadIdx.x]);
    for (int k = threadIdx.x; k < SOURCE_WARPS * SIDE; k += TILE_THREADS)
        total[0][k / SIDE][k % SIDE] = total[TOTALS - 1][k / SIDE][k % SIDE] = 0;
    __syncthreads();

    if constexpr (SKIPS) {
        in_reach.start(cells, shared.row[TARGET], first);
        first = 0;  // now a place in the queue
    }

    for (; SKIPS ? in_reach.refill(cells, sources, first) : first < sources.count; first += SIDE) {
        if (threadIdx.x < SIDE) {
            const int place = first + threadIdx.x, count = SKIPS ? in_reach.found : sources.count;
            const int source = SKIPS ? in_reach[place] : min(place, count - 1);
            Values::stage_row(shared, SOURCE, source_rows, sources.row(source));
            coef[threadIdx.x] = place < count ? T(sources.coef[source]) : T(0);
            if (weighs) row_error[SOURCE][threadIdx.x] = weighing.error_of(sources.row(source));
        }
        __syncthreads();
        Values tile;
        tile.compute(Layout(), shared, source_rows, target_rows, function);

        const auto coef_of = [&](int s) { return coef[Values::place(source_lane(), s)]; };
        unsigned long long own = 0;  // A row's value with itself becomes exactly 1, so its term is only rounded.
        if (weighs)
            tile.each([&](T& x, int s, int t) {
                if (tile.source_row(shared, s) == tile.target_row(shared, t)) x = 1, own |= 1ull << (s * PER + t);
            });
        add_up<Values, PER>(total[0], [&](int s, int t) { return coef_of(s) * tile.value[s][t]; });
        __syncwarp();  // The compiler would otherwise keep the coefficients in registers, and spill others.
        if (weighs) {
            tile.each([&](T& x, int s, int t) {
                const float error = row_error[SOURCE][Values::place(source_lane(), s)] +
                                    row_error[TARGET][Values::place(target_lane(), t)];
                x = own >> (s * PER + t) & 1 ? 2 * weighing.constant : error * x;
            });
            add_up<Values, PER>(total[TOTALS - 1], [&](int s, int t) { return fabs(coef_of(s)) * tile.value[s][t]; });
        }
        __syncthreads();
    }

    if (SKIPS && threadIdx.x == 0) atomicAdd(cells.computed, 1ull * in_reach.found * targets_here);
    if (int(threadIdx.x) >= targets_here) return;
    const auto over_warps = [&](int which) {
        double sum = 0;
        for (int warp = 0; warp < SOURCE_WARPS; ++warp) sum += total[which][warp][threadIdx.x];
        return sum;
    };
    sweep.partial[out + threadIdx.x] = over_warps(0);
    if (weighs) weighing.partial[out + threadIdx.x] = over_warps(TOTALS - 1);
}
