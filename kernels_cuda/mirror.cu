// Copies a square matrix's upper triangle onto its lower one. A block takes 32 × 32 values, and transposes them in
// shared memory so that both its loads and its stores coalesce.
#include "stripe.cuh"

__global__ void mirror(float* matrix, int side, long long stride) {
    __shared__ float square[WARP][WARP + 1];
    const int top = blockIdx.y * WARP, left = blockIdx.x * WARP;
    if (left < top) return;
    for (int k = warp(); k < WARP; k += warps())
        if (top + k < left + lane() && left + lane() < side) square[k][lane()] = matrix[(top + k) * stride + left + lane()];
    __syncthreads();
    for (int k = warp(); k < WARP; k += warps())
        if (top + lane() < left + k && left + k < side) matrix[(left + k) * stride + top + lane()] = square[lane()][k];
}
