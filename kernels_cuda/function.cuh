// The kernel functions of gpusvm/backends/kernel.py. Their error bound allows exp and tanh 4 roundoffs of 1: 2 for their
// 2 ulp, and under 2 for exp's argument x, whose 5 roundings each move the value by x·exp(−x) ≤ 0.37.
#pragma once

enum Form { SUM, POWER, DECAY, TANH, ROOT_DECAY, GIVEN, SHARE, ANGLE };
enum Term { PRODUCT, OVERLAP, HARMONIC };

template <class T> struct KernelParameters {
    T gamma;
    T coef0;
    T near_pair_share;
    int form;
    int degree;
    int term;
};

// exp(−γx). In float32 it is a product and one hardware instruction, good to 2 ulp.
__device__ inline float decay(float gamma, float x) { return exp2f(-1.4426950408889634f * gamma * x); }
__device__ inline double decay(double gamma, double x) { return exp(-gamma * x); }

__device__ inline float hyperbolic_tangent(float x) { return tanhf(x); }
__device__ inline double hyperbolic_tangent(double x) { return tanh(x); }

__device__ inline float square_root(float x) { return sqrtf(x); }
__device__ inline double square_root(double x) { return sqrt(x); }

// a/b where b > 0. In float32 it is good to 2 ulp.
__device__ inline float ratio(float a, float b, float otherwise) { return b > 0 ? __fdividef(a, b) : otherwise; }
__device__ inline double ratio(double a, double b, double otherwise) { return b > 0 ? a / b : otherwise; }

template <int TERM, class T> __device__ inline T term_of(T a, T b) {
    if constexpr (TERM == OVERLAP) return max(max(min(a, b), -max(a, b)), T(0));
    else if constexpr (TERM == HARMONIC) return a * ratio(b + b, a + b, T(0));
    else return a * b;
}

// Each value to the power `degree`, by repeated squaring.
template <class T, int N> __device__ inline void raise_to(int degree, T (&value)[N]) {
    T power[N];
#pragma unroll
    for (int k = 0; k < N; ++k) {
        power[k] = value[k];
        value[k] = degree & 1 ? value[k] : T(1);
    }
#pragma unroll 1
    while (degree >>= 1) {
#pragma unroll
        for (int k = 0; k < N; ++k) {
            power[k] *= power[k];
            if (degree & 1) value[k] *= power[k];
        }
    }
}

// As in gpusvm/backends/rounding.py.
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
