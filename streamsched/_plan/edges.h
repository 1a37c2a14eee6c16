// Which dependencies need an event wait, by vector clocks.
#pragma once

#include "_plan/dag.h"

namespace streamsched {

/// Whether a stream's next vertex follows `dep`, which is on a stream, with no further wait.
inline bool is_implied(const Vertex& dep, const Stream& stream) {
    return dep.stream == &stream || reading(stream.clock, dep.stream) >= dep.position;
}

/// Adds a vertex to a list that has only the newest of each stream.
void keep_newest(Handles& frontier, Vertex& vertex);

/// Returns the fewest of `deps` that a stream must wait for, and moves its clock past them.
/// Each of `deps` is on a stream.
Handles plan_waits(const Handles& deps, Stream& stream);

}  // namespace streamsched
