// A block that has been leased, with what tracks its users.
#pragma once

#include "_memory/free_list.h"
#include "_plan/tracker.h"

namespace streamsched {

struct Lease {
    Block block;
    Ref<Tracker> tracker;
    std::uint64_t serial = 0;
};

}  // namespace streamsched
