// CUDA C++'s built-in names, for a host compiler. No system header is used: that keeps builds
// short, and keeps out what a GPU would refuse.

#include "../abi.h"

#define STREAMSCHED_INLINE static inline __attribute__((always_inline))

using size_t = decltype(sizeof 0);
using ptrdiff_t = decltype(static_cast<char*>(nullptr) - static_cast<char*>(nullptr));

#include "vectors.h"
#include "threads.h"
#include "warps.h"
#include "atomics.h"
#include "arithmetic.h"
#include "intrinsics.h"
#include "entry.h"
