// A square tile of kernel values K(source, target), held in the registers of 16 × 16 threads.
#pragma once
#include "collective.cuh"
#include "function.cuh"
#include "pair.cuh"
#include "postings.cuh"
#include "wide.cuh"

constexpr int TILE_LANES = 16;
constexpr int TILE_THREADS = TILE_LANES * TILE_LANES;
enum Side { SOURCE, TARGET };

// A warp spans 4 source lanes and 8 target lanes. Bit 0 of a thread's number goes to one side and bit 1 to the other,
// because shared memory serves 16-byte loads twice as fast when such neighbours ask for the same address.
constexpr int LOW_SOURCE_BIT = 2, HIGH_SOURCE_BIT = 16, SOURCE_LANES_IN_WARP = 4;
__device__ inline int source_lane() { return (threadIdx.x >> 1 & 1) | (threadIdx.x >> 3 & 2) | (threadIdx.x >> 4 & 12); }
__device__ inline int target_lane() { return (threadIdx.x & 1) | (threadIdx.x >> 1 & 6) | (threadIdx.x >> 2 & 8); }

// The blocks that must fit a multiprocessor. From sm_100 on, ptxas spills the inner loop of an 8 × 8 tile if it is held
// to the 128 registers that two blocks allow.
#if __CUDA_ARCH__ >= 1000
template <int PER, int WANTED> constexpr int RESIDENT_BLOCKS = PER == 8 ? 1 : WANTED;
#else
template <int PER, int WANTED> constexpr int RESIDENT_BLOCKS = WANTED;
#endif

// Which sources and targets a block takes, among so many parts of each. Blocks start in order, and those that run
// together should share their rows in the L2 cache. So the sources vary fastest, a group of them at a time, and wide
// targets come from memory once for each group.
struct Placing {
    static constexpr int GROUP = 8;
    int source, target;

    __device__ Placing(int block, int source_parts, int target_parts) {
        const int first = block / target_parts / GROUP * GROUP, size = min(GROUP, source_parts - first);
        const int within = block - first * target_parts;
        source = first + within % size, target = within / size;
    }
};

constexpr int BLOCK_COLUMNS = 32;  // that the Blocked layout sums on their own; as in tuning.py

__device__ constexpr bool is_dense(Dense) { return true; }
__device__ constexpr bool is_dense(Sparse) { return false; }
__device__ constexpr bool is_dense(Summed) { return false; }

template <class Layout> constexpr bool IS_GENERAL = false;
template <> constexpr bool IS_GENERAL<GeneralDense> = true;
template <> constexpr bool IS_GENERAL<GeneralSparse> = true;

// The shared memory through which a layout's rows pass on their way into dot products.
template <class T, class Layout, int SIDE, int DEPTH> struct Workspace {
    // [buffer][side][column][rows]. The spare pack spreads the transposing stores over all banks.
    Pack<T> slice[2][2][DEPTH][SIDE / Pack<T>::SIZE + 1];
};
template <class T, int SIDE, int DEPTH> struct Workspace<T, Sparse, SIDE, DEPTH> : Postings<T, SIDE, TILE_THREADS> {};
template <class T, int SIDE, int DEPTH> struct Workspace<T, GeneralSparse, SIDE, DEPTH> : Postings<T, SIDE, TILE_THREADS> {};
template <class T, int SIDE, int DEPTH> struct Workspace<T, Precomputed, SIDE, DEPTH> {};
template <class T, int SIDE, int DEPTH> struct Workspace<T, Summed, SIDE, DEPTH> {};

