// Times steps with device events.
#pragma once

#include <map>

#include "_engine/node.h"

namespace streamsched {

/// A driver call has failed, and nothing can go on. It never leaves the engine.
struct Fault : std::exception {
    Status status;

    explicit Fault(const Status& cause) : status(cause) {}
};

inline void require(const Status& status) {
    if (status.failed()) throw Fault{status};
}

/// Tells a profiler that a task's driver calls begin or end.
using Annotator = void (*)(Ticket* ticket, bool begins);

/// The engine's lock guards it. The stream's device is bound for each call that names one.
class Tracer {
public:
    explicit Tracer(Driver& driver) : driver_(driver) {}

    bool active = false;
    Annotator annotate = nullptr;
    /// Those not yet taken.
    std::vector<Span> spans;

    void begin(Node& node, const StreamState& stream, const Handles& waits);
    void enqueued(const Node& node) const;
    void end(Node& node, const StreamState& stream);
    void end_on_host(const Node& node, double started, bool shown);
    /// Host time less a device's time.
    double offset(int device) const;
    void close();

private:
    /// Places one device's events on the host's clock, with no extra event and no wait.
    struct Anchor {
        void* event;
        double time;
    };

    Driver& driver_;
    std::map<int, Anchor> anchors_;
    /// No step starts before it is issued and one on an idle stream starts at once, so the largest
    /// such difference is close to the truth.
    std::map<int, double> offsets_;
};

}  // namespace streamsched
