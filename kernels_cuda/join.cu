// The working sets' results as one move Δ, and step 5: the line search along it.
//
// The objective at β + tΔ has risen by t·slope − ½t²·curvature, with slope = Δ·(g before) and
// curvature = Δᵀ(K + D)Δ = Δ·(g before − g after). So the update has already paid for the search.
#include "wave.cuh"

// A problem's sets, laid end to end.
struct Moves {
    const Wave& wave;
    const int first_set, places;
    const long long first;

    __device__ Moves(const Problem& problem, int sets)
        : wave(problem.wave), first_set(problem.first_set()), places(sets * int(wave.set_size)),
          first(first_set * wave.set_size) {}

    __device__ int variable(int place) const { return wave.chosen[first + place]; }

    __device__ double change(int place) const {
        const int size = int(wave.set_size);
        return place % size < wave.chosen_count[first_set + place / size] ? wave.chosen_change[first + place] : 0.0;
    }

    template <class Visit> __device__ void each_of_thread(Visit visit) const {
        for (int place = threadIdx.x; place < places; place += blockDim.x)
            if (change(place) != 0) visit(variable(place), change(place));
    }
};

// From gpusvm/backends/rules.py.
struct SamplingRules {
    double few_moved;
    double many_moved;
    double goals;
    double least_sets;
};

// How thinly the next selection samples, after a round in which so many variables have moved.
__device__ inline int next_thinning(const Problem& problem, int sets, int moved, const SamplingRules& rules) {
    const Status& status = problem.status();
    const int size = sets * int(problem.wave.set_size);
    int thinning = status.thinning;
    if (moved > rules.many_moved * size || status.gap <= rules.goals * status.goal) --thinning;
    else if (moved < rules.few_moved * size) ++thinning;
    while (thinning > 0 && problem.targets() >> thinning < rules.least_sets * size) --thinning;
    return max(thinning, 0);
}

// Counts the steps, and lists the variables that changed as the update's sources. One block a problem.
// `computed` is 0 if the sets' kernel values were read from the cache, else 1.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
    gather(Coverage covered, Wave wave, SamplingRules rules, int computed) {
    const Problem problem(wave, covered.problem());
    Status& status = problem.status();
    const int sets = status.running ? problem.sets() : 0;
    const Moves moves(problem, sets);
    const auto moved = [&](int place) { return moves.change(place) != 0 ? place : NONE; };
    const int sources = compact(moves.places, moved, [&](int place, int source) {
        wave.source_row[problem.first + source] = wave.chosen_row[moves.first + place];
        wave.source_coef[problem.first + source] = moves.change(place);
    });
    for (int k = threadIdx.x; k < moves.places; k += blockDim.x) {
        const int place = wave.chosen_count[moves.first_set + k % sets] - 1 - k / sets;
        wave.recent[moves.first + k] = place < 0 ? NONE : moves.variable(k % sets * int(wave.set_size) + place);
    }

    const bool counts = int(threadIdx.x) < sets;
    const int size = counts ? wave.chosen_count[moves.first_set + threadIdx.x] : 0;
    const int steps = size ? wave.set[moves.first_set + threadIdx.x].steps : 0;
    const int all_steps = block_reduce(steps, Sum()), longest = block_reduce(steps, Max());
    const int values = block_reduce(computed * size * size, Sum());
    if (threadIdx.x == 0) {
        wave.source_count[problem.number] = sources;
        status.sets = sets, status.steps += all_steps, status.serial_steps += longest, status.kernel_values += values;
        status.updated += 1LL * sources * problem.targets();
        if (sets) status.thinning = next_thinning(problem, sets, sources, rules);
        status.running = sources > 0 && status.steps < status.step_limit;
    }
}

// Takes β back to the best point along the move, unless that is beyond `whole_step` of it. One block a problem.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
    search_line(Coverage covered, Wave wave, double whole_step) {
    const Problem problem(wave, covered.problem());
    Status& status = problem.status();
    const Moves moves(problem, status.sets > 1 ? status.sets : 0);
    double slope = 0, curvature = 0;
    moves.each_of_thread([&](int variable, double change) {
        const double before = wave.gradient_before[variable];
        slope += change * (before - problem.middle(wave.group[variable]));
        curvature += change * (before - wave.gradient[variable]);
    });
    slope = block_reduce(slope, Sum()), curvature = block_reduce(curvature, Sum());
    const double back = 0 < slope && slope < whole_step * curvature ? 1 - slope / curvature : 0.0;
    if (threadIdx.x == 0) status.back = back, status.joins += moves.places > 0, status.short_joins += back > 0;
    if (back == 0) return;
    moves.each_of_thread([&](int variable, double change) {
        wave.beta[variable] = fmin(fmax(wave.beta[variable] - back * change, wave.lower[variable]), wave.upper[variable]);
    });
}

// g is linear in t too, so going back needs no kernel values. A thread takes a target.
extern "C" __global__ void shorten(Coverage covered, Wave wave) {
    const Problem problem(wave, covered.problem());
    const int place = covered.block() * blockDim.x + threadIdx.x;
    const double back = problem.status().back;
    if (back == 0 || place >= problem.targets()) return;
    problem.each_in_run(problem.target(place), [&](int variable) {
        wave.gradient[variable] += back * (wave.gradient_before[variable] - wave.gradient[variable]);
    });
}
