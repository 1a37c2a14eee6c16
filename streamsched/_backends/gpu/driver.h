// CUDA and HIP, through the C functions that their Python bindings export.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

#include "_backends/driver.h"

namespace streamsched {

/// One vendor's entry points. It lasts as long as the process.
struct Table {
    struct Entry {
        std::atomic<void*> address{nullptr};
        std::string name;
    };

    Entry get_context, push_context, pop_context, graph_update;  // CUDA's.
    Entry get_device, set_device, last_error, take_error;        // HIP's.
    Entry exchange_capture_mode, launch_kernel, graph_launch, memset8, memset16, memset32;
    Entry launch_together;
    Entry copy, copy_rows, copy_peer, copy_peer_rows;
    Entry event_create, event_record, event_query, event_elapsed_time;
    Entry stream_wait_event;
    /// The statuses that end a device.
    std::vector<int> fatal;

    /// The entry of this name, or null.
    Entry* find(const std::string& role);
};

/// What the two have in common. `latch_` guards the pools of events, and no call is made under it.
class GpuDriver : public Driver {
public:
    /// `contexts` are what the vendor calls the devices: contexts or ordinals.
    GpuDriver(const Table& table, std::vector<std::uintptr_t> contexts);

    /// Fills a device's pool, since creating an event can stall. The device is bound.
    Status stock(int device, bool timed, int count);
    /// Hands over all of a device's events, to be destroyed.
    std::vector<std::uintptr_t> surrender(int device);

    Status adopt_thread() override;
    Status enqueue(void* stream, const Command& command) override;
    Status record(int device, void* stream, bool timed, void*& event) override;
    Status wait(void* stream, void* event) override;
    Status query(void* event, bool& complete) override;
    Status elapsed(void* start, void* end, double& seconds) override;
    void recycle(void* event) override;

protected:
    template <class... Arguments>
    Status call(const Table::Entry& entry, Arguments... arguments) const {
        void* address = entry.address.load(std::memory_order_relaxed);
        const int code = reinterpret_cast<int (*)(Arguments...)>(address)(arguments...);
        return code == 0 ? Status{} : failure(entry, code);
    }

    virtual Status failure(const Table::Entry& entry, int code) const;
    virtual Status copy(void* stream, const Copy& copy) const = 0;
    /// A cooperative launch, or one in clusters.
    virtual Status launch_together(void* stream, const Launch& launch, void* function,
                                   const void** arguments) const = 0;

    const Table& table() const { return table_; }
    std::uintptr_t context(int device) const { return contexts_[device]; }

private:
    /// Held for a few instructions twice a task, where a mutex would take twice as long.
    class Latch {
    public:
        void lock() {
            while (held_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
        }
        void unlock() { held_.store(false, std::memory_order_release); }

    private:
        std::atomic<bool> held_{false};
    };

    struct Pool;
    struct Event {
        void* handle;
        Pool* pool;
    };
    struct Pool {
        std::deque<Event> created;
        std::vector<Event*> idle;
    };

    template <class Body> Status relaxed(Body body);
    Pool& pool(int device, bool timed) { return pools_[(2 * device) + (timed ? 1 : 0)]; }
    Status create(Pool& pool, bool timed);
    Status launch(void* stream, const Launch& launch) const;
    Status fill(void* stream, const Fill& fill) const;

    const Table& table_;
    std::vector<std::uintptr_t> contexts_;
    Latch latch_;
    std::vector<Pool> pools_;
};

using Pointers = SmallVector<const void*, 32>;

inline Pointers pointers_to(const Launch& launch) {
    Pointers pointers;
    for (const std::uint32_t at : static_cast<const Kernel*>(launch.kernel)->offsets) {
        pointers.push_back(&launch.parameters[at]);
    }
    pointers.push_back(nullptr);
    return pointers;
}

inline bool is_between_peers(const Copy& copy) {
    return copy.dst_device != copy.src_device && copy.dst_device != host_memory &&
           copy.src_device != host_memory;
}

std::shared_ptr<GpuDriver> open_cuda(const Table& table, std::vector<std::uintptr_t> contexts);
std::shared_ptr<GpuDriver> open_hip(const Table& table, std::vector<std::uintptr_t> contexts);

}  // namespace streamsched
