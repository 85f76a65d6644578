// Step 1a: cut each working set's share down to a few thousand candidates, using the whole device.
// Target t falls in bucket t mod buckets, and each bucket nominates its best variable for each end, the first on a
// tie. A block takes 32 buckets. share.cuh says how a sample changes that.
#include "collective.cuh"
#include "share.cuh"

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1) nominate(Coverage covered, Wave wave) {
    __shared__ double value_of[WARP][WARP];
    __shared__ int variable_of[WARP][WARP];
    const Share share(wave, covered.problem());
    if (!share.used || covered.block() * WARP >= share.buckets()) return;
    const int targets = share.targets(), bucket = covered.block() * WARP + lane();
    int first = bucket, step = share.buckets_of_all();  // The bucket's targets.
    if (share.stride() > 1 && bucket >= step) {
        first = (bucket - step) * share.stride() + int(share.problem.status().steps % share.stride());
        step = (share.buckets() - step) * share.stride();
    }

    Reach reach = Reach::nothing();
    int best[ENDS] = {NONE, NONE, NONE, NONE};
    for (long long place = first + 1LL * warp() * step; place < targets; place += 1LL * warps() * step)
        share.problem.each_in_run(share.target(int(place)), [&](int variable) {
            const Reach before = reach;
            reach.include(wave.ends_of(variable), wave.gradient[variable], 0.0);
#pragma unroll
            for (int end = 0; end < ENDS; ++end)
                if (reach.of[end] > before.of[end]) best[end] = variable;
        });

#pragma unroll
    for (int end = 0; end < ENDS; ++end) {
        value_of[warp()][lane()] = reach.of[end];
        variable_of[warp()][lane()] = best[end];
        __syncthreads();
        if (warp() == 0) {
            double value = reach.of[end];
            int variable = best[end];
            for (int other = 1; other < warps(); ++other) {
                const double rival_value = value_of[other][lane()];
                const int rival = variable_of[other][lane()];
                if (rival_value > value || (rival_value == value && rival < variable))
                    value = rival_value, variable = rival;
            }
            const long long place = (1LL * covered.problem() * ENDS + end) * wave.buckets + bucket;
            wave.nominee[place] = variable;
            wave.nominee_value[place] = value;
        }
        __syncthreads();
    }
}
