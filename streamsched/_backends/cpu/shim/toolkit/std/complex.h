// <cuda/std/complex>

#pragma once

#include "type_traits.h"

namespace cuda::std {

template <class T> class alignas(2 * sizeof(T)) complex {
public:
    using value_type = T;

    constexpr complex(T real = T(), T imag = T()) : real_(real), imag_(imag) {}
    template <class U> constexpr complex(complex<U> z) : real_(z.real()), imag_(z.imag()) {}

    constexpr T real() const { return real_; }
    constexpr T imag() const { return imag_; }
    constexpr void real(T value) { real_ = value; }
    constexpr void imag(T value) { imag_ = value; }

    friend constexpr complex operator+(complex a) { return a; }
    friend constexpr complex operator-(complex a) { return {-a.real_, -a.imag_}; }
    friend constexpr complex operator+(complex a, complex b) {
        return {a.real_ + b.real_, a.imag_ + b.imag_};
    }
    friend constexpr complex operator-(complex a, complex b) {
        return {a.real_ - b.real_, a.imag_ - b.imag_};
    }
    friend constexpr complex operator*(complex a, T b) { return {a.real_ * b, a.imag_ * b}; }
    friend constexpr complex operator*(T a, complex b) { return b * a; }
    friend constexpr complex operator*(complex a, complex b) {
        return {a.real_ * b.real_ - a.imag_ * b.imag_, a.real_ * b.imag_ + a.imag_ * b.real_};
    }
    friend constexpr complex operator/(complex a, T b) { return {a.real_ / b, a.imag_ / b}; }
    // Scaled first, so that the squares cannot overflow.
    friend complex operator/(complex a, complex b) {
        T scale = ::fmax(::fabs(b.real_), ::fabs(b.imag_));
        if (scale == 0) return a / scale;
        b = b / scale;
        return a / scale * complex(b.real_, -b.imag_) / (b.real_ * b.real_ + b.imag_ * b.imag_);
    }
    friend constexpr bool operator==(complex a, complex b) {
        return a.real_ == b.real_ && a.imag_ == b.imag_;
    }
    friend constexpr bool operator!=(complex a, complex b) { return !(a == b); }

    template <class U> constexpr complex& operator+=(U b) { return *this = *this + b; }
    template <class U> constexpr complex& operator-=(U b) { return *this = *this - b; }
    template <class U> constexpr complex& operator*=(U b) { return *this = *this * b; }
    template <class U> constexpr complex& operator/=(U b) { return *this = *this / b; }

private:
    T real_, imag_;
};

// Or the functions below would hide those for real numbers.
using ::abs, ::cos, ::cosh, ::exp, ::log, ::pow, ::sin, ::sinh, ::sqrt;

template <class T> constexpr T real(complex<T> z) { return z.real(); }
template <class T> constexpr T imag(complex<T> z) { return z.imag(); }
template <class T> constexpr T norm(complex<T> z) {
    return z.real() * z.real() + z.imag() * z.imag();
}
template <class T> constexpr complex<T> conj(complex<T> z) { return {z.real(), -z.imag()}; }
template <class T> T abs(complex<T> z) { return ::hypot(z.real(), z.imag()); }
template <class T> T arg(complex<T> z) { return ::atan2(z.imag(), z.real()); }
template <class T> complex<T> polar(T length, T angle = T()) {
    return {length * cos(angle), length * sin(angle)};
}
template <class T> complex<T> exp(complex<T> z) { return polar(exp(z.real()), z.imag()); }
template <class T> complex<T> log(complex<T> z) { return {log(abs(z)), arg(z)}; }
template <class T> complex<T> sqrt(complex<T> z) { return polar(sqrt(abs(z)), arg(z) / 2); }
template <class T, class U> complex<T> pow(complex<T> z, U power) { return exp(log(z) * power); }
template <class T> complex<T> sinh(complex<T> z) {
    return {sinh(z.real()) * cos(z.imag()), cosh(z.real()) * sin(z.imag())};
}
template <class T> complex<T> cosh(complex<T> z) {
    return {cosh(z.real()) * cos(z.imag()), sinh(z.real()) * sin(z.imag())};
}
template <class T> complex<T> sin(complex<T> z) {
    return {sin(z.real()) * cosh(z.imag()), cos(z.real()) * sinh(z.imag())};
}
template <class T> complex<T> cos(complex<T> z) { return cosh(complex<T>(-z.imag(), z.real())); }

}  // namespace cuda::std
