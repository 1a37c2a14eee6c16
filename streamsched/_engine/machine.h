// The state machine: every step goes from submission to done through here.
#pragma once

#include "_engine/explain.h"
#include "_engine/issuer.h"
#include "_engine/lengths.h"
#include "_engine/outbox.h"
#include "_plan/placement.h"

namespace streamsched {

/// An unfinished task that a new access would follow.
struct Blocker {
    Ticket* ticket;
    /// Where its event is, or `any_stream` while it has none.
    int stream;
    bool external;
};

/// Runs steps in an order equal to program order. It has no thread and never waits.
///
/// Each call may leave work on the lists, which stand in for recursion. `drain` does that work.
class Machine final : Joiner {
public:
    Machine(Driver& driver, Outbox& outbox) : issuer(driver), outbox_(outbox), lengths_(driver) {}

    Issuer issuer;

    int add_stream(int device, Role role, void* handle);
    /// Keeps a stream, from now on, for the high-priority work of its device.
    void set_urgent(int id);
    /// Names another library's stream for one step.
    int use_external(int device, void* handle);
    std::uint8_t add_limiter(int workers, bool traced);
    StreamState& stream(int id) { return streams_.at(id); }

    void submit(Ticket& ticket, Step* steps, std::size_t count, const std::vector<Ticket*>& after);
    void extend(Ticket& ticket, Step* steps, std::size_t count);
    bool settle(Ticket& ticket, bool raised);
    bool withdraw(Ticket& ticket);
    /// Retires what has completed, and returns whether anything had.
    bool poll();
    void drain();

    /// Ends a running node. One that enqueued has its event by now.
    void end_job(Node& node, bool raised, double started);
    /// Keeps steps off the best stream for a bridge, until `give_back`.
    int borrow(int device);
    void give_back(StreamState& stream);
    /// Holds nest. Once the last is lifted, what they kept back is placed again.
    void hold(bool on);
    /// Has a ticket without steps finish when any other does.
    void finish_with_next(Ticket& ticket) { next_waiters_.push_back(&ticket); }

    std::vector<Blocker> blockers(const Access& access);
    /// The issued nodes whose events stand for these tasks or blockers, which are released.
    static Handles events_of(const Handles& nodes);
    /// The step that work after a task follows.
    static Handle end_of(const Ticket& ticket);

    bool is_lane_busy(int device) const;
    std::size_t live() const { return nodes_.live(); }
    /// Whether anything waits for what is in flight.
    bool is_urgent() const { return outbox_.waiting > 0 || live() > nodes_.count(State::issued); }
    /// After a fault, once nothing runs: gives back the events, and lets go of the trackers.
    void release();
    /// A task, the one that holds it up, and so on to one that nothing does.
    std::vector<Stage> explain(const Ticket& ticket);
    /// Throws `std::logic_error` unless the queues and counts agree with the states.
    void validate();

private:
    /// A limit on the workers that one sort of host work takes.
    struct Limiter {
        int free = 0;
        bool traced = false;
        Queue parked;
    };

    struct DeviceState {
        Placement placement;
        /// Nodes that wait for any compute stream.
        Queue parked;
        StreamState* lane = nullptr;
        /// The lane's newest node of each priority.
        std::array<Handle, 3> last_in_lane;
    };

    // From submission to issue
    Handle join(const Handles& vertices) override;
    Ref<Cause> need(Node& node, Ticket& ticket, Handle step);
    void add(Node& node, Ref<Cause> cause);
    void link(Node& node, std::size_t needed);
    void advance(Node& node);
    bool await_completion(Node& node);
    void issue(Node& node, StreamState& stream);
    void issued(Node& node);
    void start_on_host(Node& node);
    void start(Node& node);
    void unblock(Node& node);

    // Who gets a stream
    void lend_priority(Node& first, Priority priority);
    StreamState* named_by(const Step& step);
    void place(Node& node);
    bool stands_back(const Node& node) const;
    Stream* choose(const Node& node);
    Stream* share(const Node& node);
    StreamState* briefest(const DeviceState& device, Priority priority) const;
    bool is_paced(const Node& node, const StreamState& stream) const;
    void unpark(StreamState& stream);
    bool take_backlog(StreamState& stream);

    // From completion to done
    void complete(StreamState& stream, std::uint64_t position);
    void retire(Node& node);
    void finish_next_waiters();

    // Failure
    void fail(Node& node, Ref<Cause> cause);
    void skip(Node& first, Cause& cause);
    static bool surely_poisons(const Node& culprit, const Node& node);

    const Node* occupant(const Node& node);

    Outbox& outbox_;
    Lengths lengths_;
    Nodes nodes_;
    std::deque<StreamState> streams_;
    std::deque<DeviceState> devices_;
    std::deque<Limiter> limiters_;
    std::map<std::pair<int, void*>, StreamState*> external_;
    std::vector<StreamState*> unused_external_;
    std::vector<Ticket*> next_waiters_;
    Queue promises_;
    Queue held_;
    int holds_ = 0;

    /// The work lists: nodes that nothing blocks, and streams that have gained room.
    std::deque<Node*> unblocked_;
    std::vector<StreamState*> eased_;
    /// Whether the streams may have moved since the last poll.
    bool stale_ = false;
    /// Until a node fails there is no poison to look up.
    bool any_failure_ = false;
};

}  // namespace streamsched
