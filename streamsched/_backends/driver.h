// What the engine asks of a device, for every task. base.py has the rules, and the other calls.
#pragma once

#include <array>
#include <chrono>
#include <string>
#include <variant>
#include <vector>

#include "_plan/small_vector.h"

namespace streamsched {

/// In place of a device number: host memory.
constexpr int host_memory = -1;

/// A loaded kernel of a native driver. It outlives its launches.
struct Kernel {
    void* handle = nullptr;
    std::string name;
    /// Where each argument lies in `Launch::parameters`.
    std::vector<std::uint32_t> offsets;
};

using Bytes = SmallVector<unsigned char, 32>;

struct Launch {
    /// A `Kernel`, or what else the driver takes.
    const void* kernel = nullptr;
    std::array<unsigned, 3> grid{}, block{};
    unsigned shared_memory = 0;
    /// The blocks in a cluster, or zeros for none.
    std::array<std::uint8_t, 3> cluster{};
    /// All blocks must run at once, so that they can meet at a barrier.
    bool cooperative = false;
    /// For the CPU device: a `streamsched_inspection`, if it is checked.
    void* inspection = nullptr;
    Bytes parameters;
};

/// `height` rows of `width` bytes. The pitches matter only when there are several.
struct Copy {
    std::uint64_t dst, src, width, height, dst_pitch, src_pitch;
    int dst_device, src_device;
};

struct Fill {
    std::uint64_t address, count;
    std::uint32_t value, element_size;
};

/// A launch of one of the driver's own graphs.
struct Replay {
    void* graph;
};

using Command = std::variant<Launch, Copy, Fill, Replay>;
using Commands = SmallVector<Command, 1>;

/// How a call ended. Errors travel as values, since a driver lives in another shared library.
struct Status {
    int code = 0;
    /// Whether the device runs nothing more.
    bool fatal = false;
    const char* call = "";

    bool failed() const { return code != 0; }
};

/// Any thread may call, several at once, but calls that name one stream never overlap.
class Driver {
public:
    virtual ~Driver() = default;

    /// Makes a device current on this thread. `previous` is for `unbind`. Nests.
    virtual Status bind(int /*device*/, int& /*previous*/) { return {}; }
    virtual Status unbind(int /*previous*/) { return {}; }
    /// Sets `bound` if the device is current already, where asking costs less than binding.
    virtual Status ask_bound(int /*device*/, bool& /*bound*/) { return {}; }
    /// Prepares a thread of ours.
    virtual Status adopt_thread() { return {}; }

    virtual Status enqueue(void* stream, const Command& command) = 0;
    /// Gives a kernel node of a graph the arguments for its later launches.
    virtual Status update(void* /*graph*/, void* /*node*/, const Launch& /*launch*/) {
        return {-1, false, "this driver cannot update a graph"};
    }
    virtual Status record(int device, void* stream, bool timed, void*& event) = 0;
    virtual Status wait(void* stream, void* event) = 0;
    virtual Status query(void* event, bool& complete) = 0;
    virtual Status elapsed(void* start, void* end, double& seconds) = 0;
    virtual void recycle(void* event) = 0;

    /// Whether a thread of its own has the engine poll whenever an event completes or fails.
    virtual bool reports() const { return false; }
    virtual bool can_block() const { return false; }
    /// Sleeps until an event completes or the device faults.
    virtual Status block_on(void* /*event*/) { return {}; }

    /// The host's time in seconds, on the clock that `elapsed` runs by.
    virtual double now() {
        const auto time = std::chrono::steady_clock::now().time_since_epoch();
        return std::chrono::duration<double>(time).count();
    }
};

}  // namespace streamsched
