// Why a task has not ended.
#pragma once

#include <vector>

#include "_engine/node.h"

namespace streamsched {

/// A task that another waits for.
struct Wait {
    /// `order` is for any dependency with no other name. With `turn` it is no dependency at all,
    /// but has the stream or the worker that is needed.
    enum class Reason : std::uint8_t { reads, writes, order, turn, object, lane };

    Ticket* ticket = nullptr;
    Reason reason = Reason::order;
    /// The span of the bytes that they share, and that of their tracker.
    Run bytes{}, whole{};
};

/// Where a task's first unfinished step is.
struct Stage {
    Ticket* ticket = nullptr;
    State state = State::done;
    Work work = Work::commands;
    int stream = any_stream;
    Priority priority = Priority::normal;
    /// The next stage is that of the first.
    std::vector<Wait> waits;
};

}  // namespace streamsched
