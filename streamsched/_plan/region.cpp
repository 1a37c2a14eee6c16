#include "_plan/region.h"

#include <tuple>

namespace streamsched {
namespace {

// Rectangles of one array are told apart in a few steps. Views with unrelated strides can take as
// many as they have rows, so past this many they count as overlapping.
constexpr int max_steps = 2048;

/// A region without its address.
struct Pattern {
    std::int64_t run;
    const Axis* axes;
    const Axis* end;

    bool flat() const { return axes == end; }
    Pattern inner() const { return {run, axes + 1, end}; }
    std::int64_t size() const { return extent(run, axes, end); }
};

Pattern pattern_of(const Region& region) {
    return {region.run, region.axes.begin(), region.axes.end()};
}

std::int64_t floor_divide(std::int64_t dividend, std::int64_t divisor) {
    return (dividend / divisor) - (dividend % divisor < 0 ? 1 : 0);
}

bool overlap(std::int64_t shift, Pattern first, Pattern second, int& steps);

/// The second pattern has whole rows of the first merged into one axis. Cut it into rows again.
bool overlap_by_rows(std::int64_t shift, Pattern first, Pattern second, int& steps) {
    const std::int64_t stride = first.axes->stride;
    const std::int64_t across = stride / second.axes->stride;
    const std::int64_t rows = second.axes->count / across;
    const std::int64_t rest = second.axes->count % across;
    SmallVector<Axis, 4> axes;
    axes.push_back({stride, rows});
    std::for_each(second.axes, second.end, [&](Axis axis) { axes.push_back(axis); });
    axes[1].count = across;
    if (overlap(shift, first, {second.run, axes.begin(), axes.end()}, steps)) return true;
    axes[1].count = rest;
    const Pattern tail{second.run, axes.begin() + 1, axes.end()};
    return rest > 0 && overlap(shift + (rows * stride), first, tail, steps);
}

/// Whether the first pattern, at 0, meets the second, at `shift`.
bool overlap(std::int64_t shift, Pattern first, Pattern second, int& steps) {
    if (first.flat() && second.flat()) return -second.run < shift && shift < first.run;
    if (first.flat() || (!second.flat() && second.axes->stride > first.axes->stride)) {
        return overlap(-shift, second, first, steps);
    }
    const auto [stride, count] = *first.axes;
    std::int64_t lowest = 0;
    if (!second.flat()) {
        const auto [step, length] = *second.axes;
        if (step < stride && stride < step * length && stride % step == 0) {
            return overlap_by_rows(shift, first, second, steps);
        }
        if (step == stride) {  // Then only the difference between two rows' numbers matters.
            lowest = 1 - length;
            second = second.inner();
        }
    }
    const Pattern inner = first.inner();
    const std::int64_t last = std::min(count - 1, floor_divide(shift + second.size() - 1, stride));
    std::int64_t row = std::max(lowest, floor_divide(shift - inner.size(), stride) + 1);
    for (; row <= last; ++row) {
        --steps;
        if (steps < 0 || overlap(shift - (row * stride), inner, second, steps)) return true;
    }
    return false;
}

/// Whether the first pattern, at 0, surely holds the second, at `shift`.
bool cover(std::int64_t shift, Pattern first, Pattern second) {
    if (shift < 0) return false;
    if (first.flat()) return shift + second.size() <= first.run;
    const auto [stride, count] = *first.axes;
    std::int64_t rows = 1;
    if (!second.flat() && second.axes->stride == stride) {
        rows = second.axes->count;
        second = second.inner();
    }
    return (shift / stride) + rows <= count && cover(shift % stride, first.inner(), second);
}

void lower_run(std::int64_t start, Pattern pattern, std::int64_t from, Run& best) {
    if (pattern.flat()) {
        if (start + pattern.run > from && std::max(start, from) < best.start) {
            best = {std::max(start, from), start + pattern.run};
        }
        return;
    }
    const auto [stride, count] = *pattern.axes;
    const Pattern inner = pattern.inner();
    // Where axes interleave, a later row can hold a lower byte.
    std::int64_t row =
        std::max<std::int64_t>(floor_divide(from - start - inner.size(), stride) + 1, 0);
    for (; row < count && std::max(start + (row * stride), from) < best.start; ++row) {
        lower_run(start + (row * stride), inner, from, best);
    }
}

bool before(const Axis& one, const Axis& other) {
    return std::tie(one.stride, one.count) < std::tie(other.stride, other.count);
}

}  // namespace

std::int64_t extent(std::int64_t run, const Axis* axes, const Axis* end) {
    for (; axes != end; ++axes) run += axes->stride * (axes->count - 1);
    return run;
}

Region::Region(std::int64_t address, std::int64_t itemsize, Axes view)
    : start(address), run(itemsize) {
    view.erase_if([](const Axis& axis) { return axis.count <= 1 || axis.stride == 0; });
    for (Axis& axis : view) {
        if (axis.stride < 0) {
            start += axis.stride * (axis.count - 1);
            axis.stride = -axis.stride;
        }
    }
    std::sort(view.begin(), view.end(), before);
    for (const Axis& axis : view) {
        if (axes.empty() && axis.stride <= run) {
            run += axis.stride * (axis.count - 1);
        } else if (!axes.empty() && axis.stride == axes.back().stride * axes.back().count) {
            axes.back().count *= axis.count;
        } else {
            axes.push_back(axis);
        }
    }
    std::reverse(axes.begin(), axes.end());
    stop = start + pattern_of(*this).size();
}

bool Region::overlaps(const Region& other) const {
    if (stop <= other.start || other.stop <= start) return false;
    int steps = max_steps;
    return overlap(other.start - start, pattern_of(*this), pattern_of(other), steps);
}

bool Region::covers(const Region& other) const {
    return *this == other || cover(other.start - start, pattern_of(*this), pattern_of(other));
}

Run Region::run_from(std::int64_t address) const {
    Run best{address_limit, address_limit};
    lower_run(start, pattern_of(*this), address, best);
    return best;
}

bool Region::same_axes(const Region& other) const {
    return std::equal(axes.begin(), axes.end(), other.axes.begin(), other.axes.end());
}

bool Region::operator<(const Region& other) const {
    if (std::tie(start, stop, run) != std::tie(other.start, other.stop, other.run)) {
        return std::tie(start, stop, run) < std::tie(other.start, other.stop, other.run);
    }
    return std::lexicographical_compare(axes.begin(), axes.end(), other.axes.begin(),
                                        other.axes.end(), before);
}

}  // namespace streamsched
