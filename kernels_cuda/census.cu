// Counts for the forecast of the second-order finish, so that the host needn't read β and g. One block a problem.
// They are those of `Census` in gpusvm/backends/protocol.py, with a group's level taken as its free variables' mean g.
#include "wave.cuh"

// Free variables are never shrunk, and shrunk ones have settled.
template <class Visit> __device__ inline void each_active(const Problem& problem, Visit visit) {
    for (int place = threadIdx.x; place < problem.targets(); place += blockDim.x)
        problem.each_in_run(problem.target(place), [&](int variable) {
            visit(problem.wave.ends_of(variable), problem.wave.gradient[variable]);
        });
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1) census(Coverage covered, Wave wave) {
    const Problem problem(wave, covered.problem());
    double level[2];
    int free = 0;
#pragma unroll
    for (int group = 0; group < 2; ++group) {
        double sum = 0;
        int count = 0;
        each_active(problem, [&](int ends, double gradient) {
            if (ends == 3 << 2 * group) sum += gradient, ++count;
        });
        sum = block_reduce(sum, Sum()), count = block_reduce(count, Sum());
        level[group] = count ? sum / count : problem.middle(group);
        free += count;
    }
    const auto violation = [&](int ends, double gradient) {
        const double slope = gradient - (ends >> 2 ? level[1] : level[0]);
        return is_free(ends) ? fabs(slope) : ends & 0b0101 ? slope : ends ? -slope : -infinity();
    };

    double usual = 0;
    each_active(problem, [&](int ends, double gradient) { usual += is_free(ends) ? violation(ends, gradient) : 0; });
    usual = block_reduce(usual, Sum()) / max(free, 1);
    int unsettled = 0, support = 0;
    each_active(problem, [&](int ends, double gradient) { unsettled += is_free(ends) || violation(ends, gradient) > usual; });
    problem.each_of_thread([&](int variable) { support += wave.beta[variable] != 0; });
    unsettled = block_reduce(unsettled, Sum()), support = block_reduce(support, Sum());
    Status& status = problem.status();
    if (threadIdx.x == 0) status.free = free, status.unsettled = unsettled, status.support = support;
}
