// The driver model that the CUDA and HIP entry points share.
//
// One mutex, `lock`, guards all state. `ENTRY` takes it, and every function declared here expects
// it held. Those that wait, run a command or call into Python let go of it meanwhile.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))
#define UNUSED __attribute__((unused))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define TRY(expression)                                                                            \
    do {                                                                                           \
        Status failed = (expression);                                                              \
        if (failed) return failed;                                                                 \
    } while (0)

enum { DEVICES = 2, HOST = -1, ANY = -2, MAX_PARAMETER_BYTES = 4096, MAX_PITCH = INT32_MAX };

// CUDA and HIP give these the same numbers.
typedef int Status;
enum {
    OK = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
    PEER_UNSUPPORTED = 217,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    OUT_OF_RESOURCES = 701,
    PEER_ALREADY_ENABLED = 704,
    PEER_NOT_ENABLED = 705,
    ASSERTION_FAILED = 710,
    LAUNCH_FAILED = 719,
    COOPERATIVE_TOO_LARGE = 720,
    NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    CAPTURE_UNMATCHED = 903,
    CAPTURE_ISOLATION = 905,
    CAPTURED_EVENT = 907,
    INVALID_CLUSTER = 912,
    UNKNOWN = 999,
};

// What differs between the two drivers. Each set of entry points defines it.
typedef struct {
    bool hip;
    const char* device_name;
    int arch, driver_version;
    unsigned plain_shared_memory, max_shared_memory;
} Vendor;
extern const Vendor vendor;

// control.c

enum { ASYNC, UNKIND, INSTANT, TIMED };
typedef struct {
    double mode, seed, memory_size, peer_access, arch, driver_version, queue_limit, hardware_queues,
        kernel_slots, hidden_waits, patience, bandwidth, kernel_seconds, call_seconds,
        command_seconds, record_seconds, move_bytes, run_kernels, mig;
} Settings;
extern Settings settings;
extern unsigned generation;  // counts resets
static inline bool threaded(void) { return settings.mode <= UNKIND; }

// calls.c

extern pthread_mutex_t lock;
extern pthread_cond_t progress;  // signalled when a command ends, a hold lifts or a fault strikes
extern Status sticky;
extern bool initialized;
extern __thread Status last_error;

enum {
    UNCOUNTED = 1,  // never listed, failed or slowed; legal at any time
    EARLY = 2,      // legal before initialization
    LOCAL = 4,      // touches only the thread's own state: free in timed mode
    BOUND = 8,      // needs a current context
    STICKY = 16,    // reports a fault
    RELEASES = 32,  // takes effect even when it reports an error
    UNSAFE = 64,    // breaks a global-mode capture
    WORK = BOUND | STICKY,
};
typedef struct {
    const char* name;
    unsigned flags;
    int id;
} Call;
bool enter(Call* call, Status* status);
Status leave(Status status);

// The body of an entry point. The statements after `flags` must return a Status.
#define ENTRY(flags, ...)                                                                          \
    static Call call = {__func__, flags, -1};                                                      \
    Status early, status = OK;                                                                     \
    if (enter(&call, &early)) status = (__VA_ARGS__);                                              \
    return leave(early ? early : status)

// Stores a result through an output parameter, as an expression.
#define PUT(out, value)                                                                            \
    ({                                                                                             \
        __auto_type put_ = (out);                                                                  \
        if (put_) *put_ = (value);                                                                 \
        put_ ? OK : INVALID_VALUE;                                                                 \
    })
// The second step runs only if the first succeeded.
#define THEN(first, second)                                                                        \
    ({                                                                                             \
        Status first_ = (first);                                                                   \
        first_ ? first_ : (Status)(second);                                                        \
    })

// Records a broken rule, and returns `status`.
__attribute__((format(printf, 3, 4))) Status breach(Status status, const char* kind,
                                                    const char* format, ...);
EXPORT Status standin_refuse(const char* name);  // called unlocked
void reset_calls(void);
int64_t now(void);  // nanoseconds
void sleep_until(pthread_cond_t* condition, int64_t deadline);
void init_condition(pthread_cond_t* condition);
uint64_t next_random(uint64_t* state);

// handles.c

typedef enum {
    DESTROYED,
    CONTEXT,
    STREAM,
    EVENT,
    DEVICE_MEMORY,
    HOST_MEMORY,
    MODULE,
    GRAPH,
    GRAPH_EXEC,
    FUNCTION,
    KINDS
} Kind;
typedef struct Handle {
    Kind kind;
    int device;  // ANY for what belongs to no context
    unsigned epoch, generation;
    uint64_t serial;
    struct Handle* next_free;
} Handle;
enum { HANDLE_SIZE = 256 };

void adopt(Handle* handle, Kind kind, int device);
void disown(Handle* handle);
bool outlived_context(const Handle* handle);
void* new_handle(Kind kind, int device);
void drop_handle(void* handle);
Status check_handle(const void* handle, Kind kind);
void* find_handle(uint64_t serial);
extern long live[KINDS];

// contexts.c

typedef struct {
    int retains, stalls;
    unsigned epoch;  // counts the resets of its primary context
    bool touched, reaches_peer;
    size_t used, stack;  // `stack` is 0 until it has been changed
    struct Stream* legacy;
} Device;
extern Device devices[DEVICES];
extern __thread int current;  // the thread's device, or HOST if it has no context

Status check_device(int device);
Status retain_context(int device);
Status release_context(int device);
size_t stack_limit(void);
Status set_stack_limit(size_t size);
Status enable_peer(int peer, bool enable);

// memory.c

typedef struct {
    Handle handle;
    char* base;
    size_t size;
    bool portable, mapped;  // `mapped` unless it is a module's global or registered memory
} Region;

Region* region_at(const void* address);
bool was_freed(const void* address);
Status allocate(void* out, size_t size, Kind kind, bool portable);
Status release(void* address, Kind kind);
Region* add_region(void* base, size_t size, Kind kind, int device, bool portable);
void remove_region(Region* region);
Status register_host(void* base, size_t size, bool portable);
size_t bytes_in_context(int device);
Status memory_info(size_t* free_bytes, size_t* total);
Status address_range(const void* address, void* base, size_t* size);

#include "work.h"
