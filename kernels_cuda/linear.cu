// The fused pass for the linear kernel on dense rows: Σⱼ coefⱼ·(xⱼ·x) = w·x, in float64 and with no kernel values.
#include "collective.cuh"
#include "rows.cuh"

// weights[slot] = Σⱼ coefⱼ·xⱼ. A block takes 32 columns.
extern "C" __global__ void collapse(Coverage covered, Rows<double> rows, Lists source_lists, double* weights) {
    const List sources = source_lists.of(covered.problem());
    const int column = covered.block() * WARP + lane();
    double sum = 0;
    if (column < rows.width) {
#pragma unroll 4
        for (int j = warp(); j < sources.count; j += warps())
            sum += sources.coef[j] * rows.values[sources.row(j) * rows.width + column];
    }
    sum = sum_over_warps(sum);
    if (warp() == 0 && column < rows.width) weights[covered.slot() * rows.width + column] = sum;
}

// w·x for each target, left where a sweep with a single split would leave it. Four lanes read a row, 16 bytes each.
extern "C" __global__ void project(Coverage covered, Rows<double> rows, Lists target_lists, const double* weights,
                                   double* partial) {
    constexpr int LANES = 4, PACK = Pack<double>::SIZE;
    const List targets = target_lists.of(covered.problem());
    const int first = covered.block() * (blockDim.x / LANES), target = first + threadIdx.x / LANES;
    if (first >= targets.count) return;
    const int row = targets.row(min(target, targets.count - 1));
    const auto* x = reinterpret_cast<const Pack<double>*>(rows.values + row * rows.width);
    const auto* w = reinterpret_cast<const Pack<double>*>(weights + covered.slot() * rows.width);
    double sum = 0;
    for (int k = threadIdx.x % LANES; k < rows.width / PACK; k += LANES) {
        const Pack<double> a = x[k], b = w[k];
        for (int e = 0; e < PACK; ++e) sum += a.at[e] * b.at[e];
    }
    for (int distance = 1; distance < LANES; distance *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    if (threadIdx.x % LANES == 0 && target < targets.count)
        partial[target_lists.offset(covered.problem()) + target] = sum;
}
