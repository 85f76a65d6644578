// How the sums Σⱼ coefⱼ·K(sourceⱼ, target) of one launch are dealt out to blocks, and where their parts are left.
#pragma once
#include "collective.cuh"
#include "rows.cuh"

// Beside a float32 sum, the bound Σⱼ |coefⱼ|·K·(e(A) + e(B)) on its error; see `PassBound` in rounding.py.
struct Weighing {
    double* partial;  // laid out as the sums' parts are; null if no bound is wanted
    const double* norms;
    float constant, per_norm;

    __device__ float error_of(int row) const { return constant + per_norm * float(norms[row]); }
};

struct Sweep {
    double* partial;  // for each problem, room for its targets and for wanted_blocks × side more
    int first_source;  // a long list of sources takes several launches, a window each
    int window;
    int wanted_blocks;  // for each problem
    int side;           // of a tile
    Weighing weighing;
};

// Few targets would leave most of the device idle, so the sources are split until there are about `wanted_blocks`.
struct Splits {
    int targets, sources, target_tiles, sources_each, count;
    long long first;  // of the problem's parts, which are [split][target]

    __device__ Splits(const Coverage& covered, const Sweep& sweep, const Lists& source_lists, const Lists& target_lists) {
        const int problem = covered.problem();
        targets = target_lists.size(problem);
        sources = max(0, min(source_lists.size(problem) - sweep.first_source, sweep.window));
        target_tiles = max(1, ceil_div(targets, sweep.side));
        const int wanted = max(1, sweep.wanted_blocks / target_tiles);
        sources_each = max(1, ceil_div(ceil_div(sources, sweep.side), wanted)) * sweep.side;
        count = targets ? ceil_div(sources, sources_each) : 0;
        first = target_lists.offset(problem) + 1LL * covered.slot() * sweep.wanted_blocks * sweep.side;
    }

    __device__ double total(const double* partial, int target) const {
        double sum = 0;
        for (int split = 0; split < count; ++split) sum += partial[first + 1LL * split * targets + target];
        return sum;
    }
};
