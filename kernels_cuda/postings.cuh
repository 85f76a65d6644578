// Dot products of a strip of sparse sources with a tile's sparse targets, at one product for each column they share.
//
// The sources' non-zeros become *postings* in a hash table keyed by column. A warp then takes a target, and each lane
// looks up one of its non-zeros. Postings of one column belong to different sources, so the order in which they
// entered their chain changes no sum.
#pragma once
#include "collective.cuh"
#include "function.cuh"
#include "rows.cuh"

// A whole block of THREADS calls `multiply`.
template <class T, int TARGETS, int THREADS> struct Postings {
    static constexpr int STRIP = 64 / sizeof(T);  // sources
    static constexpr int ROOM = 6144 / sizeof(T), BUCKET_BITS = 10, BUCKETS = 1 << BUCKET_BITS;
    static_assert(STRIP <= WARP && ROOM < 1 << 15, "a lane for each source, and links of 16 bits");

    T dot[STRIP][TARGETS];

    struct alignas(8) Posting {
        int column;
        short next, source;
    };
    int head[BUCKETS];
    Posting posting[ROOM];
    T value[ROOM];
    T part[STRIP][THREADS + 1];  // each thread's own sums; the spare place spreads a column over the banks

    // Barriers come first and last, so `dot` may be read between calls.
    template <int TERM>
    __device__ void multiply(const Rows<T>& sources, const int* source_row, const Rows<T>& targets, const int* target_row) {
        __syncthreads();
        for (int k = threadIdx.x; k < STRIP * TARGETS; k += THREADS) dot[k / TARGETS][k % TARGETS] = 0;
        for (int s = 0; s < STRIP; ++s) part[s][threadIdx.x] = 0;
        long long stored = 0;
        for (int s = 0; s < STRIP; ++s) stored += sources.length(source_row[s]);
        for (long long skipped = 0; skipped < stored; skipped += ROOM) {
            __syncthreads();
            for (int bucket = threadIdx.x; bucket < BUCKETS; bucket += THREADS) head[bucket] = NONE;
            __syncthreads();
            enter(sources, source_row, skipped);
            __syncthreads();
#pragma unroll 1
            for (int t = warp(); t < TARGETS; t += THREADS / WARP) {
                look_up<TERM>(targets, target_row[t]);
                collect(t);
            }
        }
        __syncthreads();
    }

  private:
    __device__ static int bucket_of(int column) { return unsigned(column) * 2654435761u >> (32 - BUCKET_BITS); }

    // The strip's non-zeros laid end to end, less the first `skipped`, as many as there is room for.
    __device__ void enter(const Rows<T>& sources, const int* source_row, long long skipped) {
        long long first = -skipped;
#pragma unroll 1
        for (int s = 0; s < STRIP && first < ROOM; ++s) {
            const long long origin = sources.starts[source_row[s]] - first, end = first + sources.length(source_row[s]);
            const int last = int(max(0LL, min(end, 1LL * ROOM)));
#pragma unroll 1
            for (int place = int(max(first, 0LL)) + threadIdx.x; place < last; place += THREADS) {
                const int column = sources.columns[origin + place];
                posting[place] = {column, short(atomicExch(&head[bucket_of(column)], place)), short(s)};
                value[place] = sources.values[origin + place];
            }
            first = end;
        }
    }

    template <int TERM> __device__ void look_up(const Rows<T>& targets, int row) {
        const int* columns = targets.columns + targets.starts[row];
        const T* values = targets.values + targets.starts[row];
        const unsigned length = targets.length(row);
#pragma unroll 1
        for (unsigned k = lane(); k < length; k += WARP) {
            const int column = columns[k];
            const T x = values[k];
            for (int place = head[bucket_of(column)]; place != NONE;) {
                const Posting found = posting[place];
                if (found.column == column) part[found.source][threadIdx.x] += term_of<TERM>(x, value[place]);
                place = found.next;
            }
        }
    }

    // Adds up and clears the warp's parts. WARP / STRIP lanes share each source.
    __device__ void collect(int target) {
        __syncwarp();
        T* own = &part[lane() % STRIP][threadIdx.x - lane() % STRIP];
        T sum = 0;
#pragma unroll
        for (int k = 0; k < STRIP; ++k) sum += own[k], own[k] = 0;
#pragma unroll
        for (int distance = STRIP; distance < WARP; distance *= 2) sum += __shfl_xor_sync(ALL_LANES, sum, distance);
        if (lane() < STRIP) dot[lane()][target] += sum;
        __syncwarp();
    }
};
