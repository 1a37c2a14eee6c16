// What wakes an event loop, and a blocked thread.
#pragma once

#ifndef _WIN32
#include <unistd.h>
#endif

#include "_engine/engine.h"

namespace streamsched {

/// Owns both ends of a pipe that does not block. Windows' loops cannot wait on one.
class PipeWaker final : public Waker {
public:
    PipeWaker(int reader, int writer) : reader_(reader), writer_(writer) {}

#ifdef _WIN32
    void wake() override {}
    void reset() {}
#else
    ~PipeWaker() override {
        close(reader_);
        close(writer_);
    }

    void wake() override {
        if (!woken_.exchange(true) && write(writer_, "!", 1) != 1) woken_ = false;
    }

    /// On the loop, before it looks at what there is to do.
    void reset() {
        char byte = 0;
        if (read(reader_, &byte, 1) == 1) woken_ = false;
    }
#endif

private:
    [[maybe_unused]] int reader_, writer_;
    std::atomic<bool> woken_{false};
};

/// For a thread that has no loop.
class Latch final : public Waker {
public:
    void wake() override {
        const std::scoped_lock lock(mutex_);
        woken_ = true;
        changed_.notify_one();
    }

    /// Returns whether it has been woken since the last call.
    bool wait(double seconds) {
        std::unique_lock lock(mutex_);
        const std::chrono::duration<double> limit(seconds);
        if (seconds > 0) changed_.wait_for(lock, limit, [&] { return woken_; });
        return std::exchange(woken_, false);
    }

private:
    std::mutex mutex_;
    std::condition_variable changed_;
    bool woken_ = false;
};

inline double seconds_now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
}

/// Polls while work is on a stream. It spins as a GPU driver's own wait does, unless the device
/// needs the core; then it takes the shortest naps that the system gives.
inline void doze(Engine& engine, Latch& latch, double seconds, bool spins) {
    const double end = seconds_now() + seconds;
    constexpr double nap = 5e-6;
    while (seconds_now() < end && engine.snapshot().in_flight) {
        engine.poll();
        if (latch.wait(spins ? 0 : nap)) return;
        std::this_thread::yield();
    }
}

}  // namespace streamsched
