/* How a host starts a translated kernel.
 *
 * Each kernel is a `streamsched_entry`, which returns when the grid has ended. Any thread may call
 * it, several at once, and it never enters Python. Its library takes its undefined symbols from the
 * runtime, which must be loaded first and globally; `HostLibrary` sees to that.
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
    STREAMSCHED_STOPPED,
    STREAMSCHED_HAZARD /* It ends the grid, and is reported only in the inspection. */
};

enum { STREAMSCHED_MESSAGE = 1024 };

/* Memory that a launch may touch. */
typedef struct streamsched_span {
    unsigned long long start, stop;
    const char* label;
    int writable;
} streamsched_span;

/* For a kernel that was built to be checked. */
typedef struct streamsched_inspection {
    const streamsched_span* spans; /* In order, and apart. */
    unsigned count;
    /* Out: the first hazard. It is left alone if there is none. */
    char finding[STREAMSCHED_MESSAGE];
} streamsched_inspection;

/* Optional settings and results of one launch. All zeros is the default. */
typedef struct streamsched_control {
    /* If set, the launch gives up soon after this becomes non-zero, even while it spins. */
    const volatile int* stop;
    streamsched_inspection* inspection;
    /* Start all blocks at once, each on a host thread, so that they can meet at a barrier. */
    int cooperative;
    /* Run one block at a time, and count sleeps instead of taking them. */
    int simulated;
    /* If set, it decides the order of the blocks, and of the warps in each. */
    unsigned seed;
    /* If set, a simulated launch that has waited this many times in a row writes a byte to the
     * descriptor `baton`, and goes on when it has read one back. */
    unsigned patience;
    int baton;
    /* Out: the longest time that any simulated block slept, in nanoseconds. */
    unsigned long long slept;
    /* Out: what the fault was. */
    char message[STREAMSCHED_MESSAGE];
} streamsched_control;

/* `parameters` holds the arguments, each at its offset. Returns a fault. */
typedef int streamsched_entry(const unsigned grid[3], const unsigned block[3],
                              unsigned shared_bytes, const void* parameters,
                              streamsched_control* control);

#ifdef __cplusplus
}
#endif

#endif
