// Regions as rectangles, on memory that is laid out in rows of some pitch.
#pragma once

#include "_plan/region.h"

namespace streamsched {

/// With this pitch all of memory is one row.
constexpr std::int64_t one_row = address_limit;

/// Rows and columns, each up to but not including the last figure.
struct Box {
    std::int64_t top, bottom, left, right;

    bool meets(const Box& other) const {
        return top < other.bottom && other.top < bottom && left < other.right && other.left < right;
    }
    /// The outermost of both boxes' sides.
    Box hull(const Box& other) const {
        return {std::min(top, other.top), std::max(bottom, other.bottom),
                std::min(left, other.left), std::max(right, other.right)};
    }
    /// The innermost of both boxes' sides, which may cross.
    Box core(const Box& other) const {
        return {std::max(top, other.top), std::min(bottom, other.bottom),
                std::max(left, other.left), std::min(right, other.right)};
    }
    bool holds(const Box& other) const {
        return top <= other.top && other.bottom <= bottom && left <= other.left &&
               other.right <= right;
    }
};

/// The boxes that hold a region: two if its rows wrap around.
struct Outline {
    SmallVector<Box, 2> boxes;
    /// Whether the region has every byte of them.
    bool solid = false;

    Outline(const Region& region, std::int64_t pitch) {
        const Axis* inner = region.axes.begin();
        while (inner != region.axes.end() && inner->stride % pitch == 0) ++inner;
        const std::int64_t width = extent(region.run, inner, region.axes.end());
        const std::int64_t top = region.start / pitch;
        const std::int64_t bottom = ((region.stop - 1) / pitch) + 1;
        const std::int64_t left = region.start % pitch;
        if (width > pitch) {
            boxes.push_back({top, bottom, 0, pitch});
            return;
        }
        solid = region.axes.empty() || (region.axes.size() == 1 && region.axes[0].stride == pitch);
        if (left + width <= pitch) {
            boxes.push_back({top, bottom, left, left + width});
        } else {
            boxes.push_back({top, bottom - 1, left, pitch});
            boxes.push_back({top + 1, bottom, 0, left + width - pitch});
        }
    }

    Box hull() const { return boxes[0].hull(boxes[boxes.size() - 1]); }
};

/// The distance between a region's own rows.
inline std::int64_t pitch_of(const Region& region) {
    return region.axes.empty() ? one_row : region.axes[0].stride;
}

}  // namespace streamsched
