/* The C interface of CUDA C++ that has been built for the host.
 *
 * A built library exports `streamsched_describe`, which leads to everything else:
 *
 *     const streamsched_module* module = describe();
 *     int fault = module->kernels[0].launch(grid, block, shared_bytes, parameters, NULL);
 *
 * `launch` returns when the grid has ended. Any thread may call it, several at once, and it never
 * enters Python. A library takes its undefined symbols from the runtime, which must be loaded
 * first and globally; `build` and `HostLibrary` both see to that.
 */
#ifndef STREAMSCHED_ABI_H
#define STREAMSCHED_ABI_H

#ifdef __cplusplus
extern "C" {
#endif

enum streamsched_fault {
    STREAMSCHED_OK,
    STREAMSCHED_TRAP,
    STREAMSCHED_ASSERT,
    STREAMSCHED_BAD_ADDRESS,
    STREAMSCHED_BAD_INSTRUCTION,
    STREAMSCHED_DEADLOCK,
    STREAMSCHED_NO_RESOURCES,
    STREAMSCHED_STOPPED
};

enum { STREAMSCHED_MAX_THREADS = 1024, STREAMSCHED_MAX_SHARED = 256 * 1024 };

/* Optional settings and results of one launch. All zeros is the default. */
typedef struct streamsched_control {
    /* If set, the launch gives up soon after this becomes non-zero, even while it spins. */
    const volatile int* stop;
    /* Start all blocks at once, each on a host thread, so that they can meet at a barrier. */
    int cooperative;
    /* Run one block at a time, in a fixed order, and count sleeps instead of taking them. */
    int simulated;
    /* If set, a simulated launch that has waited this many times in a row writes a byte to the
     * descriptor `baton`, and goes on when it has read one back. */
    unsigned patience;
    int baton;
    /* Out: the longest time that any simulated block slept, in nanoseconds. */
    unsigned long long slept;
    /* Out: what the fault was. */
    char message[512];
} streamsched_control;

typedef struct streamsched_kernel {
    const char* name;
    /* `parameters` holds the arguments, each at its natural alignment. Returns a fault. */
    int (*launch)(const unsigned grid[3], const unsigned block[3], unsigned shared_bytes,
                  const void* parameters, streamsched_control* control);
    unsigned parameter_count;
    const unsigned* parameter_offsets;
    const unsigned* parameter_sizes;
    unsigned static_shared_bytes;
    unsigned max_threads;
    /* Whether it might wait in a loop for something else to change memory. */
    int may_wait;
    /* The globals that it may use, with spaces between. Some are not among the symbols. */
    const char* globals;
    /* A function whose mangled name describes the parameters; this keeps it in the image. */
    void (*probe)(void);
} streamsched_kernel;

/* A `__device__` or `__constant__` variable. */
typedef struct streamsched_symbol {
    const char* name;
    void* address;
    unsigned long long size;
    int writable; /* By the host. */
    int constant; /* To kernels. */
    const struct streamsched_symbol* next;
} streamsched_symbol;

typedef struct streamsched_module {
    unsigned kernel_count;
    const streamsched_kernel* kernels; /* As asked for. Another library's have no name. */
    const streamsched_symbol* symbols; /* A list that ends in NULL. */
} streamsched_module;

#ifdef __GNUC__
#pragma GCC visibility push(default)

const streamsched_module* streamsched_describe(void);

/* The rest is between a built library and the runtime. */

typedef struct streamsched_block {
    unsigned grid[3], size[3], index[3];
    const void* parameters;
    void* shared; /* The same for as long as the host thread lives. */
    int cooperative;
} streamsched_block;

typedef struct streamsched_code {
    /* Runs threads one after another. It returns early, after the first that had to wait. */
    void (*all_threads)(streamsched_block* block);
    /* Ends by calling `then`, if there is one. */
    void (*one_thread)(streamsched_block* block, unsigned x, unsigned y, unsigned z,
                       void (*then)(streamsched_block*));
    unsigned warp_size;
    unsigned long long thread_picoseconds; /* As measured by the last launch; 0 at first. */
} streamsched_code;

enum streamsched_exchange { STREAMSCHED_SHUFFLE, STREAMSCHED_BALLOT, STREAMSCHED_MATCH };

int streamsched_launch(streamsched_code* code, const unsigned grid[3], const unsigned block[3],
                       unsigned shared_bytes, const void* parameters, streamsched_control* control);

/* These may run other threads of the block before they return. The barrier returns how many
 * threads voted yes and, from bit 16 up, how many no. The pause returns the time. */
unsigned long long streamsched_barrier(streamsched_block* block, unsigned thread, int vote);
void streamsched_grid_barrier(streamsched_block* block, unsigned thread);
void streamsched_tile_barrier(streamsched_block* block, unsigned thread, unsigned size);
unsigned long long streamsched_warp(streamsched_block* block, unsigned thread, int exchange,
                                    unsigned long long mask, unsigned long long value,
                                    unsigned source);
unsigned long long streamsched_pause(streamsched_block* block, unsigned thread, unsigned ns);

/* For code that is built to run in lockstep, which runtime/lockstep.h explains. A poll is a read
 * that may see another thread's write, as an atomic does. `index` is the library's `threadIdx`. */
enum streamsched_access { STREAMSCHED_PLAIN, STREAMSCHED_VOLATILE, STREAMSCHED_POLL };

void streamsched_enter_lockstep(streamsched_block* block, unsigned thread, unsigned index[3],
                                const void* frame);
void streamsched_access(streamsched_block* block, const void* address, int access);
void streamsched_lap(streamsched_block* block);
unsigned long long streamsched_active_lanes(streamsched_block* block);
unsigned long long streamsched_clock(streamsched_block* block);

/* Faults if a GPU would, at an access to a type of this alignment. */
void streamsched_check_alignment(streamsched_block* block, const void* address, unsigned alignment,
                                 const char* file, unsigned line);

__attribute__((noreturn)) void streamsched_fail(streamsched_block* block, int fault,
                                                const char* format, ...);
int streamsched_print(const char* format, ...);

#pragma GCC visibility pop
#endif

#ifdef __cplusplus
}
#endif

#endif
