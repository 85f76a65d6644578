// Data rows on the device, and lists of them. gpusvm/backends/cuda/values/rows.py builds these structs.
#pragma once

// Layouts.
struct Dense {};            // shifted, and padded with zeros to a whole number of tile slices
struct Blocked : Dense {};  // the same, but summed in blocks of columns, which tightens the bound on float32's error
struct Paired : Dense {};   // float64 rows that are multiplied in pairs of floats, where float64 is slow
struct Sparse {};           // CSR with sorted columns
struct Precomputed {};      // the values are K itself, and a row's number is also its column's
struct Summed {};           // dense or sparse rows whose sums over the columns are looked up
// For the kernels that sum other terms than products, or divide by norms. So the usual ones' tiles don't hold that code.
struct GeneralDense : Dense {};
struct GeneralSparse : Sparse {};

template <class T> struct Rows {
    const T* values;
    const T* norms;           // see gpusvm/backends/kernel.py; summed in float64
    const long long* starts;  // Sparse only
    const int* columns;       // Sparse; for Precomputed, where the matrix has each row, or null if in its own place
    long long width;
    const double* sums;  // Summed only: a line for each row
    long long stride;    // of those lines

    __device__ int length(int row) const { return int(starts[row + 1] - starts[row]); }
    __device__ int place(int row) const { return columns ? columns[row] : row; }
};

// The 16 bytes that one instruction moves.
template <class T> struct alignas(16) Pack {
    static constexpr int SIZE = 16 / sizeof(T);
    T at[SIZE];
};

// Some of the rows, with a coefficient each.
struct List {
    const int* rows;  // null stands for 0, 1, 2, ...
    const double* coef;
    int count;

    __device__ int row(int place) const { return rows ? rows[place] : place; }
};

// A list for each problem, whose length only the device knows. Without offsets and counts, one list of `count` rows.
struct Lists {
    const int* rows;
    const double* coef;
    const long long* offsets;
    const int* counts;
    int count;    // a longer list is cut off here
    int skipped;  // entries at the start of each list

    __device__ long long offset(int problem) const { return offsets ? offsets[problem] + skipped : 0; }
    __device__ int size(int problem) const { return counts ? max(0, min(counts[problem] - skipped, count)) : count; }
    __device__ List of(int problem) const {
        const long long first = offset(problem);
        return {rows ? rows + first : nullptr, coef ? coef + first : nullptr, size(problem)};
    }
};

// The problems that a launch covers, with equally many blocks each. All along grid.x: y and z end at 65,535.
struct Coverage {
    const int* problems;  // null stands for 0, 1, 2, ...
    long long blocks_each;

    __device__ int slot() const { return blockIdx.x / unsigned(blocks_each); }
    __device__ int block() const { return blockIdx.x % unsigned(blocks_each); }
    __device__ int problem() const { return problems ? problems[slot()] : slot(); }
};

// Reads a value of the caller's.
// CuPy compiles with -ftz=true, under which converting a subnormal float gives 0. Its bits count multiples of 2⁻¹⁴⁹.
__device__ inline double exactly(float x) {
    const unsigned bits = __float_as_uint(x), size = bits & 0x7fffffff;
    if (size == 0 || size >= 0x800000) return x;
    return (bits == size ? 0x1p-149 : -0x1p-149) * size;
}

__device__ inline double exactly(double x) { return x; }
