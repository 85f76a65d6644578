// The listed rows, laid end to end as one operand of cuBLAS's product. A warp takes a row.
// There are `padded` rows, of which those past the end of the list repeat its last one.
#include "collective.cuh"
#include "rows.cuh"

extern "C" __global__ void copy_rows(Rows<double> rows, const int* listed, int count, int padded, double* out) {
    const int place = blockIdx.x * warps() + warp();
    if (place >= padded) return;
    const double* x = rows.values + listed[min(place, count - 1)] * rows.width;
    for (int column = lane(); column < rows.width; column += WARP) out[place * rows.width + column] = x[column];
}

// x ≈ scale·Σ digitₗ·256⁻ˡ, with digits from −128 to 127. A row of `out` holds `depth` first digits, then as many
// second ones, and so on, or these stretches in `reversed` order.
extern "C" __global__ void cut_rows(Rows<double> rows, const int* listed, int count, int padded, int digits, int depth,
                                    int reversed, signed char* out, float* scales) {
    const int place = blockIdx.x * warps() + warp();
    if (place >= padded) return;
    const double* x = rows.values + listed[min(place, count - 1)] * rows.width;
    int upper_word = 0;  // Those of positive doubles order as the numbers do.
    for (int column = lane(); column < rows.width; column += WARP)
        upper_word = max(upper_word, __double2hiint(x[column]) & 0x7fffffff);
    const double above_all = __hiloint2double(warp_reduce(upper_word, Max()) + 1, 0);
    const float scale = fmaxf(float(above_all * ((1 + 0x1p-20) / 127)), 1e-30f);
    if (lane() == 0) scales[place] = scale;

    const double to_whole = double(1LL << 8 * (digits - 1)) / scale;
    constexpr double ROUNDER = 0x1.8p52;  // A sum with it holds the nearest integer in its low bits.
    out += 1LL * place * digits * depth;
    for (int column = lane(); column < depth; column += WARP) {
        const double value = column < rows.width ? x[column] : 0.0;
        long long rest = __double_as_longlong(fma(value, to_whole, ROUNDER)) - __double_as_longlong(ROUNDER);
        for (int level = digits - 1; level >= 0; --level) {
            const signed char digit = static_cast<signed char>(rest);
            out[(reversed ? digits - 1 - level : level) * depth + column] = digit;
            rest = (rest - digit) >> 8;
        }
    }
}

// Checks one of cuBLAS's products in each row and each column, since its known faults depend on the shape. A warp takes
// one, on every level. Level l is a[:, :(l + 1)·depth] · b[:, −(l + 1)·depth:]ᵀ, and both have levels·depth columns.
struct Checked {
    int rows, columns, padded_rows, padded_columns, levels, depth;
    int* wrong;
};

template <class In, class Out> __device__ void check(Checked shape, const In* a, const In* b, const Out* products) {
    const int place = blockIdx.x * warps() + warp();
    if (place >= max(shape.rows, shape.columns)) return;
    constexpr long long SCATTER = 1000003;  // a prime, so that every column is met
    const long long row = place % shape.rows, column = place * SCATTER % shape.columns, width = shape.levels * shape.depth;
    for (int level = 0; level < shape.levels; ++level) {
        const int depth = (level + 1) * shape.depth;
        Out sum = 0, allowed = 0;
#pragma unroll 1
        for (int k = lane(); k < depth; k += WARP) {
            const Out term = Out(a[row * width + k]) * b[(column + 1) * width - depth + k];
            sum += term;
            if constexpr (sizeof(Out) == 8) allowed += fabs(term) * depth * 0x1p-52;  // Integers are exact.
        }
        sum = warp_reduce(sum, Sum()), allowed = warp_reduce(allowed, Sum());
        const Out found = products[(1LL * level * shape.padded_rows + row) * shape.padded_columns + column];
        if (lane() == 0 && !(sum - allowed <= found && found <= sum + allowed)) atomicAdd(shape.wrong, 1);
    }
}

extern "C" __global__ void check_int8(Checked shape, const signed char* a, const signed char* b, const int* products) {
    check(shape, a, b, products);
}

extern "C" __global__ void check_float64(Checked shape, const double* a, const double* b, const double* products) {
    check(shape, a, b, products);
}
