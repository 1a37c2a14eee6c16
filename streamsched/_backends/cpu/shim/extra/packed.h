// Arithmetic on the two halves or the four bytes of a word.

namespace streamsched {

template <class Part> STREAMSCHED_INLINE int part(unsigned word, int index) {
    return Part(word >> 8 * sizeof(Part) * index);
}

template <class Part, class Work>
STREAMSCHED_INLINE unsigned pack(unsigned x, unsigned y, Work work) {
    constexpr unsigned bits = 8 * sizeof(Part);
    unsigned word = 0;
    for (unsigned i = 0; i < 32 / bits; ++i)
        word |= (work(part<Part>(x, i), part<Part>(y, i)) & ((1u << bits) - 1)) << bits * i;
    return word;
}

// Multiplies the parts of `x` by the bytes of `y`, from `first` on.
template <class Part, class Byte>
STREAMSCHED_INLINE unsigned dot(unsigned x, unsigned y, unsigned total, int first) {
    for (unsigned i = 0; i < 4 / sizeof(Part); ++i)
        total += part<Part>(x, i) * part<Byte>(y, first + i);
    return total;
}

}  // namespace streamsched

#define STREAMSCHED_DOTS(T, Short, Byte, Shorts, Bytes)                                            \
    STREAMSCHED_DOT(__dp4a, T, Byte, Byte, Bytes, Bytes, 0)                                        \
    STREAMSCHED_DOT(__dp2a_lo, T, Short, Byte, Shorts, Bytes, 0)                                   \
    STREAMSCHED_DOT(__dp2a_hi, T, Short, Byte, Shorts, Bytes, 2)
#define STREAMSCHED_DOT(name, T, Part, Byte, Parts, Bytes, first)                                  \
    STREAMSCHED_INLINE T name(T x, T y, T z) {                                                     \
        return streamsched::dot<Part, Byte>(x, y, z, first);                                       \
    }                                                                                              \
    STREAMSCHED_INLINE T name(Parts x, Bytes y, T z) {                                             \
        return name(streamsched::reinterpret<T>(x), streamsched::reinterpret<T>(y), z);            \
    }

STREAMSCHED_DOTS(int, short, signed char, short2, char4)
STREAMSCHED_DOTS(unsigned, unsigned short, unsigned char, ushort2, uchar4)

// Each defines `name2` and `name4` from an expression in a and b, which are parts of type P.
#define STREAMSCHED_PARTS(name, Part, value)                                                       \
    template <class P = Part> STREAMSCHED_INLINE unsigned name(unsigned x, unsigned y = 0) {       \
        return streamsched::pack<P>(x, y, [](int a, int b) -> int { return value; });              \
    }
#define STREAMSCHED_PACKED(name, sign, value)                                                      \
    STREAMSCHED_PARTS(name##2, sign short, value)                                                  \
    STREAMSCHED_PARTS(name##4, sign char, value)
#define STREAMSCHED_PACKED_TEST(name, sign, op)                                                    \
    STREAMSCHED_PACKED(__vcmp##name, sign, -(a op b))                                              \
    STREAMSCHED_PACKED(__vset##name, sign, a op b)
#define STREAMSCHED_PACKED_SIGN(letter, sign)                                                      \
    STREAMSCHED_PACKED(__vadd##letter##s, sign, streamsched::saturate<P>(a + b))                   \
    STREAMSCHED_PACKED(__vsub##letter##s, sign, streamsched::saturate<P>(a - b))                   \
    STREAMSCHED_PACKED(__vavg##letter, sign, (a + b + (a + b >= 0)) >> 1)                          \
    STREAMSCHED_PACKED(__vabsdiff##letter, sign, abs(a - b))                                       \
    STREAMSCHED_PACKED(__vmin##letter, sign, min(a, b))                                            \
    STREAMSCHED_PACKED(__vmax##letter, sign, max(a, b))                                            \
    STREAMSCHED_PACKED_TEST(lt##letter, sign, <)                                                   \
    STREAMSCHED_PACKED_TEST(le##letter, sign, <=)                                                  \
    STREAMSCHED_PACKED_TEST(gt##letter, sign, >)                                                   \
    STREAMSCHED_PACKED_TEST(ge##letter, sign, >=)                                                  \
    STREAMSCHED_INLINE unsigned __vsad##letter##2(unsigned x, unsigned y) {                        \
        return __dp2a_lo(__vabsdiff##letter##2(x, y), 0x0101u, 0u);                                \
    }                                                                                              \
    STREAMSCHED_INLINE unsigned __vsad##letter##4(unsigned x, unsigned y) {                        \
        return __dp4a(__vabsdiff##letter##4(x, y), 0x01010101u, 0u);                               \
    }

STREAMSCHED_PACKED_SIGN(s, signed)
STREAMSCHED_PACKED_SIGN(u, unsigned)
STREAMSCHED_PACKED_TEST(eq, signed, ==)
STREAMSCHED_PACKED_TEST(ne, signed, !=)
STREAMSCHED_PACKED(__vadd, signed, a + b)
STREAMSCHED_PACKED(__vsub, signed, a - b)
STREAMSCHED_PACKED(__vhaddu, unsigned, (a + b) >> 1)
STREAMSCHED_PACKED(__vabs, signed, abs(a))
STREAMSCHED_PACKED(__vneg, signed, -a)
STREAMSCHED_PACKED(__vabsss, signed, streamsched::saturate<P>(abs(a)))
STREAMSCHED_PACKED(__vnegss, signed, streamsched::saturate<P>(-a))
