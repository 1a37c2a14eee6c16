// What only HIP does: a current device in place of contexts, a last error, and its copies.
#include "_backends/gpu/driver.h"

namespace streamsched {
namespace {

constexpr int launch_failure = 719;
/// Addresses are unified, so the runtime can tell a copy's direction.
constexpr int any_direction = 4;
constexpr int unchanged = -1;

/// It never blocks on an event: HIP would hold the event's lock against other threads.
class HipDriver final : public GpuDriver {
public:
    using GpuDriver::GpuDriver;

    Status bind(int device, int& previous) override {
        const Status status = call(table().get_device, &previous);
        if (status.failed()) return status;
        if (previous != ordinal(device)) return call(table().set_device, ordinal(device));
        previous = unchanged;
        return {};
    }

    Status unbind(int previous) override {
        return previous == unchanged ? Status{} : call(table().set_device, previous);
    }

private:
    int ordinal(int device) const { return static_cast<int>(context(device)); }

    static int read(const Table::Entry& entry) {
        return reinterpret_cast<int (*)()>(entry.address.load())();
    }

    Status failure(const Table::Entry& entry, int code) const override {
        // Other libraries check the thread's last error after their own launches. One of theirs
        // may be waiting there, so only ours is cleared.
        if (read(table().last_error) == code) read(table().take_error);
        Status status = GpuDriver::failure(entry, code);
        // From a launch, this may only mean that the launch was not valid. If the device did fault,
        // the next event query says so.
        const bool launching =
            &entry == &table().launch_kernel || &entry == &table().launch_together;
        if (code == launch_failure && launching) status.fatal = false;
        return status;
    }

    Status launch_together(void* stream, const Launch& launch, void* function,
                           const void** arguments) const override {
        return call(table().launch_together, function, launch.grid[0], launch.grid[1],
                    launch.grid[2], launch.block[0], launch.block[1], launch.block[2],
                    launch.shared_memory, stream, arguments);
    }

    Status copy(void* stream, const Copy& copy) const override {
        if (copy.height > 1) {
            return call(table().copy_rows, copy.dst, copy.dst_pitch, copy.src, copy.src_pitch,
                        copy.width, copy.height, any_direction, stream);
        }
        if (is_between_peers(copy)) {
            return call(table().copy_peer, copy.dst, ordinal(copy.dst_device), copy.src,
                        ordinal(copy.src_device), copy.width, stream);
        }
        return call(table().copy, copy.dst, copy.src, copy.width, any_direction, stream);
    }
};

}  // namespace

std::shared_ptr<GpuDriver> open_hip(const Table& table, std::vector<std::uintptr_t> contexts) {
    return std::make_shared<HipDriver>(table, std::move(contexts));
}

}  // namespace streamsched
