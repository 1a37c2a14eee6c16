// A kind names the steps that should take about equally long. 0 is for a step like no other.
#pragma once

#include <cstdint>
#include <cstring>

namespace streamsched {

inline std::uint32_t blend(std::uint32_t kind, std::uint64_t trait) {
    const std::uint64_t mixed = ((std::uint64_t{kind} << 20U) ^ trait) * 0x9E3779B97F4A7C15U;
    return static_cast<std::uint32_t>(mixed >> 32U) | (1U << 31U);
}

/// Equal for counts within a factor of two. Small ones may be exponents, so each stands alone.
inline std::uint64_t magnitude(std::uint64_t count) {
    constexpr std::uint64_t small = 32;
    if (count < small) return count;
    const auto real = static_cast<double>(count);
    std::uint64_t bits = 0;
    std::memcpy(&bits, &real, sizeof bits);
    return bits >> 52U;
}

}  // namespace streamsched
