// Bit tricks, conversions, rounded arithmetic and cache hints.

namespace streamsched {

template <class To, class From> STREAMSCHED_INLINE To reinterpret(From from) {
    To to;
    __builtin_memcpy(static_cast<void*>(&to), &from, sizeof to);
    return to;
}

// A GPU clamps what does not fit, where a plain conversion is undefined.
template <class To, class From> STREAMSCHED_INLINE To saturate(From x) {
    constexpr bool is_signed = To(-1) < 0;
    constexpr To high = ~0ull >> (64 - 8 * sizeof(To) + is_signed), low = is_signed ? ~high : 0;
    constexpr To for_nan = sizeof(To) == 8 || sizeof(From) == 8 ? 1ull << (8 * sizeof(To) - 1) : 0;
    return x != x ? for_nan : x >= double(high) ? high : x <= double(low) ? low : To(x);
}

// Keeps a result from being fused into a multiply-add.
template <class T> STREAMSCHED_INLINE T rounded(T x) {
    volatile T result = x;
    return result;
}

}  // namespace streamsched

#define STREAMSCHED_BITS(name, To, From) \
    STREAMSCHED_INLINE To name(From x) { return streamsched::reinterpret<To>(x); }

STREAMSCHED_BITS(__float_as_int, int, float)
STREAMSCHED_BITS(__float_as_uint, unsigned, float)
STREAMSCHED_BITS(__int_as_float, float, int)
STREAMSCHED_BITS(__uint_as_float, float, unsigned)
STREAMSCHED_BITS(__double_as_longlong, long long, double)
STREAMSCHED_BITS(__longlong_as_double, double, long long)

#define STREAMSCHED_TO_INTEGER(name, To, From)                                              \
    STREAMSCHED_INLINE To name##_rn(From x) { return streamsched::saturate<To>(rint(x)); }  \
    STREAMSCHED_INLINE To name##_rz(From x) { return streamsched::saturate<To>(trunc(x)); } \
    STREAMSCHED_INLINE To name##_ru(From x) { return streamsched::saturate<To>(ceil(x)); }  \
    STREAMSCHED_INLINE To name##_rd(From x) { return streamsched::saturate<To>(floor(x)); }
