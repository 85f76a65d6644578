// Step 8: bring every gradient up to date from its anchor, with float64 accuracy wherever it decides the gap.
// One block a problem. A fused pass into the anchor's gradient runs between each kernel here and the next.
//
// The move Δ from the anchor is applied in float64, or in float32 with a bound on the error, whichever costs less.
// A variable is *doubtful* if its g has an error and it is free, or g ± error gets to its end's reach.
// Doubtful variables are computed afresh in float64. The free ones go first: their exact g pins the reaches down, which
// halves the band of doubt about the others.
#include "wave.cuh"

__device__ inline bool is_doubtful(const Reach& reach, int ends, double gradient, double error) {
    bool decides = is_free(ends) || reach.broken();
#pragma unroll
    for (int end = 0; end < ENDS; ++end) decides |= (ends >> end & 1) && valued(end, gradient) + error >= reach.of[end];
    return error != 0 && decides;
}

// Lists Δ as the sources and everything as targets, and chooses the precision. Without norms that is float64.
// Unless the gap must be `exact`, no gradient will be recomputed, so float32 is always cheaper.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
    plan_move(Coverage covered, Wave wave, const double* norms, double constant, double per_norm, double float64_cost,
              int exact) {
    const Problem problem(wave, covered.problem());
    const int targets = problem.activate_all();
    const int moved = problem.list_sources([&](int v) { return wave.beta[v] - wave.anchor_beta[v]; });
    if (threadIdx.x == 0) problem.status().in_float32 = 0;
    if (!norms || moved == 0) return;

    double size = 0, weighted_norms = 0;
    for (int source = problem.first + threadIdx.x; source < problem.first + moved; source += blockDim.x) {
        size += fabs(wave.source_coef[source]);
        weighted_norms += fabs(wave.source_coef[source]) * norms[wave.source_row[source]];
    }
    size = block_reduce(size, Sum());
    weighted_norms = block_reduce(weighted_norms, Sum());
    const auto widened = [&](int variable) {
        const double added = size * (constant + per_norm * norms[wave.row[variable]]) + per_norm * weighted_norms;
        return wave.anchor_error[variable] + added;
    };

    // The running gradient, stale where it was shrunk, predicts how many more would be doubtful.
    const Reach& reach = problem.status().reach;
    int more_doubtful = 0, support = 0;
    problem.each_of_thread([&](int variable) {
        const int ends = wave.ends_of(variable);
        more_doubtful += is_doubtful(reach, ends, wave.gradient[variable], widened(variable));
        more_doubtful -= is_doubtful(reach, ends, wave.gradient[variable], wave.anchor_error[variable]);
        support += wave.beta[variable] != 0;
    });
    more_doubtful = block_reduce(more_doubtful, Sum());
    support = block_reduce(support, Sum());
    if (!exact || float64_cost * more_doubtful * support < (float64_cost - 1) * moved * targets) {
        problem.each_of_thread([&](int variable) { wave.anchor_error[variable] = widened(variable); });
        if (threadIdx.x == 0) problem.status().in_float32 = 1;
    }
}

// Moves the anchor, if it hasn't moved yet. Then the runs with a doubtful variable become the targets, and β their
// sources. There are none if the gap seems to be above `far`.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
    list_doubtful(Coverage covered, Wave wave, int only_free, double far) {
    const Problem problem(wave, covered.problem());
    Reach least = Reach::nothing(), seeming = least;
    problem.each_of_thread([&](int variable) {
        wave.anchor_gradient[variable] -= wave.diagonal[variable] * (wave.beta[variable] - wave.anchor_beta[variable]);
        wave.anchor_beta[variable] = wave.beta[variable];
        least.include(wave.ends_of(variable), wave.anchor_gradient[variable], wave.anchor_error[variable]);
        seeming.include(wave.ends_of(variable), wave.anchor_gradient[variable], 0.0);
    });
    least.merge_over_block();
    seeming.merge_over_block();

    const int targets = problem.list_targets(seeming.gap() > far ? 0 : problem.end - problem.first, [&](int place) {
        const int run = problem.run_starting_at(place);
        bool doubtful = false;
        if (run != NONE)
            problem.each_in_run(run, [&](int v) {
                const int ends = wave.ends_of(v);
                if (is_free(ends) || !only_free)
                    doubtful |= is_doubtful(least, ends, wave.anchor_gradient[v], wave.anchor_error[v]);
            });
        return doubtful ? run : NONE;
    });
    for (int place = threadIdx.x; place < targets; place += blockDim.x)
        problem.each_in_run(problem.target(place), [&](int variable) {
            wave.anchor_gradient[variable] = wave.linear[variable] - wave.diagonal[variable] * wave.beta[variable];
            wave.anchor_error[variable] = 0;
        });
    problem.list_sources([&](int variable) { return targets ? wave.beta[variable] : 0.0; });
}

// Starts afresh from the anchor, and measures the gap and the objective ½ Σ β(p + g).
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1) measure(Coverage covered, Wave wave) {
    const Problem problem(wave, covered.problem());
    problem.activate_all();
    Reach reach = Reach::nothing();
    double objective = 0;
    problem.each_of_thread([&](int variable) {
        const double gradient = wave.gradient[variable] = wave.anchor_gradient[variable];
        reach.include(wave.ends_of(variable), gradient, 0.0);
        objective += wave.beta[variable] * (wave.linear[variable] + gradient) / 2;
    });
    reach.merge_over_block();
    objective = block_reduce(objective, Sum());
    if (threadIdx.x == 0) {
        Status& status = problem.status();
        status.reach = reach, status.gap = reach.gap(), status.objective = objective;
        wave.source_count[problem.number] = 0;
    }
}
