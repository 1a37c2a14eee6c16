// The math library.

namespace streamsched {

template <class T> inline constexpr bool is_number = !__is_class(T) && !__is_union(T);
template <bool, class T> struct Enable {};
template <class T> struct Enable<true, T> { using type = T; };
// Integers are computed in double precision, unless they are beside a float.
template <class... T> using Promoted = typename Enable<(is_number<T> && ...), double>::type;
template <class T, class U, class = Promoted<T, U>> float common(float);
template <class T, class U, class V, class = Promoted<T, U>> double common(V);
template <class T, class U> using Common = decltype(common<T, U>(T() + U()));

}  // namespace streamsched

// Each defines `namef`, and `name` for every type, from an expression in x (and y) of type T.
#define STREAMSCHED_UNARY(name, single, twice)                                 \
    STREAMSCHED_INLINE float name##f(float x) { return single; }               \
    STREAMSCHED_INLINE float name(float x) { return single; }                  \
    STREAMSCHED_INLINE double name(double x) { return twice; }                 \
    template <class T> STREAMSCHED_INLINE streamsched::Promoted<T> name(T x) { \
        return name(double(x));                                                \
    }
#define STREAMSCHED_BINARY(name, single, twice)                           \
    STREAMSCHED_INLINE float name##f(float x, float y) { return single; } \
    STREAMSCHED_INLINE float name(float x, float y) { return single; }    \
    STREAMSCHED_INLINE double name(double x, double y) { return twice; }  \
    template <class T, class U, class C = streamsched::Common<T, U>>      \
    STREAMSCHED_INLINE C name(T x, U y) {                                 \
        return name(C(x), C(y));                                          \
    }
