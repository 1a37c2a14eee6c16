
// The parts of CUDA C++ that HIP lacks or spells another way.

#define __grid_constant__

#ifndef assert
#ifdef NDEBUG
#define assert(condition) ((void)0)
#else
#define assert(condition) ((condition) ? (void)0 : __builtin_trap())
#endif
#endif

#define STREAMSCHED_INLINE __device__ inline __attribute__((always_inline, convergent))

namespace streamsched_cuda {

STREAMSCHED_INLINE void nanosleep(unsigned nanoseconds) {
    // One step sleeps for about 1,024 cycles. CUDA also stops at a millisecond.
    for (unsigned slept = 0; slept < nanoseconds && slept < 1000000; slept += 512)
        __builtin_amdgcn_s_sleep(16);
}

// The lanes of a wavefront run in step, so only the compiler needs holding back.
STREAMSCHED_INLINE void syncwarp(unsigned long long = 0) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

}  // namespace streamsched_cuda

#define __trap __builtin_trap
#define __nanosleep streamsched_cuda::nanosleep
#define __syncwarp streamsched_cuda::syncwarp

// CUDA source counts on 32 lanes, in its masks and often in its loops. So a wavefront of 64 lanes
// acts as two warps, for every warp function alike.
#ifndef STREAMSCHED_NATIVE_WAVEFRONT

namespace streamsched_cuda {

STREAMSCHED_INLINE unsigned ballot(unsigned mask, int predicate) {
    return unsigned(__ballot(predicate) >> (__lane_id() & 32)) & mask;
}
STREAMSCHED_INLINE int any(unsigned mask, int predicate) { return ballot(mask, predicate) != 0; }
STREAMSCHED_INLINE int all(unsigned mask, int predicate) { return ballot(mask, !predicate) == 0; }
STREAMSCHED_INLINE int uni(unsigned mask, int predicate) {
    return all(mask, predicate) | all(mask, !predicate);
}

template <class T> STREAMSCHED_INLINE auto shfl(unsigned, T value, int lane, int width = 32) {
    return __shfl(value, lane & (width - 1), width);
}
template <class T> STREAMSCHED_INLINE auto shfl_up(unsigned, T value, unsigned by, int width = 32) {
    return __shfl_up(value, by, width);
}
template <class T>
STREAMSCHED_INLINE auto shfl_down(unsigned, T value, unsigned by, int width = 32) {
    return __shfl_down(value, by, width);
}
template <class T> STREAMSCHED_INLINE auto shfl_xor(unsigned, T value, int bits, int width = 32) {
    return __shfl_xor(value, bits & 31, width);
}

}  // namespace streamsched_cuda

#define warpSize 32
#define __activemask() streamsched_cuda::ballot(~0u, 1)
#define __ballot_sync streamsched_cuda::ballot
#define __any_sync streamsched_cuda::any
#define __all_sync streamsched_cuda::all
#define __uni_sync streamsched_cuda::uni
#define __shfl_sync streamsched_cuda::shfl
#define __shfl_up_sync streamsched_cuda::shfl_up
#define __shfl_down_sync streamsched_cuda::shfl_down
#define __shfl_xor_sync streamsched_cuda::shfl_xor
#define __ballot(...) __ballot_sync(~0u, __VA_ARGS__)
#define __any(...) __any_sync(~0u, __VA_ARGS__)
#define __all(...) __all_sync(~0u, __VA_ARGS__)
#define __shfl(...) __shfl_sync(~0u, __VA_ARGS__)
#define __shfl_up(...) __shfl_up_sync(~0u, __VA_ARGS__)
#define __shfl_down(...) __shfl_down_sync(~0u, __VA_ARGS__)
#define __shfl_xor(...) __shfl_xor_sync(~0u, __VA_ARGS__)

#endif

#undef STREAMSCHED_INLINE
