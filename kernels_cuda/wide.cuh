// A number of at least 48 bits that needs only T's arithmetic. A GeForce runs float64 at 1/64 of float32's rate.
#pragma once

template <class T> struct Wide;

template <> struct Wide<double> {
    static constexpr double LARGEST = 1e300;
    double high;

    __device__ static Wide of(double x) { return {x}; }
    __device__ double value() const { return high; }
    __device__ double leading() const { return high; }
    __device__ Wide operator+(Wide other) const { return {high + other.high}; }
    __device__ Wide operator-(Wide other) const { return {high - other.high}; }
    __device__ bool operator<(Wide other) const { return high < other.high; }
};

// The sum of two floats, the second of which holds what the first has rounded off (Dekker, 1971).
template <> struct alignas(8) Wide<float> {
    static constexpr double LARGEST = 1e36;
    float high, low;

    __device__ static Wide of(double x) { return {float(x), float(x - float(x))}; }
    __device__ double value() const { return double(high) + low; }
    __device__ float leading() const { return high; }

    __device__ Wide operator+(Wide other) const {
        const float sum = high + other.high, part = sum - high;
        const float rest = (high - (sum - part)) + (other.high - part) + (low + other.low);
        const float total = sum + rest;
        return {total, rest - (total - sum)};
    }
    __device__ Wide operator-(Wide other) const { return *this + Wide{-other.high, -other.low}; }
    __device__ bool operator<(Wide other) const { return (high < other.high) | ((high == other.high) & (low < other.low)); }
};

template <class T> __device__ inline Wide<T> lesser(Wide<T> a, Wide<T> b) { return b < a ? b : a; }

// Products and exp on pairs of floats, for the cards on which float64 is slow. With u = 2⁻²⁴, each is good to a few u².
// Values below 2⁻¹²⁶ flush to zero. The host keeps norms and γ within 10^±15, where that can't matter.
using FloatPair = Wide<float>;

// As FloatPair::of, to within 2u², but from x's bits: even a conversion runs at float64's rate.
__device__ inline FloatPair split(double x) {
    const unsigned upper = __double2hiint(x), lower = __double2loint(x);
    const int exponent = max(int(upper >> 20 & 0x7ff) - (1023 - 127), 0);  // At 0, the sums below flush it to zero.
    const unsigned unit = (upper & 0x80000000u) | exponent << 23;  // ±2 to x's exponent
    const float leading = __uint_as_float(unit | (upper & 0xfffff) << 3 | lower >> 29);
    const float rest = __uint_as_float(unit) * (float(int(lower & 0x1fffffff)) * 0x1p-52f);
    const float total = leading + rest;
    return {total, rest - (total - leading)};
}

// A pair in the eight bytes of a double, which is only to be moved and never computed with.
__device__ inline double packed(FloatPair x) { return __hiloint2double(__float_as_int(x.high), __float_as_int(x.low)); }
__device__ inline FloatPair unpacked(double x) {
    return {__int_as_float(__double2hiint(x)), __int_as_float(__double2loint(x))};
}

// __fmul_rn keeps the product from being fused into a later sum, which would spoil that sum's error term.
__device__ inline FloatPair times(FloatPair a, float b) {
    const float product = __fmul_rn(a.high, b);
    return {product, fmaf(a.low, b, fmaf(a.high, b, -product))};
}

__device__ inline FloatPair times(FloatPair a, FloatPair b) {
    const FloatPair product = times(a, b.high);
    return {product.high, fmaf(a.high, b.low, product.low)};
}

constexpr double LN_2 = 0.6931471805599453;
template <int K> constexpr double TAYLOR = TAYLOR<K - 1> * LN_2 / K;  // of 2ʳ
template <> constexpr double TAYLOR<0> = 1;

// Horner's rule for 2ʳ from its K-th term on, for |r| ≤ ½. Terms from the 7th on are so small that floats suffice.
template <int K> __device__ __forceinline__ FloatPair power_series(float r) {
    constexpr float HIGH = float(TAYLOR<K>), LOW = float(TAYLOR<K> - HIGH);
    if constexpr (K == 11) return {HIGH, 0.0f};
    else {
        const FloatPair later = power_series<K + 1>(r);
        const float sum = fmaf(later.high, r, HIGH);
        if constexpr (K >= 7) return {sum, 0.0f};
        // The sum is within a factor of two of HIGH, so their difference is exact.
        else return {sum, fmaf(later.low, r, fmaf(later.high, r, HIGH - sum) + LOW)};
    }
}

// 2ʸ for y ≤ 0, to within 2⁻⁴² in all; see `screening_error` in rounding.py.
__device__ inline double power_of_two(FloatPair y) {
    if (y.high < -100) y = {-100.0f, 0.0f};
    const float whole = rintf(y.high), scale = __int_as_float((int(whole) + 127) << 23);
    const FloatPair power = power_series<0>(y.high - whole);
    const float low = fmaf(power.high, y.low * float(LN_2), power.low);
    return FloatPair{power.high * scale, low * scale}.value();
}
