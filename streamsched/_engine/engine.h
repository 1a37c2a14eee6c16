// The engine: runs steps as if one by one, in the order in which they were submitted.
#pragma once

#include <set>
#include <unordered_map>

#include "_engine/worker_pool.h"
#include "_engine/machine.h"

namespace streamsched {

/// Wakes an event loop or a blocked thread, so that it takes the notices. It must not block.
class Waker {
public:
    virtual ~Waker() = default;
    virtual void wake() = 0;
};

/// A function to run. With no node, the worker is only to take the notices.
struct Job {
    Node* node = nullptr;
    Ticket* ticket = nullptr;
    std::uint32_t index = 0;
    /// The stream that is reserved for it, if it enqueues.
    int stream = any_stream;
    int device = 0;
    Priority priority = Priority::normal;
    /// When it was taken, if it is traced.
    double started = -1;
    /// Whether to start another worker first, so that one is always spare.
    bool hire = false;
};

/// Whom an access would follow, and what has poisoned its bytes.
struct Blockers {
    std::vector<Blocker> tasks;
    Ref<Cause> poison;
};

struct Snapshot {
    Counts counts;
    std::size_t live = 0, waiting = 0, working = 0;
    std::uint64_t activity = 0;
    bool in_flight = false;
    /// Whether some thread will poll again without being told.
    bool attended = false;
};

/// Any thread may call it, and does whatever work its call sets free. The lock is private, and
/// nothing waits for the device or runs a user's function under it. After a fault, and after
/// `abandon`, calls change nothing. It is owned through a `shared_ptr`, which its threads share.
class Engine : public std::enable_shared_from_this<Engine> {
public:
    Engine(std::shared_ptr<Driver> driver, Interpreter interpreter);
    ~Engine();

    int add_stream(int device, Role role, void* handle);
    /// Keeps a stream, from now on, for the high-priority work of its device.
    void set_urgent(int stream);
    std::uint8_t add_limiter(int workers, bool traced);
    /// Names another library's stream for one step.
    int use_external(int device, void* handle);

    // Tasks

    /// Moves from the steps, of which there is at least one. False if nothing can run any more.
    bool submit(Ticket& ticket, Step* steps, std::size_t count, const std::vector<Ticket*>& after);
    /// Puts steps before the join that ends a task, and after all that the join follows. One of
    /// those must be the running function that calls this. The steps' accesses are left out.
    void extend(Ticket& ticket, Step* steps, std::size_t count);
    /// Ends a promise, unless it has been withdrawn.
    bool settle(Ticket& ticket, bool raised);
    /// Withdraws those that have not been issued, last first. Returns how many it did.
    std::size_t cancel(const std::vector<Ticket*>& tickets);
    /// Retires what has completed, and returns whether anything had.
    bool poll();
    bool has_notices() const { return has_notices_.load(std::memory_order_acquire); }
    /// Swaps the notices and the spans for empty lists.
    void take(std::vector<Notice>& notices, std::vector<Span>& spans);

    // Memory

    Blockers blockers(const Access& access);
    bool is_idle(Tracker& tracker);
    /// Makes later users of some bytes follow a task.
    void fence(const Place& place, const Ticket& ticket);
    /// Takes a task's poison off memory that is gone.
    void expire(const Place& place, std::uint64_t task);

    // Other libraries' streams

    /// Makes a stream wait for a task that is issued or done, or for an access's blockers.
    Status handoff(const Ticket& ticket, int device, void* stream);
    Status handoff(const Access& access, int device, void* stream);
    /// Keeps steps off one of a device's streams, until `give_back` or a step that `gives_back`.
    int borrow(int device);
    void give_back(int stream);
    bool is_lane_busy(int device);

    /// While any hold is on, steps for our own streams stay on the host.
    void hold(bool on);
    /// Whether nothing is on our own streams, and if asked, that no function is running either.
    bool are_streams_idle(bool with_functions);

    // Waiting

