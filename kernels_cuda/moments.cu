// Each column's mean and sum of squared deviations, over a band of rows: out[band][column].
// A block takes 32 columns (grid.x) of one band (grid.y). The host merges the bands.
#include "input.cuh"
#include "stripe.cuh"

template <class In>
__global__ void moments(const In* X, int rows, int columns, int band_rows, double* means, double* squares) {
    const int column = min(int(blockIdx.x) * WARP + lane(), columns - 1);
    const int first = blockIdx.y * band_rows, count = min(band_rows, rows - first);
    const In* x = X + 1LL * first * columns + column;

    // Measured from its first value, a constant column has exactly that mean and no variance.
    const double origin = is_finite(x[0]) ? exactly(x[0]) : 0.0;
    double sum = 0;
    for (int row = warp(); row < count; row += warps()) sum += exactly(x[1LL * row * columns]) - origin;
    const double mean = origin + sum_over_warps(sum) / count;

    sum = 0;
    for (int row = warp(); row < count; row += warps()) {
        const double deviation = exactly(x[1LL * row * columns]) - mean;
        sum += deviation * deviation;
    }
    sum = sum_over_warps(sum);
    if (warp() == 0 && int(blockIdx.x) * WARP + lane() < columns) {
        means[1LL * blockIdx.y * columns + column] = mean;
        squares[1LL * blockIdx.y * columns + column] = sum;
    }
}
