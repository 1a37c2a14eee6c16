// Special functions and norms. Each is worked out in double precision.

extern "C" {
#pragma GCC visibility push(default)
double j0(double) noexcept, j1(double) noexcept, jn(int, double) noexcept;
double y0(double) noexcept, y1(double) noexcept, yn(int, double) noexcept;
#pragma GCC visibility pop
}

namespace streamsched {

constexpr double root_pi = 1.77245385090551602730, root_two = 1.41421356237309504880;

static inline double scaled_erfc(double x) {
    if (x < 25) return exp(x * x) * (1 + fma(x, x, -rounded(x * x)) * (x > -27)) * erfc(x);
    double sum = 1, term = 1;
    for (int k = 1; k < 10; ++k) sum += term *= (0.5 - k) / (x * x);
    return sum / root_pi / x;
}

// Newton's method on the logarithm, which is nearly a parabola. For 0 < y <= 0.5.
static inline double inverse_erfc_tail(double y) {
    double x = sqrt(-log(y));
    for (int i = 0; i < 7; ++i) {
        double scaled = scaled_erfc(x);
        x += (log(scaled) - x * x - log(y)) * scaled * root_pi / 2;
    }
    return x;
}

// For |y| <= 0.5.
static inline double inverse_erf_middle(double y) {
    double x = y * root_pi / 2;
    for (int i = 0; i < 5; ++i) x -= (erf(x) - y) * exp(x * x) * root_pi / 2;
    return x;
}

static inline double inverse_erfc(double y) {
    if (y > 1) return -inverse_erfc(2 - y);
    return y > 0.5 ? inverse_erf_middle(1 - y) : y == 0 ? __builtin_inf() : inverse_erfc_tail(y);
}

static inline double inverse_erf(double y) {
    return fabs(y) <= 0.5 ? inverse_erf_middle(y) : copysign(inverse_erfc(1 - fabs(y)), y);
}

// The power series has no negative term, so it loses nothing, and soon overflows or ends.
static inline double modified_bessel(int order, double x) {
    double term = order ? x / 2 : 1, sum = term;
    for (int k = 1; fabs(term) > 1e-17 * fabs(sum); ++k)
        sum += term *= x * x / (4.0 * k * (k + order));
    return x != x ? x : sum;
}

template <class T> static inline double length(int count, const T* values) {
    double total = 0;
    for (int i = 0; i < count; ++i) total = hypot(total, double(values[i]));
    return total;
}

}  // namespace streamsched

STREAMSCHED_DERIVED(erfcx, streamsched::scaled_erfc(x))
STREAMSCHED_DERIVED(erfinv, streamsched::inverse_erf(x))
STREAMSCHED_DERIVED(erfcinv, streamsched::inverse_erfc(x))
STREAMSCHED_DERIVED(normcdfinv, -streamsched::root_two* streamsched::inverse_erfc(2.0 * x))
STREAMSCHED_DERIVED(cyl_bessel_i0, streamsched::modified_bessel(0, x))
STREAMSCHED_DERIVED(cyl_bessel_i1, streamsched::modified_bessel(1, x))

#define STREAMSCHED_BESSEL(kind)                                                                   \
    STREAMSCHED_INLINE float kind##0f(float x) { return kind##0(x); }                              \
    STREAMSCHED_INLINE float kind##1f(float x) { return kind##1(x); }                              \
    STREAMSCHED_INLINE float kind##nf(int n, float x) { return kind##n(n, x); }                    \
    STREAMSCHED_INLINE float kind##0(float x) { return kind##0f(x); }                              \
    STREAMSCHED_INLINE float kind##1(float x) { return kind##1f(x); }                              \
    STREAMSCHED_INLINE float kind##n(int n, float x) { return kind##nf(n, x); }

STREAMSCHED_BESSEL(j)
STREAMSCHED_BESSEL(y)

#define STREAMSCHED_NORMS(T, s)                                                                    \
    STREAMSCHED_INLINE T norm##s(int n, const T* x) { return streamsched::length(n, x); }          \
    STREAMSCHED_INLINE T rnorm##s(int n, const T* x) { return 1 / streamsched::length(n, x); }     \
    STREAMSCHED_INLINE T norm4d##s(T x, T y, T z, T w) {                                           \
        return hypot(hypot(double(x), y), hypot(double(z), w));                                    \
    }                                                                                              \
    STREAMSCHED_INLINE T rnorm4d##s(T x, T y, T z, T w) { return 1 / norm4d(x, y, z, w); }         \
    STREAMSCHED_INLINE T norm3d##s(T x, T y, T z) { return norm4d(x, y, z, 0); }                   \
    STREAMSCHED_INLINE T rnorm3d##s(T x, T y, T z) { return rnorm4d(x, y, z, 0); }                 \
    STREAMSCHED_INLINE T scalbln##s(T x, long n) { return __builtin_scalbln##s(x, n); }

STREAMSCHED_NORMS(double, )
STREAMSCHED_NORMS(float, f)

#define STREAMSCHED_CLASSES(T, s)                                                                  \
    STREAMSCHED_INLINE int __isnan##s(T x) { return isnan(x); }                                    \
    STREAMSCHED_INLINE int __isinf##s(T x) { return isinf(x); }                                    \
    STREAMSCHED_INLINE int __finite##s(T x) { return isfinite(x); }                                \
    STREAMSCHED_INLINE int __signbit##s(T x) { return signbit(x); }

STREAMSCHED_CLASSES(double, )
STREAMSCHED_CLASSES(float, f)
