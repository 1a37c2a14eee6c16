// What only CUDA does: contexts, sleeping on an event, and its ways to describe commands.
#include "_backends/gpu/driver.h"

namespace streamsched {
namespace {

constexpr int device_memory = 2;
constexpr int unified_memory = 4;

/// `CUDA_MEMCPY3D` and `CUDA_MEMCPY3D_PEER`, which are laid out alike.
///
/// `cuMemcpy2DAsync` may refuse a copy within a device unless `cuMemAllocPitch` chose the pitches.
/// The 3-D calls take any pitch.
struct Copy3d {
    struct Side {
        std::size_t x = 0, y = 0, z = 0, level = 0;
        int memory_type = 0;
        void* host_address = nullptr;
        std::uint64_t address = 0;
        void* array = nullptr;
        /// Reserved, and so 0, in the first of the two.
        std::uintptr_t context = 0;
        std::size_t pitch = 0, height = 0;
    };
    Side src, dst;
    std::size_t width, height, depth = 1;

    Copy3d(const Copy& copy, int memory_type) : width(copy.width), height(copy.height) {
        src.memory_type = dst.memory_type = memory_type;
        src.height = dst.height = copy.height;
        src.address = copy.src;
        dst.address = copy.dst;
        src.pitch = copy.src_pitch;
        dst.pitch = copy.dst_pitch;
    }
};

static_assert(sizeof(Copy3d) == 200);

/// `CUlaunchAttribute`, whose value is a union.
struct Attribute {
    enum : std::uint8_t { cooperative = 2, cluster = 4 };
    int key = 0;
    alignas(8) std::array<unsigned, 16> value{};
};

/// `CUlaunchConfig`.
struct LaunchConfig {
    std::array<unsigned, 3> grid, block;
    unsigned shared_memory;
    void* stream;
    const Attribute* attributes;
    unsigned count;
};

static_assert(sizeof(Attribute) == 72 && sizeof(LaunchConfig) == 56);

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
struct KernelNode {
    void* function;
    std::array<unsigned, 3> grid, block;
    unsigned shared_memory;
    const void** arguments;
    void *extra = nullptr, *kernel = nullptr, *context = nullptr;
};

static_assert(sizeof(KernelNode) == 72);

class CudaDriver final : public GpuDriver {
public:
    using GpuDriver::GpuDriver;

    // Two calls in all. Reading the current context, setting ours and restoring it takes three.
    Status bind(int device, int& /*previous*/) override {
        return call(table().push_context, context(device));
    }

    Status unbind(int /*previous*/) override {
        void* popped = nullptr;
        return call(table().pop_context, &popped);
    }

    Status ask_bound(int device, bool& bound) override {
        std::uintptr_t current = 0;
        const Status status = call(table().get_context, &current);
        bound = current == context(device);
        return status;
    }

private:
    Status launch_together(void* stream, const Launch& launch, void* function,
                           const void** arguments) const override {
        const auto [x, y, z] = launch.cluster;
        std::array<Attribute, 2> attributes{};
        unsigned count = 0;
        if (launch.cooperative) attributes[count++] = {Attribute::cooperative, {1}};
        if (x != 0) attributes[count++] = {Attribute::cluster, {x, y, z}};
        const LaunchConfig config{launch.grid, launch.block,      launch.shared_memory,
                                  stream,      attributes.data(), count};
        return call(table().launch_together, &config, function, arguments,
                    static_cast<void**>(nullptr));
    }

    Status update(void* graph, void* node, const Launch& launch) override {
        Pointers arguments = pointers_to(launch);
        const KernelNode given{static_cast<const Kernel*>(launch.kernel)->handle, launch.grid,
                               launch.block, launch.shared_memory, arguments.begin()};
        return call(table().graph_update, graph, node, &given);
    }

    Status copy(void* stream, const Copy& copy) const override {
        if (is_between_peers(copy)) return copy_between_peers(stream, copy);
        // Addresses are unified, so the driver can tell the direction.
        if (copy.height == 1) return call(table().copy, copy.dst, copy.src, copy.width, stream);
        const Copy3d description(copy, unified_memory);
        return call(table().copy_rows, &description, stream);
    }

    Status copy_between_peers(void* stream, const Copy& copy) const {
        const std::uintptr_t dst = context(copy.dst_device);
        const std::uintptr_t src = context(copy.src_device);
        if (copy.height == 1) {
            return call(table().copy_peer, copy.dst, dst, copy.src, src, copy.width, stream);
        }
        Copy3d description(copy, device_memory);
        description.dst.context = dst;
        description.src.context = src;
        return call(table().copy_peer_rows, &description, stream);
    }
};

}  // namespace

std::shared_ptr<GpuDriver> open_cuda(const Table& table, std::vector<std::uintptr_t> contexts) {
    return std::make_shared<CudaDriver>(table, std::move(contexts));
}

}  // namespace streamsched
