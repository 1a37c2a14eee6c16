// Runs grids. It is built once and shared by every kernel, which keeps their builds short.

#include <string.h>

#include "faults.h"
#include "fibers.h"
#include "lockstep.h"
#include "meeting.h"
#include "pool.h"
#include "shared.h"

static void destroy_worker(void* pointer) {
    Worker* worker = static_cast<Worker*>(pointer);
    remove_signal_stack(*worker);
    release_stacks(*worker);
    release_shared(*worker);
    free(worker);
}

static Worker* this_worker() {
    Worker* worker = static_cast<Worker*>(pthread_getspecific(worker_key));
    if (worker) return worker;
    worker = static_cast<Worker*>(calloc(1, sizeof(Worker)));
    if (!worker || !reserve_shared(*worker)) {
        free(worker);
        return nullptr;
    }
    add_signal_stack(*worker);
    pthread_setspecific(worker_key, worker);
    return worker;
}

static void run_block(Worker& worker) {
    leave_if_stopped(worker);
    worker.has_fibers = worker.has_recruited = false;
    worker.clock = worker.stalled = worker.waits = 0;
    if (worker.cooperative) await_turn(worker);
    worker.job->code->all_threads(&worker);
    if (worker.has_fibers) exit_thread(worker, worker.first);
    streamsched_control& control = *worker.job->control;
    if (control.simulated && worker.clock > control.slept) control.slept = worker.clock;
    if (worker.cooperative) leave_meeting(worker);
}

// Blocks are claimed in order, so one that waits for an earlier block never waits in vain.
static __attribute__((noinline)) void claim_blocks(Worker& worker, Job& job) {
    open_shared(worker);
    unsigned* index = worker.index;
    const unsigned* grid = worker.grid;
    u64 block;
    while ((block = __atomic_fetch_add(&job.next_block, job.chunk, __ATOMIC_RELAXED)) <
           job.blocks) {
        index[0] = block % grid[0];
        index[1] = block / grid[0] % grid[1];
        index[2] = block / grid[0] / grid[1];
        for (u64 end = block + job.chunk; block < end && block < job.blocks; ++block) {
            if (index[0] == grid[0]) index[0] = 0, ++index[1];
            if (index[1] == grid[1]) index[1] = 0, ++index[2];
            worker.number = block;
            run_block(worker);
            ++index[0];
        }
        --index[0];
    }
    check_shared(worker);
}

static void run_blocks(Job& job) {
    Worker* worker = this_worker();
    if (!worker) return record_fault(job, STREAMSCHED_NO_RESOURCES, "no memory for a host thread");
    void* shared = worker->shared;
    *static_cast<streamsched_block*>(worker) = job.shape;
    worker->shared = shared;
    worker->outermost_frame = static_cast<char*>(__builtin_frame_address(0));
    worker->thread_index = nullptr;
    if (!sigsetjmp(worker->escape, 0)) {
        worker->job = &job;
        claim_blocks(*worker, job);
    }
    worker->job = nullptr;
}

// Each block needs a host thread of its own, since its shared memory is that thread's.
static int run_together(Job& job) {
    Meeting meeting(job.blocks);
    job.meeting = &meeting;
    job.chunk = 1;
    if (meeting.seats && recruit(job, job.blocks - 1)) {
        run_blocks(job);
    } else {
        record_fault(job, STREAMSCHED_NO_RESOURCES, "too few host threads for a cooperative grid");
    }
    dismiss(job);
    return job.fault;
}

// Waking a helper costs tens of microseconds, which a short kernel does not repay.
static bool worth_spreading(const Job& job) {
    u64 cost = __atomic_load_n(&job.code->thread_picoseconds, __ATOMIC_RELAXED);
    double threads = double(job.blocks) * job.threads;
    return !cost || threads >= 1 << 18 || threads * cost > 50e6;
}

int streamsched_launch(streamsched_code* code, const unsigned grid[3], const unsigned block[3],
                       unsigned shared_bytes, const void* parameters,
                       streamsched_control* control) {
    streamsched_control defaults = {};
    Job job = {};
    job.code = code;
    job.control = control ? control : &defaults;
    job.control->slept = 0;
    memcpy(job.shape.grid, grid, sizeof job.shape.grid);
    memcpy(job.shape.size, block, sizeof job.shape.size);
    job.shape.parameters = parameters;
    job.shape.cooperative = job.control->cooperative;
    job.shared_bytes = shared_bytes;
    job.blocks = u64(grid[0]) * grid[1] * grid[2];
    u64 threads = u64(block[0]) * block[1] * block[2];
    if (!job.blocks || !threads) return STREAMSCHED_OK;
    if (threads > STREAMSCHED_MAX_THREADS || shared_bytes > STREAMSCHED_MAX_SHARED ||
        !this_worker()) {
        strcpy(job.control->message, "too few resources for the launch");
        return STREAMSCHED_NO_RESOURCES;
    }
    job.threads = threads;
    if (job.shape.cooperative) return run_together(job);
    job.chunk = 1 + job.blocks / (128 * cores);
    if (job.control->simulated) {
        run_blocks(job);
        return job.fault;
    }
    u64 start = nanoseconds();
    if (worth_spreading(job)) recruit(job, (job.blocks < cores ? job.blocks : cores) - 1);
    run_blocks(job);
    u64 workers = __atomic_load_n(&job.recruited, __ATOMIC_RELAXED) ? 2 : 1;
    dismiss(job);
    u64 cost = 1 + 1000.0 * (nanoseconds() - start) * workers / job.blocks / threads;
    __atomic_store_n(&code->thread_picoseconds, cost, __ATOMIC_RELAXED);
    return job.fault;
}

// On a GPU a local array is a row of registers, which has no alignment to miss.
void streamsched_check_alignment(streamsched_block* block, const void* address, unsigned alignment,
                                 const char* file, unsigned line) {
    unsigned widest_access = alignment < 16 ? alignment : 16;
    if (!block || u64(address) % widest_access == 0) return;
    if (!is_local(*static_cast<Worker*>(block), address))
        streamsched_fail(block, STREAMSCHED_BAD_ADDRESS,
                         "%s:%u: misaligned address 0x%llx, for a type that needs a multiple of %u",
                         file, line, u64(address), widest_access);
}

// Formats first, so that a bad argument faults while no lock of the C library is held.
int streamsched_print(const char* format, ...) {
    char text[4096];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fputs(text, stdout);
    fflush(stdout);
    return length;
}

static __attribute__((constructor)) void prepare() {
    pthread_key_create(&worker_key, destroy_worker);
    prepare_pool();
    catch_signals();
}
