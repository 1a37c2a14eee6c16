#include "_backends/gpu/driver.h"

#include <map>

namespace streamsched {
namespace {

// These have the same values in both drivers.
constexpr int not_ready = 600;
constexpr int relaxed_capture_mode = 2;
constexpr unsigned event_disable_timing = 2;

/// The vendor for which this thread is in relaxed capture mode for good.
thread_local const Table* adopted_by = nullptr;

}  // namespace

Table::Entry* Table::find(const std::string& role) {
    const std::map<std::string, Entry*> entries{
        {"get_context", &get_context},
        {"push_context", &push_context},
        {"pop_context", &pop_context},
        {"get_device", &get_device},
        {"set_device", &set_device},
        {"last_error", &last_error},
        {"take_error", &take_error},
        {"exchange_capture_mode", &exchange_capture_mode},
        {"launch_kernel", &launch_kernel},
        {"launch_together", &launch_together},
        {"graph_update", &graph_update},
        {"graph_launch", &graph_launch},
        {"memset8", &memset8},
        {"memset16", &memset16},
        {"memset32", &memset32},
        {"copy", &copy},
        {"copy_rows", &copy_rows},
        {"copy_peer", &copy_peer},
        {"copy_peer_rows", &copy_peer_rows},
        {"event_create", &event_create},
        {"event_record", &event_record},
        {"event_query", &event_query},
        {"event_elapsed_time", &event_elapsed_time},
        {"stream_wait_event", &stream_wait_event},
    };
    const auto found = entries.find(role);
    return found == entries.end() ? nullptr : found->second;
}

GpuDriver::GpuDriver(const Table& table, std::vector<std::uintptr_t> contexts)
    : table_(table), contexts_(std::move(contexts)), pools_(2 * contexts_.size()) {}

Status GpuDriver::failure(const Table::Entry& entry, int code) const {
    const bool fatal = std::count(table_.fatal.begin(), table_.fatal.end(), code) > 0;
    return {code, fatal, entry.name.c_str()};
}

/// Allows calls that would otherwise fail, and ruin, another thread's graph capture.
template <class Body> Status GpuDriver::relaxed(Body body) {
    if (adopted_by == &table_) return body();
    int mode = relaxed_capture_mode;
    const Status entered = call(table_.exchange_capture_mode, &mode);
    if (entered.failed()) return entered;
    const Status status = body();
    const Status left = call(table_.exchange_capture_mode, &mode);
    return status.failed() ? status : left;
}

Status GpuDriver::adopt_thread() {
    int mode = relaxed_capture_mode;
    const Status status = call(table_.exchange_capture_mode, &mode);
    if (!status.failed()) adopted_by = &table_;
    return status;
}

Status GpuDriver::create(Pool& pool, bool timed) {
    // None that a thread could sleep on: to record one costs CUDA more than a launch does, and
    // blocks the caller once 56 are queued.
    const unsigned flags = timed ? 0U : event_disable_timing;
    return relaxed([&] {
        void* handle = nullptr;
        const Status status = call(table_.event_create, &handle, flags);
        if (!status.failed()) {
            const std::scoped_lock lock(latch_);
            pool.idle.push_back(&pool.created.emplace_back(Event{handle, &pool}));
        }
        return status;
    });
}

Status GpuDriver::stock(int device, bool timed, int count) {
    Status status;
    while (count-- > 0 && !status.failed()) status = create(pool(device, timed), timed);
    return status;
}

std::vector<std::uintptr_t> GpuDriver::surrender(int device) {
    const std::scoped_lock lock(latch_);
    std::vector<std::uintptr_t> handles;
    for (const bool timed : {false, true}) {
        // The records stay, so that a late `recycle` is harmless.
        for (Event& event : pool(device, timed).created) {
            void* handle = std::exchange(event.handle, nullptr);
            if (handle) handles.push_back(reinterpret_cast<std::uintptr_t>(handle));
        }
    }
    return handles;
}

Status GpuDriver::enqueue(void* stream, const Command& command) {
    if (const auto* one = std::get_if<Launch>(&command)) return launch(stream, *one);
    if (const auto* one = std::get_if<Copy>(&command)) return copy(stream, *one);
    if (const auto* one = std::get_if<Fill>(&command)) return fill(stream, *one);
    return call(table_.graph_launch, std::get<Replay>(command).graph, stream);
}

Status GpuDriver::launch(void* stream, const Launch& launch) const {
    const Kernel& kernel = *static_cast<const Kernel*>(launch.kernel);
    Pointers pointers = pointers_to(launch);
    if (launch.cooperative || launch.cluster[0] != 0) {
        return launch_together(stream, launch, kernel.handle, pointers.begin());
    }
    const auto& [grid_x, grid_y, grid_z] = launch.grid;
    const auto& [block_x, block_y, block_z] = launch.block;
    return call(table_.launch_kernel, kernel.handle, grid_x, grid_y, grid_z, block_x, block_y,
                block_z, launch.shared_memory, stream, pointers.begin(),
                static_cast<void**>(nullptr));
}

Status GpuDriver::fill(void* stream, const Fill& fill) const {
    const auto [address, count, value, size] = fill;
    if (size == 4) return call(table_.memset32, address, value, count, stream);
    if (size == 2) {
        return call(table_.memset16, address, static_cast<std::uint16_t>(value), count, stream);
    }
    return call(table_.memset8, address, static_cast<std::uint8_t>(value), count, stream);
}

Status GpuDriver::record(int device, void* stream, bool timed, void*& event) {
    Pool& source = pool(device, timed);
    std::unique_lock lock(latch_);
    while (source.idle.empty()) {
        lock.unlock();
        const Status created = create(source, timed);
        if (created.failed()) return created;
        lock.lock();
    }
    Event* taken = source.idle.back();
    source.idle.pop_back();
    lock.unlock();
    const Status status = call(table_.event_record, taken->handle, stream);
    if (status.failed()) {
        recycle(taken);
    } else {
        event = taken;
    }
    return status;
}

Status GpuDriver::wait(void* stream, void* event) {
    return call(table_.stream_wait_event, stream, static_cast<Event*>(event)->handle, 0U);
}

Status GpuDriver::query(void* event, bool& complete) {
    return relaxed([&] {
        const Status status = call(table_.event_query, static_cast<Event*>(event)->handle);
        complete = !status.failed();
        return status.code == not_ready ? Status{} : status;
    });
}

Status GpuDriver::elapsed(void* start, void* end, double& seconds) {
    return relaxed([&] {
        float milliseconds = 0;
        const Status status =
            call(table_.event_elapsed_time, &milliseconds, static_cast<Event*>(start)->handle,
                 static_cast<Event*>(end)->handle);
        seconds = static_cast<double>(milliseconds) / 1000;
        return status;
    });
}

void GpuDriver::recycle(void* event) {
    const std::scoped_lock lock(latch_);
    static_cast<Event*>(event)->pool->idle.push_back(static_cast<Event*>(event));
}

}  // namespace streamsched
