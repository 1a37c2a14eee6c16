// Random programs against the serial model: one call at a time, and with every thread at work.
#include <cstdlib>

#include "_backends/cpu/driver.h"
#include "program.h"

namespace streamsched {
namespace {

int rounds(int usual) {
    const char* scale = std::getenv("STREAMSCHED_TEST_SCALE");  // NOLINT(concurrency-mt-unsafe)
    return usual * (scale ? std::stoi(scale) : 1);
}

/// Runs its streams in any legal order, when it is told to.
class UnkindDriver final : public Driver {
public:
    struct Event {
        bool complete = false;
        bool recycled = false;
    };
    struct Item {
        Task* task;
        Event* event;
        bool waits;
    };
    using Items = std::deque<Item>;

    std::deque<Items> streams;
    std::deque<Event> events;

    void step(Dice& dice) {
        Items& items = dice.pick(streams);
        if (items.empty() || (items.front().waits && !items.front().event->complete)) return;
        const Item item = items.front();
        items.pop_front();
        if (item.task) item.task->run(*item.task->memory);
        if (item.event) item.event->complete = true;
    }

    Status enqueue(void* stream, const Command& command) override {
        Task& task = task_of(std::get<Launch>(command).parameters.begin());
        if (task.fails) return {1, false, "launch"};
        static_cast<Items*>(stream)->push_back({&task, nullptr, false});
        return {};
    }
    Status record(int /*device*/, void* stream, bool /*timed*/, void*& event) override {
        event = &events.emplace_back();
        static_cast<Items*>(stream)->push_back({nullptr, &events.back(), false});
        return {};
    }
    Status wait(void* stream, void* event) override {
        static_cast<Items*>(stream)->push_back({nullptr, &in_use(event), true});
        return {};
    }
    Status query(void* event, bool& complete) override {
        complete = in_use(event).complete;
        return {};
    }
    Status elapsed(void* start, void* end, double& /*seconds*/) override {
        REQUIRE((in_use(start).complete && in_use(end).complete));
        return {};
    }
    void recycle(void* event) override { in_use(event).recycled = true; }
    /// It ticks when it is read, so that some steps seem brief and a seed fixes which.
    double now() override { return clock_ += 5e-6; }

private:
    static Event& in_use(void* event) {
        REQUIRE(!static_cast<Event*>(event)->recycled);
        return *static_cast<Event*>(event);
    }

    double clock_ = 0;
};

void take_notices(Engine& engine) {
    std::vector<Notice> notices;
    std::vector<Span> spans;
    engine.take(notices, spans);
    for (const Notice& notice : notices) CHECK(notice.kind != Notice::Kind::fault);
}

void serve(Engine& engine, int stream) {
    Worker worker;
    worker.stream = stream;
    do {
        for (Job job; engine.take_job(worker, job);) {
            if (job.hire) engine.cancel_hire();
            job.node ? RandomProgram::work(engine, job) : take_notices(engine);
        }
    } while (engine.rest(worker));
}

}  // namespace

TEST_CASE("in any legal order, results are the serial ones and the invariants hold") {
    for (int seed = 0; seed < rounds(150); ++seed) {
        CAPTURE(seed);
        Dice dice(seed);
        const auto driver = std::make_shared<UnkindDriver>();
        const auto engine = std::make_shared<Engine>(driver, Interpreter{});
        for (const Role role : random_roles(dice)) {
            engine->add_stream(0, role, &driver->streams.emplace_back());
        }
        if (seed % 4 != 0)
            engine->set_urgent(
                engine->add_stream(0, Role::urgent, &driver->streams.emplace_back()));
        const int streams = static_cast<int>(driver->streams.size());
        engine->trace(seed % 3 == 0, nullptr);
        RandomProgram program(*engine, dice, streams, true);
        const int haste = dice.between(2, 12);
        for (int left = 120; left > 0 || engine->snapshot().live > 0;) {
            Worker worker;
            Job job;
            worker.stream =
                dice.between(-2, streams - 1) < 0 ? any_stream : dice.between(0, streams - 1);
            if (left > 0 && !dice.one_in(haste)) {
                --left;
                dice.one_in(12) ? program.cancel() : program.submit();
            } else if (engine->take_job(worker, job) && job.node) {
                RandomProgram::work(*engine, job);
            } else {
                for (int steps = dice.between(1, 20); steps > 0; --steps) driver->step(dice);
                engine->poll();
            }
            engine->validate();
            take_notices(*engine);
        }
        program.judge();
        engine->release();
        const auto recycled = [](const UnkindDriver::Event& event) { return event.recycled; };
        REQUIRE(std::all_of(driver->events.begin(), driver->events.end(), recycled));
    }
}

TEST_CASE("they are too with the CPU device, workers, watchers and the monitor all at work") {
    for (int seed = 0; seed < rounds(40); ++seed) {
        CAPTURE(seed);
        Dice dice(seed);
        const auto driver = std::make_shared<CpuDriver>();
        const auto engine = std::make_shared<Engine>(driver, Interpreter{});
        std::vector<void*> streams;
        std::vector<std::thread> threads;
        for (const Role role : random_roles(dice)) {
            const int id =
                engine->add_stream(0, role, streams.emplace_back(CpuDriver::create_stream()));
            threads.emplace_back(serve, std::ref(*engine), id);
        }
        for (int more = 0; more < 2; ++more)
            threads.emplace_back(serve, std::ref(*engine), any_stream);
        threads.emplace_back([&] { engine->attend(); });
        engine->trace(seed % 3 == 0, nullptr);
        RandomProgram program(*engine, dice, static_cast<int>(streams.size()), false);
        for (int left = 300; left > 0; --left) {
            dice.one_in(12) ? program.cancel() : program.submit();
            if (Ticket* ticket = dice.one_in(20) ? program.any_ticket() : nullptr) {
                engine->lie_down(*ticket);
                engine->sleep_on(*ticket);
                engine->validate();
            }
        }
        engine->drain();
        engine->stop(true);
        for (std::thread& thread : threads) thread.join();
        program.judge();
        engine->release();
        for (void* stream : streams) driver->destroy_stream(stream);
    }
}

}  // namespace streamsched