#define STREAMSCHED_LIBM1(name) STREAMSCHED_UNARY(name, __builtin_##name##f(x), __builtin_##name(x))
#define STREAMSCHED_LIBM2(name) \
    STREAMSCHED_BINARY(name, __builtin_##name##f(x, y), __builtin_##name(x, y))

STREAMSCHED_LIBM1(sin) STREAMSCHED_LIBM1(cos) STREAMSCHED_LIBM1(tan) STREAMSCHED_LIBM1(asin)
STREAMSCHED_LIBM1(acos) STREAMSCHED_LIBM1(atan) STREAMSCHED_LIBM1(sinh) STREAMSCHED_LIBM1(cosh)
STREAMSCHED_LIBM1(tanh) STREAMSCHED_LIBM1(asinh) STREAMSCHED_LIBM1(acosh) STREAMSCHED_LIBM1(atanh)
STREAMSCHED_LIBM1(exp) STREAMSCHED_LIBM1(exp2) STREAMSCHED_LIBM1(expm1) STREAMSCHED_LIBM1(log)
STREAMSCHED_LIBM1(log2) STREAMSCHED_LIBM1(log10) STREAMSCHED_LIBM1(log1p) STREAMSCHED_LIBM1(logb)
STREAMSCHED_LIBM1(sqrt) STREAMSCHED_LIBM1(cbrt) STREAMSCHED_LIBM1(erf) STREAMSCHED_LIBM1(erfc)
STREAMSCHED_LIBM1(tgamma) STREAMSCHED_LIBM1(lgamma) STREAMSCHED_LIBM1(fabs) STREAMSCHED_LIBM1(floor)
STREAMSCHED_LIBM1(ceil) STREAMSCHED_LIBM1(trunc) STREAMSCHED_LIBM1(round) STREAMSCHED_LIBM1(rint)
STREAMSCHED_LIBM1(nearbyint)
STREAMSCHED_LIBM2(pow) STREAMSCHED_LIBM2(atan2) STREAMSCHED_LIBM2(hypot) STREAMSCHED_LIBM2(fmod)
STREAMSCHED_LIBM2(remainder) STREAMSCHED_LIBM2(fdim) STREAMSCHED_LIBM2(copysign)
STREAMSCHED_LIBM2(nextafter)

// Written out, because the library's are calls that stop a loop from being vectorised.
STREAMSCHED_BINARY(fmin, x < y || y != y ? x : y, x < y || y != y ? x : y)
STREAMSCHED_BINARY(fmax, x > y || y != y ? x : y, x > y || y != y ? x : y)

namespace streamsched {

// The argument is reduced exactly, so that whole and half turns give exact results.
static inline double sine_of_half_turns(double x) {
    x = __builtin_remainder(x, 2);
    if (fabs(x) > 0.5) x = copysign(1.0, x) - x;
    return sin(3.14159265358979323846 * x);
}
static inline double cosine_of_half_turns(double x) {
    return sine_of_half_turns(0.5 - fabs(__builtin_remainder(x, 2)));
}

}  // namespace streamsched

#define STREAMSCHED_DERIVED(name, value) STREAMSCHED_UNARY(name, value, value)
STREAMSCHED_DERIVED(rsqrt, 1 / sqrt(x))
STREAMSCHED_DERIVED(rcbrt, 1 / cbrt(x))
STREAMSCHED_DERIVED(exp10, pow(decltype(x)(10), x))
STREAMSCHED_DERIVED(sinpi, streamsched::sine_of_half_turns(x))
STREAMSCHED_DERIVED(cospi, streamsched::cosine_of_half_turns(x))
STREAMSCHED_DERIVED(normcdf, 0.5 * erfc(-0.70710678118654752440 * x))
STREAMSCHED_BINARY(rhypot, 1 / hypot(x, y), 1 / hypot(x, y))

// `s` is the suffix of the name, and `b` that of the compiler's built-in.
#define STREAMSCHED_MIXED(T, s, b)                                                            \
    STREAMSCHED_INLINE T fma##s(T x, T y, T z) { return __builtin_fma##b(x, y, z); }          \
    STREAMSCHED_INLINE T ldexp##s(T x, int n) { return __builtin_ldexp##b(x, n); }            \
    STREAMSCHED_INLINE T scalbn##s(T x, int n) { return __builtin_scalbn##b(x, n); }          \
    STREAMSCHED_INLINE T frexp##s(T x, int* n) { return __builtin_frexp##b(x, n); }           \
    STREAMSCHED_INLINE T modf##s(T x, T* whole) { return __builtin_modf##b(x, whole); }       \
    STREAMSCHED_INLINE T remquo##s(T x, T y, int* n) { return __builtin_remquo##b(x, y, n); } \
    STREAMSCHED_INLINE int ilogb##s(T x) { return __builtin_ilogb##b(x); }                    \
    STREAMSCHED_INLINE long lrint##s(T x) { return __builtin_lrint##b(x); }                   \
    STREAMSCHED_INLINE long lround##s(T x) { return __builtin_lround##b(x); }                 \
    STREAMSCHED_INLINE long long llrint##s(T x) { return __builtin_llrint##b(x); }            \
    STREAMSCHED_INLINE long long llround##s(T x) { return __builtin_llround##b(x); }          \
    STREAMSCHED_INLINE void sincos##s(T x, T* y, T* z) { *y = sin(x), *z = cos(x); }          \
    STREAMSCHED_INLINE void sincospi##s(T x, T* y, T* z) { *y = sinpi(x), *z = cospi(x); }

STREAMSCHED_MIXED(float, f, f)
STREAMSCHED_MIXED(float, , f)
STREAMSCHED_MIXED(double, , )

STREAMSCHED_INLINE float pow(float x, int n) { return powf(x, n); }
STREAMSCHED_INLINE float fdividef(float x, float y) { return x / y; }
STREAMSCHED_INLINE float nanf(const char*) { return __builtin_nanf(""); }
STREAMSCHED_INLINE double nan(const char*) { return __builtin_nan(""); }

#define STREAMSCHED_REAL(T)                                                 \
    STREAMSCHED_INLINE bool isnan(T x) { return __builtin_isnan(x); }       \
    STREAMSCHED_INLINE bool isinf(T x) { return __builtin_isinf(x); }       \
    STREAMSCHED_INLINE bool isfinite(T x) { return __builtin_isfinite(x); } \
    STREAMSCHED_INLINE bool signbit(T x) { return __builtin_signbit(x); }   \
    STREAMSCHED_INLINE T abs(T x) { return fabs(x); }

STREAMSCHED_REAL(float)
STREAMSCHED_REAL(double)

STREAMSCHED_INLINE int abs(int x) { return x < 0 ? -unsigned(x) : x; }
STREAMSCHED_INLINE long long llabs(long long x) { return x < 0 ? -streamsched::u64(x) : x; }
STREAMSCHED_INLINE long labs(long x) { return llabs(x); }
STREAMSCHED_INLINE long abs(long x) { return llabs(x); }
STREAMSCHED_INLINE long long abs(long long x) { return llabs(x); }

#define STREAMSCHED_EXTREMES(R, T, U)                                        \
    STREAMSCHED_INLINE R min(T x, U y) { return (R)x < (R)y ? (R)x : (R)y; } \
    STREAMSCHED_INLINE R max(T x, U y) { return (R)x < (R)y ? (R)y : (R)x; }
#define STREAMSCHED_INTEGER_EXTREMES(T)                      \
    STREAMSCHED_EXTREMES(T, T, T)                            \
    STREAMSCHED_EXTREMES(unsigned T, unsigned T, unsigned T) \
    STREAMSCHED_EXTREMES(unsigned T, unsigned T, T)          \
    STREAMSCHED_EXTREMES(unsigned T, T, unsigned T)
#define STREAMSCHED_REAL_EXTREMES(R, T, U)                          \
    STREAMSCHED_INLINE R min(T x, U y) { return fmin(R(x), R(y)); } \
    STREAMSCHED_INLINE R max(T x, U y) { return fmax(R(x), R(y)); }

STREAMSCHED_INTEGER_EXTREMES(int)
STREAMSCHED_INTEGER_EXTREMES(long)
STREAMSCHED_INTEGER_EXTREMES(long long)
STREAMSCHED_REAL_EXTREMES(float, float, float)
STREAMSCHED_REAL_EXTREMES(double, double, double)
STREAMSCHED_REAL_EXTREMES(double, float, double)
STREAMSCHED_REAL_EXTREMES(double, double, float)

STREAMSCHED_INLINE unsigned umin(unsigned x, unsigned y) { return min(x, y); }
STREAMSCHED_INLINE unsigned umax(unsigned x, unsigned y) { return max(x, y); }
STREAMSCHED_INLINE auto ullmin(streamsched::u64 x, streamsched::u64 y) { return min(x, y); }
STREAMSCHED_INLINE auto ullmax(streamsched::u64 x, streamsched::u64 y) { return max(x, y); }
STREAMSCHED_INLINE long long llmin(long long x, long long y) { return min(x, y); }
STREAMSCHED_INLINE long long llmax(long long x, long long y) { return max(x, y); }
