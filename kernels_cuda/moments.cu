// For each column, Σ w·(x − origin) and Σ w·(x − origin)² over a band of rows: first[band][column], and second alike.
// A block takes 32 columns (grid.x) of one band (grid.y). The host adds up the bands. Without weights, w is 1.
#include "collective.cuh"
#include "rows.cuh"

template <class In>
__global__ void moments(const In* X, const double* weight, const double* origin, int rows, int columns, int band_rows,
                        double* first, double* second) {
    const int column = min(int(blockIdx.x) * WARP + lane(), columns - 1);
    const int start = blockIdx.y * band_rows, count = min(band_rows, rows - start);
    double sum = 0, squares = 0;
    for (int k = warp(); k < count; k += warps()) {
        const double w = weight ? weight[start + k] : 1.0;
        const double moved = w > 0 ? exactly(X[1LL * (start + k) * columns + column]) - origin[column] : 0.0;
        sum += w * moved;
        squares += w * moved * moved;
    }
    sum = sum_over_warps(sum);
    squares = sum_over_warps(squares);
    if (warp() == 0 && int(blockIdx.x) * WARP + lane() < columns) {
        first[1LL * blockIdx.y * columns + column] = sum;
        second[1LL * blockIdx.y * columns + column] = squares;
    }
}
