// The state machine's choice of who gets a stream, and who waits for one on the host.
#include "_engine/machine.h"

namespace streamsched {
namespace {

bool is_high(const Node& node) { return node.priority == Priority::high; }

bool ends_in_high(Stream* stream) {
    return stream && !state_of(*stream).issued.empty() && is_high(*state_of(*stream).issued.back());
}

}  // namespace

/// Gives a priority to all that a node waits for and that is still on the host.
void Machine::lend_priority(Node& first, Priority priority) {
    first.priority = priority;
    std::vector<Node*> raised{&first};
    while (!raised.empty()) {
        Node& node = *raised.back();
        raised.pop_back();
        if (node.is_linked()) {
            node.unlink();
            unblocked_.push_back(&node);
        }
        for (const Handle handle : node.deps) {
            Node* dep = node_of(handle);
            if (!dep || dep->priority >= priority || dep->state() == State::issued) continue;
            dep->priority = priority;
            raised.push_back(dep);
        }
    }
}

StreamState* Machine::named_by(const Step& step) {
    if (step.in_lane) return devices_.at(step.device).lane;
    return step.stream == any_stream ? nullptr : &stream(step.stream);
}

void Machine::place(Node& node) {
    Stream* chosen = named_by(node.step);
    const bool yields = !chosen && !node.deps.empty() && stands_back(node);
    if (!chosen && !yields) chosen = choose(node);
    const auto is_open = [&] { return has_room(*chosen) && !is_paced(node, state_of(*chosen)); };
    if (chosen && is_open()) return issue(node, state_of(*chosen));
    if (stale_) {
        poll();
        return unblocked_.push_back(&node);
    }
    if (!chosen && !yields && node.step.route == Route::compute) chosen = share(node);
    if (chosen && is_open()) return issue(node, state_of(*chosen));
    // A stream that frees should go to a node that can start on it. A copy that can start always
    // has one.
    if (!chosen && await_completion(node)) return;
    if (chosen && !has_room(*chosen)) return state_of(*chosen).parked.push(node);
    lengths_.start();
    (chosen ? state_of(*chosen).paced : devices_[node.step.device].parked).push(node);
}

/// Whether a node had better stay off the streams until its dependencies are complete.
bool Machine::stands_back(const Node& node) const {
    if (node.priority == Priority::low) {
        return node.step.route == Route::compute &&
               devices_[node.step.device].parked.outranks(node);
    }
    // It would stall the urgent stream for as long as other work holds that dependency up.
    const auto is_lesser = [](Handle dep) { return !is_high(*node_of(dep)); };
    return is_high(node) && std::any_of(node.deps.begin(), node.deps.end(), is_lesser);
}

Stream* Machine::choose(const Node& node) {
    DeviceState& device = devices_.at(node.step.device);
    Stream* urgent =
        is_high(node) ? device.placement.choose_urgent(node, node.step.route) : nullptr;
    return urgent ? urgent : device.placement.choose(node, node.step.route, !device.parked.empty());
}

/// For compute work that has no stream to itself: one that soon runs dry, or else its relatives'.
Stream* Machine::share(const Node& node) {
    DeviceState& device = devices_[node.step.device];
    if (device.parked.precedes(node) && device.placement.compute().size() > 1) return nullptr;
    const auto is_brief = [&](Handle dep) {
        return lengths_.load(state_of(*dep.vertex->stream)) < Lengths::patience;
    };
    if (std::all_of(node.deps.begin(), node.deps.end(), is_brief)) {
        if (Stream* brief = briefest(device, node.priority)) return brief;
    }
    Stream* shared = device.placement.share(node, !device.parked.empty());
    if (!is_high(node) || ends_in_high(shared)) return shared;
    Stream* urgent = device.placement.urgent();
    return ends_in_high(urgent) && urgent->family == node.family ? urgent : nullptr;
}

StreamState* Machine::briefest(const DeviceState& device, Priority priority) const {
    StreamState* best = nullptr;
    double least = Lengths::patience;
    const auto consider = [&](Stream* stream) {
        const double load = lengths_.load(state_of(*stream));
        if (load < least) std::tie(best, least) = std::pair(&state_of(*stream), load);
    };
    if (priority == Priority::high && device.placement.urgent())
        consider(device.placement.urgent());
    for (Stream* stream : device.placement.compute()) consider(stream);
    return best;
}

/// What is queued cannot be passed. Two low steps keep a stream busy, so it gets no more.
bool Machine::is_paced(const Node& node, const StreamState& stream) const {
    if (node.priority != Priority::low || node.step.stream != any_stream) return false;
    const auto is_low = [](const Node* one) { return one->priority == Priority::low; };
    const std::deque<Node*>& issued = stream.issued;
    return issued.size() >= 2 && std::all_of(issued.end() - 2, issued.end(), is_low) &&
           lengths_.load(stream) >= Lengths::patience;
}

/// Advances one node that waited for what a stream now has, or else crosses the stream off.
void Machine::unpark(StreamState& stream) {
    const bool external = stream.role == Role::external;
    DeviceState* device = external ? nullptr : &devices_[stream.device];
    const bool urgent = device && &stream == device->placement.urgent();
    const bool computes = stream.role == Role::compute;
    const bool strangers = computes && !device->parked.empty();
    if (computes && !strangers && has_room(stream) && take_backlog(stream)) return;
    if (!stream.parked.empty() && has_room(stream)) return advance(stream.parked.pop());
    if (urgent && stream.is_idle() && device->parked.has(Priority::high)) {
        return advance(device->parked.pop(Priority::high));
    }
    if (strangers && stream.is_idle()) return advance(device->parked.pop());
    if (strangers) {
        if (StreamState* brief = briefest(*device, device->parked.front().priority)) {
            return issue(device->parked.pop(), *brief);
        }
    }
    if (!stream.paced.empty() && !is_paced(stream.paced.front(), stream)) {
        return advance(stream.paced.pop());
    }
    eased_.pop_back();
}

/// Issues a node that waits only for room on this stream, else on one that may be stalled.
bool Machine::take_backlog(StreamState& stream) {
    const Placement& placement = devices_[stream.device].placement;
    for (Stream* other : placement.compute()) {
        Queue& queue = state_of(*other).parked;
        if (queue.empty() || (other != &stream && !stream.parked.empty())) continue;
        Node& node = queue.front();
        drop_departed(node.deps);
        if (node.step.stream == any_stream && node.step.route == Route::compute &&
            placement.may_take(stream, node) && !is_paced(node, stream)) {
            issue(queue.pop(), stream);
            return true;
        }
    }
    return false;
}

}  // namespace streamsched