    /// Wakes when a ticket finishes; a null waker calls a worker. False if it already has finished.
    bool watch(Ticket& ticket, std::shared_ptr<Waker> waker);
    void unwatch(Ticket& ticket, const Waker* waker);
    /// For a ticket without steps: finishes it now, with no notice, or when any other finishes.
    void signal(Ticket& ticket);
    bool finish_with_next(Ticket& ticket);
    /// On a worker: counts it as waiting for a ticket, and then sleeps until that finishes.
    void lie_down(Ticket& ticket);
    void sleep_on(const Ticket& ticket);
    /// Sleeps until no step is left, and takes none after that.
    void drain();
    bool is_drained() const { return drained_; }

    // Threads

    /// False if there is nothing to do.
    bool take_job(Worker& worker, Job& job);
    /// For a job of a notice.
    static Job job_of(Node& node);
    /// For a job that enqueues, with its device bound, before `end_job`. This can block.
    void record_job(const Job& job);
    /// The caller takes the notices next.
    void end_job(const Job& job, bool raised);
    /// Sleeps until there is something to do. False if the thread should end.
    bool rest(Worker& worker);
    /// Notes that a worker that was to be hired could not be started.
    void cancel_hire();
    /// Sleeps until a poll is due. False once the engine has stopped.
    bool pause();
    /// Polls for as long as the engine runs, so that work advances with no waiter.
    void attend();

    // Looking in

    Snapshot snapshot();
    std::vector<Stage> explain(const Ticket& ticket);
    void trace(bool active, Annotator annotate);
    double clock_offset(int stream);
    void validate();

    // The end

    /// Runs nothing more. With `patience >= 0`, it waits only so many seconds for a driver call
    /// that hangs, and returns false if that still has the lock.
    bool abandon(double patience);
    /// Ends `attend`, the watchers and the workers. Without `wait`, watchers end when they can.
    void stop(bool wait);
    void release();

private:
    using Guard = std::unique_lock<Lock>;
    using Time = std::chrono::steady_clock::time_point;

    struct Watcher {
        std::thread thread;
        std::condition_variable_any wakeup;
        bool wanted = false;
    };

    template <class Change> void transact(Change change);
    template <class Change> void apply(Change change);
    void fail(const Status& status);
    void dispatch();
    void request_delivery();
    void summon_pollers();
    void watch_stream(StreamState& stream, Watcher& watcher);
    void tick();
    WorkerPool& pool_of(int stream) {
        return stream == any_stream ? host_pool_ : stream_pools_[stream];
    }

    std::shared_ptr<Driver> driver_;
    /// Guards all that follows.
    Lock lock_;
    Outbox outbox_;
    Machine machine_;
    std::atomic<bool> has_notices_{false};
    std::atomic<bool> dead_{false};
    bool stopped_ = false;

    /// One for each waiter, since they may be on different threads.
    std::unordered_multimap<const Ticket*, std::shared_ptr<Waker>> wakers_;
    std::condition_variable_any sleepers_;
    bool draining_ = false;
    std::atomic<bool> drained_{false};

    WorkerPool host_pool_;
    /// One lasting thread for each stream's functions: cuBLAS keeps a workspace for each pair of
    /// thread and stream, and torch.compile keeps state for each thread.
    std::map<int, WorkerPool> stream_pools_;
    std::set<int> staffed_;
    /// Whether a worker has been called to take the notices.
    bool delivery_wanted_ = false;
    /// Whether the lock's holder is about to take them, so that none need be.
    bool is_delivering_ = false;

    std::map<int, Watcher> watchers_;
    std::condition_variable_any monitor_;
    bool attended_ = false;
    bool hurried_ = false;
    std::chrono::duration<double> delay_{0};
    /// When work last moved, or began to be waited for.
    Time since_;
    /// Whether the notices have been taken since the last tick.
    bool taken_ = false;
    std::uint64_t seen_activity_ = 0;
};

/// Makes a change under the lock, which the caller holds, and does all that follows from it.
template <class Change> void Engine::apply(Change change) {
    if (dead_) return;
    try {
        change();
        machine_.drain();
        machine_.issuer.unbind();
        dispatch();
    } catch (const Fault& fault) {
        fail(fault.status);
    } catch (const std::bad_alloc&) {
        fail({-1, true, "the host ran out of memory inside the scheduler"});
    } catch (const std::logic_error&) {
        fail({-1, true, "the scheduler broke one of its own rules"});
    }
}

template <class Change> void Engine::transact(Change change) {
    const Guard guard(lock_);
    apply(change);
}

}  // namespace streamsched
