// Step 3: second-order SMO on each working set (Fan, Chen and Lin, 2005). One block a set.
//
// A step raises βᵢ and lowers βⱼ by δ = (gᵢ − gⱼ)/(Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ), clipped to the box. i has its group's top
// gradient and j the largest gain. With two groups the steps alternate between them.
//
// Steps are serial, so their latency is what counts: two barriers, each followed by the load of one row of the block.
// Few warps with several variables a thread keep the reductions short, and every thread works out δ for itself.
#include "wave.cuh"
#include "wide.cuh"

// From gpusvm/backends/rules.py and cuda/tuning.py.
struct SubsolveRules {
    double local_gap_share;
    double whole_gap_share;
    double least_gap_share;
    double curvature_floor;
    double tiny;
    double steps_per_variable;
    double side_by_side_steps;
    double overshoot;
};

__device__ inline unsigned bits_of(float x) { return __float_as_uint(x); }
__device__ inline unsigned long long bits_of(double x) { return __double_as_longlong(x); }

// Unsigned integers that order as the numbers do. Positive numbers' own bits do that already.
__device__ inline unsigned ordered(float x) {
    const unsigned bits = bits_of(x);
    return bits ^ (unsigned(int(bits) >> 31) | 1u << 31);
}
__device__ inline unsigned long long ordered(double x) {
    const long long bits = bits_of(x);
    return bits ^ (bits >> 63 | 1ull << 63);
}

// Doubles that differ only by rounding get one rank; see IGNORED_BITS in rules.py.
__device__ inline unsigned coarse(unsigned rank) { return rank; }
__device__ inline unsigned long long coarse(unsigned long long rank) { return (rank + 0x5a5a5a5) >> 28 << 28; }

__device__ inline unsigned long long warp_max(unsigned long long key) { return warp_reduce(key, Max()); }
__device__ inline unsigned warp_max(unsigned key) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(ALL_LANES, key);
#else
    return warp_reduce(key, Max());
#endif
}

// A step length that is off by 2 ulp only leaves that much for a later step.
__device__ inline float quotient(float a, float b) { return __fdividef(a, b); }
__device__ inline double quotient(double a, double b) { return a / b; }

__device__ inline float number_of(unsigned bits) { return __uint_as_float(bits); }
__device__ inline float number_of(unsigned long long bits) { return float(__longlong_as_double(bits)); }

// Over-relaxation. Two rows whose correlation ρ is high have many neighbours that will pull the same way, and a step of
// 1 + overshoot·ρ² times the best length saves some of those later steps. Any factor under 2 still gains.
// The curvature is gain/length², and ρ is taken as 1 − curvature/2Kᵢᵢ. Rough values will do.
__device__ inline float relaxation(float overshoot, float gain, float length, float diagonal) {
    const float correlation = fmaxf(1 - fabsf(__fdividef(gain, 2 * diagonal * length * length)), 0.0f);
    return 1 + overshoot * correlation * correlation;
}

// A block-wide arg-max. The place rides in a key's low bits, inverted so that the first place wins a tie.
template <class T, int PLACES, int WARPS> struct alignas(16) ArgMax {
    using Key = decltype(ordered(T()));
    static constexpr Key NOBODY = 0, PLACE_BITS = PLACES - 1;
    Key of_warp[WARPS];

    __device__ static Key key(Key rank, int place) { return (coarse(rank) | PLACE_BITS) ^ Key(place); }
    __device__ static int place(Key key) { return int(~key & PLACE_BITS); }

    // A barrier must come between `enter` and `winner`.
    __device__ void enter(Key key) {
        key = warp_max(key);
        if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = key;
    }
    __device__ Key winner() const {
        Key best = NOBODY;
#pragma unroll
        for (int warp = 0; warp < WARPS; ++warp) best = Max()(best, of_warp[warp]);
        return best;
    }
};

