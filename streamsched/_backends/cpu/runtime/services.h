// What a GPU's driver or its hardware gives a kernel: printf, malloc, and ways to round.

#pragma once

#include <fenv.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "state.h"

// Formats first, so that a bad argument faults while no lock of the C library is held.
u32 streamsched_print(const char* format, const char* arguments) {
    char text[8192], piece[64];
    size_t used = 0, offset = 0;
    unsigned count = 0;
    auto next = [&](auto value) {
        offset = (offset + sizeof value - 1) / sizeof value * sizeof value;
        memcpy(&value, arguments + offset, sizeof value);
        return offset += sizeof value, ++count, value;
    };
    auto add = [&](const char* pattern, auto... values) {
        int length = snprintf(text + used, sizeof text - used, pattern, values...);
        used += length < 0 ? 0 : length;
        if (used >= sizeof text) used = sizeof text - 1;
    };
    if (!format) return ~0u;
    while (*format) {
        size_t length = *format == '%' ? 1 + strspn(format + 1, "-+ #0123456789.*hlLzjt") : 0;
        char kind = format[length];
        if (!length || !kind || length > 16 || !strchr("diuoxXcfFeEgGaAps", kind)) {
            add("%c", *format);
            format += 1 + (length == 1 && kind == '%');
            continue;
        }
        size_t end = 0;
        bool is_long = false;
        for (const char* at = format; at < format + length; ++at) {
            if (*at == '*' && end < 32)
                end += snprintf(piece + end, 12, "%d", next(0));
            else if (strchr("lLzjt", *at))
                is_long = true;
            else if (*at != '*')
                piece[end++] = *at;
        }
        is_long &= strchr("diuoxX", kind) != nullptr;
        snprintf(piece + end, 4, "%s%c", is_long ? "ll" : "", kind);
        if (strchr("fFeEgGaA", kind))
            add(piece, next(0.0));
        else if (is_long || kind == 'p' || kind == 's')
            add(piece, next(0ull));
        else
            add(piece, next(0));
        format += length + 1;
    }
    fwrite(text, 1, used, stdout);
    fflush(stdout);
    return count;
}

// The blocks that kernels have allocated, each headed by its span. `lock` guards `root`.
static struct {
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    void* root = nullptr;
} heap;

static int compare_spans(const void* first, const void* second) {
    auto *a = static_cast<const streamsched_span*>(first),
         *b = static_cast<const streamsched_span*>(second);
    return (a->start >= b->stop) - (b->start >= a->stop);
}

// Returns the allocated block that holds an address, or an empty span.
static streamsched_span find_allocated(u64 address, bool forget = false) {
    streamsched_span key = {address, address + 1, nullptr, 0}, found = {};
    pthread_mutex_lock(&heap.lock);
    if (void* node = tfind(&key, &heap.root, compare_spans))
        found = **static_cast<streamsched_span**>(node);
    if (forget && found.start == address) tdelete(&key, &heap.root, compare_spans);
    pthread_mutex_unlock(&heap.lock);
    return found;
}

u64 streamsched_malloc(u64 size) {
    auto* span = static_cast<streamsched_span*>(
        size >> 40 ? nullptr : malloc(sizeof(streamsched_span) + size + 1));
    if (!span) return 0;
    *span = {u64(span + 1), u64(span + 1) + (size ? size : 1), "memory from malloc", 1};
    pthread_mutex_lock(&heap.lock);
    bool is_listed = tsearch(span, &heap.root, compare_spans);
    pthread_mutex_unlock(&heap.lock);
    return is_listed ? span->start : (free(span), 0);
}

void streamsched_free(Block* block, u64 address) {
    if (!address) return;
    if (find_allocated(address, true).start != address)
        streamsched_fail(block, STREAMSCHED_BAD_ADDRESS,
                         "0x%llx is being freed, and is not from malloc", address);
    free(reinterpret_cast<streamsched_span*>(address) - 1);
}

// Volatile operands and a volatile result keep the work between the two calls.
f64 streamsched_directed(int operation, int rounding, f64 a, f64 b, f64 c) {
    static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    volatile f64 x = a, y = b, z = c;
    fesetround(modes[rounding]);
    volatile f64 result = operation == FMA      ? __builtin_fma(x, y, z)
                          : operation == DIVIDE ? x / y
                                                : __builtin_sqrt(x);
    fesetround(FE_TONEAREST);
    return result;
}

// Returns the bits of a float of any format narrower than f32. Only e4m3 has no infinity.
INLINE u32 narrow(f64 value, int exponent_bits, int mantissa_bits, int rounding, int finite) {
    u32 sign = 1u << (exponent_bits + mantissa_bits);
    if (value != value) return sign - 1;
    u32 most = exponent_bits == 4 ? sign - 2 : sign - (1u << mantissa_bits) - 1;
    u64 bits = bits_f64(value), mantissa = bits & low_bits(52);
    int field = bits >> 52 & 0x7ff, exponent = field - 1024 + (1 << (exponent_bits - 1));
    mantissa |= u64(field != 0) << 52;
    int dropped = 52 - mantissa_bits + (exponent < 1 ? 1 - exponent : 0);
    if (dropped > 60) dropped = 60;
    bool outwards = rounding == (bits >> 63 ? DOWN : UP),
         is_cut = !outwards && rounding != NEAREST && rounding != AWAY;
    u64 half = 1ull << (dropped - 1);
    mantissa += is_cut     ? 0
                : outwards ? 2 * half - 1
                           : half - (rounding == NEAREST && !(mantissa >> dropped & 1));
    u32 result = ((exponent < 1 ? 0 : exponent - 1) << mantissa_bits) + (mantissa >> dropped);
    if (result > most) result = most + !(finite || (is_cut && field != 0x7ff));
    return (bits >> 63 ? sign : 0) | result;
}

u32 streamsched_narrow(f64 value, int exponent_bits, int mantissa_bits, int rounding, int finite) {
    return narrow(value, exponent_bits, mantissa_bits, rounding, finite);
}

u32 streamsched_fused(u32 a, u32 b, u32 c, int element, int count) {
    auto one = [&](unsigned shift) {
        if (element == F16)  // A double holds any such sum closely enough.
            return narrow(f64(from_f16(a >> shift)) * from_f16(b >> shift) + from_f16(c >> shift),
                          5, 10, NEAREST, 0);
        return narrow(
            odd_sum(f64(from_bf16(a >> shift)) * from_bf16(b >> shift), from_bf16(c >> shift)), 8,
            7, NEAREST, 0);
    };
    return count == 1 ? one(0) : one(0) | one(16) << 16;
}
