// <cooperative_groups/reduce.h>, scan.h and memcpy_async.h.

#pragma once

#include "groups.h"

namespace cooperative_groups {

#define STREAMSCHED_COMBINER(name, value)                                                          \
    template <class T> struct name {                                                               \
        T operator()(T a, T b) const { return value; }                                             \
    }

STREAMSCHED_COMBINER(plus, a + b);
STREAMSCHED_COMBINER(less, b < a ? b : a);
STREAMSCHED_COMBINER(greater, a < b ? b : a);
STREAMSCHED_COMBINER(bit_and, (a & b));
STREAMSCHED_COMBINER(bit_or, a | b);
STREAMSCHED_COMBINER(bit_xor, a ^ b);

// In the order of a GPU's shuffles, so that floats round alike.
template <class T, class Combine> T reduce(const __partition& group, T value, Combine combine) {
    return group.together(value, [&](T** values, unsigned count) {
        for (unsigned step = 1u << (31 - __clz(count)); step; step /= 2)
            for (unsigned i = 0; i < step && i + step < count; ++i)
                *values[i] = combine(*values[i], *values[i + step]);
        for (unsigned i = 1; i < count; ++i) *values[i] = *values[0];
    });
}

// As on a GPU, `combine` gets the later value first.
template <class T, class Combine = plus<T>>
T inclusive_scan(const __partition& group, T value, Combine combine = {}) {
    return group.together(value, [&](T** values, unsigned count) {
        for (unsigned step = 1; step < count; step *= 2)
            for (unsigned i = count - 1; i >= step; --i)
                *values[i] = combine(*values[i], *values[i - step]);
    });
}

template <class T, class Combine = plus<T>>
T exclusive_scan(const __partition& group, T value, Combine combine = {}) {
    return group.together(inclusive_scan(group, value, combine), [](T** values, unsigned count) {
        for (unsigned i = count - 1; i; --i) *values[i] = *values[i - 1];
        *values[0] = T{};
    });
}

// The copy is done at once, each thread taking a slice. Waiting is then only a barrier.
template <class Group, class T>
void memcpy_async(const Group& group, T* to, const T* from, size_t bytes) {
    size_t rank = group.thread_rank(), count = group.size();
    size_t start = bytes * rank / count, stop = bytes * (rank + 1) / count;
    memcpy((char*)to + start, (const char*)from + start, stop - start);
}
template <class Group, class T>
void memcpy_async(const Group& group, T* to, size_t room, const T* from, size_t count) {
    memcpy_async(group, to, from, min(room, count) * sizeof(T));
}
template <class Group> void wait(const Group& group) { group.sync(); }
template <unsigned Stage, class Group> void wait_prior(const Group& group) { group.sync(); }

}  // namespace cooperative_groups
