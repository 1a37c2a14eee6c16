// Where a thread is, how it waits, and how it fails.

// The optimiser can keep a static variable in a register, but linked sources must share theirs.
#ifdef STREAMSCHED_LINKED
#define STREAMSCHED_STATE inline
#else
#define STREAMSCHED_STATE static
#endif

STREAMSCHED_STATE thread_local uint3 threadIdx, blockIdx;
STREAMSCHED_STATE thread_local dim3 blockDim{0, 0, 0}, gridDim{0, 0, 0};
static constexpr int warpSize = STREAMSCHED_WARP_SIZE;

namespace streamsched {

using u64 = unsigned long long;

STREAMSCHED_STATE thread_local streamsched_block* block;
// Whether the running thread has waited, which leaves the threads after it to the runtime.
STREAMSCHED_STATE thread_local bool waited;
STREAMSCHED_STATE thread_local unsigned iterations;

STREAMSCHED_INLINE unsigned thread() {
    return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

// Spans a call during which other threads of the block run.
struct Waiting {
    unsigned x = threadIdx.x, y = threadIdx.y, z = threadIdx.z;
    __attribute__((always_inline)) ~Waiting() {
        threadIdx.x = x, threadIdx.y = y, threadIdx.z = z;
        waited = true;
    }
};

STREAMSCHED_INLINE unsigned barrier(int vote) {
    Waiting waiting;
    return streamsched_barrier(block, thread(), vote);
}

STREAMSCHED_INLINE u64 pause(unsigned ns) {
    Waiting waiting;
    return streamsched_pause(block, thread(), ns);
}

// Put into each loop that might spin, so that what it waits for can run, and a fault can end it.
STREAMSCHED_INLINE constexpr void poll() {
    if (!__builtin_is_constant_evaluated() && __builtin_expect(++iterations % 1024 == 0, 0))
        pause(1000);
}

// Put around each store to a volatile array, so that all threads read before any writes, and all
// write before any goes on. Older code counts on a warp doing that.
STREAMSCHED_INLINE void keep_step(unsigned place) {
    Waiting waiting;
    streamsched_converge(block, thread(), place);
}
template <class T> STREAMSCHED_INLINE T in_step(unsigned place, T value) {
    return keep_step(place), value;
}

// What an `extern __shared__` array becomes a pointer to.
struct DynamicShared {
    template <class T> operator T*() const { return static_cast<T*>(block->shared); }
};

[[noreturn]] static inline void failed(const char* condition, const char* file, int line) {
    streamsched_fail(block, STREAMSCHED_ASSERT, "thread (%u, %u, %u): %s:%d: assert(%s) failed",
                     threadIdx.x, threadIdx.y, threadIdx.z, file, line, condition);
}

}  // namespace streamsched

STREAMSCHED_INLINE void __syncthreads() { streamsched::barrier(0); }
STREAMSCHED_INLINE int __syncthreads_count(int vote) { return streamsched::barrier(vote) & 0xffff; }
STREAMSCHED_INLINE int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
STREAMSCHED_INLINE int __syncthreads_and(int vote) { return streamsched::barrier(vote) >> 16 == 0; }

// A block never leaves its host thread, so only the compiler could reorder its accesses.
STREAMSCHED_INLINE void __threadfence_block() { __atomic_signal_fence(__ATOMIC_SEQ_CST); }
STREAMSCHED_INLINE void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
STREAMSCHED_INLINE void __threadfence_system() { __threadfence(); }

STREAMSCHED_INLINE void __nanosleep(unsigned ns) { streamsched::pause(ns); }
// One tick is a nanosecond. Reading it lets the other threads run, since it is often polled.
STREAMSCHED_INLINE long long clock64() { return streamsched::pause(1000); }
STREAMSCHED_INLINE long clock() { return clock64(); }

[[noreturn]] static inline void __trap() {
    streamsched_fail(streamsched::block, STREAMSCHED_TRAP, "thread (%u, %u, %u) called __trap()",
                     threadIdx.x, threadIdx.y, threadIdx.z);
}

template <class... Arguments> static int printf(const char* format, Arguments... arguments) {
    return streamsched_print(format, arguments...);
}

extern "C" {
#pragma GCC visibility push(default)
void* malloc(size_t) noexcept;
void free(void*) noexcept;
void* memcpy(void*, const void*, size_t) noexcept;
void* memset(void*, int, size_t) noexcept;
#pragma GCC visibility pop
}

inline void* operator new(size_t, void* place) noexcept { return place; }
inline void* operator new[](size_t, void* place) noexcept { return place; }

// Inlined, so that they never replace the process's own.
#define STREAMSCHED_HEAP inline __attribute__((always_inline))
STREAMSCHED_HEAP void* operator new(size_t bytes) { return malloc(bytes); }
STREAMSCHED_HEAP void* operator new[](size_t bytes) { return malloc(bytes); }
STREAMSCHED_HEAP void operator delete(void* address) noexcept { free(address); }
STREAMSCHED_HEAP void operator delete[](void* address) noexcept { free(address); }
STREAMSCHED_HEAP void operator delete(void* address, size_t) noexcept { free(address); }
STREAMSCHED_HEAP void operator delete[](void* address, size_t) noexcept { free(address); }
