// Allocation, copies and fills.
#include "api.h"

hipError_t hipMemGetInfo(size_t* free_bytes, size_t* total) {
    ENTRY(WORK, memory_info(free_bytes, total));
}

hipError_t hipMalloc(void** out, size_t size) {
    ENTRY(WORK | UNSAFE, allocate(out, size, DEVICE_MEMORY, false));
}

hipError_t hipHostMalloc(void** out, size_t size, unsigned flags) {
    ENTRY(WORK | UNSAFE, allocate(out, size, HOST_MEMORY, flags & hipHostMallocPortable));
}

hipError_t hipHostRegister(void* address, size_t size, unsigned flags) {
    ENTRY(WORK | UNSAFE, register_host(address, size, flags & hipHostRegisterPortable));
}

#define FREE(kind) ENTRY(WORK | UNSAFE | RELEASES, release(address, kind))
hipError_t hipFree(void* address) { FREE(DEVICE_MEMORY); }
hipError_t hipHostFree(void* address) { FREE(HOST_MEMORY); }
hipError_t hipHostUnregister(void* address) { FREE(HOST_MEMORY); }

hipError_t hipHostGetDevicePointer(void** out, void* address, UNUSED unsigned flags) {
    ENTRY(WORK, region_at(address) ? PUT(out, address) : INVALID_VALUE);
}

hipError_t hipMemGetAddressRange(hipDeviceptr_t* base, size_t* size, hipDeviceptr_t address) {
    ENTRY(WORK, address_range(address, base, size));
}

static hipPointerAttribute_t describe(const void* address) {
    Region* region = region_at(address);
    if (!region) return (hipPointerAttribute_t){.type = hipMemoryTypeUnregistered, .device = ANY};
    bool host = region->handle.kind == HOST_MEMORY;
    return (hipPointerAttribute_t){
        .type = host ? hipMemoryTypeHost : hipMemoryTypeDevice,
        .device = region->handle.device,
        .devicePointer = (void*)address,
        .hostPointer = host ? (void*)address : NULL,
    };
}

static Status describe_one(void* out, hipPointer_attribute which, const void* address) {
    hipPointerAttribute_t all = describe(address);
    if (all.type == hipMemoryTypeUnregistered) return INVALID_VALUE;
    if (which == HIP_POINTER_ATTRIBUTE_MEMORY_TYPE) return PUT((unsigned*)out, all.type);
    if (which == HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL) return PUT((int*)out, all.device);
    return breach(NOT_SUPPORTED, "unsupported", "pointer attribute %d", which);
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t* out, const void* address) {
    ENTRY(LOCAL, PUT(out, describe(address)));
}

hipError_t hipPointerGetAttribute(void* out, hipPointer_attribute which, hipDeviceptr_t address) {
    ENTRY(LOCAL, describe_one(out, which, address));
}

Command copy_of_kind(void* dst, size_t dst_pitch, const void* src, size_t src_pitch, size_t width,
                     size_t height, hipMemcpyKind kind) {
    int to = kind == hipMemcpyHostToHost || kind == hipMemcpyDeviceToHost ? HOST : DEVICE_SIDE;
    int from = kind == hipMemcpyHostToHost || kind == hipMemcpyHostToDevice ? HOST : DEVICE_SIDE;
    if (kind == hipMemcpyDefault) to = from = ANY;
    return *COPY_2D(dst, to, dst_pitch, src, from, src_pitch, width, height);
}

hipError_t hipMemcpy(void* dst, const void* src, size_t size, hipMemcpyKind kind) {
    Command command = copy_of_kind(dst, 0, src, 0, size, 1, kind);
    ENTRY(WORK | UNSAFE, submit_and_wait(&command));
}

hipError_t hipMemcpyAsync(void* dst, const void* src, size_t size, hipMemcpyKind kind,
                          hipStream_t stream) {
    Command command = copy_of_kind(dst, 0, src, 0, size, 1, kind);
    ENTRY(WORK, submit(stream, &command));
}

hipError_t hipMemcpy2DAsync(void* dst, size_t dst_pitch, const void* src, size_t src_pitch,
                            size_t width, size_t height, hipMemcpyKind kind, hipStream_t stream) {
    Command command = copy_of_kind(dst, dst_pitch, src, src_pitch, width, height, kind);
    ENTRY(WORK, submit(stream, &command));
}

// HIP 7 made the source of this one const.
#if HIP_VERSION_MAJOR >= 7
typedef const void* HostSource;
#else
typedef void* HostSource;
#endif

hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t dst, HostSource src, size_t size, hipStream_t stream) {
    ENTRY(WORK, submit(stream, COPY_1D(dst, DEVICE_SIDE, src, HOST, size)));
}

hipError_t hipMemcpyDtoHAsync(void* dst, hipDeviceptr_t src, size_t size, hipStream_t stream) {
    ENTRY(WORK, submit(stream, COPY_1D(dst, HOST, src, DEVICE_SIDE, size)));
}

hipError_t hipMemcpyDtoDAsync(hipDeviceptr_t dst, hipDeviceptr_t src, size_t size,
                              hipStream_t stream) {
    ENTRY(WORK, submit(stream, COPY_1D(dst, DEVICE_SIDE, src, DEVICE_SIDE, size)));
}

hipError_t hipMemcpyPeerAsync(void* dst, int to, const void* src, int from, size_t size,
                              hipStream_t stream) {
    ENTRY(WORK, submit_peer_copy(stream, dst, to, src, from, size));
}

static int side_of(hipMemoryType type) {
    return type == hipMemoryTypeHost ? HOST : type == hipMemoryTypeDevice ? DEVICE_SIDE : ANY;
}

// The 2-D and 3-D descriptions name their fields alike.
#define START(c, side)                                                                             \
    ((char*)((c)->side##MemoryType == hipMemoryTypeHost ? (c)->side##Host : (c)->side##Device) +   \
     (c)->side##Y * (c)->side##Pitch + (c)->side##XInBytes)
#define DESCRIBED_COPY(c)                                                                          \
    COPY_2D(START(c, dst), side_of((c)->dstMemoryType), (c)->dstPitch, START(c, src),              \
            side_of((c)->srcMemoryType), (c)->srcPitch, (c)->WidthInBytes, (c)->Height)

Status convert_copy_3d(Command* out, const HIP_MEMCPY3D* copy) {
    if (copy->Depth == 1 && !copy->srcZ && !copy->dstZ) return PUT(out, *DESCRIBED_COPY(copy));
    return breach(NOT_SUPPORTED, "unsupported", "a copy whose depth is not 1");
}

hipError_t hipMemcpyParam2DAsync(const hip_Memcpy2D* copy, hipStream_t stream) {
    ENTRY(WORK, submit(stream, DESCRIBED_COPY(copy)));
}

hipError_t hipMemsetAsync(void* dst, int value, size_t count, hipStream_t stream) {
    ENTRY(WORK, submit(stream, FILL_1D(dst, value, 1, count)));
}

hipError_t hipMemsetD8Async(hipDeviceptr_t dst, unsigned char value, size_t count,
                            hipStream_t stream) {
    ENTRY(WORK, submit(stream, FILL_1D(dst, value, 1, count)));
}

hipError_t hipMemsetD16Async(hipDeviceptr_t dst, unsigned short value, size_t count,
                             hipStream_t stream) {
    ENTRY(WORK, submit(stream, FILL_1D(dst, value, 2, count)));
}

hipError_t hipMemsetD32Async(hipDeviceptr_t dst, int value, size_t count, hipStream_t stream) {
    ENTRY(WORK, submit(stream, FILL_1D(dst, value, 4, count)));
}
