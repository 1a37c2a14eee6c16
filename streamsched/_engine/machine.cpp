// From submission to issue.
#include "_engine/machine.h"

#include "_plan/edges.h"

namespace streamsched {
namespace {

/// Up to this many dependencies all have a say in the choice of a stream.
constexpr std::size_t few = 8;

bool is_join(Handle handle) { return node_of(handle)->step.work == Work::join; }

/// Leaves a node whose dependencies are released with only those that are on a stream.
void resolve(Node& node) {
    drop_departed(node.deps);
    if (node.deps.size() > few || std::any_of(node.deps.begin(), node.deps.end(), is_join)) {
        node.deps = Machine::events_of(node.deps);
    }
}

}  // namespace

int Machine::add_stream(int device, Role role, void* handle) {
    StreamState& stream = streams_.emplace_back();
    stream.id = static_cast<int>(streams_.size()) - 1;
    stream.device = device;
    stream.role = role;
    stream.handle = handle;
    if (role != Role::external) {
        while (devices_.size() <= static_cast<std::size_t>(device)) devices_.emplace_back();
        if (role == Role::lane) {
            devices_[device].lane = &stream;
        } else {
            devices_[device].placement.add(stream);
        }
    }
    return stream.id;
}

void Machine::set_urgent(int id) {
    devices_.at(stream(id).device).placement.set_urgent(stream(id));
}

int Machine::use_external(int device, void* handle) {
    StreamState*& known = external_[{device, handle}];
    if (!known) {
        // Clocks may still name an old one. Its positions go on rising, so that does no harm.
        const auto same = [&](const StreamState* one) { return one->device == device; };
        const auto unused = std::find_if(unused_external_.rbegin(), unused_external_.rend(), same);
        if (unused == unused_external_.rend()) {
            known = &stream(add_stream(device, Role::external, handle));
        } else {
            known = *unused;
            known->handle = handle;
            unused_external_.erase(std::next(unused).base());
        }
    }
    ++known->uses;
    return known->id;
}

std::uint8_t Machine::add_limiter(int workers, bool traced) {
    Limiter& limiter = limiters_.emplace_back();
    limiter.free = workers;
    limiter.traced = traced;
    return static_cast<std::uint8_t>(limiters_.size() - 1);
}

void Machine::submit(Ticket& ticket, Step* steps, std::size_t count,
                     const std::vector<Ticket*>& after) {
    // All are made first, so that the ticket knows its last node before any can be skipped.
    SmallVector<Node*, 4> row;
    for (std::size_t index = 0; index < count; ++index) {
        Node& node = nodes_.create(std::move(steps[index]));
        node.ticket = &ticket;
        node.priority = ticket.priority;
        node.index = static_cast<std::uint32_t>(index);
        row.push_back(&node);
    }
    ticket.node = row.back();
    ticket.number = row.back()->number;
    ticket.committed = row[0]->step.irrevocable;
    ++outbox_.activity;
    for (Node* node : row) {
        Ref<Cause> cause;
        if (node->index > 0) node->follow(row[node->index - 1]->handle());
        if (node->step.verdict) node->extras().judged = node->index > 0 ? node->deps[0] : Handle{};
        if (node->index == 0 || node->step.verdict) {
            for (Ticket* other : after) {
                const bool last = node->step.verdict && other->node;
                const Ref<Cause> met =
                    need(*node, *other, last ? other->node->handle() : end_of(*other));
                cause = Ref<Cause>(graver(cause.get(), met.get()));
            }
        }
        add(*node, std::move(cause));
    }
    stale_ = true;
    if (row[0]->blockers == 0) advance(*row[0]);
}

void Machine::extend(Ticket& ticket, Step* steps, std::size_t count) {
    Node* end = node_of(end_of(ticket));
    if (!end || end->state() != State::waiting) return;
    Node* node = nullptr;
    for (std::size_t index = 0; index < count; ++index) {
        Node* const previous = std::exchange(node, &nodes_.create(std::move(steps[index])));
        node->ticket = &ticket;
        node->priority = end->priority;
        node->index = extension + static_cast<std::uint32_t>(index);
        node->step.accesses.clear();
        node->step.harmless = true;
        if (previous) {
            node->follow(previous->handle());
        } else {
            for (const Handle dep : end->deps) node->follow(dep);
        }
        link(*node, previous ? 1 : 0);
    }
    end->deps.push_back(node->handle());
    ++end->blockers;
    node->successors.push_back({end, true});
}

bool Machine::is_lane_busy(int device) const {
    const auto& last = devices_.at(device).last_in_lane;
    return std::any_of(last.begin(), last.end(), [](Handle one) { return one.get() != nullptr; });
}

/// Makes a node follow a step of a task. Returns the task's cause if it has failed.
Ref<Cause> Machine::need(Node& node, Ticket& ticket, Handle step) {
    node.follow(step);
    return ticket.failed ? outbox_.blame(Notice::Kind::inherited, ticket) : Ref<Cause>();
}

Handle Machine::end_of(const Ticket& ticket) {
    if (!ticket.node) return {};
    return ticket.node->step.verdict ? ticket.node->rare->judged : ticket.node->handle();
}

/// Finds the other dependencies of a node, which so far has those that it needs.
void Machine::add(Node& node, Ref<Cause> cause) {
    const Step& step = node.step;
    const std::size_t needed = node.deps.size();
    for (const Access& access : step.accesses) {
        access.place->tracker->precede(node, access.place->region, access.has(excludes), *this);
    }
    for (const Access& access : step.accesses) {
        access.place->tracker->was_used.store(true, std::memory_order_relaxed);
        access.place->tracker->note(node, access.place->region, access.has(excludes));
    }
    if (step.stream != any_stream && !step.unordered) {
        StreamState& named = stream(step.stream);
        node.follow(std::exchange(named.last_pinned, node.handle()));
        if (step.gives_back) {
            named.last_bridge = node.handle();
            give_back(named);
        }
    }
    if (step.in_lane && !step.unordered) {
        auto& last = devices_.at(step.device).last_in_lane;
        const auto own = static_cast<std::size_t>(node.priority);
        for (std::size_t level = own; level < last.size(); ++level) node.follow(last[level]);
        last[own] = node.handle();
    }
    link(node, needed);
    for (std::size_t at = 0; any_failure_ && at < node.deps.size(); ++at) {
        const Node& dep = *node_of(node.deps[at]);
        if (graver(cause.get(), dep.cause()) != cause.get() &&
            (at < needed || surely_poisons(dep, node))) {
            cause = dep.rare->cause;
        }
    }
    // A task has one cause, whichever of its steps meets one first.
    const Node* before = node.index > 0 ? node_of(node.deps[0]) : nullptr;
    if (before && before->cause()) cause = before->rare->cause;
    if (cause) skip(node, *cause);
}

void Machine::link(Node& node, std::size_t needed) {
    // What is complete before a node starts is no reason to queue it anywhere.
    const bool related = !node.step.after_completion && node.step.work != Work::host;
    for (std::size_t at = 0; at < node.deps.size(); ++at) {
        Node& dep = *node_of(node.deps[at]);
        if (related) node.family = std::min(node.family, dep.family);
        if (dep.is_released()) {
            node.due = std::max(node.due, dep.due);
        } else {
            dep.successors.push_back({&node, at < needed});
            ++node.blockers;
            if (dep.priority < node.priority && dep.state() != State::issued) {
                lend_priority(dep, node.priority);
            }
        }
    }
}

Handle Machine::join(const Handles& vertices) {
    Step step;
    step.work = Work::join;
    Node& node = nodes_.create(std::move(step));
    node.deps = vertices;
    node.priority = Priority::low;  // It has only what its successors lend it.
    link(node, 0);
    const Handle handle = node.handle();
    if (node.blockers == 0) advance(node);
    return handle;
}

void Machine::drain() {
    for (;;) {
        if (!eased_.empty()) {  // Parked nodes go first: they have waited longer.
            unpark(*eased_.back());
        } else if (!unblocked_.empty()) {
            Node& node = *unblocked_.front();
            unblocked_.pop_front();
            advance(node);
        } else {
            return;
        }
    }
}

/// Takes a node that nothing blocks as far as it can go.
void Machine::advance(Node& node) {
    if (node.state() == State::issued) return retire(node);  // A join.
    // Each earlier writer's fate is known by now, and no later writer has moved, so the node sees
    // what a serial run would.
    if (!std::exchange(node.checked, true) && any_failure_ && !node.cause()) {
        Cause* cause = find_poison(node.step.accesses);
        cause ? skip(node, *cause) : mend_poison(node.step.accesses, writes);
    }
    resolve(node);
    const Step& step = node.step;
    const bool skipped = node.state() == State::skipped;
    if (stale_ && step.in_lane && !node.deps.empty()) {  // That may spare waking a watcher.
        poll();
        return unblocked_.push_back(&node);
    }
    if ((skipped || step.after_completion || step.work == Work::host) && await_completion(node)) {
        return;
    }
    if (skipped) return retire(node);
    if (node.state() == State::waiting) nodes_.move(node, State::ready);
    if (step.work == Work::host) return start_on_host(node);
    if (step.work == Work::promise) return promises_.push(node);
    if (step.work == Work::commands || step.work == Work::enqueue) return place(node);
    if (step.work == Work::signal || node.deps.empty()) return retire(node);
    node.deps = events_of(node.deps);
    if (node.ticket && !step.harmless) node.ticket->committed = true;
    nodes_.move(node, State::issued);
    unblock(node);
    await_completion(node);
}

/// Blocks a node until its dependencies are done. Returns whether it has any.
bool Machine::await_completion(Node& node) {
    if (node.deps.empty()) return false;
    if (node.state() == State::ready) nodes_.move(node, State::waiting);
    for (const Handle dep : node.deps) node_of(dep)->successors.push_back({&node, false});
    node.blockers = static_cast<std::uint32_t>(node.deps.size());
    return true;
}

void Machine::issue(Node& node, StreamState& stream) {
    if (holds_ > 0 && stream.role != Role::external) return held_.push(node);
    node.ticket->on_device = true;
    lengths_.begin(node, stream);
    if (node.step.work == Work::enqueue) {
        issuer.prepare(node, stream);
        node.stream = &stream;
        ++stream.reserved;
        return start(node);
    }
    if (!node.step.harmless) node.ticket->committed = true;
    const Status refusal = issuer.issue(node, stream);
    if (refusal.failed()) fail(node, outbox_.blame(Notice::Kind::refused, *node.ticket, refusal));
    issued(node);
}

void Machine::issued(Node& node) {
    nodes_.move(node, State::issued);
    node.step.commands.clear();  // Its dependencies and accesses stay, for `explain`.
    if (node.cause()) return;
    if (any_failure_) mend_poison(node.step.accesses, mends);
    unblock(node);
}

void Machine::unblock(Node& node) {
    for (const Node::Successor successor : node.successors) {
        Node& next = *successor.node;
        next.due = std::max(next.due, node.due);
        if (--next.blockers == 0) unblocked_.push_back(&next);
    }
    node.successors.clear();
}

void Machine::start_on_host(Node& node) {
    if (node.step.limiter != no_worker) {
        Limiter& limiter = limiters_.at(node.step.limiter);
        if (limiter.free == 0) return limiter.parked.push(node);
        --limiter.free;
    }
    start(node);
}

void Machine::start(Node& node) {
    if (!node.step.harmless) node.ticket->committed = true;
    nodes_.move(node, State::running);
    ++outbox_.working;
    outbox_.jobs.push_back(&node);
}

int Machine::borrow(int device) {
    poll();
    drain();
    StreamState& chosen = state_of(devices_.at(device).placement.bridge());
    ++chosen.reserved;
    return chosen.id;
}

void Machine::give_back(StreamState& stream) {
    --stream.reserved;
    eased_.push_back(&stream);
}

void Machine::hold(bool on) {
    holds_ += on ? 1 : -1;
    while (holds_ == 0 && !held_.empty()) unblocked_.push_back(&held_.pop());
}

Handles Machine::events_of(const Handles& nodes) {
    Handles frontier;
    const auto keep = [&](Handle handle) {
        Node* node = node_of(handle);
        if (node && node->event) keep_newest(frontier, *node);
    };
    for (const Handle handle : nodes) {
        const Node* node = node_of(handle);
        if (!node || node->state() != State::issued) continue;
        keep(handle);
        if (is_join(handle)) std::for_each(node->deps.begin(), node->deps.end(), keep);
    }
    return frontier;
}

std::vector<Blocker> Machine::blockers(const Access& access) {
    if (access.blockers().empty()) return {};
    poll();
    drain();
    const Handles nodes = access.blockers();
    std::vector<Blocker> found;
    for (const Handle handle : nodes) {
        const Node& node = *node_of(handle);
        if (!node.is_released()) found.push_back({node.ticket, any_stream, false});
    }
    for (const Handle handle : events_of(nodes)) {
        const Node& node = *node_of(handle);
        const StreamState& stream = state_of(*node.stream);
        found.push_back({node.ticket, stream.id, stream.role == Role::external});
    }
    return found;
}

}  // namespace streamsched
