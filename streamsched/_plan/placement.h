// Which stream a step goes on.
#pragma once

#include <vector>

#include "_plan/dag.h"

namespace streamsched {

/// The streams of one device, and the rule that shares them out.
///
/// A kernel or a fill takes a compute stream. The upload and the download stream take only copies
/// that can start at once, so nothing on them is ever stalled. A copy that has to wait follows its
/// predecessor, or takes a spare stream.
///
/// Each dependency of a vertex that is passed here is on a stream, and not known to be complete.
class Placement {
public:
    void add(Stream& stream);
    const std::vector<Stream*>& compute() const { return compute_; }
    /// From now on only high-priority work takes this stream, which may have been a spare.
    void set_urgent(Stream& stream);
    Stream* urgent() const { return urgent_.empty() ? nullptr : urgent_[0]; }

    /// A stream on which the vertex waits for nothing unrelated, if there is one. `contested` says
    /// that others could start, and have found no compute stream.
    Stream* choose(const Vertex& vertex, Route route, bool contested);
    /// For high-priority work: the urgent stream, unless it holds other work or a copy needs none.
    Stream* choose_urgent(const Vertex& vertex, Route route) const;

    /// For compute work that `choose` had no stream for: that of relatives where it starts first.
    /// Behind a stranger it could wait for long while another stream falls idle, so null means that
    /// it had better stay on the host.
    Stream* share(const Vertex& vertex, bool contested);

    /// Whether a compute stream with room may take compute work that waits for room on any of them.
    bool may_take(const Stream& stream, const Vertex& vertex) const;

    /// The stream on which a wait for another library holds up, and is held up by, the least.
    Stream& bridge() const;

private:
    Stream* follow(const Vertex& vertex) const;
    bool is_ours(const Stream& stream) const;
    bool gives_way(const Vertex& vertex, const Stream& stream, bool contested);

    std::vector<Stream*> compute_;
    /// One at most.
    std::vector<Stream*> urgent_;
    std::vector<Stream*> spare_;
    Stream* upload_ = nullptr;
    Stream* download_ = nullptr;
    /// The vertices that have been queued while others waited, since a stream was last idle.
    int passed_ = 0;
};

}  // namespace streamsched
