// <cuda/atomic> and <cuda/std/atomic>. Every scope is the system's, and every order the strictest.

#pragma once

#include "type_traits.h"

namespace cuda {

enum thread_scope {
    thread_scope_system,
    thread_scope_device,
    thread_scope_block,
    thread_scope_thread = 10
};

namespace std {
enum memory_order {
    memory_order_relaxed,
    memory_order_consume,
    memory_order_acquire,
    memory_order_release,
    memory_order_acq_rel,
    memory_order_seq_cst
};
}  // namespace std

using std::memory_order, std::memory_order_relaxed, std::memory_order_consume;
using std::memory_order_acquire, std::memory_order_release, std::memory_order_acq_rel;
using std::memory_order_seq_cst;

static inline void atomic_thread_fence(memory_order, thread_scope = {}) { __threadfence(); }

// `Place` is T, or a reference to one.
template <class T, class Place> struct __atomic {
    using value_type = T;
    using __step = std::conditional_t<std::is_pointer_v<T>, ptrdiff_t, T>;

    STREAMSCHED_UNWATCHED T load(memory_order = {}) const {
        T value;
        streamsched::note_poll(address());
        __atomic_load(address(), &value, __ATOMIC_SEQ_CST);
        return value;
    }
    STREAMSCHED_UNWATCHED bool compare_exchange_strong(T& expected, T wanted, memory_order = {},
                                                       memory_order = {}) const {
        streamsched::note_poll(address());
        return __atomic_compare_exchange(address(), &expected, &wanted, false, __ATOMIC_SEQ_CST,
                                         __ATOMIC_SEQ_CST);
    }
    bool compare_exchange_weak(T& expected, T wanted, memory_order = {}, memory_order = {}) const {
        return compare_exchange_strong(expected, wanted);
    }
    void store(T value, memory_order = {}) const { exchange(value); }
    operator T() const { return load(); }

#define STREAMSCHED_MODIFY(name, Operand, changed)                                                 \
    T name(Operand value, memory_order = {}) const {                                               \
        T old = load();                                                                            \
        while (!compare_exchange_strong(old, changed)) continue;                                   \
        return old;                                                                                \
    }
#define STREAMSCHED_MODIFY_BY(name, op, assign)                                                    \
    STREAMSCHED_MODIFY(name, __step, old op value)                                                 \
    T operator assign(__step value) const { return name(value) op value; }

    STREAMSCHED_MODIFY(exchange, T, value)
    STREAMSCHED_MODIFY(fetch_min, T, value < old ? value : old)
    STREAMSCHED_MODIFY(fetch_max, T, old < value ? value : old)
    STREAMSCHED_MODIFY_BY(fetch_add, +, +=)
    STREAMSCHED_MODIFY_BY(fetch_sub, -, -=)
    STREAMSCHED_MODIFY_BY(fetch_and, &, &=)
    STREAMSCHED_MODIFY_BY(fetch_or, |, |=)
    STREAMSCHED_MODIFY_BY(fetch_xor, ^, ^=)

    T operator++() const { return *this += 1; }
    T operator--() const { return *this -= 1; }
    T operator++(int) const { return fetch_add(1); }
    T operator--(int) const { return fetch_sub(1); }

    T* address() const { return const_cast<T*>(&place); }
    Place place;
};

template <class T, thread_scope = thread_scope_system>
struct alignas(sizeof(T)) atomic : __atomic<T, T> {
    atomic() = default;
    constexpr atomic(T value) : __atomic<T, T>{value} {}
    atomic(const atomic&) = delete;
    T operator=(T value) { return this->store(value), value; }
};

template <class T, thread_scope = thread_scope_system> struct atomic_ref : __atomic<T, T&> {
    explicit atomic_ref(T& place) : __atomic<T, T&>{place} {}
    T operator=(T value) const { return this->store(value), value; }
};

namespace std {
using cuda::atomic, cuda::atomic_ref, cuda::atomic_thread_fence;
}

}  // namespace cuda
