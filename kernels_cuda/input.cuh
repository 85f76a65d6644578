// Reading the caller's values.
#pragma once

// CuPy compiles with -ftz=true, under which converting a subnormal float gives 0. Its bits count multiples of 2⁻¹⁴⁹.
__device__ inline double exactly(float x) {
    const unsigned bits = __float_as_uint(x), size = bits & 0x7fffffff;
    if (size == 0 || size >= 0x800000) return x;
    return (bits == size ? 0x1p-149 : -0x1p-149) * size;
}

__device__ inline double exactly(double x) { return x; }
