// Writing a tile to a block of kernel values, out[source][target], whose lines are `stride` apart.
#pragma once
#include "tile.cuh"

// Where the sources have coefficients, these are added along the diagonal.
template <class T, class Layout, int PER, int DEPTH>
__device__ __forceinline__ void store_tile(const Tile<T, Layout, PER, DEPTH>& tile, T* out, long long stride,
                                           const List& sources, int first_source, int targets, int first_target) {
    constexpr int PACK = Pack<T>::SIZE;
#pragma unroll
    for (int s = 0; s < PER; ++s) {
        const int source = first_source + tile.place(source_lane(), s);
        if (source >= sources.count) continue;
        const T diagonal = sources.coef && first_source == first_target ? T(sources.coef[source]) : T(0);
#pragma unroll
        for (int t = 0; t < PER; t += PACK) {
            const int target = first_target + tile.place(target_lane(), t);
            Pack<T> pack;
#pragma unroll
            for (int k = 0; k < PACK; ++k) {
                pack.at[k] = tile.value[s][t + k];
                if (sources.coef && target + k == source) pack.at[k] += diagonal;
            }
            T* to = out + source * stride + target;
            if (stride % PACK == 0) {
                if (target < targets) *reinterpret_cast<Pack<T>*>(to) = pack;
            } else {
#pragma unroll
                for (int k = 0; k < PACK; ++k)
                    if (target + k < targets) to[k] = pack.at[k];
            }
        }
    }
}

// The same values as out[target][source]. The tile must be full of sources, and `stride` whole packs.
template <class T, class Layout, int PER, int DEPTH>
__device__ __forceinline__ void store_mirror(const Tile<T, Layout, PER, DEPTH>& tile, T* out, long long stride,
                                             int first_source, int targets, int first_target) {
    constexpr int PACK = Pack<T>::SIZE;
#pragma unroll
    for (int t = 0; t < PER; ++t) {
        const int target = first_target + tile.place(target_lane(), t);
        if (target >= targets) continue;
#pragma unroll
        for (int s = 0; s < PER; s += PACK) {
            Pack<T> pack;
#pragma unroll
            for (int k = 0; k < PACK; ++k) pack.at[k] = tile.value[s + k][t];
            *reinterpret_cast<Pack<T>*>(out + target * stride + first_source + tile.place(source_lane(), s)) = pack;
        }
    }
}
