// Step 8: bring every gradient up to date from its anchor, with float64 accuracy wherever it decides the gap.
// One block a problem. A pass over kernel values into the anchor's gradient runs between each kernel here and the next.
//
// The move Δ from the anchor is applied in float32 or precisely, whichever costs less, and the pass's bound is added to
// each variable's error. A precise pass is float64, or a *screen* that comes close to it; see screening.py.
// A variable is *doubtful* if g ± error gets to its end's reach, or if it is free and its error isn't harmless.
// Doubtful variables are computed afresh: by the screen where that helps, and then in float64. The free ones go first:
// their g pins the reaches down, which halves the band of doubt about the others.
#include "function.cuh"
#include "wave.cuh"

// How the passes err. Without norms, they are all exact.
struct Accuracy {
    const double* norms;
    ErrorBound precise;
    double harmless_share;  // of the goal, that a free variable's error may be
};

// The error of a pass over a problem's listed sources. A whole block makes it.
struct PassError {
    const double* norms;
    ErrorBound bound;
    double size = 0, of_sources = 0;

    __device__ PassError(const Problem& problem, const double* norms, ErrorBound bound, int sources)
        : norms(norms), bound(bound) {
        if (!norms) return;
        for (int source = problem.first + threadIdx.x; source < problem.first + sources; source += blockDim.x) {
            const double coef = fabs(problem.wave.source_coef[source]);
            size += coef;
            of_sources += coef * bound.of(norms[problem.wave.source_row[source]]);
        }
        size = block_reduce(size, Sum());
        of_sources = block_reduce(of_sources, Sum());
    }

    __device__ double of(int row) const { return norms ? size * bound.of(norms[row]) + of_sources : 0.0; }
};

__device__ inline bool is_doubtful(const Reach& reach, int ends, double gradient, double error, double harmless) {
    bool decides = (is_free(ends) && !(error <= harmless)) || reach.broken();
#pragma unroll
    for (int end = 0; end < ENDS; ++end) decides |= (ends >> end & 1) && valued(end, gradient) + error >= reach.of[end];
    return error != 0 && decides;
}

// One problem's part of a pass that so many `users` may share, if their lists overlap as little as they can.
__device__ inline float values_of(float sources, float targets, float rows, float users) {
    return fminf(sources * targets, fminf(users * sources, rows) * fminf(users * targets, rows) / users);
}

// Lists Δ as the sources and everything as targets, and chooses the pass. A precise value costs `precise_cost` float32
// ones, or 0 if float32 can't be used. Unless the gap must be `exact`, no gradient will be recomputed, so float32 is
// always cheaper. Its error is likely to be `typical`. The `fixed` part is added here, and the pass itself adds the rest.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
    plan_move(Coverage covered, Wave wave, Accuracy accuracy, ErrorBound fixed, ErrorBound typical, float precise_cost,
              int users, int exact) {
    const Problem problem(wave, covered.problem());
    const int targets = problem.activate_all();
    const int moved = problem.list_sources([&](int v) { return wave.beta[v] - wave.anchor_beta[v]; });
    if (threadIdx.x == 0) problem.status().in_float32 = 0;
    if (!accuracy.norms || moved == 0) return;
    const PassError expected(problem, accuracy.norms, typical, moved);

    // The running gradient, stale where it was shrunk, predicts how many more would be doubtful.
    const Reach& reach = problem.status().reach;
    const double harmless = accuracy.harmless_share * problem.status().goal;
    int more_doubtful = 0, support = 0;
    problem.each_of_thread([&](int variable) {
        const int ends = wave.ends_of(variable);
        const double gradient = wave.gradient[variable], error = wave.anchor_error[variable];
        more_doubtful += is_doubtful(reach, ends, gradient, error + expected.of(wave.row[variable]), harmless);
        more_doubtful -= is_doubtful(reach, ends, gradient, error, harmless);
        support += wave.beta[variable] != 0;
    });
    more_doubtful = block_reduce(more_doubtful, Sum());
    support = block_reduce(support, Sum());
    const float by_float32 = float(moved) * targets + precise_cost * values_of(support, more_doubtful, targets, users);
    const bool is_cheaper = !exact || by_float32 < precise_cost * values_of(moved, targets, targets, users);
    const bool in_float32 = precise_cost > 0 && is_cheaper;
    const PassError added(problem, accuracy.norms, in_float32 ? fixed : accuracy.precise, moved);
    problem.each_of_thread([&](int variable) { wave.anchor_error[variable] += added.of(wave.row[variable]); });
    if (threadIdx.x == 0) problem.status().in_float32 = in_float32;
}

// Moves the anchor, if it hasn't moved yet. Then the runs with a doubtful variable that a pass of this accuracy would
// help become the targets, and β their sources. There are none if the gap seems to be above `far`.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
    list_doubtful(Coverage covered, Wave wave, Accuracy accuracy, int only_free, double far) {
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
    const int support = problem.list_sources([&](int v) { return wave.beta[v]; });
    const PassError afresh(problem, accuracy.norms, accuracy.precise, support);
    const double harmless = accuracy.harmless_share * problem.status().goal;

    const auto is_wanted = [&](int variable) {
        const int ends = wave.ends_of(variable);
        const double error = wave.anchor_error[variable];
        if (only_free && !(is_free(ends) && error > harmless)) return false;
        if (!is_doubtful(least, ends, wave.anchor_gradient[variable], error, harmless)) return false;
        const double after = afresh.of(wave.row[variable]);
        return !accuracy.norms || (after <= harmless && harmless < error) || (!is_free(ends) && after < error / 2);
    };
    const int targets = problem.list_targets(seeming.gap() > far ? 0 : problem.end - problem.first, [&](int place) {
        const int run = problem.run_starting_at(place);
        bool wanted = false;
        if (run != NONE) problem.each_in_run(run, [&](int variable) { wanted |= is_wanted(variable); });
        return wanted ? run : NONE;
    });
    for (int place = threadIdx.x; place < targets; place += blockDim.x)
        problem.each_in_run(problem.target(place), [&](int variable) {
            wave.anchor_gradient[variable] = wave.linear[variable] - wave.diagonal[variable] * wave.beta[variable];
            wave.anchor_error[variable] = afresh.of(wave.row[variable]);
        });
    if (threadIdx.x == 0 && targets == 0) wave.source_count[problem.number] = problem.status().sources = 0;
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
