// Random views of a small array, and the bytes that regions stand for.
#pragma once

#include <doctest/doctest.h>

#include <random>
#include <set>
#include <vector>

#include "_plan/region.h"

namespace streamsched {

using ByteSet = std::set<std::int64_t>;

class Dice {
public:
    explicit Dice(unsigned seed) : engine_(seed) {}

    /// Both ends included.
    int between(int low, int high) { return low + static_cast<int>(engine_() % (high - low + 1)); }
    bool one_in(int cases) { return between(1, cases) == 1; }
    template <class List> auto& pick(List& list) {
        return list[between(0, static_cast<int>(list.size()) - 1)];
    }

private:
    std::mt19937 engine_;
};

inline ByteSet bytes_of(std::int64_t address, std::int64_t run, const Axes& axes) {
    ByteSet bytes;
    for (std::int64_t at = 0; at < run; ++at) bytes.insert(address + at);
    for (const Axis& axis : axes) {
        for (const std::int64_t byte : ByteSet(bytes)) {
            for (std::int64_t at = 1; at < axis.count; ++at)
                bytes.insert(byte + (at * axis.stride));
        }
    }
    return bytes;
}

inline ByteSet bytes_of(const Region& region) {
    return bytes_of(region.start, region.run, region.axes);
}

inline bool meet(const ByteSet& some, const ByteSet& others) {
    return std::any_of(some.begin(), some.end(), [&](auto byte) { return others.count(byte) > 0; });
}

struct View {
    std::int64_t address;
    std::int64_t itemsize;
    Axes axes;

    Region region() const { return {address, itemsize, axes}; }
    ByteSet bytes() const { return bytes_of(address, itemsize, axes); }

    static View packed(Dice& dice, int ndim, int longest) {
        View view{dice.between(1000, 1100), dice.between(1, 4), {}};
        std::int64_t stride = view.itemsize;
        for (int axis = 0; axis < ndim; ++axis) {
            view.axes.push_back({stride, dice.between(1, longest)});
            stride *= view.axes.back().count;
        }
        return view;
    }

    View rectangle(Dice& dice, int longest = 1000) const {
        View part = *this;
        for (Axis& axis : part.axes) {
            const int count = static_cast<int>(axis.count);
            if (count <= longest && dice.one_in(4)) continue;
            const int first = dice.between(0, count - 1);
            part.address += first * axis.stride;
            axis.count = dice.between(1, std::min(count - first, longest));
        }
        return part;
    }

    /// With steps and flips.
    View strided(Dice& dice, int longest = 1000) const {
        View part = rectangle(dice, longest);
        for (Axis& axis : part.axes) {
            const int step = dice.between(1, 3);
            axis = {axis.stride * step, (axis.count + step - 1) / step};
            if (dice.one_in(3)) {
                part.address += axis.stride * (axis.count - 1);
                axis.stride = -axis.stride;
            }
        }
        return part;
    }

    /// Near this one, with any strides at all, even ones that repeat or interleave.
    View unrelated(Dice& dice) const {
        View other{address + dice.between(0, 60), dice.between(1, 4), {}};
        for (int axis = dice.between(1, 3); axis > 0; --axis) {
            other.axes.push_back({dice.between(-24, 24), dice.between(1, 5)});
        }
        return other;
    }

    View any(Dice& dice, int longest = 1000) const {
        if (dice.one_in(2)) return rectangle(dice, longest);
        return dice.one_in(2) ? strided(dice, longest) : unrelated(dice);
    }
};

}  // namespace streamsched
