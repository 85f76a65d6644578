// What a warp or a block does together. Blocks are whole warps, and every thread must make each call.
// The order of operations is fixed, so results repeat bit for bit.
#pragma once

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffu;

__device__ inline double infinity() { return __longlong_as_double(0x7ff0000000000000LL); }
__device__ inline double not_a_number() { return __longlong_as_double(0x7ff8000000000000LL); }
__device__ inline bool is_finite(double x) { return fabs(x) < infinity(); }
__device__ inline int ceil_div(int a, int b) { return a / b + (a % b != 0); }

struct Sum {
    template <class T> __device__ T operator()(T a, T b) const { return a + b; }
};

struct Max {
    template <class T> __device__ T operator()(T a, T b) const { return a < b ? b : a; }
};

template <class T, class Operation> __device__ inline T warp_reduce(T value, Operation operation) {
#pragma unroll
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        value = operation(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

// Every thread gets the result. Also a barrier. The first warp alone merges the warps' values, since float64 is slow on
// most cards.
template <class T, class Operation> __device__ inline T block_reduce(T value, Operation operation) {
    __shared__ T of_warp[WARP], result;
    value = warp_reduce(value, operation);
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    if (threadIdx.x < WARP) {
        const unsigned warps = blockDim.x / WARP;
        if (threadIdx.x < warps) value = of_warp[threadIdx.x];
#pragma unroll 1
        for (unsigned distance = 1; distance < warps; distance *= 2) {
            const T later = __shfl_down_sync(ALL_LANES, value, distance);
            if (threadIdx.x + distance < warps) value = operation(value, later);
        }
        if (threadIdx.x == 0) result = value;
    }
    __syncthreads();
    return result;
}

// The sum over this lane and those before it.
__device__ inline int warp_running_sum(int value) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) {
        const int earlier = __shfl_up_sync(ALL_LANES, value, distance);
        if (int(threadIdx.x % WARP) >= distance) value += earlier;
    }
    return value;
}

// The sum over the threads before this one, and in `total` over all. Also a barrier.
__device__ inline int block_sum_before(int value, int& total) {
    __shared__ int of_warp[WARP], through_warp[WARP];
    const int running = warp_running_sum(value);
    if (threadIdx.x % WARP == WARP - 1) of_warp[threadIdx.x / WARP] = running;
    __syncthreads();
    if (threadIdx.x < WARP)
        through_warp[threadIdx.x] = warp_running_sum(threadIdx.x < blockDim.x / WARP ? of_warp[threadIdx.x] : 0);
    __syncthreads();
    total = through_warp[WARP - 1];
    return running - value + (threadIdx.x < WARP ? 0 : through_warp[threadIdx.x / WARP - 1]);
}

constexpr int NONE = -1;

// Stable compaction of 0..count. pick(i) gives an item or NONE, emit(item, place) stores it, and the number of items
// is returned. A stretch is picked in full before any of it is emitted, so a list can be compacted in place.
template <class Pick, class Emit> __device__ inline int compact(int count, Pick pick, Emit emit) {
    constexpr int STRETCH = 4;  // loads in flight for each thread
    int emitted = 0;
    for (int start = 0; start < count; start += STRETCH * blockDim.x) {
        int item[STRETCH], picked = 0, total;
#pragma unroll
        for (int k = 0; k < STRETCH; ++k) {
            const int i = start + STRETCH * threadIdx.x + k;
            item[k] = i < count ? pick(i) : NONE;
            picked += item[k] != NONE;
        }
        int place = emitted + block_sum_before(picked, total);
#pragma unroll
        for (int k = 0; k < STRETCH; ++k)
            if (item[k] != NONE) emit(item[k], place++);
        emitted += total;
    }
    __syncthreads();
    return emitted;
}

// Blocks in which each lane of a warp owns one of 32 neighbouring outputs, so that loads coalesce,
// and the warps share out the terms of those outputs.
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
