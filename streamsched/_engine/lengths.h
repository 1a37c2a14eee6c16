// How long steps take, as far as the polls have shown.
#pragma once

#include "_engine/kind.h"
#include "_engine/node.h"

namespace streamsched {

/// Bounds each kind of step's length by the host's clock, which takes no driver call.
///
/// A late poll makes a step look long, so only the least upper bound is kept. A step that is seen
/// to be still running proves a lower bound, which outweighs that for some hundred more steps.
class Lengths {
public:
    /// Behind less work than this a step may as well queue: from the host it would start late too.
    static constexpr double patience = 500e-6;

    explicit Lengths(Driver& driver) : driver_(driver) {}

    /// Nothing is measured until some step has had to wait for a stream.
    void start() { table_.resize(slots); }
    bool is_started() const { return !table_.empty(); }

    /// Reads the clock for the calls below: before a poll's queries, and after each.
    double look() { return now_ = driver_.now(); }
    /// Before a node's commands are enqueued.
    void begin(Node& node, StreamState& stream);
    void end(const Node& node, const StreamState& stream);
    /// A stream's oldest node was not complete at `asked`.
    void linger(StreamState& stream, double asked);

    /// The seconds until a stream runs dry, or infinity.
    double load(const StreamState& stream) const;

private:
    static constexpr std::size_t slots = 1024;

    struct Entry {
        std::uint32_t kind = 0;
        float at_most = std::numeric_limits<float>::infinity();
        float at_least = 0;
    };

    Entry& claim(std::uint32_t kind);
    double own_load(const StreamState& stream) const;

    Driver& driver_;
    std::vector<Entry> table_;
    double now_ = 0;
};

}  // namespace streamsched
