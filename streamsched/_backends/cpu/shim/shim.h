// CUDA C++'s built-in names, for a host compiler. No system header is used: that keeps builds
// short, and keeps out what a GPU would refuse.

#include "../abi.h"

// A build may have the compiler report every access to memory, but ours are of no interest.
#define STREAMSCHED_UNWATCHED __attribute__((no_sanitize("thread", "alignment")))
#ifdef STREAMSCHED_LOCKSTEP
#define STREAMSCHED_INLINE static inline __attribute__((no_sanitize("thread")))
#else
#define STREAMSCHED_INLINE static inline __attribute__((always_inline))
#endif

using size_t = decltype(sizeof 0);
using ptrdiff_t = decltype(static_cast<char*>(nullptr) - static_cast<char*>(nullptr));
using clock_t = long;

#include "vectors.h"
#include "threads.h"
#include "hooks.h"
#include "warps.h"
#include "atomics.h"
#include "arithmetic.h"
#include "intrinsics.h"
#include "phases.h"
#include "entry.h"
#include "language.h"

// Few kernels use these, and the others are spared the time to compile them.
#ifdef STREAMSCHED_USES_SPECIAL
#include "extra/special.h"
#endif
#ifdef STREAMSCHED_USES_ROUNDING
#include "extra/rounding.h"
#endif
#ifdef STREAMSCHED_USES_RUNTIME
#include "extra/runtime.h"
#endif
#ifdef STREAMSCHED_USES_WIDE
#include "extra/wide.h"
#endif
#ifdef STREAMSCHED_USES_PACKED
#include "extra/packed.h"
#endif
