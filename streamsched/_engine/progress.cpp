// The threads that keep an engine moving with no waiter, and with no interpreter.
#include <system_error>

#include "_engine/engine.h"

namespace streamsched {
namespace {

using Seconds = std::chrono::duration<double>;

/// Between polls while nothing waits, and while watchers do the waking.
constexpr Seconds lazy{0.01};
constexpr Seconds watched{0.05};
/// Otherwise a poll comes after this share of the time waited so far, within these bounds.
constexpr double share = 1.0 / 32;
constexpr Seconds eager{30e-6};
constexpr Seconds slowest{2e-3};

}  // namespace

/// Tells each thread what the last change means for it.
void Engine::dispatch() {
    for (Node* node : outbox_.jobs) {
        const Job job = job_of(*node);
        if (job.stream == any_stream && node->step.limiter == no_worker) {
            outbox_.press({Notice::Kind::job, false, any_stream, job.ticket, 0, node});
            continue;
        }
        WorkerPool& pool = pool_of(job.stream);
        pool.jobs.push_back(node);
        if (job.stream != any_stream && staffed_.insert(job.stream).second) {
            outbox_.press({Notice::Kind::hire, false, job.stream});
        }
        if (pool.has_spare()) pool.call();  // Else its threads are at work, and will come.
    }
    outbox_.jobs.clear();
    if (!outbox_.empty()) has_notices_.store(true, std::memory_order_release);
    if (std::exchange(outbox_.wakes_sleeper, false) || (draining_ && machine_.live() == 0)) {
        sleepers_.notify_all();
    }
    for (const Ticket* ticket : outbox_.awaited) {
        const auto [first, last] = wakers_.equal_range(ticket);
        for (auto entry = first; entry != last; ++entry) {
            entry->second ? entry->second->wake() : request_delivery();
        }
        wakers_.erase(first, last);
    }
    outbox_.awaited.clear();
    if (std::exchange(outbox_.pressing, false)) request_delivery();
    if (!stopped_) summon_pollers();
}

void Engine::request_delivery() {
    if (is_delivering_) return;
    delivery_wanted_ = true;
    if (host_pool_.has_spare()) host_pool_.call();
}

void Engine::summon_pollers() {
    const std::vector<StreamState*>& busy = machine_.issuer.busy;
    const bool urgent = !busy.empty() && machine_.is_urgent();
    bool hurry = !attended_ && (!busy.empty() || !outbox_.empty());
    if (urgent && driver_->can_block()) {
        for (StreamState* stream : busy) {
            Watcher& watcher = watchers_[stream->id];
            if (std::exchange(watcher.wanted, true)) continue;
            watcher.wakeup.notify_one();
            if (watcher.thread.joinable()) continue;
            try {
                watcher.thread = std::thread([self = shared_from_this(), stream, &watcher] {
                    self->watch_stream(*stream, watcher);
                });
            } catch (const std::system_error&) {
                watcher.wanted = false;  // The monitor still polls, if slowly.
            }
        }
    } else if (urgent && !driver_->reports() && seen_activity_ != outbox_.activity) {
        since_ = std::chrono::steady_clock::now();
        hurry = hurry || delay_ > 2 * eager;
    }
    if (hurry) {
        attended_ = hurried_ = true;
        delay_ = eager;
        monitor_.notify_one();
    }
}

/// Sleeps on a stream's events while anything waits, which wakes sooner than polling does.
void Engine::watch_stream(StreamState& stream, Watcher& watcher) {
    Status status = driver_->adopt_thread();
    Guard guard(lock_);
    while (!status.failed() && !stopped_) {
        if (dead_ || stream.issued.empty() || !machine_.is_urgent()) {
            watcher.wanted = false;
            watcher.wakeup.wait(guard, [&] { return watcher.wanted || stopped_; });
            continue;
        }
        void* event = stream.watched = stream.issued.front()->event;
        guard.unlock();
        int previous = 0;
        status = driver_->bind(stream.device, previous);
        if (!status.failed()) {
            status = driver_->block_on(event);
            const Status unbound = driver_->unbind(previous);
            if (!status.failed()) status = unbound;
        }
        guard.lock();
        if (!std::exchange(stream.watched, nullptr)) driver_->recycle(event);
        if (!status.failed()) apply([&] { machine_.poll(); });
    }
    if (status.failed()) fail(status);
}

bool Engine::pause() {
    Guard guard(lock_);
    const auto roused = [&] { return hurried_ || stopped_; };
    if (attended_) monitor_.wait_for(guard, delay_, roused);
    // Lingering for a tick spares a steady submitter the cost of waking us.
    const bool in_flight = !dead_ && !machine_.issuer.busy.empty();
    attended_ = hurried_ || in_flight || !outbox_.empty() || seen_activity_ != outbox_.activity;
    if (!attended_) monitor_.wait(guard, roused);
    hurried_ = false;
    seen_activity_ = outbox_.activity;
    delay_ = lazy;
    return !stopped_;
}

void Engine::attend() {
    while (pause()) tick();
}

void Engine::tick() {
    const Guard guard(lock_);
    const Time now = std::chrono::steady_clock::now();
    // Notices that nobody waits for still hold memory, and the owner may make no further call.
    if (!std::exchange(taken_, false) && !outbox_.empty()) {
        has_notices_.store(true, std::memory_order_release);
        request_delivery();
    }
    apply([&] {
        if (machine_.poll()) since_ = now;
    });
    if (dead_ || machine_.issuer.busy.empty() || !machine_.is_urgent()) return;
    if (!driver_->can_block() && !driver_->reports()) {
        delay_ = std::clamp<Seconds>((now - since_) * share, eager, slowest);
    } else if (outbox_.empty()) {
        delay_ = watched;
    }
}

Job Engine::job_of(Node& node) {
    const int stream = node.stream ? state_of(*node.stream).id : any_stream;
    return {&node, node.ticket, node.index, stream, node.step.device, node.priority};
}

bool Engine::take_job(Worker& worker, Job& job) {
    const Guard guard(lock_);
    const bool on_host = worker.stream == any_stream;
    WorkerPool& pool = pool_of(worker.stream);
    pool.arrive(worker);
    job = {};
    if (on_host && std::exchange(delivery_wanted_, false)) {
        if (!pool.jobs.empty() && pool.has_spare()) pool.call();
        return true;
    }
    if (dead_ || pool.jobs.empty()) return false;
    job = job_of(*pool.jobs.front());
    pool.jobs.pop_front();
    if (machine_.issuer.tracer.active) job.started = driver_->now();
    if (on_host && (!pool.jobs.empty() || !pool.has_spare())) job.hire = !pool.call();
    return true;
}

void Engine::record_job(const Job& job) {
    Node& node = *job.node;
    const StreamState& stream = state_of(*node.stream);
    const Status status =
        driver_->record(stream.device, stream.handle, node.is_traced(), node.event);
    if (status.failed()) transact([&] { throw Fault{status}; });
}

void Engine::end_job(const Job& job, bool raised) {
    const Guard guard(lock_);
    is_delivering_ = true;
    apply([&] { machine_.end_job(*job.node, raised, job.started); });
    is_delivering_ = false;
}

bool Engine::rest(Worker& worker) {
    Guard guard(lock_);
    WorkerPool& pool = pool_of(worker.stream);
    if ((!dead_ && !pool.jobs.empty()) || (delivery_wanted_ && worker.stream == any_stream))
        return true;
    return !stopped_ && pool.rest(worker, guard);
}

void Engine::cancel_hire() {
    const Guard guard(lock_);
    Worker absent;
    host_pool_.arrive(absent);
}

void Engine::stop(bool wait) {
    std::vector<std::thread> threads;
    {
        const Guard guard(lock_);
        stopped_ = true;
        monitor_.notify_one();
        host_pool_.close();
        for (auto& [stream, pool] : stream_pools_) pool.close();
        for (auto& [stream, watcher] : watchers_) {
            watcher.wakeup.notify_one();
            if (wait && watcher.thread.joinable()) threads.push_back(std::move(watcher.thread));
        }
    }
    for (std::thread& thread : threads) thread.join();
}

}  // namespace streamsched
