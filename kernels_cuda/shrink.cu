// Step 6: the active set.
#include "wave.cuh"

// One block a problem.
__global__ void __launch_bounds__(MOST_THREADS, 1) activate(Roster roster, Wave wave) {
    const Problem problem(wave, roster.problem());
    problem.activate_all();
    problem.each_of_thread([&](int variable) { wave.gradient[variable] = wave.anchor_gradient[variable]; });
}

// A block's share of the list of targets. Between rounds the sources and the nominees are spent, and lend their room.
struct Stretch {
    int first, length;
    int* kept;    // this stretch's targets that stay
    int* counts;  // of those, for each of the problem's stretches

    __device__ Stretch(const Roster& roster, const Problem& problem) {
        length = ceil_div(problem.end - problem.first, int(roster.blocks_each));
        first = roster.block() * length;
        kept = problem.wave.source_row + problem.first + first;
        counts = problem.wave.nominee + problem.number * ENDS * problem.wave.buckets;
    }
};

// A variable on a bound matters while it comes within a margin of violating against its group's other end.
// A run stays as long as one of its variables matters.
__global__ void sift(Roster roster, Wave wave, double targets) {
    const Problem problem(wave, roster.problem());
    const Status& status = problem.status();
    if (!status.running) return;
    const Stretch stretch(roster, problem);
    const double margin = targets * status.target;
    const Reach reach = status.reach;
    const auto pick = [&](int place) {
        const int run = problem.target(stretch.first + place);
        bool matters = false;
        problem.each_in_run(run, [&](int variable) {
            const int ends = wave.ends_of(variable);
            const double gradient = wave.gradient[variable];
            matters |= is_free(ends) || !is_finite(gradient);
#pragma unroll
            for (int end = 0; end < ENDS; ++end)
                matters |= (ends >> end & 1) && valued(end, gradient) + reach.of[end ^ 1] >= -margin;
        });
        return matters ? run : NONE;
    };
    const int count = min(stretch.length, problem.targets() - stretch.first);
    const int kept = compact(count, pick, [&](int run, int place) { stretch.kept[place] = run; });
    if (threadIdx.x == 0) stretch.counts[roster.block()] = kept;
}

// Lays what `sift` kept end to end, as the new targets.
__global__ void close_up(Roster roster, Wave wave) {
    const Problem problem(wave, roster.problem());
    if (!problem.status().running) return;
    const Stretch stretch(roster, problem);
    int before = 0;
    for (int block = threadIdx.x; block < roster.block(); block += blockDim.x) before += stretch.counts[block];
    before = block_reduce(before, Sum());
    const int kept = stretch.counts[roster.block()];
    for (int k = threadIdx.x; k < kept; k += blockDim.x) problem.set_target(before + k, stretch.kept[k]);
    if (threadIdx.x == 0 && roster.block() == roster.blocks_each - 1) wave.target_count[problem.number] = before + kept;
}
