// A bell that makes a descriptor readable, for an event loop to wait on.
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

}  // namespace streamsched
