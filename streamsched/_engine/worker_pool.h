// Hands jobs to threads that the engine's owner starts.
#pragma once

#include <chrono>
#include <condition_variable>

#include "_engine/lock.h"
#include "_engine/node.h"

namespace streamsched {

/// One thread's place in a pool.
struct Worker {
    /// The stream whose functions it runs, or `any_stream` for host work.
    int stream = any_stream;
    /// Whether it is the one that is on its way to the jobs. A new thread is.
    bool called = true;
    /// The first of a pool stays for as long as the engine runs.
    bool lasting = false;
    std::condition_variable_any wakeup;
};

/// A queue of jobs, and the threads that rest until there are some. The engine's lock guards it.
///
/// Only one thread is on its way at a time, and calls the next. So short jobs share a thread.
class WorkerPool {
public:
    std::deque<Node*> jobs;

    /// Has a thread come. False if the caller must start one.
    bool call() {
        if (std::exchange(called_, true)) return true;
        if (resting_.empty()) return false;
        // The newest wakes first, so that the rest time out.
        resting_.back()->called = true;
        resting_.back()->wakeup.notify_one();
        resting_.pop_back();
        return true;
    }

    void arrive(Worker& worker) {
        if (std::exchange(worker.called, false)) called_ = false;
        if (!std::exchange(founded_, true)) worker.lasting = true;
    }

    bool has_spare() const { return called_ || !resting_.empty(); }

    /// Returns false if the thread should end. One always stays, so that it can be called.
    bool rest(Worker& worker, std::unique_lock<Lock>& lock) {
        constexpr std::chrono::seconds patience{2};
        const auto roused = [&] { return worker.called || closed_; };
        resting_.push_back(&worker);
        if (worker.lasting) worker.wakeup.wait(lock, roused);
        while (!worker.wakeup.wait_for(lock, patience, roused) && resting_.size() == 1) {
        }
        if (!worker.called) resting_.erase(std::find(resting_.begin(), resting_.end(), &worker));
        return worker.called;
    }

    void close() {
        closed_ = true;
        for (Worker* worker : resting_) worker->wakeup.notify_one();
    }

private:
    std::vector<Worker*> resting_;
    bool founded_ = false;
    bool called_ = false;
    bool closed_ = false;
};

}  // namespace streamsched
