// Finds the sources in reach of a tile of targets: those whose values matter; see gpusvm/backends/cells.py.
#pragma once
#include "collective.cuh"
#include "rows.cuh"

struct Cells {
    const int* of_row;
    const unsigned char* exponent;  // [cell][cell]: no kernel value between the two exceeds exp(−exponent)
    const unsigned char* seam;      // the depth of the tree's split between a cell and the one before
    unsigned long long* computed;   // a running count of kernel values
    int count;
    int negligible;  // the least exponent that is skipped
};

// A queue, in shared memory, of places in the list of sources. They keep their order, so sums repeat bit for bit.
// A whole block of THREADS makes each call.
template <int SIDE, int THREADS> struct SourcesInReach {
    static constexpr int ROOM = 2 * THREADS;
    static_assert(SIDE <= THREADS, "less than a tile waits when THREADS more arrive");
    int ring[ROOM];
    int target_cell[SIDE];
    int target_cells, scanned, found;

    // Targets are in cell order, so a tile has few distinct cells.
    __device__ void start(const Cells& cells, const int* target_row, int first_source) {
        const int k = threadIdx.x;
        const int cell = k < SIDE ? cells.of_row[target_row[k]] : NONE;
        const bool is_new = k < SIDE && (k == 0 || cell != cells.of_row[target_row[k - 1]]);
        int total;
        const int place = block_sum_before(is_new, total);
        if (is_new) target_cell[place] = cell;
        if (k == 0) target_cells = total, scanned = first_source, found = 0;
        __syncthreads();
    }

    // Scans on until a tile's worth has been found beyond the first `taken`, or the list ends. Is there any?
    __device__ bool refill(const Cells& cells, const List& sources, int taken) {
        while (found - taken < SIDE && scanned < sources.count) {
            const int source = scanned + threadIdx.x, before = found;
            const bool reached = source < sources.count && is_in_reach(cells, cells.of_row[sources.row(source)]);
            int total;
            const int place = before + block_sum_before(reached, total);
            if (reached) ring[place % ROOM] = source;
            if (threadIdx.x == 0) found += total, scanned += THREADS;
            __syncthreads();
        }
        return taken < found;
    }

    // Past the end the last one repeats.
    __device__ int operator[](int k) const { return ring[min(k, found - 1) % ROOM]; }

  private:
    // No early exit, so that the loads overlap.
    __device__ bool is_in_reach(const Cells& cells, int cell) const {
        bool reached = false;
#pragma unroll 4
        for (int k = 0; k < target_cells; ++k)
            reached |= cells.exponent[target_cell[k] * cells.count + cell] < cells.negligible;
        return reached;
    }
};