#define STREAMSCHED_CONVERSIONS(T, name)                            \
    STREAMSCHED_TO_INTEGER(__float2##name, T, float)                \
    STREAMSCHED_TO_INTEGER(__double2##name, T, double)              \
    STREAMSCHED_INLINE float __##name##2float_rn(T x) { return x; } \
    STREAMSCHED_INLINE double __##name##2double_rn(T x) { return x; }

STREAMSCHED_CONVERSIONS(int, int)
STREAMSCHED_CONVERSIONS(unsigned, uint)
STREAMSCHED_CONVERSIONS(long long, ll)
STREAMSCHED_CONVERSIONS(streamsched::u64, ull)

STREAMSCHED_INLINE float __double2float_rn(double x) { return x; }
STREAMSCHED_INLINE int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
STREAMSCHED_INLINE int __double2loint(double x) { return __double_as_longlong(x); }
STREAMSCHED_INLINE double __hiloint2double(int high, int low) {
    return __longlong_as_double(streamsched::u64(high) << 32 | unsigned(low));
}

#define STREAMSCHED_ROUNDED(T, p)                                                        \
    STREAMSCHED_INLINE T __##p##add_rn(T x, T y) {                                       \
        return streamsched::rounded(x) + streamsched::rounded(y);                        \
    }                                                                                    \
    STREAMSCHED_INLINE T __##p##sub_rn(T x, T y) { return __##p##add_rn(x, -y); }        \
    STREAMSCHED_INLINE T __##p##mul_rn(T x, T y) { return streamsched::rounded(x * y); } \
    STREAMSCHED_INLINE T __##p##div_rn(T x, T y) { return x / y; }                       \
    STREAMSCHED_INLINE T __##p##rcp_rn(T x) { return 1 / x; }                            \
    STREAMSCHED_INLINE T __##p##sqrt_rn(T x) { return sqrt(x); }

STREAMSCHED_ROUNDED(float, f)
STREAMSCHED_ROUNDED(double, d)

STREAMSCHED_INLINE float __fmaf_rn(float x, float y, float z) { return fmaf(x, y, z); }
STREAMSCHED_INLINE double __fma_rn(double x, double y, double z) { return fma(x, y, z); }
STREAMSCHED_INLINE float __frsqrt_rn(float x) { return rsqrt(double(x)); }
STREAMSCHED_INLINE float __fdividef(float x, float y) { return x / y; }
STREAMSCHED_INLINE float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
STREAMSCHED_INLINE float __powf(float x, float y) { return exp2f(y * log2f(x)); }
STREAMSCHED_INLINE void __sincosf(float x, float* y, float* z) { sincosf(x, y, z); }

#define STREAMSCHED_FAST(name) STREAMSCHED_INLINE float __##name(float x) { return name(x); }
STREAMSCHED_FAST(sinf) STREAMSCHED_FAST(cosf) STREAMSCHED_FAST(tanf) STREAMSCHED_FAST(tanhf)
STREAMSCHED_FAST(expf) STREAMSCHED_FAST(exp10f)
STREAMSCHED_FAST(logf) STREAMSCHED_FAST(log2f) STREAMSCHED_FAST(log10f)

STREAMSCHED_INLINE int __popc(unsigned x) { return __builtin_popcount(x); }
STREAMSCHED_INLINE int __popcll(streamsched::u64 x) { return __builtin_popcountll(x); }
STREAMSCHED_INLINE int __ffs(int x) { return __builtin_ffs(x); }
STREAMSCHED_INLINE int __ffsll(long long x) { return __builtin_ffsll(x); }
STREAMSCHED_INLINE int __clz(int x) { return x ? __builtin_clz(x) : 32; }
STREAMSCHED_INLINE int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
STREAMSCHED_INLINE streamsched::u64 __brevll(streamsched::u64 x) {
    x = (x & 0x5555555555555555) << 1 | (x >> 1 & 0x5555555555555555);
    x = (x & 0x3333333333333333) << 2 | (x >> 2 & 0x3333333333333333);
    return __builtin_bswap64((x & 0x0f0f0f0f0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f0f0f0f0f));
}
STREAMSCHED_INLINE unsigned __brev(unsigned x) { return __brevll(x) >> 32; }

STREAMSCHED_INLINE int __mulhi(int x, int y) { return static_cast<long long>(x) * y >> 32; }
STREAMSCHED_INLINE unsigned __umulhi(unsigned x, unsigned y) {
    return streamsched::u64(x) * y >> 32;
}
STREAMSCHED_INLINE long long __mul64hi(long long x, long long y) { return __int128(x) * y >> 64; }
STREAMSCHED_INLINE streamsched::u64 __umul64hi(streamsched::u64 x, streamsched::u64 y) {
    return static_cast<unsigned __int128>(x) * y >> 64;
}
STREAMSCHED_INLINE unsigned __umul24(unsigned x, unsigned y) {
    return (x & 0xffffff) * (y & 0xffffff);
}
STREAMSCHED_INLINE int __mul24(int x, int y) {
    return unsigned(int(unsigned(x) << 8) >> 8) * unsigned(int(unsigned(y) << 8) >> 8);
}
STREAMSCHED_INLINE int __hadd(int x, int y) { return (0ll + x + y) >> 1; }
STREAMSCHED_INLINE int __rhadd(int x, int y) { return (1ll + x + y) >> 1; }
STREAMSCHED_INLINE unsigned __uhadd(unsigned x, unsigned y) { return (0ll + x + y) >> 1; }
STREAMSCHED_INLINE unsigned __urhadd(unsigned x, unsigned y) { return (1ll + x + y) >> 1; }
STREAMSCHED_INLINE unsigned __usad(unsigned x, unsigned y, unsigned z) {
    return max(x, y) - min(x, y) + z;
}
STREAMSCHED_INLINE unsigned __sad(int x, int y, unsigned z) { return z + max(x, y) - min(x, y); }
STREAMSCHED_INLINE unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return (streamsched::u64(high) << 32 | low) << (shift & 31) >> 32;
}
STREAMSCHED_INLINE unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return (streamsched::u64(high) << 32 | low) >> (shift & 31);
}
STREAMSCHED_INLINE unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned shift) {
    return shift < 32 ? __funnelshift_l(low, high, shift) : low;
}
STREAMSCHED_INLINE unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
    return shift < 32 ? __funnelshift_r(low, high, shift) : high;
}
STREAMSCHED_INLINE unsigned __fns(unsigned mask, unsigned base, int offset) {
    if (!offset) return mask >> base & 1 ? base : ~0u;
    for (int step = offset < 0 ? -1 : 1; base < 32; base += step)
        if (mask >> base & 1 && !(offset -= step)) return base;
    return ~0u;
}
STREAMSCHED_INLINE unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    streamsched::u64 bytes = streamsched::u64(high) << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selectors >> 4 * i & 7) & 255) << 8 * i;
    return result;
}

#define STREAMSCHED_LOAD(name) \
    template <class T> STREAMSCHED_INLINE T name(const T* address) { return *address; }
// These bypass a GPU's first cache, so they are used to see other blocks' writes.
#define STREAMSCHED_FRESH_LOAD(name)                                 \
    template <class T> STREAMSCHED_INLINE T name(const T* address) { \
        streamsched::note_poll(address), __threadfence_block();      \
        return *address;                                             \
    }
#define STREAMSCHED_STORE(name)                                                     \
    template <class T, class U> STREAMSCHED_INLINE void name(T* address, U value) { \
        *address = value;                                                           \
    }

STREAMSCHED_LOAD(__ldg)
STREAMSCHED_LOAD(__ldca) STREAMSCHED_LOAD(__ldcs) STREAMSCHED_LOAD(__ldlu)
STREAMSCHED_FRESH_LOAD(__ldcg) STREAMSCHED_FRESH_LOAD(__ldcv)
STREAMSCHED_STORE(__stwb) STREAMSCHED_STORE(__stcg) STREAMSCHED_STORE(__stcs)
STREAMSCHED_STORE(__stwt)
