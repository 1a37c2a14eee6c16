#include "_engine/tracer.h"

namespace streamsched {
namespace {

// Drivers give elapsed time as float32 milliseconds, which resolves 0.1 us only up to a second.
constexpr double anchor_age = 1.0;

}  // namespace

void Tracer::begin(Node& node, const StreamState& stream, const Handles& waits) {
    Rare& timing = node.extras();
    timing.issued = driver_.now();
    require(driver_.record(stream.device, stream.handle, true, timing.start));
    for (const Handle dep : waits) timing.waited.push_back(dep.number);
    if (annotate) annotate(node.ticket, true);
}

void Tracer::enqueued(const Node& node) const {
    if (annotate) annotate(node.ticket, false);
}

void Tracer::end(Node& node, const StreamState& stream) {
    Rare& timing = *node.rare;
    Anchor& anchor = anchors_.try_emplace(stream.device, Anchor{timing.start, 0}).first->second;
    double start = 0;
    double elapsed = 0;
    require(driver_.elapsed(anchor.event, timing.start, start));
    require(driver_.elapsed(timing.start, node.event, elapsed));
    start += anchor.time;
    double& offset = offsets_.try_emplace(stream.device, timing.issued).first->second;
    offset = std::max(offset, timing.issued - start);
    void* event = std::exchange(timing.start, nullptr);
    if (start - anchor.time > anchor_age) {
        driver_.recycle(std::exchange(anchor, {event, start}).event);
    } else if (event != anchor.event) {
        driver_.recycle(event);
    }
    node.ticket->elapsed = std::max(node.ticket->elapsed, 0.0) + elapsed;
    spans.push_back({node.ticket, node.number, stream.id, node.priority, start, start + elapsed,
                     std::move(timing.waited)});
}

void Tracer::end_on_host(const Node& node, double started, bool shown) {
    const double ended = driver_.now();
    if (node.is_last() && !node.ticket->on_device) node.ticket->elapsed = ended - started;
    // A job of ours shows as the device work that it submits.
    if (!shown) return;
    spans.push_back({node.ticket, node.number, any_stream, node.priority, started, ended, {}});
}

double Tracer::offset(int device) const {
    const auto found = offsets_.find(device);
    return found == offsets_.end() ? 0 : found->second;
}

void Tracer::close() {
    for (const auto& [device, anchor] : anchors_) driver_.recycle(anchor.event);
    anchors_.clear();
}

}  // namespace streamsched
