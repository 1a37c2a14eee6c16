// The bells that wake an event loop, and a blocked thread.
#pragma once

#ifndef _WIN32
#include <unistd.h>
#endif

#include "_engine/engine.h"

namespace streamsched {

/// Owns both ends of a pipe that does not block. Windows' loops cannot wait on one.
class PipeBell final : public Bell {
public:
    PipeBell(int reader, int writer) : reader_(reader), writer_(writer) {}

#ifdef _WIN32
    void ring() override {}
    void silence() {}
#else
    ~PipeBell() override {
        close(reader_);
        close(writer_);
    }

    void ring() override {
        if (!rung_.exchange(true) && write(writer_, "!", 1) != 1) rung_ = false;
    }

    /// On the loop, before it looks at what there is to do.
    void silence() {
        char rings = 0;
        if (read(reader_, &rings, 1) == 1) rung_ = false;
    }
#endif

private:
    [[maybe_unused]] int reader_, writer_;
    std::atomic<bool> rung_{false};
};

/// For a thread that has no loop.
class Latch final : public Bell {
public:
    void ring() override {
        const std::scoped_lock lock(mutex_);
        rung_ = true;
        changed_.notify_one();
    }

    /// Returns whether it has been rung since the last call.
    bool wait(double seconds) {
        std::unique_lock lock(mutex_);
        const std::chrono::duration<double> limit(seconds);
        if (seconds > 0) changed_.wait_for(lock, limit, [&] { return rung_; });
        return std::exchange(rung_, false);
    }

private:
    std::mutex mutex_;
    std::condition_variable changed_;
    bool rung_ = false;
};

/// Polls while work is on a stream. It spins as a GPU driver's own wait does, unless the device
/// needs the core; then it takes the shortest naps that the system gives.
inline void doze(Engine& engine, Latch& latch, double seconds, bool spins) {
    using Steady = std::chrono::steady_clock;
    const auto end = Steady::now() + std::chrono::duration<double>(seconds);
    constexpr double nap = 5e-6;
    while (Steady::now() < end && engine.snapshot().in_flight) {
        engine.poll();
        if (latch.wait(spins ? 0 : nap)) return;
        std::this_thread::yield();
    }
}

}  // namespace streamsched
