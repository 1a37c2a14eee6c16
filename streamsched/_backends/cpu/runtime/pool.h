// Host threads that help with large grids.
//
// The thread that launches a grid always works on it, so a launch never depends on the pool, and
// one stream cannot stall another. Helpers are started on demand and end when they have been idle.

#pragma once

#include <sched.h>
#include <signal.h>
#include <unistd.h>

#include "state.h"

static const unsigned MAX_EXTRA_HELPERS = 64;
static const int IDLE_SECONDS = 1;

// `lock` guards the rest.
static struct Pool {
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t posted = PTHREAD_COND_INITIALIZER, left = PTHREAD_COND_INITIALIZER;
    Job* jobs = nullptr;
    unsigned idle = 0, wanted = 0;
} pool;

static unsigned cores = 1;

static void* help(void*) {
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec += IDLE_SECONDS;
        while (!pool.wanted && !pthread_cond_timedwait(&pool.posted, &pool.lock, &deadline)) {
        }
        --pool.idle;
        if (!pool.wanted) break;
        Job* job = pool.jobs;
        while (!job->wanted) job = job->next;
        --job->wanted, --pool.wanted, ++job->helping;
        pthread_mutex_unlock(&pool.lock);
        run_blocks(*job);
        pthread_mutex_lock(&pool.lock);
        ++pool.idle;
        if (!--job->helping) pthread_cond_broadcast(&pool.left);
    }
    pthread_mutex_unlock(&pool.lock);
    return nullptr;
}

static bool start_helper() {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, 2 << 20);
    pthread_t thread;
    bool started = !pthread_create(&thread, &attributes, help, nullptr);
    pthread_attr_destroy(&attributes);
    return started;
}

// Returns whether there is a thread for every helper that is wanted.
static bool recruit(Job& job, unsigned count) {
    if (!count || __atomic_load_n(&job.next_block, __ATOMIC_RELAXED) >= job.blocks) return true;
    pthread_mutex_lock(&pool.lock);
    if (job.recruited < cores + MAX_EXTRA_HELPERS) {
        if (!job.recruited) job.next = pool.jobs, pool.jobs = &job;
        __atomic_store_n(&job.recruited, job.recruited + count, __ATOMIC_RELAXED);
        job.wanted += count;
        pool.wanted += count;
        while (pool.idle < pool.wanted && start_helper()) ++pool.idle;
        pthread_cond_broadcast(&pool.posted);
    }
    bool enough = pool.idle >= pool.wanted;
    pthread_mutex_unlock(&pool.lock);
    return enough;
}

// Waits for the helpers that have joined a job, and lets no more in.
static void dismiss(Job& job) {
    if (!__atomic_load_n(&job.recruited, __ATOMIC_RELAXED)) return;
    pthread_mutex_lock(&pool.lock);
    job.recruited = ~0u;
    pool.wanted -= job.wanted;
    Job** link = &pool.jobs;
    while (*link != &job) link = &(*link)->next;
    *link = job.next;
    while (job.helping) pthread_cond_wait(&pool.left, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
}

static void prepare_pool() {
#ifdef __linux__
    cpu_set_t allowed;
    if (!sched_getaffinity(0, sizeof allowed, &allowed)) cores = CPU_COUNT(&allowed);
#else
    cores = sysconf(_SC_NPROCESSORS_ONLN);
#endif
    pthread_atfork(nullptr, nullptr, [] { pool = Pool(); });
}
