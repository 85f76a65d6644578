// Sets which problems run, and when they stop. A thread takes a problem.
#include "wave.cuh"

extern "C" __global__ void resume(Wave wave, int problems, const signed char* which, const double* goal,
                                  const long long* step_limit) {
    const int problem = blockIdx.x * blockDim.x + threadIdx.x;
    if (problem >= problems) return;
    Status& status = wave.status[problem];
    status.running = which[problem];
    status.goal = goal[problem];
    status.step_limit = step_limit[problem];
    wave.source_count[problem] = status.sets = 0;
}
