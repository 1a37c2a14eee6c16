// What the lanes of a warp work out together.

#pragma once

#include <string.h>

#include "matrices.h"
#include "state.h"

static void shuffle(Team& team, u32 lanes) {
    u32 values[32];
    memcpy(values, team.slots[0], sizeof values);
    if (lanes == ~0u)
        for (unsigned lane = 0; lane < 32; ++lane)
            team.slots[0][lane] = values[team.slots[1][lane]];
    else
        EACH_LANE (lane, lanes) team.slots[0][lane] = values[team.slots[1][lane]];
}

static u32 reduce(const Team& team, u32 lanes, Exchange how) {
    u32 total = how == REDUCE_MIN || how == REDUCE_AND ? ~0u : 0;
    EACH_LANE (lane, lanes) {
        u32 value = team.slots[0][lane];
        switch (how) {
            case BALLOT: total |= value << lane; break;
            case REDUCE_ADD: total += value; break;
            case REDUCE_MIN: total = value < total ? value : total; break;
            case REDUCE_MAX: total = value > total ? value : total; break;
            case REDUCE_AND: total &= value; break;
            case REDUCE_OR: total |= value; break;
            default: total ^= value;
        }
    }
    return total;
}

static void match(Team& team, u32 lanes) {
    for (u32 left = lanes; left;) {
        unsigned lane = __builtin_ctz(left);
        u32 group = left & alike(team.slots[0], lane) & alike(team.slots[1], lane);
        tell(team, 0, group, group);
        left &= ~group;
    }
}

template <class Fields> static Fields read_as(u64 what) {
    Fields fields;
    memcpy(&fields, &what, sizeof fields);
    return fields;
}

static void exchange(Worker& worker, Team& team, u32 lanes, u64 what) {
    switch (Exchange how = Exchange(what & 255)) {
        case SYNC: return;
        case SHUFFLE: return shuffle(team, lanes);
        case SPREAD_ROWS: return spread_rows(team, u8(what >> 8), u8(what >> 16));
        case MULTIPLY: return multiply(team, read_as<Product>(what));
        case MOVE_MATRIX: return move_matrix(worker, team, read_as<Layout>(what));
        case MATCH: match(team, lanes); break;
        default: tell(team, 0, lanes, reduce(team, lanes, how));
    }
    tell(team, 1, lanes, lanes);
}
