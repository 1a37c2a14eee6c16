// A driver made of C functions, for back ends that are written in Python.
#pragma once

#include "_backends/driver.h"

namespace streamsched {

class CallbackDriver final : public Driver {
public:
    enum class Verb : std::uint8_t {
        bind,
        unbind,
        launch,
        copy,
        fill,
        replay,
        record,
        wait,
        query,
        elapsed,
        recycle,
        now
    };

    /// One call. Each verb reads and fills the fields that it needs.
    struct Call {
        Verb verb;
        void* subject = nullptr;
        const void* object = nullptr;
        int number = 0;
        bool flag = false;
        double seconds = 0;
    };

    using Callback = Status (*)(void* owner, Call* call);

    /// `owner` outlives every call.
    CallbackDriver(Callback callback, void* owner, bool reports)
        : callback_(callback), owner_(owner), reports_(reports) {}

    bool reports() const override { return reports_; }

    Status bind(int device, int& previous) override {
        Call call{Verb::bind, nullptr, nullptr, device};
        return send(call, previous, call.number);
    }
    Status unbind(int previous) override {
        return send({Verb::unbind, nullptr, nullptr, previous});
    }

    Status enqueue(void* stream, const Command& command) override {
        if (const auto* launch = std::get_if<Launch>(&command)) {
            return send({Verb::launch, stream, launch->kernel});
        }
        if (const auto* copy = std::get_if<Copy>(&command)) return send({Verb::copy, stream, copy});
        if (const auto* fill = std::get_if<Fill>(&command)) return send({Verb::fill, stream, fill});
        return send({Verb::replay, stream, std::get<Replay>(command).graph});
    }

    Status record(int /*device*/, void* stream, bool timed, void*& event) override {
        Call call{Verb::record, stream, nullptr, 0, timed};
        return send(call, event, call.subject);
    }
    Status wait(void* stream, void* event) override { return send({Verb::wait, stream, event}); }

    Status query(void* event, bool& complete) override {
        Call call{Verb::query, event};
        return send(call, complete, call.flag);
    }
    Status elapsed(void* start, void* end, double& seconds) override {
        Call call{Verb::elapsed, start, end};
        return send(call, seconds, call.seconds);
    }
    void recycle(void* event) override { send({Verb::recycle, event}); }

    double now() override {
        Call call{Verb::now};
        callback_(owner_, &call);
        return call.seconds;
    }

private:
    Status send(Call call) { return callback_(owner_, &call); }

    template <class T> Status send(Call& call, T& result, const T& field) {
        const Status status = callback_(owner_, &call);
        if (!status.failed()) result = field;
        return status;
    }

    Callback callback_;
    void* owner_;
    bool reports_;
};

}  // namespace streamsched
