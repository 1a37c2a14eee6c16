// A switch of stacks that saves only what a function call must preserve. `swapcontext` makes a
// system call, which would cost fifty times as much. It leaves by a jump, since the processor
// predicts a return from the calls that it has seen, and those were another fiber's.

#pragma once

#include "state.h"

// The resumed fiber gets `result`. A new one starts as if called with the switch's arguments.
typedef void FiberEntry(void**, void*, Worker*);
extern "C" u64 streamsched_switch(void** save, void* resume, Worker* worker, u64 result);

#ifdef __APPLE__
#define SWITCH_LABEL ".text\n.p2align 4\n.globl _streamsched_switch\n_streamsched_switch:\n"
#else
#define SWITCH_LABEL                                                                               \
    ".text\n.p2align 4\n.globl streamsched_switch\n.hidden streamsched_switch\n"                   \
    "streamsched_switch:\n"
#endif

#if defined(__x86_64__)

__asm__(SWITCH_LABEL R"(
    pushq %rbp; pushq %rbx; pushq %r12; pushq %r13; pushq %r14; pushq %r15
    movq %rsp, (%rdi)
    movq %rsi, %rsp
    popq %r15; popq %r14; popq %r13; popq %r12; popq %rbx; popq %rbp
    movq %rcx, %rax
    popq %rcx
    jmpq *%rcx
)");

enum { FRAME_WORDS = 8, RETURN_SLOT = 6 };

#elif defined(__aarch64__)

__asm__(SWITCH_LABEL R"(
    stp x29, x30, [sp, #-160]!
    stp x19, x20, [sp, #16]
    stp x21, x22, [sp, #32]
    stp x23, x24, [sp, #48]
    stp x25, x26, [sp, #64]
    stp x27, x28, [sp, #80]
    stp d8, d9, [sp, #96]
    stp d10, d11, [sp, #112]
    stp d12, d13, [sp, #128]
    stp d14, d15, [sp, #144]
    mov x9, sp
    str x9, [x0]
    mov sp, x1
    ldp x19, x20, [sp, #16]
    ldp x21, x22, [sp, #32]
    ldp x23, x24, [sp, #48]
    ldp x25, x26, [sp, #64]
    ldp x27, x28, [sp, #80]
    ldp d8, d9, [sp, #96]
    ldp d10, d11, [sp, #112]
    ldp d12, d13, [sp, #128]
    ldp d14, d15, [sp, #144]
    ldp x29, x30, [sp], #160
    mov x0, x3
    ret
)");

enum { FRAME_WORDS = 20, RETURN_SLOT = 1 };

#else
#error "the CPU device runs kernels only on x86-64 and AArch64"
#endif

static void* first_frame(char* stack_top, FiberEntry* entry) {
    void** frame = reinterpret_cast<void**>(stack_top) - FRAME_WORDS;
    frame[RETURN_SLOT] = reinterpret_cast<void*>(entry);
    return frame;
}
