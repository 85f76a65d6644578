// Step 1, for a problem with several working sets: deal its targets out to them. docs/architecture.md gives the reasons.
// The targets are in cell order, if the rows have cells. They are closed into a ring and cut into arcs,
// and each set gets two of them.
#include "cells.cuh"
#include "wave.cuh"

// The place in first..end that follows the shallowest split of the tree, and of several the most central.
__device__ inline int cut_between(const Problem& problem, const Cells& cells, int first, int end) {
    const auto cell_at = [&](int place) { return cells.of_row[problem.wave.row[problem.on_ring(place)]]; };
    const int middle = first + (end - first) / 2;
    if (!cells.of_row) return middle;
    long long best = 0;
    for (int place = first + threadIdx.x; place < end; place += blockDim.x) {
        const int before = cell_at(place ? place - 1 : problem.targets() - 1), cell = cell_at(place);
        int depth = cell < before ? 0 : 255;
        for (int between = before + 1; between <= cell; ++between) depth = min(depth, int(cells.seam[between]));
        const int distance = place < middle ? 2 * (middle - place) - 1 : 2 * (place - middle);
        best = max(best, (256LL - depth << 32) - 1 - distance);
    }
    const int distance = int(~block_reduce(best, Max()));
    return distance % 2 ? middle - (distance + 1) / 2 : middle + distance / 2;
}

// A block finds an arc's ends, sums up its gradients and notes them for the line search.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
    survey(Coverage covered, Wave wave, Cells cells, double turn) {
    const Problem problem(wave, covered.problem());
    const int targets = problem.targets(), arcs = 2 * problem.sets(), own = covered.block();
    if (!problem.status().running || arcs == 2 || own >= arcs) return;
    const double turns = problem.status().joins * turn;
    const int start = int((turns - floor(turns)) * (targets / arcs));
    const auto cut = [&](long long k) {
        return cut_between(problem, cells, start + int(k * targets / arcs), start + int((k + 1) * targets / arcs));
    };
    Arc arc = {Reach::nothing(), {0, 0}, {0, 0}, cut(own), 0};
    arc.length = (own + 1 < arcs ? cut(own + 1) : cut(0) + targets) - arc.first;

    for (int place = threadIdx.x; place < arc.length; place += blockDim.x)
        problem.each_in_run(problem.on_ring(arc.first + place), [&](int variable) {
            const int ends = wave.ends_of(variable);
            const double gradient = wave.gradient_before[variable] = wave.gradient[variable];
            arc.reach.include(ends, gradient, 0.0);
#pragma unroll
            for (int group = 0; group < 2; ++group)
                if (ends == 3 << 2 * group) arc.free_gradients[group] += gradient, ++arc.free_count[group];
        });
    arc.reach.merge_over_block();
#pragma unroll
    for (int group = 0; group < 2; ++group) {
        arc.free_gradients[group] = block_reduce(arc.free_gradients[group], Sum());
        arc.free_count[group] = block_reduce(arc.free_count[group], Sum());
    }
    if (threadIdx.x == 0) wave.arcs[2 * problem.first_set() + own] = arc;
}

// Measures the gap, ranks the arcs by the level at which their gradients would settle on their own, and gives each set
// the two that rank alike from each end. One block a problem, with a thread for each arc.
extern "C" __global__ void deal(Coverage covered, Wave wave) {
    __shared__ double level_of[MOST_THREADS];
    const Problem problem(wave, covered.problem());
    Status& status = problem.status();
    const int arcs = 2 * problem.sets(), own = min(int(threadIdx.x), arcs - 1);
    if (!status.running || arcs == 2) return;
    const Arc& arc = wave.arcs[2 * problem.first_set() + own];
    Reach reach = arc.reach;
    reach.merge_over_block();
    if (threadIdx.x == 0) status.measure(reach);

    const int group = reach.of[2] + reach.of[3] > reach.of[0] + reach.of[1];
    const double top = group ? reach.of[2] : reach.of[0], bottom = -(group ? reach.of[3] : reach.of[1]);
    const double own_top = arc.reach.of[2 * group], own_bottom = -arc.reach.of[2 * group + 1];
    double level = (fmax(own_top, bottom) + fmin(own_bottom, top)) / 2;
    if (arc.free_count[group]) level = arc.free_gradients[group] / arc.free_count[group];
    if (!is_finite(level)) level = 0;
    // So the first set gets the worst pair.
    if (block_reduce(own_bottom == bottom ? own : NONE, Max()) == own) level = -infinity();
    if (block_reduce(own_top == top ? own : NONE, Max()) == own) level = infinity();
    level_of[threadIdx.x] = level;
    __syncthreads();

    if (int(threadIdx.x) >= arcs) return;
    int rank = 0;
    for (int other = 0; other < arcs; ++other) rank += level_of[other] > level || (level_of[other] == level && other < own);
    const bool low = 2 * rank >= arcs;
    Set& set = wave.set[problem.first_set() + (low ? arcs - 1 - rank : rank)];
    set.first[low] = arc.first, set.length[low] = arc.length;
}
