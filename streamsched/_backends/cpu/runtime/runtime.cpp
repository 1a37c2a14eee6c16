// Runs grids. It is built once and shared by every kernel, which keeps their builds short.

#include <string.h>

#include "blocks.h"
#include "faults.h"
#include "meeting.h"
#include "pool.h"
#include "shared.h"

static void destroy_worker(void* pointer) {
    Worker* worker = static_cast<Worker*>(pointer);
    remove_signal_stack(*worker);
    worker->stacks.release(), worker->history.release();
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

// Blocks that may spin are claimed in order, so one that waits for an earlier never waits in vain.
static __attribute__((noinline)) void claim_blocks(Worker& worker, Job& job) {
    open_shared(worker);
    form_teams(worker);
    worker.watched = nullptr;
    if (job.judge) open_history(worker);
    unsigned* index = worker.index;
    const unsigned* grid = worker.grid;
    u64 first;
    while ((first = __atomic_fetch_add(&job.next_block, job.chunk, __ATOMIC_RELAXED)) < job.blocks)
        for (u64 i = first; i < first + job.chunk && i < job.blocks; ++i) {
            u64 block = job.block_order[i];
            if (i == first || block != worker.number + 1 || ++index[0] == grid[0]) {
                index[0] = block % grid[0];
                index[1] = block / grid[0] % grid[1];
                index[2] = block / grid[0] / grid[1];
            }
            worker.number = block;
            run_block(worker);
        }
    check_shared(worker);
}

static void run_blocks(Job& job) {
    Worker* volatile worker = this_worker();
    if (!worker) return record_fault(job, STREAMSCHED_NO_RESOURCES, "no memory for a host thread");
    *static_cast<Block*>(worker) = job.shape;
    if (!sigsetjmp(worker->escape, 0)) {
        worker->job = &job;
        claim_blocks(*worker, job);
    }
    worker->job = nullptr;
}

// Each block needs a host thread of its own, since its shared memory is that thread's.
static void run_together(Job& job) {
    Meeting meeting(job.blocks);
    job.meeting = &meeting;
    job.shape.workspace = meeting.workspace;
    job.chunk = 1;
    if (meeting.seats && recruit(job, job.blocks - 1)) {
        run_blocks(job);
    } else {
        record_fault(job, STREAMSCHED_NO_RESOURCES, "too few host threads for a cooperative grid");
    }
    dismiss(job);
}

// Waking a helper costs tens of microseconds, which a short kernel does not repay.
static bool worth_spreading(const Job& job) {
    u64 cost = __atomic_load_n(&job.code->thread_picoseconds, __ATOMIC_RELAXED);
    double threads = double(job.blocks) * job.threads;
    return !cost || threads >= 1 << 18 || threads * cost > 50e6;
}

static void run_spread(Job& job) {
    job.chunk = 1 + job.blocks / (128 * cores);
    if (job.control->simulated) return run_blocks(job);
    u64 start = nanoseconds();
    if (worth_spreading(job)) recruit(job, (job.blocks < cores ? job.blocks : cores) - 1);
    run_blocks(job);
    u64 workers = peek(job.recruited) ? 2 : 1;
    dismiss(job);
    u64 cost = 1 + 1000.0 * (nanoseconds() - start) * workers / job.blocks / job.threads;
    post(job.code->thread_picoseconds, cost);
}

int streamsched_launch(Code* code, const unsigned grid[3], const unsigned block[3],
                       unsigned shared_bytes, const void* parameters,
                       streamsched_control* control) {
    streamsched_control defaults = {};
    Job job = {};
    job.code = code;
    job.control = control = control ? control : &defaults;
    control->slept = 0;
    memcpy(job.shape.grid, grid, sizeof job.shape.grid);
    memcpy(job.shape.size, block, sizeof job.shape.size);
    // A kernel may take a parameter's address, and count on its alignment.
    void* aligned = __builtin_alloca_with_align(code->parameter_bytes + 1, 8 * 128);
    job.shape.parameters = static_cast<char*>(memcpy(aligned, parameters, code->parameter_bytes));
    job.shape.dynamic_shared = shared_bytes;
    job.blocks = u64(grid[0]) * grid[1] * grid[2];
    u64 threads = u64(block[0]) * block[1] * block[2];
    if (!job.blocks || !threads) return STREAMSCHED_OK;
    Judge judge = {};
    job.threads = threads, job.warps = (threads + 31) / 32;
    job.judge = control->inspection ? &judge : nullptr;
    if (threads > MAX_THREADS || shared_bytes > MAX_SHARED || (job.judge && !judge.open(job))) {
        strcpy(control->message, "too few resources for the launch");
        return STREAMSCHED_NO_RESOURCES;
    }
    job.block_order =
        Order::of(job.blocks, code->spins || control->cooperative ? 0 : control->seed);
    Order warps = Order::of(job.warps, control->seed);
    for (unsigned i = 0; i < job.warps; ++i) job.warp_order[i] = warps[i];
    control->cooperative ? run_together(job) : run_spread(job);
    if (job.fault != STREAMSCHED_HAZARD) return job.fault;
    strcpy(control->inspection->finding, control->message);
    return STREAMSCHED_OK;
}

static __attribute__((constructor)) void prepare() {
    pthread_key_create(&worker_key, destroy_worker);
    prepare_pool();
    catch_signals();
}
