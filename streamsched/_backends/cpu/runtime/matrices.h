// Tensor cores.

#pragma once

#include <string.h>

#include "ordering.h"
#include "state.h"

// Each lane brings a row of eight halves, and takes two from each matrix.
static void spread_rows(Team& team, unsigned matrices, bool transposed) {
    u32 words[4][32];
    memcpy(words, team.slots, sizeof words);
    for (unsigned matrix = 0; matrix < matrices; ++matrix)
        for (unsigned lane = 0; lane < 32; ++lane) {
            unsigned group = lane / 4, member = lane % 4;
            auto half = [&](unsigned row) {
                return words[group / 2][8 * matrix + row] >> group % 2 * 16 & 0xffff;
            };
            team.slots[matrix][lane] = transposed ? half(2 * member) | half(2 * member + 1) << 16
                                                  : words[member][8 * matrix + group];
        }
}

// A matrix in a warp's registers. It is cut into tiles of eight rows, down and then across, and
// each lane has a run of each tile.
struct Fragments {
    u32 (*slots)[32];
    unsigned rows, columns, run, bits;

    Fragments(u32 (*first)[32], unsigned height, unsigned width, unsigned element, bool is_sum)
        : slots(first), rows(height), columns(width) {
        static const u8 widths[] = {16, 16, 32, 32, 64, 8, 8, 32, 8, 8, 4, 4, 1};
        bits = widths[element];
        run = is_sum ? 2 : bits < 32 ? 32 / bits : 1;
    }

    // Calls `visit(index in the matrix, lane, slot, shift)`.
    template <class Visit> void each(Visit visit) const {
        unsigned position = 0;
        for (unsigned left = 0; left < columns; left += 4 * run)
            for (unsigned top = 0; top < rows; top += 8)
                for (unsigned i = 0; i < run; ++i, position += bits)
                    for (unsigned lane = 0; lane < 32; ++lane)
                        visit((top + lane / 4) * columns + left + lane % 4 * run + i, lane,
                              position / 32, position % 32);
    }

    template <class Decode> void read_as(f64* into, Decode decode) const {
        each([&](unsigned index, unsigned lane, unsigned slot, unsigned shift) {
            into[index] =
                decode(slots[slot][lane] >> shift, bits == 64 ? slots[slot + 1][lane] : 0);
        });
    }

    void read(f64* into, unsigned element) const {
#define AS(name, value)                                                                            \
    case name: return read_as(into, [](u32 low, [[maybe_unused]] u64 high) -> f64 { return value; })
        switch (element) {
            AS(F16, from_f16(low));
            AS(BF16, from_bf16(low));
            AS(TF32, from_tf32(low));
            AS(F32, from_f32(low));
            AS(F64, from_f64(high << 32 | low));
            AS(E4M3, from_e4m3(low));
            AS(E5M2, from_e5m2(low));
            AS(S32, s32(low));
            AS(S8, s8(low));
            AS(U8, u8(low));
            AS(S4, s8(low << 4) >> 4);
            AS(U4, low & 15);
            AS(B1, low & 1);
        }
#undef AS
    }

    void write(const f64* from, unsigned element, bool saturated) const {
        each([&](unsigned index, unsigned lane, unsigned slot, unsigned shift) {
            f64 value = from[index];
            u32& word = slots[slot][lane];
            if (element == F32) word = bits_f32(value);
            if (element == F64)
                word = bits_f64(value), slots[slot + 1][lane] = bits_f64(value) >> 32;
            if (element == S32)
                word = saturated ? clamp(s64(value), -0x80000000ll, 0x7fffffff) : s64(value);
            if (element == F16)
                word = (shift ? word : 0) | streamsched_narrow(value, 5, 10, NEAREST, 0) << shift;
        });
    }
};

// Doubles hold every product of narrower types exactly, and their sums as well as any GPU does.
static void multiply(Team& team, Product shape) {
    unsigned m = shape.m, n = shape.n, k = 4 * shape.quarter_k;
    unsigned given = shape.c_and_d & 15, result = shape.c_and_d >> 4;
    f64 a[16 * 256], b[8 * 256], across[8 * 256], sums[256];
    Fragments(team.slots, m, k, shape.a, false).read(a, shape.a);
    Fragments(team.slots + 8, n, k, shape.b, false).read(b, shape.b);
    Fragments(team.slots + 16, m, n, given, true).read(sums, given);
    for (unsigned column = 0; column < n; ++column)
        for (unsigned i = 0; i < k; ++i) across[i * n + column] = b[column * k + i];
    for (unsigned row = 0; row < m; ++row)
        for (unsigned left = 0; left < n; left += 8) {
            f64 part[8];
            memcpy(part, sums + row * n + left, sizeof part);
            for (unsigned i = 0; i < k; ++i) {
                f64 x = a[row * k + i], extra = shape.combination == BY_XOR ? x : -0.0;
                x = shape.combination == BY_XOR ? 1 - 2 * x : x;
                for (unsigned j = 0; j < 8; ++j)
                    part[j] = __builtin_fma(x, across[i * n + left + j], part[j] + extra);
            }
            memcpy(sums + row * n + left, part, sizeof part);
        }
    Fragments(team.slots + 16, m, n, result, true)
        .write(sums, result, shape.combination == SATURATED);
}

// wmma's loads and stores. An element of less than a byte always lies along its lane's run.
static void move_matrix(Worker& worker, Team& team, Layout layout) {
    Fragments matrix(team.slots, layout.rows, 4 * layout.quarter_columns, layout.element,
                     layout.is_sum);
    char* start = reinterpret_cast<char*>(u64(team.slots[9][0]) << 32 | team.slots[8][0]);
    u64 stride = team.slots[10][0];
    u32 access = team.slots[11][0], size = (matrix.bits + 7) / 8,
        used = matrix.rows * matrix.columns * matrix.bits / 1024;
    if (worker.job->judge) note_exchange(worker, team, team.live);
    if (!(access & WRITES)) memset(team.slots, 0, used * sizeof team.slots[0]);
    matrix.each([&](unsigned index, unsigned lane, unsigned slot, unsigned shift) {
        if (shift % 8) return;
        u64 row = index / matrix.columns, column = index % matrix.columns;
        char* address = start + (layout.by_rows ? row * stride + column : column * stride + row) *
                                    matrix.bits / 8;
        u64 value = access & WRITES
                        ? (u64(team.slots[slot + 1][lane]) << 32 | team.slots[slot][lane]) >> shift
                        : 0;
        if (worker.job->judge)
            streamsched_watch(&worker, team.first_thread + lane, access, address, size,
                              access & WRITES ? &value : nullptr);
        if (access & WRITES) return void(memcpy(address, &value, size));
        memcpy(&value, address, size);
        team.slots[slot][lane] |= value << shift;
        if (size == 8) team.slots[slot + 1][lane] = value >> 32;
    });
    // A fragment of halves holds some of its elements several times.
    for (unsigned slot = used; slot < 8; ++slot)
        memcpy(team.slots[slot], team.slots[slot - used], sizeof team.slots[0]);
}
