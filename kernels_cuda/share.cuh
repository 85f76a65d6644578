// The targets from which one working set is chosen: all of its problem's, or the two arcs that deal.cu gave it.
#pragma once
#include "wave.cuh"

constexpr int WORST_ONE_IN = 8;  // places of a set, that go to the worst of all even where selection samples

struct Share {
    const Problem problem;
    int first[2] = {0, 0}, length[2] = {0, 0};
    bool used, alone;

    __device__ Share(const Wave& wave, int set) : problem(wave, set / int(wave.most_sets)) {
        // A lone set writes its problem's status, so the unused ones must not read it.
        used = set - problem.first_set() < problem.sets() && problem.status().running;
        alone = problem.sets() == 1;
        if (alone) length[0] = problem.targets();
        if (alone || !used) return;
#pragma unroll
        for (int arc = 0; arc < 2; ++arc) first[arc] = wave.set[set].first[arc], length[arc] = wave.set[set].length[arc];
    }

    __device__ int targets() const { return length[0] + length[1]; }

    __device__ int target(int place) const {
        return problem.on_ring(place < length[0] ? first[0] + place : first[1] + place - length[0]);
    }

    // Selection may sample the targets; see SAMPLING in gpusvm/backends/rules.py. The first buckets then cover
    // all the targets, so that the worst are still found, and the others cover one target in every `stride`.
    __device__ int stride() const { return targets() >= 2 * WARP ? 1 << problem.status().thinning : 1; }

    __device__ int buckets() const {
        const int buckets = min(targets(), int(problem.wave.buckets));
        return stride() == 1 ? buckets : buckets / WARP * WARP;
    }

    __device__ int buckets_of_all() const {
        return stride() == 1 ? buckets() : ceil_div(buckets(), WORST_ONE_IN * WARP) * WARP;
    }

    // For an active variable. The targets rise, and unsigned differences follow them round the ring.
    __device__ bool holds(int variable) const {
        bool held = alone;
#pragma unroll
        for (int arc = 0; arc < 2; ++arc) {
            const int from = problem.on_ring(first[arc]), to = problem.on_ring(first[arc] + length[arc]);
            held |= unsigned(variable - from) < unsigned(to - from);
        }
        return held;
    }
};
