// Ends a kernel, and not the process, when it goes wrong.

#pragma once

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "shared.h"
#include "state.h"

static const int SIGNALS[] = {SIGSEGV, SIGBUS};
static struct sigaction earlier_handlers[NSIG];

// Unlike a thread_local of a loaded library, a key can be read without allocating.
static pthread_key_t worker_key;

// Only the first is kept.
static void record_fault(Job& job, int fault, const char* message) {
    int none = STREAMSCHED_OK;
    if (__atomic_compare_exchange_n(&job.fault, &none, fault, false, __ATOMIC_SEQ_CST,
                                    __ATOMIC_SEQ_CST))
        snprintf(job.control->message, sizeof job.control->message, "%s", message);
}

void streamsched_fail(Block* block, int fault, const char* format, ...) {
    Worker& worker = *static_cast<Worker*>(block);
    char message[sizeof worker.job->control->message];
    int used = snprintf(message, sizeof message, "block (%u, %u, %u): ", block->index[0],
                        block->index[1], block->index[2]);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message + used, sizeof message - used, format, arguments);
    va_end(arguments);
    record_fault(*worker.job, fault, message);
    siglongjmp(worker.escape, 1);
}

void streamsched_trap(Block* block, u32 thread, u32 site, const char* cause) {
    const u32* size = block->size;
    streamsched_fail(block, STREAMSCHED_TRAP, "thread (%u, %u, %u) %s, at %s", thread % size[0],
                     thread / size[0] % size[1], thread / size[0] / size[1], cause,
                     static_cast<Worker*>(block)->job->code->sites[site]);
}

void streamsched_misaligned(Block* block, u32 site, u64 address, u32 size) {
    streamsched_fail(block, STREAMSCHED_BAD_ADDRESS,
                     "%s: misaligned address 0x%llx, for a type that needs a multiple of %u",
                     static_cast<Worker*>(block)->job->code->sites[site], address, size);
}

static void on_signal(int number, siginfo_t* info, void* context) {
    Worker* worker = static_cast<Worker*>(pthread_getspecific(worker_key));
    if (worker && worker->job) {
        if (is_near_shared(*worker, info->si_addr)) fail_past_shared(*worker, "read or wrote");
        streamsched_fail(worker, STREAMSCHED_BAD_ADDRESS, "illegal or misaligned address 0x%llx",
                         u64(info->si_addr));
    }
    const struct sigaction& earlier = earlier_handlers[number];
    if (earlier.sa_handler == SIG_DFL || earlier.sa_handler == SIG_IGN) {
        sigaction(number, &earlier, nullptr);
        raise(number);
    } else if (earlier.sa_flags & SA_SIGINFO) {
        earlier.sa_sigaction(number, info, context);
    } else {
        earlier.sa_handler(number);
    }
}

static void catch_signals() {
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    // The handler jumps out, so the signal must not be blocked while it runs.
    action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
    for (int number : SIGNALS) sigaction(number, &action, &earlier_handlers[number]);
}

// With a stack of its own, the handler can also catch a stack overflow.
static void add_signal_stack(Worker& worker) {
    stack_t stack;
    if (sigaltstack(nullptr, &stack) || !(stack.ss_flags & SS_DISABLE)) return;
    stack.ss_flags = 0;
    stack.ss_size = 128 * 1024;
    stack.ss_sp = worker.signal_stack = malloc(stack.ss_size);
    if (stack.ss_sp) sigaltstack(&stack, nullptr);
}

static void remove_signal_stack(Worker& worker) {
    stack_t stack;
    if (!sigaltstack(nullptr, &stack) && stack.ss_sp == worker.signal_stack) {
        stack.ss_flags = SS_DISABLE;
        sigaltstack(&stack, nullptr);
    }
    free(worker.signal_stack);
}
