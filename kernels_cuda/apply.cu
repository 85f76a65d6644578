// sums[row][problem] += Σⱼ K[row, j]·coef[j][problem], for a square of values that several problems share.
// K[row, j] is at row·row_step + j·term_step, so one square serves in both directions.
// A thread block takes 32 rows and up to GROUP problems.
#include "collective.cuh"

extern "C" __global__ void __launch_bounds__(WARP * WARP, 1)
    apply_square(const double* K, long long row_step, long long term_step, int rows, int terms, const double* coef,
                 int problems, double* sums) {
    constexpr int GROUP = 8;   // as in squares.py
    constexpr int SECTOR = 4;  // neighbouring terms of a warp, so that in either direction it uses all that it fetches
    const int groups = ceil_div(problems, GROUP), first_problem = blockIdx.x % groups * GROUP;
    const int row = blockIdx.x / groups * WARP + lane(), count = min(GROUP, problems - first_problem);
    const double* values = K + min(row, rows - 1) * row_step;
    double sum[GROUP] = {};
    for (int first = warp() * SECTOR; first < terms; first += warps() * SECTOR) {
        double value[SECTOR];
#pragma unroll
        for (int j = 0; j < SECTOR; ++j) value[j] = values[min(first + j, terms - 1) * term_step];
#pragma unroll
        for (int k = 0; k < GROUP; ++k) {
            if (k == count) break;
#pragma unroll
            for (int j = 0; j < SECTOR; ++j)
                if (first + j < terms) sum[k] += value[j] * coef[1LL * (first + j) * problems + first_problem + k];
        }
    }
#pragma unroll
    for (int k = 0; k < GROUP; ++k) {
        if (k == count) break;
        const double total = sum_over_warps(sum[k]);
        if (warp() == 0 && row < rows) sums[1LL * row * problems + first_problem + k] += total;
    }
}
