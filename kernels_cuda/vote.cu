// From the values of the class pairs (0, 1), (0, 2), ... to classes. A positive value is a win for the first class.
#include "function.cuh"
#include "collective.cuh"

__device__ inline int pair_count(int classes) { return int(1LL * classes * (classes - 1) / 2); }

__device__ inline int pair_of(int a, int b, int classes) {
    return pair_count(classes) - pair_count(classes - min(a, b)) + max(a, b) - min(a, b) - 1;
}

// What an ErrorBound says about float32 values of the pairs.
struct Doubt {
    const double* coef_sums;   // Σ|coefⱼ| for each pair
    const double* error_sums;  // Σ|coefⱼ|·bound.of(the vector's norm)
    const double* norms;       // of each row
    ErrorBound bound;
    int* rows;  // those whose winner is left open, in no set order; null if the values are exact
    int* count;

    __device__ bool covers(double value, int pair, int row) const {
        if (!rows) return false;
        const double error = bound.of(norms[row]) * coef_sums[pair] + error_sums[pair];
        return !(fabs(value) > error && is_finite(value));
    }
};

// A thread takes a row. values[k] belongs to row rows[k], or to row k without that list.
extern "C" __global__ void vote(const double* values, const int* rows, int count, int classes, Doubt doubt,
                                int* winners) {
    const int k = blockIdx.x * blockDim.x + threadIdx.x;
    if (k >= count) return;
    const int row = rows ? rows[k] : k;
    values += 1LL * k * pair_count(classes);
    const auto wins = [&](int own, bool doubt_wins) {
        int total = 0;
        for (int other = 0; other < classes; ++other) {
            if (other == own) continue;
            const int pair = pair_of(own, other, classes);
            total += doubt.covers(values[pair], pair, row) ? doubt_wins : (values[pair] > 0) == (own < other);
        }
        return total;
    };

    int winner = 0, most = -1;
    for (int own = 0; own < classes; ++own) {
        const int sure = wins(own, false);
        if (sure > most) winner = own, most = sure;
    }
    winners[row] = winner;

    // The winner stands unless a rival could pass it by taking every doubtful pair.
    for (int rival = 0; doubt.rows && rival < classes; ++rival)
        if (rival != winner && wins(rival, true) + (rival < winner) > most) {
            doubt.rows[atomicAdd(doubt.count, 1)] = row;
            return;
        }
}

// scores[row][class] = votes + s / (3(|s| + 1)), where s sums the class's margins: scikit-learn's one-against-rest
// shape, in which a value of exactly 0 counts for the first class. A thread takes one score.
extern "C" __global__ void class_scores(const double* values, int rows, int classes, double* scores) {
    const long long index = 1LL * blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= 1LL * rows * classes) return;
    const int own = index % classes;
    values += index / classes * pair_count(classes);
    double votes = 0, margins = 0;
    for (int other = 0; other < classes; ++other) {
        if (other == own) continue;
        const double value = values[pair_of(own, other, classes)];
        votes += (value >= 0) == (own < other);
        margins += own < other ? value : -value;
    }
    scores[index] = votes + margins / (3 * (fabs(margins) + 1));
}
