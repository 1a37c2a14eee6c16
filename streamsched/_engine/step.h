// What goes into the engine, and what comes out.
#pragma once

#include <optional>
#include <vector>

#include "_backends/driver.h"
#include "_plan/tracker.h"

namespace streamsched {

/// A stored plan on streams of its own. Stream 0 is whichever the step is issued on.
struct Program {
    struct Target {
        int device;
        void* handle;
    };
    struct Instruction {
        /// `run_own` and `update` take one of the step's commands, which may differ each time.
        enum class Verb : std::uint8_t { run, record, wait, run_own, update };
        Verb verb;
        int stream;
        /// A place among the commands, or among the events in the order in which they are recorded.
        int operand;
    };
    /// A kernel in one of the driver's graphs. The engine's lock guards what it was last given.
    struct Slot {
        void* graph;
        void* node;
        mutable std::optional<Bytes> parameters;
    };
    std::vector<Target> streams;
    std::vector<Command> commands;
    std::vector<Instruction> instructions;
    /// One for each of the step's commands, if it has updates.
    std::vector<Slot> slots;
};

enum class Work : std::uint8_t {
    /// Enqueues `program`, or else `commands`. With neither it only records an event.
    commands,
    /// A function enqueues anything, on the stream's own thread, while the stream is reserved.
    enqueue,
    /// A function runs once the predecessors are complete.
    host,
    /// Stands for its predecessors: issued when they are, and done when they are.
    join,
    /// Done as soon as its predecessors are issued.
    signal,
    /// Waits on the host until the engine's owner settles it.
    promise,
};

enum class Priority : std::uint8_t { low, normal, high };

constexpr int any_stream = -1;
/// The index of the first step that is added to a task after it was submitted.
constexpr std::uint32_t extension = 1U << 30;
/// In place of a limiter: the function runs on whichever thread takes the notices.
constexpr std::uint8_t no_worker = 255;

/// One part of a task. Each of a task's steps needs the one before.
struct Step {
    Commands commands;
    Accesses accesses;
    const Program* program = nullptr;
    /// For a step that enqueues in the lane: the stream that the lane is to be on.
    void* lane_handle = nullptr;
    /// Steps that name one stream run in order, even those that run on the host.
    int stream = any_stream;
    /// As in kind.h. The engine works it out for copies and fills.
    std::uint32_t kind = 0;
    std::int16_t device = 0;
    /// How many commands it enqueues.
    std::uint16_t weight = 0;
    Work work = Work::commands;
    Route route = Route::compute;
    std::uint8_t limiter = no_worker;
    /// It waits for its predecessors to complete, not just to be issued.
    bool after_completion = false;
    /// It changes nothing of the user's, so its task can still be withdrawn once it has started.
    bool harmless = false;
    /// It follows its device's earlier steps in the lane, but for those of lower priority. If it
    /// enqueues it does so on the lane: one stream to the engine, whose handle each step chooses.
    bool in_lane = false;
    /// It keeps out of the order of the lane, and of those that name its stream.
    bool unordered = false;
    /// It ends a `borrow` of its stream.
    bool gives_back = false;
    /// It comes last and only judges the others, so that work after the task need not wait for it.
    bool verdict = false;
    /// It stands for work that is under way, so its task can never be withdrawn.
    bool irrevocable = false;
};

using Steps = SmallVector<Step, 1>;

struct Node;

/// A task's place in the engine. The caller owns it, and keeps it until the notice `done`, or for
/// good after a fault. The engine's lock guards it until then.
struct Ticket {
    /// Its last step, while that is in the graph.
    Node* node = nullptr;
    /// Its place in program order.
    std::uint64_t number = 0;
    /// Seconds, or negative if it was not traced.
    double elapsed = -1;
    std::uint32_t waiters = 0;
    /// The workers among them.
    std::uint16_t sleepers = 0;
    Priority priority = Priority::normal;
    bool finished : 1;
    bool failed : 1;
    bool withdrawn : 1;
    /// It is too late to withdraw it.
    bool committed : 1;
    /// Some of it has been put on a stream.
    bool on_device : 1;

    Ticket()
        : finished(false), failed(false), withdrawn(false), committed(false), on_device(false) {}
};

/// News for the engine's owner, who takes them in order.
struct Notice {
    enum class Kind : std::uint8_t {
        /// A new cause: the driver refused the ticket's commands, with `status`.
        refused,
        /// A new cause: the ticket's function raised.
        raised,
        /// A new cause: the ticket was withdrawn.
        withdrawn,
        /// A new cause: whatever failed the ticket, which is done.
        inherited,
        /// Nothing refers to the cause any more.
        forgotten,
        /// The ticket's outcome is known: success, or else the cause.
        finished,
        /// The ticket is out of the engine. It has succeeded, unless it finished before.
        done,
        /// The job is one for `no_worker`.
        job,
        /// The stream has a job, and no thread to run it.
        hire,
        /// The device is lost, with `status`. No ticket will finish.
        fault,
    };
    Kind kind;
    /// Whether the cause is the ticket's own.
    bool at_fault = false;
    int stream = any_stream;
    Ticket* ticket = nullptr;
    std::uint64_t cause = 0;
    Node* node = nullptr;
    Status status{};
};

/// A traced step. On a stream, the times are by that device's clock.
struct Span {
    Ticket* ticket;
    std::uint64_t number;
    int stream;
    Priority priority;
    double start, end;
    /// The numbers of the steps whose events it waited for.
    std::vector<std::uint64_t> waited;
};

struct Counts {
    std::uint64_t records = 0, waits = 0, queries = 0;
};

}  // namespace streamsched
