// The last step of prediction: values[row][function] = Σⱼ coef[j, function]·K(vectorⱼ, row) + intercept[function].
#include "collective.cuh"
#include "sweep.cuh"

// Many functions, from a block K[vector][row]. A function's list holds its non-zero coefficients.
// A thread block takes 32 rows of one function.
template <class T>
__global__ void combine(Coverage functions, Lists term_lists, const double* intercept, const T* K, long long stride,
                        int rows, int function_count, double* values) {
    const int function = functions.problem(), row = functions.block() * WARP + lane();
    const List terms = term_lists.of(function);
    double sum = 0;
    if (row < rows) {
#pragma unroll 4
        for (int j = warp(); j < terms.count; j += warps()) sum += terms.coef[j] * K[terms.rows[j] * stride + row];
    }
    sum = sum_over_warps(sum);
    if (warp() == 0 && row < rows) values[1LL * row * function_count + function] = sum + intercept[function];
}

// One function, from the parts that the fused pass left.
extern "C" __global__ void add_splits(Coverage covered, Lists source_lists, Lists target_lists, Sweep sweep,
                                      const double* intercept, double* values) {
    const Splits splits(covered, sweep, source_lists, target_lists);
    const int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < splits.targets) values[row] = splits.total(sweep.partial, row) + intercept[0];
}
