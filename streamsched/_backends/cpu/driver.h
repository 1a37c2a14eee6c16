// The CPU device's streams: a thread and a queue for each.
#pragma once

#include <memory>
#include <mutex>

#include "_backends/driver.h"

namespace streamsched {

void run_copy(const Copy& copy);
void run_fill(const Fill& fill);

/// `mutex_` guards it, its streams and its events. One fault ends all its devices.
class CpuDriver final : public Driver, public std::enable_shared_from_this<CpuDriver> {
public:
    /// The status when a stream's thread cannot start. Any other is the fault.
    static constexpr int no_thread = 2;

    static void* create_stream();
    /// Waits for what is queued, and ends the stream's thread.
    void finish(void* stream);
    void destroy_stream(void* stream);

    /// Stops running kernels, and drops what is queued. Only the first cause is kept.
    void fail(const std::string& cause);
    std::string fault();

    Status enqueue(void* stream, const Command& command) override;
    Status record(int device, void* stream, bool timed, void*& event) override;
    Status wait(void* stream, void* event) override;
    Status query(void* event, bool& complete) override;
    Status elapsed(void* start, void* end, double& seconds) override;
    void recycle(void* event) override;
    bool can_block() const override { return true; }
    Status block_on(void* event) override;

private:
    struct Event;
    struct Item;
    struct Queue;

    Status health() const { return {fault_.empty() ? 0 : 1, true, ""}; }
    Status put(void* stream, Item item);
    void serve(Queue& queue);
    static bool is_brief(const Item& item);
    void perform(const Item& item, std::unique_lock<std::mutex>& lock);
    void run(const Command& command);

    std::mutex mutex_;
    std::string fault_;
    /// Running kernels watch this.
    volatile int stop_ = 0;
};

}  // namespace streamsched
