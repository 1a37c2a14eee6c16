#include "_plan/placement.h"

#include <tuple>

#include "_plan/edges.h"

namespace streamsched {
namespace {

/// A stream has fallen behind when its backlog exceeds this many times the least, plus the slack.
constexpr std::uint64_t behind = 3;
constexpr std::uint64_t slack = 8;
/// The steps that a vertex may queue past its dependencies while strangers hold other streams.
constexpr std::uint64_t reach = 3;
/// How many vertices may pass one that waits for a stream. Chains that are fed without a pause
/// would otherwise keep it out for ever.
constexpr int passes = 256;

using Streams = SmallVector<Stream*, 8>;

template <class Predicate> bool any_dep(const Vertex& vertex, Predicate holds) {
    return std::any_of(vertex.deps.begin(), vertex.deps.end(),
                       [&](Handle dep) { return holds(*dep.vertex); });
}

template <class Range, class Cost> Stream* cheapest(const Range& streams, Cost cost) {
    const auto cheaper = [&](const Stream* a, const Stream* b) { return cost(*a) < cost(*b); };
    return streams.empty() ? nullptr : *std::min_element(streams.begin(), streams.end(), cheaper);
}

/// A stream that holds only the vertex's ancestors, or else an idle one.
Stream* unshared(const Vertex& vertex, const std::vector<Stream*>& streams) {
    Stream* idle = nullptr;
    for (Stream* stream : streams) {
        if (stream->reserved > 0) continue;
        const auto reaches_end = [&](const Vertex& dep) {
            return stream->position ==
                   (dep.stream == stream ? dep.position : reading(dep.clock, stream));
        };
        if (stream->backlog() == 0) {
            if (!idle) idle = stream;
        } else if (any_dep(vertex, reaches_end)) {
            return stream;
        }
    }
    return idle;
}

bool waits_for(const Stream& stream, const Stream& other) {
    return reading(stream.clock, &other) > other.retired;
}

/// The streams that hold the vertex's family or dependencies, or are tied to those by waits.
/// Only relatives are queued together, so all that one stream holds is related.
Streams of_relatives(const Vertex& vertex, const std::vector<Stream*>& streams) {
    Streams related;
    for (Stream* stream : streams) {
        const auto is_there = [&](const Vertex& dep) {
            return dep.stream == stream || dep.family == stream->family;
        };
        if (stream->family == vertex.family || any_dep(vertex, is_there)) related.push_back(stream);
    }
    for (std::size_t at = 0; at < related.size() && related.size() < streams.size(); ++at) {
        for (Stream* stream : streams) {
            if (std::find(related.begin(), related.end(), stream) == related.end() &&
                (waits_for(*stream, *related[at]) || waits_for(*related[at], *stream))) {
                related.push_back(stream);
            }
        }
    }
    return related;
}

/// The stream on which a vertex would start first, of those that have not fallen behind.
/// A backlog alone misleads, since its steps may have to wait for other streams. `due` allows for
/// that, but takes all steps to be equally long, so it cannot see a stall.
Stream* soonest(Streams streams, const Vertex& vertex, std::uint64_t ready) {
    streams.erase_if([](const Stream* stream) { return stream->reserved > 0; });
    const Stream* shortest = cheapest(streams, [](const Stream& one) { return one.backlog(); });
    if (!shortest) return nullptr;
    const std::uint64_t limit = (behind * shortest->backlog()) + slack;
    streams.erase_if([&](const Stream* stream) { return stream->backlog() > limit; });
    return cheapest(streams, [&](const Stream& stream) {
        // Of equals, leave the shortest gap, and then depend on the fewest other streams.
        const auto needs_wait = [&](Handle dep) { return !is_implied(*dep.vertex, stream); };
        const auto waits = std::count_if(vertex.deps.begin(), vertex.deps.end(), needs_wait);
        return std::make_tuple(std::max(stream.due, ready), ~stream.due, waits);
    });
}

}  // namespace

void Placement::add(Stream& stream) {
    if (stream.role == Role::upload) {
        upload_ = &stream;
    } else if (stream.role == Role::download) {
        download_ = &stream;
    } else if (stream.role != Role::urgent) {
        (stream.role == Role::compute ? compute_ : spare_).push_back(&stream);
    }
}

void Placement::set_urgent(Stream& stream) {
    stream.role = Role::urgent;
    spare_.erase(std::remove(spare_.begin(), spare_.end(), &stream), spare_.end());
    urgent_ = {&stream};
}

Stream* Placement::choose_urgent(const Vertex& vertex, Route route) const {
    const bool crosses = route == Route::upload || route == Route::download;
    const Stream& direct = route == Route::upload ? *upload_ : *download_;
    return crosses && vertex.deps.empty() && direct.is_idle() ? nullptr : unshared(vertex, urgent_);
}

Stream* Placement::choose(const Vertex& vertex, Route route, bool contested) {
    if (route == Route::compute) {
        Stream* stream = follow(vertex);
        if (!stream) stream = unshared(vertex, compute_);
        return stream && !gives_way(vertex, *stream, contested) ? stream : nullptr;
    }
    Stream* direct = route == Route::upload ? upload_ : download_;
    const bool ready =
        !any_dep(vertex, [&](const Vertex& dep) { return !is_implied(dep, *direct); });
    if (ready && route != Route::transfer) return direct;
    Stream* stream = follow(vertex);
    if (!stream) stream = unshared(vertex, spare_);
    return !stream && ready ? direct : stream;
}

Stream* Placement::share(const Vertex& vertex, bool contested) {
    if (compute_.size() == 1) return compute_[0];
    const Streams related = of_relatives(vertex, compute_);
    std::uint64_t ready = 0;
    for (const Handle dep : vertex.deps) ready = std::max(ready, dep.vertex->due);
    Stream* best = soonest(related, vertex, ready);
    if (vertex.deps.empty()) return best;
    if (!best || gives_way(vertex, *best, contested)) return nullptr;
    // Queueing cannot be undone, so a whole graph could pile up on one stream while the strangers'
    // streams fall idle. A vertex that is held is placed again when its dependencies are complete.
    return related.size() == compute_.size() || best->due < ready + reach ? best : nullptr;
}

bool Placement::may_take(const Stream& stream, const Vertex& vertex) const {
    if (!vertex.deps.empty()) return false;
    const auto idle = [](const Stream* one) { return one->is_idle(); };
    return stream.is_idle() ||
           (vertex.family == stream.family && std::none_of(compute_.begin(), compute_.end(), idle));
}

Stream& Placement::bridge() const {
    std::vector<Stream*> streams(spare_);
    streams.insert(streams.end(), compute_.rbegin(), compute_.rend());
    const auto unbridged = [](const Stream* stream) { return !stream->last_bridge.get(); };
    std::vector<Stream*> bridged(streams);
    bridged.erase(std::remove_if(bridged.begin(), bridged.end(), unbridged), bridged.end());
    // However many producers are slow, half of the compute streams stay free of them.
    if (bridged.size() >= std::max<std::size_t>(spare_.size() + (compute_.size() / 2), 1)) {
        streams = std::move(bridged);
    }
    streams.push_back(download_);
    return *cheapest(streams, [&](const Stream& stream) {
        const Vertex* pinned = stream.last_pinned.get();
        const bool late = !has_room(stream) || (pinned && !pinned->stream);
        return std::make_tuple(late, &stream == download_, stream.backlog() > 0, unbridged(&stream),
                               stream.backlog());
    });
}

bool Placement::is_ours(const Stream& stream) const {
    return stream.role == Role::compute && stream.device == upload_->device;
}

/// The compute stream that ends in a dependency: the last due, then the newest.
Stream* Placement::follow(const Vertex& vertex) const {
    const Vertex* best = nullptr;
    for (const Handle handle : vertex.deps) {
        const Vertex& dep = *handle.vertex;
        const Stream& stream = *dep.stream;
        if (is_ours(stream) && stream.position == dep.position && stream.reserved == 0 &&
            (!best || std::tie(dep.due, dep.number) > std::tie(best->due, best->number))) {
            best = &dep;
        }
    }
    return best ? best->stream : nullptr;
}

/// Whether a vertex should leave a stream to one that is waiting to start. Keeps the count.
bool Placement::gives_way(const Vertex& vertex, const Stream& stream, bool contested) {
    if (!contested || stream.is_idle()) {
        passed_ = 0;
        return false;
    }
    if (passed_ >= passes) return !vertex.deps.empty();
    ++passed_;
    // The stream would stand still until such a dependency ends.
    return any_dep(vertex, [&](const Vertex& dep) {
        return dep.due > stream.due && !is_implied(dep, stream);
    });
}

}  // namespace streamsched
