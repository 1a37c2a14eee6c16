/* What translated kernels and the runtime share. It is C.
 *
 * A kernel is a function that runs some lanes of a warp, one after another, each until it must
 * wait. A lane that waits saves its live registers in its frame, and leaves its place and the
 * reason in the warp. The runtime calls the function again once the lane may go on.
 */
#pragma once

#include "../abi.h"

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;
typedef __int128 s128;
typedef float f32;
typedef double f64;
typedef u32 pred; /* A narrower type would keep loops over eight lanes from being vectorised. */

enum {
    MAX_THREADS = 1024,
    MAX_SHARED = 256 * 1024,
    MAX_STATIC_SHARED = 64 * 1024,
    RESERVED_SHARED = 1024
};

/* A lane that is in none of these has exited. */
enum State {
    READY,
    AT_BARRIER,  /* `what` is a `Barrier`, its number from bit 8, and its threads from bit 16. */
    AT_EXCHANGE, /* `what` is an `Exchange` among the lanes in `mask`. */
    AT_STEP,     /* For the rest of the warp to catch up. It is told who goes on with it. */
    AT_LAP,      /* The same, at the end of a loop that may spin. */
    YIELDED,     /* For the rest of the block to catch up. */
    ASLEEP,      /* `what` is when it wakes. It is told the time. */
    STATES
};

enum Barrier { ALIGNED = 1, ARRIVES = 2, COUNTS_VOTES = 4 };

/* The low byte of `what`. Operands and results are in the slots, from the first. */
enum Exchange {
    SYNC,
    SHUFFLE, /* A value, and the lane to take it from. */
    BALLOT,  /* Gives the votes, and the lanes that took part. */
    MATCH,   /* Takes two halves, and gives as a ballot does. */
    REDUCE_ADD,
    REDUCE_MIN,
    REDUCE_MAX,
    REDUCE_AND,
    REDUCE_OR,
    REDUCE_XOR,
    SPREAD_ROWS, /* ldmatrix. Later bytes say how many matrices, and whether to transpose. */
    MOVE_MATRIX, /* They are a `Layout`. Slots from 8 have the address, the stride and an `Access`.
                  */
    MULTIPLY     /* They are a `Product`. The matrices start at slots 0, 8 and 16. */
};

enum Element { F16, BF16, TF32, F32, F64, E4M3, E5M2, S32, S8, U8, S4, U4, B1 };
enum Combination { PLAIN, SATURATED, BY_XOR };

typedef struct Product {
    u8 exchange, m, n, quarter_k, a, b, c_and_d, combination;
} Product;

typedef struct Layout {
    u8 exchange, rows, quarter_columns, element, is_sum, by_rows, spare[2];
} Layout;

typedef struct Warp {
    u32 at[STATES];
    u32 first_thread;
    u32 tid[3][32];
    /* Where each lane waits: 16 bits for each call on the way, the kernel's at the top. */
    u64 place[32];
    u64 what[32];
    u32 mask[32];
    u32 slots[24][32];
    /* A digest of what its lanes have polled since their last lap. */
    u64 footprint;
    /* The first lane's frames, and then its locals. */
    char* stack;
} Warp;

typedef struct Block {
    u32 grid[3], size[3], index[3];
    u32 dynamic_shared;
    const char* parameters;
    char* shared;
    u64 clock;
    /* For a cooperative grid: the words that CUDA's headers meet in. */
    u32* workspace;
} Block;

typedef struct Code {
    void (*run)(Block* block, Warp* warp, u32 lanes);
    u32 parameter_bytes, stack_bytes;
    /* Offsets in shared memory: of the first byte that it uses, and of the dynamic part. */
    u32 first_shared, static_shared;
    /* Whether its threads ever wait, and whether in a loop for others to write. */
    u8 waits, spins;
    u8 uses_dynamic_shared;
    /* For checks: the logarithm of its narrowest store, and whether a block is one program. */
    u8 grain, is_blockwise;
    /* The source lines that sites number. */
    const char* const* sites;
    u64 thread_picoseconds; /* As measured by the last launch; 0 at first. */
} Code;

/* What an access is, for checks. */
enum Access {
    WRITES = 1,
    VOLATILE = 2,
    ATOMIC = 4,
    LISTENS = 8,      /* Its result may tell the thread that others are done. */
    MAY_BE_IDLE = 16, /* Its result may well be thrown away. */
    SITE = 32,        /* Times the number of its source line. */
    RANGE = 1 << 20   /* Times one of 64 places in which to remember where it went. */
};

enum Rounding { NEAREST, TO_ZERO, DOWN, UP, AWAY };
enum Operation { FMA, DIVIDE, ROOT };

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define FAILS __attribute__((noreturn, cold)) void

int streamsched_launch(Code* code, const unsigned grid[3], const unsigned block[3],
                       unsigned shared_bytes, const void* parameters, streamsched_control* control);

FAILS streamsched_fail(Block* block, int fault, const char* format, ...);
FAILS streamsched_trap(Block* block, u32 thread, u32 site, const char* cause);
FAILS streamsched_misaligned(Block* block, u32 site, u64 address, u32 size);

/* `value` is what a store is about to write. */
void streamsched_watch(Block* block, u32 thread, u32 access, char* address, u32 size,
                       const void* value);
void streamsched_fence(Block* block);

u32 streamsched_print(const char* format, const char* arguments);
u64 streamsched_malloc(u64 size);
void streamsched_free(Block* block, u64 address);
__attribute__((const)) f64 streamsched_directed(int operation, int rounding, f64 a, f64 b, f64 c);
/* `a * b + c` on one or two `F16` or `BF16`. Unrolled kernels have thousands, so it is a call. */
__attribute__((const)) u32 streamsched_fused(u32 a, u32 b, u32 c, int element, int count);
__attribute__((const)) u32 streamsched_narrow(f64 value, int exponent_bits, int mantissa_bits,
                                              int rounding, int finite);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
