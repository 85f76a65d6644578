// Step 4, after the fused pass: subtract its sums from the gradient of each target's variables. A thread takes a target.
#include "sweep.cuh"
#include "wave.cuh"

// `gradient` is the wave's own or its anchor's. `computed` is 1 if the pass computed every kernel value, else 0.
extern "C" __global__ void update(Coverage covered, Wave wave, Lists source_lists, Lists target_lists, Sweep sweep,
                                  double* gradient, int computed) {
    const Problem problem(wave, covered.problem());
    const Splits splits(covered, sweep, source_lists, target_lists);
    const int place = covered.block() * blockDim.x + threadIdx.x;
    if (splits.count == 0 || place >= splits.targets) return;
    const double sum = splits.total(sweep.partial, place);
    const int run = wave.target_variable[target_lists.offset(problem.number) + place];
    problem.each_in_run(run, [&](int variable) { gradient[variable] -= sum; });
    if (sweep.weighing.partial) {
        const double error = splits.total(sweep.weighing.partial, place);
        problem.each_in_run(run, [&](int variable) { wave.anchor_error[variable] += error; });
    }
    if (place == 0) problem.status().kernel_values += 1LL * computed * splits.sources * splits.targets;
}
