// Blocks in which each lane of a warp owns one of 32 neighbouring outputs, so that loads coalesce,
// and the warps share out the terms of those outputs.
#pragma once
#include "collective.cuh"

__device__ inline int lane() { return threadIdx.x % WARP; }
__device__ inline int warp() { return threadIdx.x / WARP; }
__device__ inline int warps() { return blockDim.x / WARP; }

// The sum over the threads that have this lane. Also a barrier. The first warp alone adds, since float64 is slow on
// most cards.
__device__ inline double sum_over_warps(double value) {
    __shared__ double part[WARP][WARP], total[WARP];
    part[warp()][lane()] = value;
    __syncthreads();
    if (warp() == 0) {
        double sum = 0;
        for (int k = 0; k < warps(); ++k) sum += part[k][lane()];
        total[lane()] = sum;
    }
    __syncthreads();
    return total[lane()];
}
