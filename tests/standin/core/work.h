// Kernels, commands, and the streams and graphs that run them. Included by core.h.
#pragma once

// modules.c

#include "abi.h"  // the CPU back end's, which builds the twins

typedef streamsched_entry Twin;

typedef struct {
    Handle handle;
    struct Module* module;
    char *symbol, *name;  // mangled, and as in the source
    Twin* twin;
    char* why_no_twin;
    unsigned count, *offsets, *sizes;  // of the parameters
    unsigned registers, static_shared, max_threads, stack, max_dynamic_shared;
    unsigned cluster[3];  // fixed by its source, or zeros
    bool loaded, large_clusters;
} Function;

typedef struct {
    char* name;
    Region* region;
} Global;

typedef struct Module {
    Handle handle;
    Function** functions;
    Global* globals;
    unsigned function_count, global_count;
} Module;

Status load_module(void* out, const void* image, int device);
Status unload_module(void* module);
Status get_function(void* out, void* module, const char* symbol, bool load);
Status load_function(void* function);
Status list_functions(void* out, unsigned count, void* module);
Status get_global(void* address, size_t* size, void* module, const char* name);
Status parameter_info(void* function, size_t index, size_t* offset, size_t* size);
Status function_attribute(int* out, int attribute, void* function);
Status set_function_attribute(void* function, int attribute, int value);
Status set_cache_config(void* function, int config);

// commands.c

typedef struct {
    Function* function;
    uint64_t serial;
    unsigned grid[3], block[3], shared;
    char* parameters;
    unsigned cluster[3];  // zeros for none
    bool cooperative;
} Launch;

// A side is HOST, DEVICE_SIDE, or ANY where the driver is to work it out from the address.
enum { DEVICE_SIDE = 0 };
typedef struct {
    char* dst;
    const char* src;
    int dst_side, src_side;
    size_t width, height, dst_pitch, src_pitch;
} Copy;

typedef struct {
    char* dst;
    unsigned value, element;
    size_t count, height, pitch;
} Fill;

typedef struct {
    const char* start;
    size_t size;
    bool writes;
} Span;

// As pytorch/queue.py lays it out.
typedef struct {
    const char* name;
    Span* spans;
    unsigned count;
    uint64_t key;
    double seconds;
} Operator;

typedef struct {
    enum { NOTHING, LAUNCH, COPY, FILL, OPERATOR } type;
    union {
        Launch launch;
        Copy copy;
        Fill fill;
        Operator operator_;
    };
} Command;

#define COPY_2D(dst, dst_side, dst_pitch, src, src_side, src_pitch, width, height)                 \
    (&(Command){COPY, .copy = {(char*)(dst), (const char*)(src), dst_side, src_side, width,        \
                               height, dst_pitch, src_pitch}})
#define COPY_1D(dst, dst_side, src, src_side, size)                                                \
    COPY_2D(dst, dst_side, 0, src, src_side, 0, size, 1)
#define FILL_2D(dst, pitch, value, element, count, height)                                         \
    (&(Command){FILL, .fill = {(char*)(dst), value, element, count, height, pitch}})
#define FILL_1D(dst, value, element, count) FILL_2D(dst, 0, value, element, count, 1)
#define KERNEL(function, gx, gy, gz, bx, by, bz, shared)                                           \
    (&(Command){                                                                                   \
        LAUNCH,                                                                                    \
        .launch = {                                                                                \
            (Function*)(function), 0, {gx, gy, gz}, {bx, by, bz}, shared, .parameters = 0}})

size_t parameter_bytes(const Function* function);
// Packs a launch's arguments into a buffer of the calling thread, and checks its sizes.
Status prepare_launch(Command* command, void** arguments, void** extra);
// Checks a command for a stream of `device`. Sets `pageable` if a copy names such memory.
Status check_command(const Command* command, int device, bool* pageable);
Command keep_command(const Command* command);
void free_command(Command* command);
void run_command(const Command* command, int device);

// together.c

enum { MULTIPROCESSORS = 16, THREADS_EACH = 1536 };
bool has_clusters(void);
Status occupancy(int* out, void* function, int threads, size_t shared);
Status resident_clusters(int* out, const Launch* launch);
Status check_together(Launch* launch);

// streams.c

typedef struct {
    struct Stream* stream;
    uint64_t ticket;
    int64_t time;
} Point;

typedef struct Op {
    struct Op* next;
    enum { RUN, RUN_GRAPH, MARK, WAIT } type;
    uint64_t ticket;  // rises with every op on any stream
    Command command;
    struct Graph* graph;
    struct Event* event;
    bool sleeps;
    Point point;
} Op;