// A value for each of a thread's ITEMS neighbouring places, moved 16 bytes at a time.
template <class T, int ITEMS> struct Items {
    static constexpr int PACK = Pack<T>::SIZE;
    Pack<T> packs[ITEMS / PACK];

    __device__ T& operator[](int k) { return packs[k / PACK].at[k % PACK]; }

    // The block holds nothing past the pack in which the working set ends.
    // A 32-bit offset keeps the address short work, so that the load starts before the step's length is clipped.
    __device__ static Items of_row(const T* block, unsigned row_start, int size) {
        Items items = {};
#pragma unroll
        for (int k = 0; k < ITEMS; k += PACK) {
            const int place = threadIdx.x * ITEMS + k;
            if (place < size) items.packs[k / PACK] = *reinterpret_cast<const Pack<T>*>(block + (row_start + place));
        }
        return items;
    }
};

// Sets or clears the bit of `place`, if that is one of this thread's.
template <int ITEMS> __device__ inline void set_bit(unsigned& bits, int place, bool value) {
    const unsigned bit = unsigned(place) / ITEMS == threadIdx.x ? 1u << unsigned(place) % ITEMS : 0;
    bits = value ? bits | bit : bits & ~bit;
}

// A variable's box for this round. A finite one keeps infinities out of the step's arithmetic.
template <class T> struct Box {
    double beta, lower, upper;

    __device__ Box(const Wave& wave, int variable) : beta(wave.beta[variable]) {
        lower = fmax(wave.lower[variable], beta - Wide<T>::LARGEST);
        upper = fmin(wave.upper[variable], beta + Wide<T>::LARGEST);
    }

    __device__ Wide<T> least() const { return Wide<T>::of(lower - beta); }
    __device__ Wide<T> most() const { return Wide<T>::of(upper - beta); }

    // A move that reaches a bound lands exactly on it.
    __device__ double after(Wide<T> move) const {
        if (move.leading() == 0) return beta;
        if (!(least() < move)) return lower;
        return move < most() ? fmin(fmax(beta + move.value(), lower), upper) : upper;
    }
};

