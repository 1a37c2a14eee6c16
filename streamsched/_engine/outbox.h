// What the graph has to tell the engine's owner and its threads.
#pragma once

#include <atomic>
#include <mutex>

#include "_engine/node.h"

namespace streamsched {

/// The engine's lock guards it.
class Outbox {
public:
    /// Running nodes that no worker has been told of.
    std::vector<Node*> jobs;
    /// Those who wait for a ticket, and the workers that do anything else.
    std::size_t waiting = 0;
    std::size_t working = 0;
    /// Counts submissions, new waiters and wake-ups.
    std::uint64_t activity = 0;
    /// The tickets that have finished, and whose wakers have not been called.
    std::vector<const Ticket*> awaited;
    /// Whether a sleeping worker is to be woken, and whether a notice must not wait for a waiter.
    bool wakes_sleeper = false;
    bool pressing = false;

    bool empty() const { return notices_.empty() && !bin_->used.load(std::memory_order_relaxed); }
    void post(const Notice& notice) { notices_.push_back(notice); }

    void press(const Notice& notice) {
        post(notice);
        pressing = true;
    }

    /// Announces a new cause, which a notice of this kind explains.
    Ref<Cause> blame(Notice::Kind kind, Ticket& ticket, Status status = {}) {
        const Ref<Tracked> cause = make_ref<Tracked>();
        const bool inherited = kind == Notice::Kind::inherited;
        cause->id = ++causes_;
        cause->task = inherited ? 0 : ticket.number;
        cause->withdrawn = inherited ? ticket.withdrawn : kind == Notice::Kind::withdrawn;
        cause->bin = bin_;
        post({kind, false, any_stream, &ticket, cause->id, nullptr, status});
        return Ref<Cause>(cause.get());
    }

    /// Makes a ticket's outcome known. Success needs no notice but `done`.
    void finish(Ticket& ticket, const Cause* cause) {
        ticket.finished = true;
        if (cause) {
            ticket.failed = true;
            ticket.withdrawn = cause->withdrawn;
            const bool own = static_cast<const Blame*>(cause)->task == ticket.number;
            post({Notice::Kind::finished, own, any_stream, &ticket, cause->id});
        }
        if (ticket.waiters == 0) return;
        if (ticket.waiters > ticket.sleepers) awaited.push_back(&ticket);
        wakes_sleeper = wakes_sleeper || ticket.sleepers > 0;
        waiting -= std::exchange(ticket.waiters, 0);
        working += std::exchange(ticket.sleepers, 0);
        ++activity;
    }

    /// Swaps the notices for an empty list.
    void take(std::vector<Notice>& notices) {
        if (bin_->used.exchange(false)) {
            const std::scoped_lock lock(bin_->mutex);
            for (const std::uint64_t id : bin_->ids) {
                post({Notice::Kind::forgotten, false, any_stream, nullptr, id});
            }
            bin_->ids.clear();
        }
        notices_.swap(notices);
        pressing = false;
    }

private:
    /// The causes that have ended. A tracker can take its poison with it on any thread.
    struct Bin {
        std::mutex mutex;
        std::vector<std::uint64_t> ids;
        std::atomic<bool> used{false};
    };

    struct Tracked final : Blame {
        std::shared_ptr<Bin> bin;

        ~Tracked() override {
            const std::scoped_lock lock(bin->mutex);
            bin->ids.push_back(id);
            bin->used = true;
        }
    };

    std::vector<Notice> notices_;
    std::shared_ptr<Bin> bin_ = std::make_shared<Bin>();
    std::uint64_t causes_ = 0;
};

}  // namespace streamsched
