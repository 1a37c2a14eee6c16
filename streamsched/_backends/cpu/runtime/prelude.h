/* What every translated kernel is built on. translate/op.py lists the names that it can count on.
 */
#pragma once

#include "instructions.h"

#define EXPORT __attribute__((visibility("default")))

/* Each load of the library is told where its own globals are. */
EXPORT char* streamsched_globals;

/* `A` has the addresses of its result and its arguments. It returns whether it is unfinished. */
#define PARAMETERS (Block * B, Warp * W, u32 lane, char* F, char* L, const u64* A)
typedef int Function PARAMETERS;

#define BEGIN                                                                                      \
    char *const S = B->shared, *const G = streamsched_globals, *const stack = W->stack;            \
    const char* const P = B->parameters;

/* A thread's STACK bytes are FRAMES for its calls' frames, and the rest for their locals. */
#define LOCALS (stack + lane * STACK + FRAMES)
#define IS_LOCAL(size) (p >= LOCALS && p + (size) <= L + LOCAL_BYTES)
#define REQUIRE_STACK                                                                              \
    if (UNLIKELY(F + FRAME_BYTES + 16 > LOCALS || L + LOCAL_BYTES > LOCALS - FRAMES + STACK))      \
    streamsched_fail(B, STREAMSCHED_BAD_ADDRESS, "a thread overflowed its stack")

#define REQUIRE_ALIGNED(site, size)                                                                \
    if (UNLIKELY((low + skew % (size)) % (size))) streamsched_misaligned(B, site, (u64)p, size)

#define ENTRY(name)                                                                                \
    EXPORT int name(const u32* grid, const u32* block, u32 shared, const void* parameters,         \
                    streamsched_control* control) {                                                \
        return streamsched_launch(&name##_code, grid, block, shared, parameters, control);         \
    }