template <class T, int LARGEST_SET, int ITEMS>
__global__ void __launch_bounds__(LARGEST_SET / ITEMS)
    subsolve(Coverage covered, Wave wave, SubsolveRules rules, const T* blocks) {
    constexpr int THREADS = LARGEST_SET / ITEMS;
    using Own = Items<T, ITEMS>;
    using Contest = ArgMax<T, LARGEST_SET, THREADS / WARP>;
    __shared__ Wide<T> move[LARGEST_SET], least[LARGEST_SET], most[LARGEST_SET];  // from β as the round found it
    __shared__ Own all_gradients[THREADS], all_lengths[THREADS];
    __shared__ Contest top, partner;

    const int number = covered.problem(), size = wave.chosen_count[number];
    if (size == 0) return;
    const Problem problem(wave, number / int(wave.most_sets));
    const Status& status = problem.status();
    Set& set = wave.set[number];
    const int stride = int(wave.set_size), first = threadIdx.x * ITEMS;
    const int* chosen = wave.chosen + number * wave.set_size;
    const T* block = blocks + 1ull * unsigned(number) * unsigned(stride * stride);

    Own gradient = {}, diagonal = {};
    unsigned rises = 0, falls = 0, in_second_group = 0;  // a bit for each of this thread's places
#pragma unroll
    for (int k = 0; k < ITEMS; ++k) {
        const int place = first + k;
        if (place >= size) continue;
        const int variable = chosen[place], group = wave.group[variable];
        gradient[k] = T(wave.gradient[variable] - problem.middle(group));
        diagonal[k] = block[place * stride + place];
        const Box<T> box(wave, variable);
        move[place] = {}, least[place] = box.least(), most[place] = box.most();
        rises |= unsigned(most[place].leading() > 0) << k;
        falls |= unsigned(least[place].leading() < 0) << k;
        in_second_group |= unsigned(group) << k;
    }
    if (threadIdx.x < THREADS / WARP) top.of_warp[threadIdx.x] = partner.of_warp[threadIdx.x] = Contest::NOBODY;
    const int groups = __syncthreads_or(in_second_group != 0) ? 2 : 1;

    const double share = set.whole ? rules.whole_gap_share : rules.local_gap_share;
    const T stop = T(fmax(share * set.gap, rules.least_gap_share * status.goal));
    const T curvature_floor = T(rules.curvature_floor), tiny = T(rules.tiny);
    const float overshoot = set.whole ? 0.0f : float(rules.overshoot);  // A small problem keeps its exact steps.
    const int sets = problem.sets();
    const long long most_steps = (sets == 1 ? rules.steps_per_variable : rules.side_by_side_steps) * stride;
    const long long steps_left = status.step_limit - status.steps + sets - 1 - (number - problem.first_set());
    const int limit = int(max(0LL, min(most_steps * sets, steps_left))) / sets;

    int steps = 0, settled = 0, i = 0, j = 0;
    Wide<T> move_i = {}, move_j = {};
    for (int group = 0;; group = groups - 1 - group) {
        const unsigned members = group ? in_second_group : ~in_second_group;
        auto best = Contest::NOBODY;
#pragma unroll
        for (int k = 0; k < ITEMS; ++k)
            if (rises & members & 1u << k) best = Max()(best, Contest::key(ordered(gradient[k]), first + k));
        all_gradients[threadIdx.x] = gradient;
        top.enter(best);
        __syncthreads();

        // Nobody reads a move between the two barriers, so this is when the last step's result goes in.
        if (threadIdx.x == 0 && steps > 0 && settled == 0) move[i] = move_i, move[j] = move_j;
        if (steps == limit || settled == groups) break;

        const auto top_key = top.winner();
        i = top_key == Contest::NOBODY ? 0 : Contest::place(top_key);
        Own row_i = Own::of_row(block, i * stride, size), length;
        const T diagonal_i = block[unsigned(i * stride + i)], gradient_i = all_gradients[i / ITEMS][i % ITEMS];
        const T least_curvature = curvature_floor * max(diagonal_i, -diagonal_i) + tiny;
        const unsigned partners = top_key == Contest::NOBODY ? 0 : falls & members;
        bool unsettled = false;
        best = Contest::NOBODY;
#pragma unroll
        for (int k = 0; k < ITEMS; ++k) {
            const T excess = partners >> k & 1 ? gradient_i - gradient[k] : T(0);
            length[k] = quotient(excess, max(diagonal_i + diagonal[k] - 2 * row_i[k], least_curvature));
            if (excess > 0) best = Max()(best, Contest::key(bits_of(excess * length[k]), first + k));
            unsettled |= excess > stop;
        }
        all_lengths[threadIdx.x] = length;
        partner.enter(best);
        ++settled;
        if (!__syncthreads_or(unsettled)) continue;

        const auto partner_key = partner.winner();
        j = Contest::place(partner_key);
        Own row_j = Own::of_row(block, j * stride, size);
        const Wide<T> room_i = most[i] - move[i], room_j = move[j] - least[j];
        const T best_length = all_lengths[j / ITEMS][j % ITEMS];
        const T factor = relaxation(overshoot, number_of(partner_key), float(best_length), float(diagonal_i));
        const Wide<T> delta = lesser(Wide<T>{factor * best_length}, lesser(room_i, room_j));
        if (!(delta.leading() > 0)) continue;
        move_i = delta < room_i ? move[i] + delta : most[i];
        move_j = delta < room_j ? move[j] - delta : least[j];
        set_bit<ITEMS>(rises, i, move_i < most[i]);
        set_bit<ITEMS>(falls, i, least[i] < move_i);
        set_bit<ITEMS>(rises, j, move_j < most[j]);
        set_bit<ITEMS>(falls, j, least[j] < move_j);
#pragma unroll
        for (int k = 0; k < ITEMS; ++k) gradient[k] += delta.leading() * (row_j[k] - row_i[k]);
        ++steps, settled = 0;
    }
    __syncthreads();

    for (int place = threadIdx.x; place < size; place += blockDim.x) {
        const int variable = chosen[place];
        const double beta = Box<T>(wave, variable).after(move[place]), change = beta - wave.beta[variable];
        wave.beta[variable] = beta;
        wave.gradient[variable] -= wave.diagonal[variable] * change;
        wave.chosen_change[number * wave.set_size + place] = change;
    }
    if (threadIdx.x == 0) set.steps = steps;
}
