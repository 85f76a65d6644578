// The listed rows, laid end to end as one operand of cuBLAS's product. A warp takes a row.
// There are `padded` rows, of which those past the end of the list repeat its last one.
#include "rows.cuh"
#include "stripe.cuh"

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
