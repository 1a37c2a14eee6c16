// Sets of bytes that strided views touch, and how two of them relate.
#pragma once

#include <cstdint>

#include "_plan/small_vector.h"

namespace streamsched {

/// Every region lies below this address, so that no sum of two overflows.
constexpr std::int64_t address_limit = std::int64_t{1} << 61;

struct Axis {
    std::int64_t stride = 0;
    std::int64_t count = 0;

    bool operator==(const Axis& other) const {
        return stride == other.stride && count == other.count;
    }
};

using Axes = SmallVector<Axis, 2>;

/// The bytes from `start` up to `stop`.
struct Run {
    std::int64_t start;
    std::int64_t stop;
};

/// `run > 0` adjacent bytes at `start`, repeated along each of `axes`, outermost first.
struct Region {
    std::int64_t start = 0;
    std::int64_t run = 0;
    std::int64_t stop = 0;
    Axes axes;

    Region() = default;
    Region(std::int64_t first, std::int64_t nbytes)
        : start(first), run(nbytes), stop(first + nbytes) {}
    /// The bytes of a view that is not empty, in one form for all its flips and turns.
    Region(std::int64_t address, std::int64_t itemsize, Axes view);

    /// Whether the two may share a byte. Never misses one.
    bool overlaps(const Region& other) const;
    /// Whether `other` surely lies within this region.
    bool covers(const Region& other) const;
    /// The run with the lowest byte from `address` on, cut off there; else one at `address_limit`.
    Run run_from(std::int64_t address) const;

    bool same_axes(const Region& other) const;
    bool operator==(const Region& other) const {
        return start == other.start && run == other.run && same_axes(other);
    }
    bool operator<(const Region& other) const;
};

/// The distance from the first byte to just past the last.
std::int64_t extent(std::int64_t run, const Axis* axes, const Axis* end);

}  // namespace streamsched
