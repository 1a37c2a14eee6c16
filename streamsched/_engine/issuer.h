// Puts nodes on streams, and finds out which have completed.
#pragma once

#include <thread>

#include "_engine/tracer.h"

namespace streamsched {

/// The engine's driver calls. Its lock guards this, and a `Fault` from here ends the device.
class Issuer {
public:
    explicit Issuer(Driver& driver) : tracer(driver), driver_(driver) {}

    Tracer tracer;
    Counts counts;
    /// The streams that have issued nodes.
    std::vector<StreamState*> busy;

    /// Enqueues a node and its event. Returns the error if the driver refused its commands.
    Status issue(Node& node, StreamState& stream);
    /// Orders a stream after a node's dependencies.
    void prepare(Node& node, StreamState& stream);
    /// Notes that a node and its event are on a stream.
    void commit(Node& node, StreamState& stream);

    /// How far a busy stream has got. One query if it has not moved, two if it is idle.
    std::uint64_t completed_position(const StreamState& stream);
    /// Takes the oldest node, which is complete, off a stream.
    Node& pop(StreamState& stream);
    void recycle_events(Node& node);

    /// Makes any stream wait for issued nodes. An error is the caller's, and ends nothing.
    Status order(int device, void* stream, const Handles& nodes);

    /// Gives the thread its own device back. A device stays bound from one call to the next.
    void unbind();

private:
    static constexpr int none = -1;

    void bind(int device);
    Status attempt(void* stream, const Command& command);
    Status update(const Program::Slot& slot, const Launch& launch);
    Status run(Node& node, const StreamState& main);
    bool is_complete(const Node& node);

    Driver& driver_;
    int bound_ = none;
    int previous_ = 0;
    /// Whether the thread had the device bound by itself, as beside PyTorch.
    bool was_bound_ = false;
    /// On a thread that had not, asking would only add a call, so some binds go without.
    std::thread::id unasked_thread_;
    int unasked_binds_ = 0;
};

}  // namespace streamsched
