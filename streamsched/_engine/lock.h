// The engine's lock, beside an interpreter's.
#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <stdexcept>
#include <thread>

namespace streamsched {

/// How to let go of the interpreter's lock. `release` returns null if this thread does not hold it.
struct Interpreter {
    void* (*release)() = nullptr;
    void (*acquire)(void*) = nullptr;
};

/// Nobody waits for either lock while holding the other, except in a driver's callback.
///
/// So a callback can always have the interpreter, and a busy interpreter never stalls the engine.
class Lock {
public:
    explicit Lock(Interpreter interpreter) : interpreter_(interpreter) {}

    /// True in a finalizer or a signal handler that a callback has set off.
    bool is_mine() const {
        return owner_.load(std::memory_order_relaxed) == std::this_thread::get_id();
    }

    void lock() {
        if (try_lock()) return;
        if (is_mine())
            throw std::runtime_error("the scheduler was called from inside its own driver");
        while (!spin()) {
            void* state = interpreter_.release ? interpreter_.release() : nullptr;
            mutex_.lock();
            if (!state) return claim();
            mutex_.unlock();
            reacquire(state);
        }
    }

    bool try_lock() {
        const std::thread::id self = std::this_thread::get_id();
        if (owner_.load(std::memory_order_relaxed) == self || !mutex_.try_lock()) return false;
        owner_.store(self, std::memory_order_relaxed);
        return true;
    }

    void unlock() {
        owner_.store({}, std::memory_order_relaxed);
        mutex_.unlock();
    }

private:
    /// Giving up the interpreter can cost milliseconds, and the engine is held for microseconds.
    bool spin() {
        constexpr int tries = 2000;
        for (int turn = 0; turn < tries; ++turn) {
            if (owner_.load(std::memory_order_relaxed) == std::thread::id() && try_lock())
                return true;
        }
        return try_lock();
    }

    /// At exit Python ends a thread here by unwinding it, and a `catch (...)` on the way would
    /// abort the process. So the thread sleeps instead, as it does from Python 3.14 on.
    void reacquire(void* state) const {
        struct Parking {
            bool unwinding = true;
            ~Parking() {
                while (unwinding) std::this_thread::sleep_for(std::chrono::hours(1));
            }
        } parking;
        interpreter_.acquire(state);
        parking.unwinding = false;
    }

    void claim() { owner_.store(std::this_thread::get_id(), std::memory_order_relaxed); }

    Interpreter interpreter_;
    std::mutex mutex_;
    std::atomic<std::thread::id> owner_{};
};

}  // namespace streamsched
