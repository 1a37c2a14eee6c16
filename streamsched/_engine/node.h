// A step in the graph, its states, and the queues that it may be in.
//
// The engine's lock guards everything here, with one exception: while a node is running, its
// worker alone uses `event`, and may read the fields that never change.
#pragma once

#include <array>
#include <deque>
#include <limits>
#include <memory>
#include <stdexcept>

#include "_engine/step.h"

namespace streamsched {

enum class State : std::uint8_t {
    /// For its predecessors: to be issued, or to complete.
    waiting,
    /// For a stream, room on it, or a worker.
    ready,
    /// Its function is with a worker.
    running,
    /// On a stream, at a position. A join is issued when all that it stands for is.
    issued,
    /// Withdrawn or poisoned. It stays until its predecessors are done, to order its successors.
    skipped,
    /// Out of the graph.
    done,
};

constexpr std::size_t state_count = 6;

constexpr bool may_become(State from, State to) {
    switch (from) {
        case State::done: return to == State::waiting;  // As another step.
        case State::waiting: return to == State::ready || to == State::skipped;
        case State::ready: return to != State::ready;
        case State::running: return to == State::issued || to == State::done;
        default: return to == State::done;
    }
}

/// A place in a circular list, which it can leave without knowing the list.
struct Link {
    Link* before = this;
    Link* next = this;

    Link() = default;
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    ~Link() = default;

    bool is_linked() const { return next != this; }
    void unlink() {
        before->next = next;
        next->before = before;
        before = next = this;
    }
};

/// A cause, and the task that gave it.
struct Blame : Cause {
    std::uint64_t task = 0;
};

/// What few nodes have.
struct Rare {
    Ref<Cause> cause;
    /// To be recycled when the node is done.
    std::vector<void*> events;
    /// If it is traced: when it was issued, the event before it, and whom it waited for.
    double issued = 0;
    void* start = nullptr;
    std::vector<std::uint64_t> waited;
    /// For a verdict: the last step that it judges.
    Handle judged;
};

struct Node : Vertex, Link {
    struct Successor {
        Node* node;
        /// Whether this node's failure is that one's, whatever that reads.
        bool needs;
    };

    Step step;
    /// Those who wait for it to be released, and after that those who wait for it to be done.
    SmallVector<Successor, 1> successors;
    /// Null for a join that the engine made.
    Ticket* ticket = nullptr;
    void* event = nullptr;
    std::unique_ptr<Rare> rare;
    std::uint32_t blockers = 0;
    /// Its place among its task's steps.
    std::uint32_t index = 0;
    /// Whether it has looked for poison.
    bool checked = false;
    /// Its task's, or that of one that needed it before it was issued.
    Priority priority = Priority::normal;

    State state() const { return state_; }
    Cause* cause() const { return rare ? rare->cause.get() : nullptr; }
    bool is_traced() const { return rare && rare->start; }
    bool is_last() const { return ticket && ticket->node == this; }
    /// Whether its successors may go on a stream. Those of a failed node wait until it is done.
    bool is_released() const { return state_ == State::issued && !cause(); }

    Rare& extras() {
        if (!rare) rare = std::make_unique<Rare>();
        return *rare;
    }

private:
    friend class Nodes;
    State state_ = State::done;
};

inline Node* node_of(Handle handle) { return static_cast<Node*>(handle.get()); }

/// Nodes that wait their turn: the highest priority first, and of those the oldest.
class Queue {
public:
    bool has(Priority priority) const { return line(priority).head.is_linked(); }
    bool empty() const {
        return !has(Priority::normal) && !has(Priority::low) && !has(Priority::high);
    }
    bool outranks(const Node& node) const {
        return (node.priority < Priority::high && has(Priority::high)) ||
               (node.priority < Priority::normal && has(Priority::normal));
    }
    /// Whether a newcomer would have to wait for others.
    bool precedes(const Node& node) const { return has(node.priority) || outranks(node); }

