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

template <class T, class Layout, int PER, int DEPTH, int RESIDENT, bool SKIPS>
__global__ void __launch_bounds__(TILE_THREADS, (RESIDENT_BLOCKS<PER, RESIDENT>))
    sums(Coverage covered, KernelParameters<T> function, Rows<T> source_rows, Lists source_lists, Rows<T> target_rows,
         Lists target_lists, Sweep sweep, Cells cells) {
    using Values = Tile<T, Layout, PER, DEPTH>;
    constexpr int SIDE = Values::SIDE;
    constexpr int KEPT = PER / SOURCE_LANES_IN_WARP, SOURCE_WARPS = TILE_LANES / SOURCE_LANES_IN_WARP;
    __shared__ typename Values::Shared shared;
    __shared__ T coef[SIDE];
    __shared__ double total[SOURCE_WARPS][SIDE];
    // Values needed once a tile wait here, which leaves the registers to the product.
    __shared__ List sources;
    __shared__ double* out;
    __shared__ int targets_here;
    __shared__ SourcesInReach<SIDE, TILE_THREADS> in_reach;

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
            out = splits.partial + 1LL * split * splits.targets + first_target;
            targets_here = min(SIDE, splits.targets - first_target);
        }
    }
    for (int k = threadIdx.x; k < SOURCE_WARPS * SIDE; k += TILE_THREADS) total[k / SIDE][k % SIDE] = 0;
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
        }
        __syncthreads();
        Values tile;
        tile.compute(Layout(), shared, source_rows, target_rows, function);

        // A warp adds its 4 × PER products for each target in T, and only then pays for float64. Adding them in pairs
        // leaves each product log₂(4 × PER) roundings.
        T sum[PER];
#pragma unroll
        for (int t = 0; t < PER; ++t)
            sum[t] = in_pairs<PER>(0, [&](int s) { return coef[Values::place(source_lane(), s)] * tile.value[s][t]; });
        fold<2 * KEPT>(sum, HIGH_SOURCE_BIT);
        fold<KEPT>(sum, LOW_SOURCE_BIT);
        const int warp = source_lane() / SOURCE_LANES_IN_WARP, first_kept = source_lane() % SOURCE_LANES_IN_WARP * KEPT;
#pragma unroll
        for (int k = 0; k < KEPT; ++k) total[warp][Values::place(target_lane(), first_kept + k)] += sum[k];
        __syncthreads();
    }

    if (SKIPS && threadIdx.x == 0) atomicAdd(cells.computed, 1ull * in_reach.found * targets_here);
    if (int(threadIdx.x) < targets_here) {
        double sum = 0;
        for (int warp = 0; warp < SOURCE_WARPS; ++warp) sum += total[warp][threadIdx.x];
        out[threadIdx.x] = sum;
    }
}