typedef struct Stream {
    Handle handle;
    struct Stream* next;
    bool blocking, held, has_worker, running, closed;
    int priority, queue, syncing;
    unsigned queued, worker;  // commands waiting; the number of the thread that serves it
    Op *head, *tail;
    pthread_cond_t wake;
    uint64_t random;
    int64_t busy_until, *ends;  // timed mode; `ends` is a ring of its latest commands' ends
    uint64_t timed_commands;
    struct Graph* capture;
} Stream;
extern Stream* streams;

Status create_stream(void* out, bool blocking, int priority);
Status destroy_stream(void* stream);
Status find_stream(Stream** out, void* handle);
// As `find_stream`, for a call that adds work.
Status stream_for_work(Stream** out, void* handle);
Point tail_of(Stream* stream);
void order_after(Stream* stream, Point point);
Status make_room(Stream* stream);
Status submit(void* stream, Command* command);
Status submit_and_wait(Command* command);
Status submit_peer_copy(void* stream, void* dst, int to, const void* src, int from, size_t size);
Status launch(void* stream, Command* command, void** arguments, void** extra);
// Copies a stream's record, for the calls that ask about one.
Status describe_stream(Stream* out, void* stream);
Status refuse_callback(void);
Status query_stream(void* stream);
Status synchronize_stream(void* stream);
void reset_streams(void);

// queues.c

extern int orphans;  // commands that a fault or a reset gave up on, and that still run
const volatile int* stop_flag(void);  // set when the work now queued is abandoned
uint64_t push(Stream* stream, Op op);
uint64_t last_ticket(void);
bool reached(Point point);
Status await_point(Point point);
// Waits for what is now queued on a device, or on ANY. A `deadline` of 0 means none.
Status await_device(int device, int64_t deadline);
// While one that `stalls` waits, so do other threads' commands, records and queries.
Status hidden_wait(int device, bool stalls);
void await_stalls(void);
void abandon_work(void);
void fault(Status status);

// operators.c

bool has_operators(void);
Status check_operator(const Operator* given);
Status perform(const Operator* given);
// Records a breach if an op that is about to run overtakes one that touches the same bytes.
void judge(const Op* starting);

// timing.c

// Runs a command at once, as far as the settings say, and returns when it would end.
int64_t simulate(const Command* command, int device, int64_t ready);
bool set_kernel_rule(const char* key, double value);
void reset_timing(void);

// events.c

typedef struct Event {
    Handle handle;
    bool timed, sleeps;
    int syncing;
    Point point;            // no stream until it is recorded
    struct Graph* capture;  // of its latest record
    int64_t time;
} Event;

Status create_event(void* out, bool timed, bool sleeps);
Status destroy_event(void* event);
Status record_event(void* event, void* stream);
Status wait_event(void* stream, void* event);
Status query_event(void* event);
Status synchronize_event(void* event);
Status elapsed_time(float* milliseconds, void* start, void* end);

// graphs.c

typedef struct {
    Command command;
    unsigned count, *after;
    int64_t end;
} Node;

typedef struct Graph {
    Handle handle;
    Node* nodes;
    unsigned count;
    uint64_t source;  // of an executable graph: the serial number of its template
    bool busy;
    Point last_launch;
    int capture_mode;
    bool invalidated;
    pthread_t capturer;
    Stream* origin;  // while it is being captured
} Graph;

Status create_graph(void* out);
Status destroy_graph(void* graph, Kind kind);
Status add_node(void* out, void* graph, const void* after, size_t count, Command* command);
Status add_kernel_node(void* out, void* graph, const void* after, size_t count, Command* command,
                       void** arguments, void** extra);
Status instantiate(void* out, void* graph);
Status update_kernel_node(void* graph, void* node, Command* command, void** arguments,
                          void** extra);
Status launch_graph(void* graph, void* stream);
void run_graph(Graph* graph, Stream* stream);
void release_graph(Graph* graph);

// capture.c

enum { CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL, CAPTURE_RELAXED };
extern int captures;
Status begin_capture(void* stream, int mode);
Status end_capture(void* stream, void* out);
Status capture_status(void* stream, int* out);
Status capture_command(Stream* stream, Command* command);
Status wait_in_capture(Stream* stream, Event* event);
Status refuse_captured_event(Event* event);
Status exchange_capture_mode(int* mode);
Status check_capture_safety(void);
