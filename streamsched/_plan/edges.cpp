#include "_plan/edges.h"

namespace streamsched {
namespace {

/// Returns whether the clock moved.
bool advance(Clock& clock, Clock::Reading to) {
    for (Clock::Reading& one : clock.readings) {
        if (one.stream == to.stream) {
            const bool later = to.position > one.position;
            if (later) one = to;
            return later;
        }
    }
    clock.readings.push_back(to);
    return true;
}

void merge(Clock& clock, const Ref<Clock>& source, const Stream& own) {
    if (!source) return;
    for (const Clock::Reading& one : source->readings) {
        // Dropping what is complete keeps short-lived streams from piling up.
        if (one.stream != &own && one.position > one.stream->retired) advance(clock, one);
    }
}

}  // namespace

void keep_newest(Handles& frontier, Vertex& vertex) {
    for (Handle& rival : frontier) {
        if (rival.vertex->stream == vertex.stream) {
            if (rival.vertex->position < vertex.position) rival = vertex.handle();
            return;
        }
    }
    frontier.push_back(vertex.handle());
}

Handles plan_waits(const Handles& deps, Stream& stream) {
    Handles waits;
    for (const Handle dep : deps) {
        if (!is_implied(*dep.vertex, stream)) keep_newest(waits, *dep.vertex);
    }
    if (waits.empty()) return waits;
    Ref<Clock> clock = make_ref<Clock>();
    merge(*clock, stream.clock, stream);
    for (const Handle dep : waits) merge(*clock, dep.vertex->clock, stream);
    waits.erase_if(
        [&](Handle dep) { return !advance(*clock, {dep.vertex->stream, dep.vertex->position}); });
    stream.clock = std::move(clock);
    return waits;
}

}  // namespace streamsched
