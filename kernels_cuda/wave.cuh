// The state of a batch of problems, as gpusvm/backends/cuda/steps/state.py lays it out. Each problem is
//
//     maximise  pᵀβ − ½ βᵀ(K + D)β    subject to  lower ≤ β ≤ upper,  Σβ fixed within each group
//
// with gradient g = p − (K + D)β. A group has two *ends*: the variables that can rise, valued at g, and those that
// can fall, valued at −g. An end's *reach* is its largest value: the group's top, or minus its bottom.
// β is optimal when no group's two reaches have a positive sum.
#pragma once
#include "collective.cuh"
#include "rows.cuh"

constexpr int ENDS = 4;  // end = 2·group + (0 to rise, 1 to fall)
constexpr int MOST_THREADS = 1024;

__device__ inline double valued(int end, double gradient) { return end & 1 ? -gradient : gradient; }

// `ends` has a bit for each end that a variable belongs to.
__device__ inline bool is_free(int ends) { return ends & (ends >> 1); }

struct Reach {
    double of[ENDS];

    __device__ static Reach nothing() { return {{-infinity(), -infinity(), -infinity(), -infinity()}}; }

    // With an error, the least that the reach can be. A gradient that isn't finite is recorded as an infinite reach.
    __device__ void include(int ends, double gradient, double error) {
#pragma unroll
        for (int end = 0; end < ENDS; ++end)
            if (ends >> end & 1) of[end] = fmax(of[end], valued(end, gradient) - error);
        if (!is_finite(gradient)) of[0] = infinity();
    }

    __device__ void merge_over_block() {
#pragma unroll
        for (int end = 0; end < ENDS; ++end) of[end] = block_reduce(of[end], Max());
    }

    __device__ bool broken() const { return of[0] == infinity(); }
    __device__ double gap() const { return broken() ? not_a_number() : fmax(fmax(of[0] + of[1], of[2] + of[3]), 0.0); }
};

struct Status {
    Reach reach;
    double gap;
    double objective;
    double goal;
    double back;  // the share of this round's move that the line search takes back
    long long steps;
    long long serial_steps;
    long long step_limit;
    long long kernel_values;
    long long updated;  // sources times targets, summed over the rounds
    int joins;
    int short_joins;
    int running;
    int sets;        // whose moves were last gathered
    int in_float32;  // the anchor moves with float32 kernel values
    int sources;     // a copy of source_count for the host, during certification
    int thinning;    // selection samples one target in 2 to this power

    __device__ void measure(const Reach& found) { reach = found, gap = found.gap(), running = gap > goal; }
};

// A stretch of the list of targets, which is closed into a ring; see deal.cu.
struct Arc {
    Reach reach;
    double free_gradients[2];  // summed, for each group
    int free_count[2];
    int first, length;
};

// A working set. The host launches a block for each as if it were a problem, numbered problem·most_sets + own.
struct Set {
    double gap;
    int first[2], length[2];  // of the two arcs from which it is chosen, if its problem has several sets
    int steps;
    int whole;  // it is the whole active set
};

// Variables are numbered across the batch. Neighbours that share a data row form a *run*, which needs its kernel
// values once; so the active set is a list of runs, the *targets*.
struct Wave {
    // For each problem.
    const long long* offsets;
    Status* status;
    int* target_count;
    int* source_count;
    const int* allowed_sets;
    // For each variable.
    const int* row;
    const signed char* group;
    const double* linear;
    const double* diagonal;
    const double* lower;
    const double* upper;
    double* beta;
    double* gradient;
    double* anchor_beta;
    double* anchor_gradient;
    double* anchor_error;
    double* gradient_before;  // as a round with several sets found it
    signed char* is_chosen;
    // Lists that start at each problem's offset.
    int* target_variable;  // the first of its run
    int* target_row;
    int* source_row;
    double* source_coef;
    // For each set.
    Set* set;
    int* chosen_count;
    Arc* arcs;  // two
    // [set][set_size]
    int* chosen;
    int* chosen_row;
    double* chosen_diagonal;
    double* chosen_change;  // of β in this round
    int* recent;            // a problem's last sets as one list, the newest variables first, with holes of NONE
    // [set][end][bucket]
    int* nominee;
    double* nominee_value;
    long long set_size;
    long long buckets;
    long long most_sets;

    __device__ int ends_of(int variable) const {
        const double b = beta[variable];
        return ((b < upper[variable]) | (b > lower[variable]) << 1) << 2 * group[variable];
    }
};

// One problem's part of a wave. The listing functions are for a whole block, and return the list's length.
struct Problem {
    const Wave& wave;
    const int number, first, end;

    __device__ Problem(const Wave& wave, int number)
        : wave(wave), number(number), first(int(wave.offsets[number])), end(int(wave.offsets[number + 1])) {}

    __device__ Status& status() const { return wave.status[number]; }
    __device__ int targets() const { return wave.target_count[number]; }
    __device__ int target(int place) const { return wave.target_variable[first + place]; }
    __device__ int first_set() const { return number * int(wave.most_sets); }

    // For a place that is less than two turns round the ring.
    __device__ int on_ring(int place) const { return target(place < targets() ? place : place - targets()); }

    // In this round. Sets that overshoot have all mended the same broad error in g, which a lone set mends exactly.
    __device__ int sets() const {
        if (status().back > 0) return 1;
        return max(1, min(wave.allowed_sets[number], ceil_div(targets(), int(wave.set_size))));
    }

    // Gradients are taken from their group's middle, so that few digits resolve the gap.
    __device__ double middle(int group) const {
        const double middle = (status().reach.of[2 * group] - status().reach.of[2 * group + 1]) / 2;
        return is_finite(middle) ? middle : 0.0;
    }

    __device__ void set_target(int place, int variable) const {
        wave.target_variable[first + place] = variable;
        wave.target_row[first + place] = wave.row[variable];
    }

    template <class Visit> __device__ void each_in_run(int variable, Visit visit) const {
        const int row = wave.row[variable];
        do visit(variable);
        while (++variable < end && wave.row[variable] == row);
    }

    template <class Visit> __device__ void each_of_thread(Visit visit) const {
        for (int variable = first + threadIdx.x; variable < end; variable += blockDim.x) visit(variable);
    }

    __device__ int run_starting_at(int place) const {
        const int variable = first + place;
        return place == 0 || wave.row[variable] != wave.row[variable - 1] ? variable : NONE;
    }

    // pick(0..count) gives the first variable of a run, or NONE.
    template <class Pick> __device__ int list_targets(int count, Pick pick) const {
        const int targets = compact(count, pick, [&](int variable, int place) { set_target(place, variable); });
        if (threadIdx.x == 0) wave.target_count[number] = targets;
        return targets;
    }

    __device__ int activate_all() const {
        return list_targets(end - first, [&](int place) { return run_starting_at(place); });
    }

    // The runs whose coef(variable) have a non-zero sum.
    template <class Coef> __device__ int list_sources(Coef coef) const {
        const auto total = [&](int run) {
            double sum = 0;
            each_in_run(run, [&](int variable) { sum += coef(variable); });
            return sum;
        };
        const auto pick = [&](int place) {
            const int run = run_starting_at(place);
            return run != NONE && total(run) != 0 ? run : NONE;
        };
        const int sources = compact(end - first, pick, [&](int run, int place) {
            wave.source_row[first + place] = wave.row[run];
            wave.source_coef[first + place] = total(run);
        });
        if (threadIdx.x == 0) wave.source_count[number] = status().sources = sources;
        return sources;
    }
};
