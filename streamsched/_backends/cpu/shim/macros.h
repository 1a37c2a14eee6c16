// The macros that a GPU's compiler predefines. The preprocessor gets these, but not the shim.

#define __STREAMSCHED_CPU__ 1
#if STREAMSCHED_WARP_SIZE == 64
#define __HIPCC__ 1
#define __HIPCC_RTC__ 1
#define __HIP_DEVICE_COMPILE__ 1
#define __HIP_PLATFORM_AMD__ 1
#else
#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __CUDA_ARCH__ 750
#define __CUDA_ARCH_LIST__ 750
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 0
#define __CUDACC_VER_BUILD__ 0
#define CUDA_VERSION 13000
#define CUDART_VERSION 13000
#endif

// These are left for the translator, but `#ifdef` must find them.
#define __global__ __global__
#define __device__ __device__
#define __host__ __host__
#define __shared__ __shared__
#define __constant__ __constant__

#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((void)0)

#define NULL __null
#define offsetof(type, member) __builtin_offsetof(type, member)
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

#ifdef NDEBUG
#define assert(...) ((void)0)
#else
#define assert(...)                                                                                \
    ((__VA_ARGS__) ? (void)0 : ::streamsched::failed(#__VA_ARGS__, __FILE__, __LINE__))
#endif
