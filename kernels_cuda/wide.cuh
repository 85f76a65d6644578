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
