// The plain data that planning works on: vertices, and the streams that they are put on.
#pragma once

#include "_plan/ref.h"
#include "_plan/small_vector.h"

namespace streamsched {

/// What a step needs a stream for. A transfer is from device memory to device memory.
enum class Route : std::uint8_t { compute, upload, download, transfer };

/// What a stream is kept for. An external one is another library's; step.h describes the lane.
enum class Role : std::uint8_t { compute, upload, download, spare, urgent, lane, external };

struct Stream;
struct Vertex;

/// For some streams, a position up to which their work precedes something. Shared, so immutable.
struct Clock : Counted {
    struct Reading {
        Stream* stream;
        std::uint64_t position;
    };
    SmallVector<Reading, 4> readings;
};

inline std::uint64_t reading(const Ref<Clock>& clock, const Stream* stream) {
    if (!clock) return 0;
    for (const Clock::Reading& one : clock->readings) {
        if (one.stream == stream) return one.position;
    }
    return 0;
}

/// Names a vertex until it leaves the graph, so that leaving need not visit those who name it.
struct Handle {
    Vertex* vertex = nullptr;
    std::uint64_t number = 0;

    /// Null once it has left.
    Vertex* get() const;
};

using Handles = SmallVector<Handle, 1>;

/// A step, as far as planning cares. Its memory is reused, and outlives all use of its handles.
struct Vertex {
    /// Its place in program order, from 1; 0 once it has left the graph.
    std::uint64_t number = 0;
    /// The number of its oldest known ancestor. Vertices that share one are related.
    std::uint64_t family = 0;
    /// The number of the last vertex to depend on it, which keeps `deps` free of most repeats.
    std::uint64_t mark = 0;
    Stream* stream = nullptr;
    std::uint64_t position = 0;
    /// When it would end if every step took one unit of time; until issued, when it could start.
    std::uint64_t due = 0;
    /// What precedes it on other streams.
    Ref<Clock> clock;
    /// The vertices that it must follow.
    Handles deps;

    Handle handle() { return {this, number}; }

    void follow(Handle other) {
        Vertex* dep = other.get();
        if (dep && dep->mark != number) {
            dep->mark = number;
            deps.push_back(other);
        }
    }
};

inline Vertex* Handle::get() const { return vertex && vertex->number == number ? vertex : nullptr; }

inline void drop_departed(Handles& handles) {
    const auto departed = [](Handle handle) { return !handle.get(); };
    if (handles.size() != 1 || departed(handles[0])) handles.erase_if(departed);
}

/// A stream, as far as planning cares. Positions count the commands put on it.
struct Stream {
    int device = 0;
    Role role = Role::compute;
    /// How many are enqueuing on it outside the engine's lock.
    int reserved = 0;
    std::uint64_t position = 0;
    /// The position up to which its work is known to be complete.
    std::uint64_t retired = 0;
    /// The family of its newest vertex, and when that is due.
    std::uint64_t family = 0;
    std::uint64_t due = 0;
    /// What its next vertex will follow on other streams.
    Ref<Clock> clock;
    /// The last vertex that a user put on it by name, and the last wait that a bridge put on it.
    Handle last_pinned;
    Handle last_bridge;

    std::uint64_t backlog() const { return position - retired; }
    bool is_idle() const { return position == retired && reserved == 0; }

    void append(Vertex& vertex, std::uint64_t commands) {
        due = vertex.due = std::max(due, vertex.due) + 1;
        position += commands;
        family = vertex.family;
        vertex.stream = this;
        vertex.position = position;
        vertex.clock = clock;
    }
};

/// Commands, waits and records that a stream may hold before it takes no further step. With the
/// heaviest step on top, that stays under the 1,000 or so at which a driver's launch call blocks.
constexpr std::uint64_t window = 640;
constexpr std::uint16_t max_weight = 128;

inline bool has_room(const Stream& stream) {
    return stream.backlog() < window && stream.reserved == 0;
}

}  // namespace streamsched