// Each thread holds PER × PER values. Dense rows pass through shared memory in slices of DEPTH columns.
template <class T, class Layout, int PER, int DEPTH> struct Tile {
    static constexpr int PACK = Pack<T>::SIZE;
    static constexpr int SIDE = TILE_LANES * PER;
    static_assert(PER % PACK == 0 && PER * PER <= 64, "whole packs, and one mask bit a value");

    struct Shared {
        Workspace<T, Layout, SIDE, DEPTH> work;
        T norm[2][SIDE];
        int row[2][SIDE];
    };

    // Those of a thread's rows, in pairs of floats.
    struct Norms {
        FloatPair source[PER], target[PER];

        __device__ __forceinline__ Norms(const Shared& shared) {
#pragma unroll
            for (int k = 0; k < PER; ++k) {
                source[k] = split(source_norm(shared, k));
                target[k] = split(target_norm(shared, k));
            }
        }
    };

    T value[PER][PER];  // [source][target]

    // Where a lane's k-th source or target sits in the tile. Neighbouring lanes hold neighbouring packs.
    __device__ static int place(int lane, int k) { return (k / PACK * TILE_LANES + lane) * PACK + k % PACK; }

    // Notes one side's rows; a barrier must follow. Past the end of the list its last row repeats.
    __device__ static void stage(Shared& shared, Side side, const Rows<T>& rows, const List& list, int first) {
        if (threadIdx.x < SIDE) stage_row(shared, side, rows, list.row(min(first + int(threadIdx.x), list.count - 1)));
    }

    // For each of the first SIDE threads.
    __device__ static void stage_row(Shared& shared, Side side, const Rows<T>& rows, int row) {
        shared.row[side][threadIdx.x] = row;
        if (rows.norms) shared.norm[side][threadIdx.x] = rows.norms[row];
    }

    template <class Computed>
    __device__ __forceinline__ void compute(Computed layout, Shared& shared, const Rows<T>& sources,
                                            const Rows<T>& targets, const KernelParameters<T>& function) {
        each([](T& x, int, int) { x = 0; });
        if constexpr (IS_GENERAL<Layout>) {
            if (function.term == OVERLAP) column_sums<OVERLAP>(layout, shared, sources, targets);
            else if (function.term == HARMONIC) column_sums<HARMONIC>(layout, shared, sources, targets);
            else column_sums<PRODUCT>(layout, shared, sources, targets);
            apply_general_form(shared, function);
        } else {
            column_sums<PRODUCT>(layout, shared, sources, targets);
            apply_form(shared, sources, targets, function);
        }
    }

    // A sum starts at an offset so large that each step moves it by an exact float. What a step loses is then known,
    // and goes into a second sum. `paired_share` in screening.py has the bound.
    __device__ __forceinline__ void compute(Paired, Shared& shared, const Rows<T>& sources, const Rows<T>& targets,
                                            const KernelParameters<T>& function) {
        const Norms norms(shared);
        const auto offset = [&](int s, int t) { return __fmul_rn(1.0625f, norms.source[s].high + norms.target[t].high); };
        FloatPair sum[PER][PER];
        each([&](T&, int s, int t) { sum[s][t] = {offset(s, t), 0.0f}; });
        const auto add = [&](T source, T target, int s, int t) {
            const FloatPair a = unpacked(source), b = unpacked(target);
            const float moved = fmaf(a.high, b.high, sum[s][t].high);
            const float lost = fmaf(a.high, b.high, sum[s][t].high - moved);
            sum[s][t] = {moved, sum[s][t].low + fmaf(a.low, b.high, fmaf(a.high, b.low, lost))};
        };
        const auto carry = [&](int) {  // keeps the second sum small, and with it its own roundings
            each([&](T&, int s, int t) {
                const float moved = sum[s][t].high + sum[s][t].low;
                sum[s][t] = {moved, sum[s][t].low - (moved - sum[s][t].high)};
            });
        };
        each_column<2>(shared, sources, targets, [](T x) { return packed(split(x)); }, add, carry);
        apply_form_to_pairs(shared, sources, targets, function, [&](int s, int t) {
            return FloatPair{sum[s][t].high - offset(s, t), sum[s][t].low};
        });
    }

    // Support vectors of a precomputed kernel have no values: they are columns of the targets.
    __device__ __forceinline__ void compute(Precomputed, Shared& shared, const Rows<T>& sources, const Rows<T>& targets,
                                            const KernelParameters<T>&) {
        long long down[PER], across[PER];
#pragma unroll
        for (int k = 0; k < PER; ++k) {
            down[k] = sources.place(source_row(shared, k)) * (sources.values ? sources.width : 1);
            across[k] = targets.place(target_row(shared, k)) * (sources.values ? 1 : targets.width);
        }
        const T* matrix = sources.values ? sources.values : targets.values;
        each([&](T& x, int s, int t) { x = matrix[down[s] + across[t]]; });
    }

    __device__ static T source_norm(const Shared& shared, int s) { return shared.norm[SOURCE][place(source_lane(), s)]; }
    __device__ static T target_norm(const Shared& shared, int t) { return shared.norm[TARGET][place(target_lane(), t)]; }
    __device__ static int source_row(const Shared& shared, int s) { return shared.row[SOURCE][place(source_lane(), s)]; }
    __device__ static int target_row(const Shared& shared, int t) { return shared.row[TARGET][place(target_lane(), t)]; }

    template <class Visit> __device__ __forceinline__ void each(Visit visit) {
#pragma unroll
        for (int s = 0; s < PER; ++s)
#pragma unroll
            for (int t = 0; t < PER; ++t) visit(value[s][t], s, t);
    }

    // Registers can't be indexed at run time, so every one of them is asked whether it is meant.
    __device__ __forceinline__ void set(int index, T result) {
        each([=](T& x, int s, int t) { x = s * PER + t == index ? result : x; });
    }

    __device__ __forceinline__ void apply_form(Shared& shared, const Rows<T>& sources, const Rows<T>& targets,
                                               const KernelParameters<T>& function) {
        const T gamma = function.gamma, coef0 = function.coef0;
        if (function.form == DECAY || function.form == ROOT_DECAY) {
            squared_distances(shared, sources, targets, function);
            if (function.form == ROOT_DECAY) each([](T& x, int, int) { x = square_root(x); });
            each([=](T& x, int, int) { x = decay(gamma, x); });
        } else if (function.form == TANH) {
            each([=](T& x, int, int) { x = hyperbolic_tangent(gamma * x + coef0); });
        } else if (function.form == POWER) {
            each([=](T& x, int, int) { x = gamma * x + coef0; });
#pragma unroll
            for (int s = 0; s < PER; ++s) raise_to(function.degree, value[s]);
        } else if (function.form != SUM) {  // A form without a branch must not pass for another.
            each([](T& x, int, int) { x = T(not_a_number()); });
        }
    }

    // sum_of(s, t) gives a·b as a pair of floats. The RBF kernel goes on in pairs, unless near pairs need repair.
    template <class SumOf>
    __device__ __forceinline__ void apply_form_to_pairs(Shared& shared, const Rows<T>& sources, const Rows<T>& targets,
                                                        const KernelParameters<T>& function, SumOf sum_of) {
        if (function.form != DECAY || __double2hiint(function.near_pair_share) != 0) {
            each([&](T& x, int s, int t) { x = sum_of(s, t).value(); });
            return apply_form(shared, sources, targets, function);
        }
        const FloatPair rate = split(function.gamma * (-1 / LN_2));
        const Norms norms(shared);
        each([&](T& x, int s, int t) {
            const FloatPair sum = sum_of(s, t);
            const FloatPair distance = norms.source[s] + norms.target[t] - FloatPair{2 * sum.high, 2 * sum.low};
            x = power_of_two(distance.high > 0 ? times(rate, distance) : FloatPair{0.0f, 0.0f});
        });
    }

  private:
    __device__ __forceinline__ void apply_general_form(const Shared& shared, const KernelParameters<T>& function) {
        const auto with_norms = [&](auto form) {
            each([&](T& x, int s, int t) {
                x = form(x, source_norm(shared, s), target_norm(shared, t));
            });
        };
        const T gamma = function.gamma;
        if (function.form == DECAY) with_norms([=](T x, T a, T b) { return decay(gamma, max(a + b - 2 * x, T(0))); });
        else if (function.form == SHARE) with_norms([](T x, T a, T b) { return ratio(x, a + b - x, T(1)); });
        else if (function.form == ANGLE)
            with_norms([](T x, T a, T b) { return ratio(x, square_root(a) * square_root(b), T(0)); });
        else if (function.form != SUM) each([](T& x, int, int) { x = T(not_a_number()); });
    }

    template <int TERM>
    __device__ __forceinline__ void column_sums(Dense, Shared& shared, const Rows<T>& sources, const Rows<T>& targets) {
        add_terms<TERM>(shared, sources, targets, [](int) {});
    }

    template <int TERM>
    __device__ __forceinline__ void column_sums(Blocked, Shared& shared, const Rows<T>& sources, const Rows<T>& targets) {
        T total[PER][PER] = {};
        add_terms<TERM>(shared, sources, targets, [&](int slices_left) {
            if (slices_left % (BLOCK_COLUMNS / DEPTH) == 0) each([&](T& x, int s, int t) { total[s][t] += x, x = 0; });
        });
        each([&](T& x, int s, int t) { x = total[s][t]; });
    }

    template <int TERM, class AfterSlice>
    __device__ __forceinline__ void add_terms(Shared& shared, const Rows<T>& sources, const Rows<T>& targets,
                                              AfterSlice after_slice) {
        constexpr int UNROLLED = TERM == PRODUCT ? DEPTH : 1;  // Many longer terms at once would spill.
        const auto add = [&](T a, T b, int s, int t) { value[s][t] += term_of<TERM>(a, b); };
        each_column<UNROLLED>(shared, sources, targets, [](T x) { return x; }, add, after_slice);
    }

    // Calls add(a, b, s, t) for each column of each pair of rows, whose values have been through `staged`.
    template <int UNROLLED, class Staged, class Add, class AfterSlice>
    __device__ __forceinline__ void each_column(Shared& shared, const Rows<T>& sources, const Rows<T>& targets,
                                                Staged staged, Add add, AfterSlice after_slice) {
        constexpr int PACKS_ACROSS = DEPTH / PACK;
        constexpr int LOADERS = SIDE * PACKS_ACROSS < TILE_THREADS ? SIDE * PACKS_ACROSS : TILE_THREADS;
        constexpr int ROWS_A_LOAD = LOADERS / PACKS_ACROSS, LOADS = SIDE / ROWS_A_LOAD;
        static_assert(DEPTH % PACK == 0 && SIDE % ROWS_A_LOAD == 0, "the threads share a slice's loads evenly");
        const int pack = threadIdx.x % PACKS_ACROSS, first_row = threadIdx.x % LOADERS / PACKS_ACROSS;
        const bool loads = LOADERS == TILE_THREADS || threadIdx.x < LOADERS;  // A small tile has threads to spare.
        const Pack<T>* from[2][LOADS];
        Pack<T> fetched[2][LOADS];
#pragma unroll
        for (int side = 0; side < 2; ++side)
#pragma unroll
            for (int load = 0; load < LOADS; ++load) {
                const Rows<T>& rows = side == SOURCE ? sources : targets;
                const T* row = rows.values + shared.row[side][first_row + load * ROWS_A_LOAD] * rows.width;
                from[side][load] = reinterpret_cast<const Pack<T>*>(row) + pack;
                fetched[side][load] = *from[side][load];
            }
        // The next slice travels from global memory while this one is multiplied. Two buffers: one barrier a slice.
#pragma unroll 1
        for (int left = int(sources.width) / DEPTH - 1; left >= 0; --left) {
            auto& slice = shared.work.slice[left & 1];
#pragma unroll
            for (int side = 0; side < 2; ++side)
#pragma unroll
                for (int load = 0; load < LOADS; ++load) {
                    if (!loads) continue;
                    const int row = first_row + load * ROWS_A_LOAD;
#pragma unroll
                    for (int k = 0; k < PACK; ++k)
                        slice[side][pack * PACK + k][row / PACK].at[row % PACK] = staged(fetched[side][load].at[k]);
                    from[side][load] += PACKS_ACROSS;
                    if (left > 0) fetched[side][load] = *from[side][load];
                }
            __syncthreads();
#pragma unroll UNROLLED
            for (int column = 0; column < DEPTH; ++column) {
                Pack<T> a[PER / PACK], b[PER / PACK];
#pragma unroll
                for (int k = 0; k < PER / PACK; ++k) {
                    a[k] = slice[SOURCE][column][k * TILE_LANES + source_lane()];
                    b[k] = slice[TARGET][column][k * TILE_LANES + target_lane()];
                }
                each([&](T&, int s, int t) { add(a[s / PACK].at[s % PACK], b[t / PACK].at[t % PACK], s, t); });
            }
            after_slice(left);
        }
    }

    template <int TERM>
    __device__ __forceinline__ void column_sums(Sparse, Shared& shared, const Rows<T>& sources, const Rows<T>& targets) {
        constexpr int STRIP = Postings<T, SIDE, TILE_THREADS>::STRIP;
#pragma unroll 1
        for (int first = 0; first < SIDE; first += STRIP) {
            shared.work.template multiply<TERM>(sources, shared.row[SOURCE] + first, targets, shared.row[TARGET]);
            each([&](T& x, int s, int t) {
                const unsigned source = place(source_lane(), s) - first;
                if (source < STRIP) x = shared.work.dot[source][place(target_lane(), t)];
            });
        }
    }

    // Whatever their term: the forms that have a parameter need only the sum and the norms.
    template <int TERM>
    __device__ __forceinline__ void column_sums(Summed, Shared& shared, const Rows<T>& sources, const Rows<T>&) {
        each([&](T& x, int s, int t) {
            x = T(sources.sums[source_row(shared, s) * sources.stride + target_row(shared, t)]);
        });
    }

    // All of a thread's ‖a − b‖² from direct differences, at 2·PER loads a column. Pair by pair it is 2 for each.
    __device__ __forceinline__ void direct_distances(const Shared& shared, const Rows<T>& sources, const Rows<T>& targets) {
        each([](T& x, int, int) { x = 0; });
#pragma unroll 1
        for (int column = 0; column < int(sources.width); ++column) {
            T a[PER], b[PER];
#pragma unroll
            for (int k = 0; k < PER; ++k) {
                a[k] = sources.values[source_row(shared, k) * sources.width + column];
                b[k] = targets.values[target_row(shared, k) * targets.width + column];
            }
            each([&](T& x, int s, int t) { x += (a[s] - b[t]) * (a[s] - b[t]); });
        }
    }

    // From a·b to ‖a − b‖² = ‖a‖² + ‖b‖² − 2a·b.
    __device__ __forceinline__ void squared_distances(Shared& shared, const Rows<T>& sources, const Rows<T>& targets,
                                                      const KernelParameters<T>& function) {
        const T near_pair_share = function.near_pair_share;
        const auto norms = [&](int s, int t) { return source_norm(shared, s) + target_norm(shared, t); };
        if (near_pair_share == 0) {
            each([&](T& x, int s, int t) { x = max(norms(s, t) - 2 * x, T(0)); });
            return;
        }
        unsigned long long near = 0;
        each([&](T& x, int s, int t) {
            x = norms(s, t) - 2 * x;
            if (!(x >= near_pair_share * norms(s, t))) near |= 1ull << (s * PER + t);
        });
        // Duplicates make most pairs near. Float32's bound covers direct differences of far pairs only under the root.
        const bool may_redo = sizeof(T) == 8 || function.form == ROOT_DECAY;
        if (is_dense(Layout()) && may_redo && __any_sync(ALL_LANES, __popcll(near) > PER))
            return direct_distances(shared, sources, targets);
        for (; near; near &= near - 1) {
            const int index = __ffsll(near) - 1;
            const int source = source_row(shared, index / PER), target = target_row(shared, index % PER);
            set(index, squared_distance(Layout(), sources, source, targets, target));
        }
    }
};
