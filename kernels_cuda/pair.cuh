// ‖a − b‖² for a single pair of rows, from direct differences, which don't cancel.
#pragma once
#include "rows.cuh"

template <class T> __device__ inline T squared_distance(Dense, const Rows<T>& a, int row_a, const Rows<T>& b, int row_b) {
    const T* x = a.values + row_a * a.width;
    const T* y = b.values + row_b * b.width;
    T sum = 0;
#pragma unroll 2
    for (int k = 0; k < int(a.width); ++k) sum += (x[k] - y[k]) * (x[k] - y[k]);
    return sum;
}

template <class T>
__device__ inline T squared_distance(Sparse, const Rows<T>& a, int row_a, const Rows<T>& b, int row_b) {
    constexpr int PAST_THE_END = 0x7fffffff;
    long long i = a.starts[row_a], j = b.starts[row_b];
    const long long end_a = a.starts[row_a + 1], end_b = b.starts[row_b + 1];
    T sum = 0;
    while (i < end_a || j < end_b) {
        const int column_a = i < end_a ? a.columns[i] : PAST_THE_END;
        const int column_b = j < end_b ? b.columns[j] : PAST_THE_END;
        const T x = column_a <= column_b ? a.values[i++] : T(0);
        const T y = column_b <= column_a ? b.values[j++] : T(0);
        sum += (x - y) * (x - y);
    }
    return sum;
}

template <class T>
__device__ inline T squared_distance(Summed, const Rows<T>& a, int row_a, const Rows<T>& b, int row_b) {
    return a.starts ? squared_distance(Sparse(), a, row_a, b, row_b) : squared_distance(Dense(), a, row_a, b, row_b);
}
