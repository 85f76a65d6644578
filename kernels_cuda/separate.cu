// Before an update, where only some rows have their kernel values stored: sort each problem's sources into those that
// have and those that haven't. One block a problem.
#include "wave.cuh"

// Both lists share the problem's part of `row` and `coef`, the stored sources first.
struct Separated {
    int* row;
    double* coef;
    int* stored_count;
    int* computed_count;
    long long* computed_offset;
};

// `line` is a row's place in the stored matrix, or NONE.
extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1)
    separate(Coverage covered, Wave wave, const int* line, Separated out) {
    const Problem problem(wave, covered.problem());
    const auto list = [&](bool stored, int first) {
        const auto pick = [&](int k) {
            const int source = problem.first + k;
            return (line[wave.source_row[source]] != NONE) == stored ? source : NONE;
        };
        return compact(wave.source_count[problem.number], pick, [&](int source, int place) {
            out.row[first + place] = wave.source_row[source];
            out.coef[first + place] = wave.source_coef[source];
        });
    };
    const int stored = list(true, problem.first), computed = list(false, problem.first + stored);
    if (threadIdx.x == 0) {
        out.stored_count[problem.number] = stored;
        out.computed_count[problem.number] = computed;
        out.computed_offset[problem.number] = problem.first + stored;
    }
}
