// Random tasks that submit, fail and are withdrawn, and the serial model that judges them.
#pragma once

#include <cstring>
#include <deque>

#include "_backends/cpu/abi.h"
#include "_engine/engine.h"
#include "shapes.h"

namespace streamsched {

using Memory = std::vector<std::uint32_t>;

/// Overwrites some cells with a hash of others. A cell stands for a byte.
struct Task {
    Ticket ticket;
    std::uint32_t salt = 0;
    ByteSet read, written;
    std::vector<Task*> after;
    /// Where its functions run, or its kernel.
    Memory* memory = nullptr;
    /// Whether its function raises, or the driver refuses it.
    bool fails = false;
    bool cancelled = false;
    /// Its steps before the last do nothing.
    std::uint32_t last_step = 0;

    void run(Memory& cells) const {
        std::uint32_t hash = salt;
        for (const std::int64_t cell : read) hash = (hash * 31) + cells[cell];
        for (const std::int64_t cell : written) cells[cell] = hash++;
    }
};

inline Task& task_of(const void* parameters) {
    void* task = nullptr;
    std::memcpy(static_cast<void*>(&task), parameters, sizeof task);
    return *static_cast<Task*>(task);
}

inline int run_kernel(const unsigned* /*grid*/, const unsigned* /*block*/, unsigned /*shared*/,
                      const void* parameters, streamsched_control* /*control*/) {
    const Task& task = task_of(parameters);
    task.run(*task.memory);
    return STREAMSCHED_OK;
}

class RandomProgram {
public:
    /// `refusals` says whether the driver refuses the tasks that are to fail.
    RandomProgram(Engine& engine, Dice& dice, int streams, bool refusals)
        : engine_(engine), dice_(dice), streams_(streams), refusals_(refusals),
          limiter_(engine.add_limiter(2, false)), array_(View::packed(dice, 2, 12)) {
        kernel_.handle = reinterpret_cast<void*>(run_kernel);
        if (dice.one_in(2)) tracker_ = make_ref<Tracker>(array_.region());
    }

    void submit() {
        Task& task = tasks_.emplace_back();
        task.memory = &memory_;
        task.salt = static_cast<std::uint32_t>(tasks_.size());
        task.ticket.priority = static_cast<Priority>(dice_.one_in(2) ? 1 : dice_.between(0, 2));
        std::vector<Step> steps(dice_.one_in(5) ? 2 : 1);
        task.last_step = static_cast<std::uint32_t>(steps.size()) - 1;
        for (Step& step : steps) step.limiter = limiter_;
        steps[0].work = steps.size() == 2 ? Work::host : Work::commands;
        steps[0].harmless = steps.size() == 2;
        describe(task, steps.back());
        std::vector<Ticket*> after;
        while (tasks_.size() > 1 && dice_.one_in(6)) {
            task.after.push_back(&tasks_[dice_.between(0, static_cast<int>(tasks_.size()) - 2)]);
            after.push_back(&task.after.back()->ticket);
        }
        REQUIRE(engine_.submit(task.ticket, steps.data(), steps.size(), after));
    }

    void cancel() {
        if (tasks_.empty()) return;
        const int newest = static_cast<int>(tasks_.size()) - 1;
        Task& task = tasks_[dice_.between(std::max(newest - 5, 0), newest)];
        if (engine_.cancel({&task.ticket}) > 0) task.cancelled = true;
    }

    Ticket* any_ticket() { return tasks_.empty() ? nullptr : &dice_.pick(tasks_).ticket; }

    static void work(Engine& engine, const Job& job) {
        const Task& task = *reinterpret_cast<Task*>(job.ticket);
        const bool last = job.index == task.last_step;
        if (last && !task.fails) task.run(*task.memory);
        if (job.stream != any_stream) engine.record_job(job);
        engine.end_job(job, last && task.fails);
    }

    /// Once every task is done.
    void judge() const {
        Memory expected(memory_.size());
        ByteSet poisoned;
        for (const Task& task : tasks_) {
            const auto failed = [](const Task* other) { return other->ticket.failed; };
            const bool fails = task.fails || task.cancelled || meet(task.read, poisoned) ||
                               std::any_of(task.after.begin(), task.after.end(), failed);
            REQUIRE((task.ticket.finished && !task.ticket.node && task.ticket.failed == fails));
            if (!fails) task.run(expected);
            for (const std::int64_t cell : task.written) {
                fails ? void(poisoned.insert(cell)) : void(poisoned.erase(cell));
            }
        }
        REQUIRE(memory_ == expected);
    }

private:
    void describe(Task& task, Step& step) {
        const View read = dice_.one_in(6) ? array_ : array_.strided(dice_, 4);
        const View written = dice_.one_in(20) ? array_ : array_.strided(dice_, 3);
        if (!dice_.one_in(3)) {
            task.read = read.bytes();
            step.accesses.push_back({make_ref<Place>(tracker_, read.region()), reads});
        }
        if (!dice_.one_in(3)) {
            task.written = written.bytes();
            step.accesses.push_back(
                {make_ref<Place>(tracker_, written.region()), writes | excludes});
        }
        const int kind = dice_.between(0, 9);
        if (kind < 2) step.work = kind == 0 ? Work::host : Work::enqueue;
        // This function does its work itself, as on the CPU device.
        step.after_completion = step.work == Work::enqueue || dice_.one_in(15);
        task.fails = (kind < 2 || refusals_) && dice_.one_in(25);
        if (dice_.one_in(8)) step.stream = dice_.between(0, streams_ - 1);
        if (step.work != Work::commands) return;
        step.route = static_cast<Route>(std::max(dice_.between(-4, 3), 0));
        step.kind = dice_.between(0, 3);
        step.weight = dice_.one_in(10) ? max_weight : 1;
        Launch launch;
        launch.kernel = &kernel_;
        launch.parameters.resize(sizeof(void*));
        const void* address = &task;
        std::memcpy(launch.parameters.begin(), static_cast<const void*>(&address), sizeof address);
        step.commands.push_back(launch);
    }

    Engine& engine_;
    Dice& dice_;
    int streams_;
    bool refusals_;
    std::uint8_t limiter_;
    View array_;
    Ref<Tracker> tracker_ = make_ref<Tracker>();
    Kernel kernel_;
    Memory memory_ = Memory(2048);
    std::deque<Task> tasks_;
};

inline std::vector<Role> random_roles(Dice& dice) {
    std::vector<Role> roles(dice.between(1, 4), Role::compute);
    roles.insert(roles.end(), {Role::upload, Role::download});
    roles.resize(roles.size() + dice.between(0, 2), Role::spare);
    return roles;
}

}  // namespace streamsched
