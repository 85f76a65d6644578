// From cuBLAS's dot products of two lists of rows to a block of float64 kernel values. A thread block takes a tile.
#include "store.cuh"

using Values = Tile<double, Dense, 4, 8>;

// [level][source][target], with both lists padded to whole tiles. Float64 products have one level, and no scales.
template <class P> struct Products {
    const P* levels;
    const float* source_scales;
    const float* target_scales;
    int level_count;
};

// 2⁻³¹·total, from three pieces that each fit a float.
__device__ inline FloatPair pair_of(long long total) {
    constexpr int PIECE = (1 << 21) - 1;
    const float top = float(int(total >> 42)) * 0x1p11f, middle = float(int(total >> 21) & PIECE) * 0x1p-10f;
    const float sum = top + middle;
    return {sum, middle - (sum - top) + float(int(total) & PIECE) * 0x1p-31f};
}

// Level l of integer products holds those of the digits i + j = l, so it counts 256⁻ˡ.
// With a `mirror`, the values are also written there as [target][source].
template <class P>
__global__ void __launch_bounds__(TILE_THREADS, 2)
    forms(KernelParameters<double> function, Rows<double> source_rows, List sources, Rows<double> target_rows,
          List targets, Products<P> products, double* out, double* mirror, long long stride) {
    constexpr int SIDE = Values::SIDE;
    __shared__ Values::Shared shared;
    const int tiles_across = ceil_div(targets.count, SIDE);
    const int first_source = blockIdx.x / tiles_across * SIDE, first_target = blockIdx.x % tiles_across * SIDE;
    Values::stage(shared, SOURCE, source_rows, sources, first_source);
    Values::stage(shared, TARGET, target_rows, targets, first_target);
    __syncthreads();

    const auto source = [&](int s) { return first_source + Values::place(source_lane(), s); };
    const auto target = [&](int t) { return first_target + Values::place(target_lane(), t); };
    const auto entry = [&](int s, int t) { return source(s) * tiles_across * SIDE + target(t); };
    Values tile;
    if constexpr (sizeof(P) == sizeof(double)) {
        tile.each([&](double& x, int s, int t) { x = products.levels[entry(s, t)]; });
        tile.apply_form(shared, source_rows, target_rows, function);
    } else {
        long long total[4][4] = {};  // in units of 2⁻³¹
#pragma unroll 1
        for (int level = 0; level < products.level_count; ++level) {
            const P* sums = products.levels + 1LL * level * gridDim.x * SIDE * SIDE;
            tile.each([&](double&, int s, int t) { total[s][t] += sums[entry(s, t)] * (1LL << 31) >> 8 * level; });
        }
        tile.apply_form_to_pairs(shared, source_rows, target_rows, function, [&](int s, int t) {
            return times(times(pair_of(total[s][t]), products.source_scales[source(s)]), products.target_scales[target(t)]);
        });
    }
    store_tile(tile, out, stride, sources, first_source, targets.count, first_target);
    if (mirror) store_mirror(tile, mirror, stride, first_source, targets.count, first_target);
}
