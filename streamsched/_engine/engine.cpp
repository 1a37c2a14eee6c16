// The engine's calls. progress.cpp has those for its threads.
#include "_engine/engine.h"

namespace streamsched {

Engine::Engine(std::shared_ptr<Driver> driver, Interpreter interpreter)
    : driver_(std::move(driver)), lock_(interpreter), machine_(*driver_, outbox_) {
    host_pool_.call();  // The owner starts the first worker.
}

Engine::~Engine() {
    // A watcher shares the engine, so any that is left has ended, or is running this.
    for (auto& [stream, watcher] : watchers_) {
        if (watcher.thread.joinable()) watcher.thread.detach();
    }
}

int Engine::add_stream(int device, Role role, void* handle) {
    const Guard guard(lock_);
    return machine_.add_stream(device, role, handle);
}

void Engine::set_urgent(int stream) {
    const Guard guard(lock_);
    machine_.set_urgent(stream);
}

std::uint8_t Engine::add_limiter(int workers, bool traced) {
    const Guard guard(lock_);
    return machine_.add_limiter(workers, traced);
}

int Engine::use_external(int device, void* handle) {
    const Guard guard(lock_);
    return machine_.use_external(device, handle);
}

bool Engine::submit(Ticket& ticket, Step* steps, std::size_t count,
                    const std::vector<Ticket*>& after) {
    bool taken = false;
    transact([&] {
        taken = !drained_;
        if (taken) machine_.submit(ticket, steps, count, after);
    });
    return taken;
}

void Engine::extend(Ticket& ticket, Step* steps, std::size_t count) {
    transact([&] { machine_.extend(ticket, steps, count); });
}

bool Engine::settle(Ticket& ticket, bool raised) {
    bool settled = false;
    transact([&] { settled = machine_.settle(ticket, raised); });
    return settled;
}

std::size_t Engine::cancel(const std::vector<Ticket*>& tickets) {
    std::size_t count = 0;
    if (lock_.is_mine()) return count;
    transact([&] {
        // Last first, so that each is withdrawn in its own right.
        for (auto ticket = tickets.rbegin(); ticket != tickets.rend(); ++ticket) {
            if (machine_.withdraw(**ticket)) ++count;
        }
    });
    return count;
}

bool Engine::poll() {
    bool moved = false;
    if (!lock_.is_mine()) transact([&] { moved = machine_.poll(); });
    return moved;
}

void Engine::take(std::vector<Notice>& notices, std::vector<Span>& spans) {
    if (lock_.is_mine()) return;
    const Guard guard(lock_);
    outbox_.take(notices);
    taken_ = true;
    machine_.issuer.tracer.spans.swap(spans);
    has_notices_.store(false, std::memory_order_relaxed);
}

Blockers Engine::blockers(const Access& access) {
    Blockers found;
    const Place& place = *access.place;
    transact([&] {
        found.tasks = machine_.blockers(access);
        const std::unique_ptr<Poison>& poison = place.tracker->poison;
        if (poison) found.poison = Ref<Cause>(poison->find(place.region, nullptr));
    });
    return found;
}

bool Engine::is_idle(Tracker& tracker) {
    const Guard guard(lock_);
    return tracker.is_idle();
}

void Engine::fence(const Place& place, const Ticket& ticket) {
    transact([&] {
        const Handle step = Machine::end_of(ticket);
        if (step.get()) place.tracker->impose(step, place.region);
    });
}

void Engine::expire(const Place& place, std::uint64_t task) {
    transact([&] {
        std::unique_ptr<Poison>& poison = place.tracker->poison;
        if (poison) poison->expire(place.region, task);
        if (poison && poison->empty()) poison.reset();
    });
}

Status Engine::handoff(const Ticket& ticket, int device, void* stream) {
    Status status;
    transact([&] {
        Handles steps;
        steps.push_back(Machine::end_of(ticket));
        status = machine_.issuer.order(device, stream, Machine::events_of(steps));
    });
    return status;
}

Status Engine::handoff(const Access& access, int device, void* stream) {
    Status status;
    transact([&] {
        status = machine_.issuer.order(device, stream, Machine::events_of(access.blockers()));
    });
    return status;
}

int Engine::borrow(int device) {
    int stream = any_stream;
    transact([&] { stream = machine_.borrow(device); });
    return stream;
}

void Engine::give_back(int stream) {
    transact([&] { machine_.give_back(machine_.stream(stream)); });
}

bool Engine::is_lane_busy(int device) {
    const Guard guard(lock_);
    return machine_.is_lane_busy(device);
}

void Engine::hold(bool on) {
    transact([&] { machine_.hold(on); });
}

bool Engine::are_streams_idle(bool with_functions) {
    const Guard guard(lock_);
    apply([&] { machine_.poll(); });
    const std::vector<StreamState*>& busy = machine_.issuer.busy;
    const auto is_external = [](const StreamState* one) { return one->role == Role::external; };
    return dead_ || (std::all_of(busy.begin(), busy.end(), is_external) &&
                     (!with_functions || outbox_.working == 0));
}

bool Engine::watch(Ticket& ticket, std::shared_ptr<Waker> waker) {
    const Guard guard(lock_);
    if (ticket.finished) return false;
    apply([&] {
        wakers_.emplace(&ticket, std::move(waker));
        ++outbox_.waiting;
        // Activity makes the polling eager again, which a further waiter is no reason for.
        if (ticket.waiters++ == 0) ++outbox_.activity;
    });
    return true;
}

void Engine::unwatch(Ticket& ticket, const Waker* waker) {
    if (lock_.is_mine()) return;
    transact([&] {
        const auto [first, last] = wakers_.equal_range(&ticket);
        const auto entry =
            std::find_if(first, last, [&](const auto& one) { return one.second.get() == waker; });
        if (entry == last) return;
        wakers_.erase(entry);
        --ticket.waiters;
        --outbox_.waiting;
    });
}

void Engine::signal(Ticket& ticket) {
    transact([&] { outbox_.finish(ticket, nullptr); });
}

bool Engine::finish_with_next(Ticket& ticket) {
    bool taken = false;
    transact([&] {
        // Else something has ended since the caller looked.
        taken = machine_.live() > 0 && outbox_.empty();
        if (taken) machine_.finish_with_next(ticket);
    });
    return taken;
}

void Engine::lie_down(Ticket& ticket) {
    transact([&] {
        if (ticket.finished) return;
        ++ticket.waiters;
        ++ticket.sleepers;
        ++outbox_.waiting;
        --outbox_.working;
        ++outbox_.activity;
    });
}

void Engine::sleep_on(const Ticket& ticket) {
    Guard guard(lock_);
    sleepers_.wait(guard, [&] { return ticket.finished || dead_; });
}

void Engine::drain() {
    Guard guard(lock_);
    apply([&] {
        draining_ = true;
        ++outbox_.waiting;
        ++outbox_.activity;
    });
    sleepers_.wait(guard, [&] { return machine_.live() == 0 || dead_; });
    apply([&] {
        draining_ = false;
        drained_ = true;
        --outbox_.waiting;
    });
}

Snapshot Engine::snapshot() {
    const Guard guard(lock_);
    const bool in_flight = !dead_ && !machine_.issuer.busy.empty();
    return {machine_.issuer.counts,
            dead_ ? 0 : machine_.live(),
            outbox_.waiting,
            outbox_.working,
            outbox_.activity,
            in_flight,
            attended_};
}

std::vector<Stage> Engine::explain(const Ticket& ticket) {
    const Guard guard(lock_);
    return dead_ ? std::vector<Stage>() : machine_.explain(ticket);
}

void Engine::trace(bool active, Annotator annotate) {
    const Guard guard(lock_);
    machine_.issuer.tracer.active = active;
    if (annotate) machine_.issuer.tracer.annotate = annotate;
}

double Engine::clock_offset(int stream) {
    const Guard guard(lock_);
    return machine_.issuer.tracer.offset(machine_.stream(stream).device);
}

void Engine::validate() {
    const Guard guard(lock_);
    if (!dead_) machine_.validate();
}

void Engine::fail(const Status& status) {
    if (dead_.exchange(true)) return;
    try {
        machine_.issuer.unbind();
    } catch (const Fault&) {  // NOLINT(bugprone-empty-catch): it only repeats the first.
    }
    outbox_.press({Notice::Kind::fault, false, any_stream, nullptr, 0, nullptr, status});
    has_notices_.store(true, std::memory_order_release);
    sleepers_.notify_all();
    for (const auto& [ticket, waker] : wakers_) {
        if (waker) waker->wake();
    }
    request_delivery();
}

bool Engine::abandon(double patience) {
    const auto deadline =
        std::chrono::steady_clock::now() + std::chrono::duration<double>(patience);
    while (patience >= 0 && !lock_.try_lock()) {
        if (std::chrono::steady_clock::now() > deadline) {
            dead_ = true;
            return false;
        }
        std::this_thread::yield();
    }
    if (patience < 0) lock_.lock();
    const Guard guard(lock_, std::adopt_lock);
    dead_ = true;
    sleepers_.notify_all();
    return true;
}

void Engine::release() {
    const Guard guard(lock_);
    dead_ = true;
    wakers_.clear();
    machine_.release();
}

}  // namespace streamsched
