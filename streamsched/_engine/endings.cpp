// The state machine's second half: from completion, failure or withdrawal to done.
#include "_engine/machine.h"

namespace streamsched {
namespace {

bool has_started(const Node& node) {
    return node.state() != State::waiting && node.state() != State::ready;
}

/// Skipping this step of a node's task takes all the later ones with it.
Node& first_unstarted(Node& last) {
    const auto precedes = [&](Handle dep) {
        const Node* node = node_of(dep);
        return node && node->ticket == last.ticket && !has_started(*node) && !node->cause();
    };
    for (Node* first = &last;;) {
        const Handle* earlier = std::find_if(first->deps.begin(), first->deps.end(), precedes);
        if (earlier == first->deps.end()) return *first;
        first = node_of(*earlier);
    }
}

bool touches(const Node& node, const Place& place, ModeBit bit) {
    return std::any_of(
        node.step.accesses.begin(), node.step.accesses.end(), [&](const Access& one) {
            return one.has(bit) && !one.has(incidental) && one.place->overlaps(place);
        });
}

}  // namespace

bool Machine::poll() {
    stale_ = false;
    bool moved = false;
    SmallVector<StreamState*, 16> streams;
    for (StreamState* stream : issuer.busy) streams.push_back(stream);
    const bool timing = lengths_.is_started() && !streams.empty();
    const double asked = timing ? lengths_.look() : 0;
    for (StreamState* stream : streams) {
        if (stream->issued.empty()) continue;
        const std::uint64_t position = issuer.completed_position(*stream);
        moved = moved || position > stream->retired;
        if (timing) lengths_.look();
        complete(*stream, position);
        if (timing && !stream->issued.empty()) lengths_.linger(*stream, asked);
    }
    return moved;
}

void Machine::complete(StreamState& stream, std::uint64_t position) {
    if (stream.retired >= position) return;
    Ref<Clock> clock;
    while (stream.retired < position) {
        // Ancestors go first, so that no task is seen to end before one that it follows.
        if (stream.issued.front()->clock.get() != clock.get()) {
            clock = stream.issued.front()->clock;
            for (const auto [other, reached] : clock->readings) complete(state_of(*other), reached);
        }
        if (lengths_.is_started()) lengths_.end(*stream.issued.front(), stream);
        retire(issuer.pop(stream));
    }
    eased_.push_back(&stream);
}

void Machine::end_job(Node& node, bool raised, double started) {
    --outbox_.working;
    if (raised) fail(node, outbox_.blame(Notice::Kind::raised, *node.ticket));
    if (node.step.work == Work::enqueue) {
        StreamState& stream = state_of(*node.stream);
        issuer.commit(node, stream);
        give_back(stream);
        issued(node);
        drain();
        poll();  // If its work has ended already, that spares waking a watcher.
        return;
    }
    if (any_failure_ && !raised) mend_poison(node.step.accesses, mends);
    if (node.step.limiter != no_worker) {
        Limiter& limiter = limiters_[node.step.limiter];
        ++limiter.free;
        if (started >= 0) issuer.tracer.end_on_host(node, started, limiter.traced);
        if (!limiter.parked.empty()) advance(limiter.parked.pop());
    }
    retire(node);
}

void Machine::retire(Node& node) {
    Cause* cause = node.cause();
    if (cause) add_poison(node.step.accesses, *cause, node.ticket->number);
    if (node.is_last()) {
        Ticket& ticket = *node.ticket;
        if (!ticket.finished) outbox_.finish(ticket, cause);
        ticket.node = nullptr;
        outbox_.post({Notice::Kind::done, false, any_stream, &ticket, cause ? cause->id : 0});
    }
    for (const auto [next, needs] : node.successors) {
        if (cause && needs && !next->cause()) skip(*next, *cause);
    }
    unblock(node);
    if (node.step.stream != any_stream) {
        StreamState& named = stream(node.step.stream);
        if (named.role == Role::external && --named.uses == 0) {
            external_.erase({named.device, named.handle});
            unused_external_.push_back(&named);
        }
    }
    nodes_.destroy(node);
    finish_next_waiters();
}

void Machine::finish_next_waiters() {
    for (Ticket* ticket : next_waiters_) {
        outbox_.finish(*ticket, nullptr);
        outbox_.post({Notice::Kind::done, false, any_stream, ticket});
    }
    next_waiters_.clear();
}

bool Machine::settle(Ticket& ticket, bool raised) {
    Node* node = node_of(end_of(ticket));
    if (!node || node->state() != State::ready) return false;
    node->unlink();
    if (raised) fail(*node, outbox_.blame(Notice::Kind::raised, ticket));
    retire(*node);
    return true;
}

bool Machine::withdraw(Ticket& ticket) {
    if (ticket.finished || ticket.committed || !ticket.node) return false;
    if (has_started(*ticket.node)) return false;
    skip(first_unstarted(*ticket.node), *outbox_.blame(Notice::Kind::withdrawn, ticket));
    return true;
}

/// Notes why a node has failed, or will not run.
void Machine::fail(Node& node, Ref<Cause> cause) {
    any_failure_ = true;
    node.extras().cause = std::move(cause);
}

/// Finishes a node that will not run, and at once all that are sure to share its fate.
void Machine::skip(Node& first, Cause& cause) {
    std::vector<Node*> doomed;
    const auto doom = [&](Node& node) {
        if (node.cause()) return;
        fail(node, Ref<Cause>(&cause));
        doomed.push_back(&node);
    };
    doom(first);
    while (!doomed.empty()) {
        Node& node = *doomed.back();
        doomed.pop_back();
        nodes_.move(node, State::skipped);
        node.step.commands.clear();
        if (node.is_last()) outbox_.finish(*node.ticket, &cause);
        if (node.is_linked()) {
            node.unlink();
            unblocked_.push_back(&node);
        }
        for (const auto [next, needs] : node.successors) {
            if (!next->cause() && (needs || surely_poisons(node, *next))) doom(*next);
        }
        if (node.step.verdict) doom(first_unstarted(node));
    }
    finish_next_waiters();
}

/// Whether a node will fail with `culprit`, whatever becomes of its other dependencies.
bool Machine::surely_poisons(const Node& culprit, const Node& node) {
    return std::any_of(node.step.accesses.begin(), node.step.accesses.end(),
                       [&](const Access& read) {
                           // One that only excludes may stand in the tracker for a writer before
                           // it.
                           const auto may_mend = [&](Handle handle) {
                               const Node* dep = node_of(handle);
                               return dep && dep->number > culprit.number && !dep->is_released() &&
                                      (!dep->ticket || touches(*dep, *read.place, excludes));
                           };
                           return read.has(reads) && !read.has(provisional) &&
                                  touches(culprit, *read.place, writes) &&
                                  std::none_of(node.deps.begin(), node.deps.end(), may_mend);
                       });
}

void Machine::release() {
    issuer.tracer.close();
    nodes_.for_each([&](Node& node) {
        issuer.recycle_events(node);
        node.step.accesses.clear();
    });
}

}  // namespace streamsched
