// Where a thread is, how it waits, and how it fails.

// The optimiser can keep a static variable in a register, but linked sources must share theirs.
#ifdef STREAMSCHED_LINKED
#define STREAMSCHED_STATE inline
#else
#define STREAMSCHED_STATE static
#endif

STREAMSCHED_STATE thread_local uint3 threadIdx, blockIdx;
STREAMSCHED_STATE thread_local dim3 blockDim{0, 0, 0}, gridDim{0, 0, 0};
#if STREAMSCHED_WARP_SIZE == 64
static constexpr int warpSize = 64;
#else
// In CUDA it is no constant expression. The optimiser still sees that it never changes.
static int warpSize = 32;
#endif

namespace streamsched {

using u64 = unsigned long long;

STREAMSCHED_STATE thread_local streamsched_block* block;
// Whether the running thread has waited, which leaves the threads after it to the runtime.
STREAMSCHED_STATE thread_local bool waited;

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

// What an `extern __shared__` variable becomes a reference to.
struct DynamicShared {
    template <class T> operator T&() const { return *static_cast<T*>(block->shared); }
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