    Node& front() const { return *static_cast<Node*>(line(turn()).head.next); }

    void push(Node& node) {
        Link& head = lines_[static_cast<std::size_t>(node.priority)].head;
        node.before = head.before;
        node.next = &head;
        head.before = head.before->next = &node;
    }

    Node& pop(Priority priority) {
        Node& node = *static_cast<Node*>(line(priority).head.next);
        node.unlink();
        return node;
    }

    Node& pop() {
        const Priority next = turn();
        for (Line& one : lines_) {
            one.passed = &one != &line(next) && one.head.is_linked() ? one.passed + 1 : 0;
        }
        return pop(next);
    }

private:
    /// A line that has been passed so often goes next, or it could starve.
    static constexpr int patience = 16;

    struct Line {
        Link head;
        int passed = 0;
    };

    const Line& line(Priority priority) const { return lines_[static_cast<std::size_t>(priority)]; }

    Priority turn() const {
        for (const Priority one : {Priority::low, Priority::normal}) {
            if (has(one) && line(one).passed >= patience) return one;
        }
        if (has(Priority::high)) return Priority::high;
        return has(Priority::normal) ? Priority::normal : Priority::low;
    }

    std::array<Line, 3> lines_;
};

/// Owns the nodes, and alone changes their states.
class Nodes {
public:
    Node& create(Step&& step) {
        if (unused_.empty()) grow();
        Node& node = *unused_.back();
        unused_.pop_back();
        node.step = std::move(step);
        node.number = node.family = ++newest_;
        move(node, State::waiting);
        return node;
    }

    void move(Node& node, State to) {
        if (!may_become(node.state_, to)) throw std::logic_error("a step took a forbidden turn");
        --counts_[static_cast<std::size_t>(node.state_)];
        ++counts_[static_cast<std::size_t>(to)];
        node.state_ = to;
    }

    void destroy(Node& node) {
        move(node, State::done);
        node.~Node();
        unused_.push_back(new (&node) Node);
    }

    std::size_t count(State state) const { return counts_[static_cast<std::size_t>(state)]; }
    std::size_t live() const { return (slabs_.size() * slab_size) - count(State::done); }

    template <class Visit> void for_each(Visit visit) {
        for (const auto& slab : slabs_) {
            for (Node& node : *slab) {
                if (node.state_ != State::done) visit(node);
            }
        }
    }

private:
    static constexpr std::size_t slab_size = 64;
    using Slab = std::array<Node, slab_size>;

    void grow() {
        Slab& slab = *slabs_.emplace_back(std::make_unique<Slab>());
        for (auto node = slab.rbegin(); node != slab.rend(); ++node) unused_.push_back(&*node);
        counts_[static_cast<std::size_t>(State::done)] += slab_size;
    }

    std::vector<std::unique_ptr<Slab>> slabs_;
    std::vector<Node*> unused_;
    std::array<std::size_t, state_count> counts_{};
    std::uint64_t newest_ = 0;
};

/// What the polls have seen of a stream's oldest node, by the host's clock.
struct Sighting {
    std::uint64_t position = 0;
    /// It started between these times.
    double earliest = -std::numeric_limits<double>::infinity();
    double latest = 0;
    /// When it was last known not to have ended.
    double asked = -std::numeric_limits<double>::infinity();
};

/// A stream, with the driver's handle and the nodes that are on it or wait for it.
struct StreamState : Stream {
    int id = 0;
    void* handle = nullptr;
    /// Issued nodes, oldest first.
    std::deque<Node*> issued;
    /// Nodes that wait for room on it.
    Queue parked;
    /// Low-priority nodes that wait for their like to leave it.
    Queue paced;
    Sighting sighting;
    /// The event that a watcher sleeps on, which must not be recorded again meanwhile.
    void* watched = nullptr;
    /// For an external stream: the steps that have been promised it.
    std::size_t uses = 0;
};

inline StreamState& state_of(Stream& stream) { return static_cast<StreamState&>(stream); }

}  // namespace streamsched
