// Step 6: the active set.
#include "wave.cuh"

// One block a problem.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1) activate(Coverage covered, Wave wave) {
    const Problem problem(wave, covered.problem());
    problem.activate_all();
    problem.each_of_thread([&](int variable) { wave.gradient[variable] = wave.anchor_gradient[variable]; });
}

// A block's share of the list of targets. Between rounds the sources and the nominees are spent, and lend their room.
struct Stretch {
    int first, length;
    int* kept;    // this stretch's targets that stay
    int* counts;  // of those, for each of the problem's stretches

    __device__ Stretch(const Coverage& covered, const Problem& problem) {
        length = ceil_div(problem.end - problem.first, int(covered.blocks_each));
        first = covered.block() * length;
        kept = problem.wave.source_row + problem.first + first;
        counts = problem.wave.nominee + problem.number * ENDS * problem.wave.buckets;
    }
};

// A variable on a bound matters while it comes within a margin of violating against its group's other end.
// A run stays as long as one of its variables matters.
extern "C" __global__ void sift(Coverage covered, Wave wave, double goals) {
    const Problem problem(wave, covered.problem());
    const Status& status = problem.status();
    if (!status.running) return;
    const Stretch stretch(covered, problem);
    const double margin = goals * status.goal;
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
    if (threadIdx.x == 0) stretch.counts[covered.block()] = kept;
}

// Lays what `sift` kept end to end, as the new targets.
extern "C" __global__ void close_up(Coverage covered, Wave wave) {
    const Problem problem(wave, covered.problem());
    if (!problem.status().running) return;
    const Stretch stretch(covered, problem);
    int before = 0;
    for (int block = threadIdx.x; block < covered.block(); block += blockDim.x) before += stretch.counts[block];
    before = block_reduce(before, Sum());
    const int kept = stretch.counts[covered.block()];
    for (int k = threadIdx.x; k < kept; k += blockDim.x) problem.set_target(before + k, stretch.kept[k]);
    if (threadIdx.x == 0 && covered.block() == covered.blocks_each - 1) wave.target_count[problem.number] = before + kept;
}
