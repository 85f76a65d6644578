// From the caller's values to the working copies of rows.cuh, in both precisions. A warp takes a row.
#include "collective.cuh"
#include "rows.cuh"

// A thread's part of a row's norm.
struct Terms {
    double sum = 0;
    int non_zeros = 0;
    int upper_word = 0;  // of the largest term

    __device__ void add(double term, bool is_stored) {
        sum += term;
        non_zeros += is_stored;
        upper_word = max(upper_word, min(__double2hiint(term), 0x7ff00000));  // NaN counts as infinity.
    }
};

struct Copies {
    float* values32;
    double* values64;
    float* norms32;
    double* norms64;
    // The largest norm, the most non-zeros in a row, and the largest share that one term has of its row's norm.
    // They are the bits of doubles ≥ 0, which order as the numbers do.
    unsigned long long* largest;
    int squared;  // a norm sums squares, not sizes
    int divides;  // the largest norm covers the norms' inverses too

    __device__ double norm_term(double x) const { return squared ? x * x : fabs(x); }

    __device__ void store(long long place, double x) const {
        values32[place] = float(x);
        values64[place] = x;
    }

    __device__ void store_largest(int which, double x) const {
        const unsigned long long bits = __double_as_longlong(fabs(x));
        const unsigned long long most = block_reduce(bits, Max());
        if (threadIdx.x == 0) atomicMax(largest + which, most);
    }

    __device__ void store_norm(long long row, int rows, const Terms& terms) const {
        const double norm = warp_reduce(terms.sum, Sum());
        if (lane() == 0 && row < rows) {
            norms32[row] = float(norm);
            norms64[row] = norm;
        }
        store_largest(0, divides && 0 < norm && norm < 1 ? 1 / norm : norm);
        store_largest(1, warp_reduce(terms.non_zeros, Sum()));
        const double above_all = __hiloint2double(warp_reduce(terms.upper_word, Max()) + 1, 0);
        store_largest(2, norm > 0 ? fmin(above_all / norm, 1.0) : 0.0);
    }
};

__device__ inline long long row_of_warp() { return 1LL * blockIdx.x * warps() + warp(); }

template <class In>
__global__ void prepare_dense(const In* X, const double* shift, int rows, int columns, int width, Copies copies) {
    const long long row = row_of_warp();
    Terms terms;
    for (int column = lane(); row < rows && column < width; column += WARP) {
        const double x = column < columns ? exactly(X[row * columns + column]) - shift[column] : 0.0;
        copies.store(row * width + column, x);
        terms.add(copies.norm_term(x), x != 0);
    }
    copies.store_norm(row, rows, terms);
}

// With a `width`, the values are scattered into dense rows that hold zeros. With 0 they stay in CSR order.
template <class In>
__global__ void prepare_sparse(const In* values, const long long* starts, const int* columns, int rows, int width,
                               Copies copies) {
    const long long row = row_of_warp();
    Terms terms;
    if (row < rows)
        for (long long k = starts[row] + lane(); k < starts[row + 1]; k += WARP) {
            const double x = exactly(values[k]);
            copies.store(width ? row * width + columns[k] : k, x);
            terms.add(copies.norm_term(x), true);
        }
    copies.store_norm(row, rows, terms);
}

// Finds max |K|. There is only a float64 copy, and none where the input can serve as that.
template <class In> __global__ void prepare_precomputed(const In* K, int rows, int columns, Copies copies) {
    const long long row = row_of_warp();
    double largest = 0;
    for (int column = lane(); row < rows && column < columns; column += WARP) {
        const double x = exactly(K[row * columns + column]);
        if (copies.values64) copies.values64[row * columns + column] = x;
        largest = fmax(largest, fabs(x));
    }
    copies.store_largest(0, largest);
}
