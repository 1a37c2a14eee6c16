// Follows a task to whatever holds it up. It changes nothing.
#include <unordered_set>

#include "_engine/machine.h"

namespace streamsched {
namespace {

const Node& first_step(const Ticket& ticket) {
    const Node* node = ticket.node;
    const auto is_own = [&](Handle dep) { return dep.get() && node_of(dep)->ticket == &ticket; };
    for (;;) {
        const Handle* earlier = std::find_if(node->deps.begin(), node->deps.end(), is_own);
        if (earlier == node->deps.end()) return *node;
        node = node_of(*earlier);
    }
}

/// The steps that a node follows, seen through the engine's joins. Those still on the host come
/// first, and then the oldest.
std::vector<const Node*> predecessors(const Node& node) {
    std::vector<const Node*> found;
    std::vector<const Node*> joins{&node};
    std::unordered_set<const Node*> seen;
    while (!joins.empty()) {
        const Node& last = *joins.back();
        joins.pop_back();
        for (const Handle handle : last.deps) {
            const Node* dep = node_of(handle);
            if (dep && seen.insert(dep).second) (dep->ticket ? found : joins).push_back(dep);
        }
    }
    const auto rank = [](const Node* one) { return std::pair(one->is_released(), one->number); };
    std::sort(found.begin(), found.end(), [&](auto* a, auto* b) { return rank(a) < rank(b); });
    return found;
}

Wait wait_for(const Node& dep, const Node& node) {
    Wait::Reason reason = Wait::Reason::order;
    for (const Access& theirs : dep.step.accesses) {
        for (const Access& ours : node.step.accesses) {
            if (!(theirs.has(excludes) || ours.has(excludes))) continue;
            if (!theirs.place->overlaps(*ours.place)) continue;
            if (theirs.has(token)) {
                reason = Wait::Reason::object;
                continue;
            }
            const Region& one = theirs.place->region;
            const Region& other = ours.place->region;
            const Region& whole = ours.place->tracker->whole();
            return {dep.ticket,
                    theirs.has(writes) ? Wait::Reason::writes : Wait::Reason::reads,
                    {std::max(one.start, other.start), std::min(one.stop, other.stop)},
                    {whole.start, whole.stop}};
        }
    }
    return {dep.ticket, dep.step.in_lane && node.step.in_lane ? Wait::Reason::lane : reason};
}

}  // namespace

/// For a node with no dependency left: the oldest that has the stream or the worker that it needs.
const Node* Machine::occupant(const Node& node) {
    if (node.stream) {
        const std::deque<Node*>& ahead = state_of(*node.stream).issued;
        return node.state() == State::issued && ahead.front() != &node ? ahead.front() : nullptr;
    }
    const Step& step = node.step;
    const auto is_in_the_way = [&](const Node& other) {
        if (step.work == Work::host) {
            return other.state() == State::running && other.step.limiter == step.limiter;
        }
        if (!other.stream) return false;
        if (const Stream* named = named_by(step)) return other.stream == named;
        const bool computes = other.stream->role == Role::compute;
        return other.stream->device == step.device && computes == (step.route == Route::compute);
    };
    const Node* oldest = nullptr;
    if (node.state() != State::ready || step.work == Work::promise) return oldest;
    nodes_.for_each([&](const Node& other) {
        if (is_in_the_way(other) && (!oldest || other.number < oldest->number)) oldest = &other;
    });
    return oldest;
}

std::vector<Stage> Machine::explain(const Ticket& ticket) {
    std::vector<Stage> stages;
    std::unordered_set<const Ticket*> seen;
    for (const Ticket* next = &ticket; next && next->node && seen.insert(next).second;) {
        const Node& node = first_step(*next);
        const int on = node.stream ? state_of(*node.stream).id : any_stream;
        Stage stage{node.ticket, node.state(), node.step.work, on, node.priority, {}};
        std::unordered_set<const Ticket*> named;
        for (const Node* dep : predecessors(node)) {
            if (named.insert(dep->ticket).second) stage.waits.push_back(wait_for(*dep, node));
        }
        if (const Node* other = stage.waits.empty() ? occupant(node) : nullptr) {
            stage.waits.push_back({other->ticket, Wait::Reason::turn});
        }
        next = stage.waits.empty() ? nullptr : stage.waits[0].ticket;
        stages.push_back(std::move(stage));
    }
    return stages;
}

}  // namespace streamsched
