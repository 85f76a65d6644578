// As in gpusvm/backends/rounding.py.
#pragma once
#include "function.cuh"

// A term c·K(a, b) of a sum is off by at most |c|·(of(A) + of(B)), where A and B are the rows' norms.
struct ErrorBound {
    double constant, per_norm;
    int power;

    __device__ double of(double norm) const {
        double error[1] = {constant + per_norm * norm};
        raise_to(power, error);
        return error[0];
    }
};
