// Allocation, copies and fills.
#include "api.h"

CUresult cuMemGetInfo(size_t* free_bytes, size_t* total) {
    ENTRY(WORK, memory_info(free_bytes, total));
}

CUresult cuMemAlloc(CUdeviceptr* out, size_t size) {
    ENTRY(WORK | UNSAFE, allocate(out, size, DEVICE_MEMORY, false));
}

CUresult cuMemAllocHost(void** out, size_t size) {
    ENTRY(WORK | UNSAFE, allocate(out, size, HOST_MEMORY, false));
}

CUresult cuMemHostAlloc(void** out, size_t size, unsigned flags) {
    ENTRY(WORK | UNSAFE, allocate(out, size, HOST_MEMORY, flags & CU_MEMHOSTALLOC_PORTABLE));
}

CUresult cuMemHostRegister(void* address, size_t size, unsigned flags) {
    ENTRY(WORK | UNSAFE, register_host(address, size, flags & CU_MEMHOSTREGISTER_PORTABLE));
}

#define FREE(address, kind) ENTRY(WORK | UNSAFE | RELEASES, release(address, kind))
CUresult cuMemFree(CUdeviceptr address) { FREE(POINTER(address), DEVICE_MEMORY); }
CUresult cuMemFreeHost(void* address) { FREE(address, HOST_MEMORY); }
CUresult cuMemHostUnregister(void* address) { FREE(address, HOST_MEMORY); }

CUresult cuMemHostGetDevicePointer(CUdeviceptr* out, void* address, UNUSED unsigned flags) {
    ENTRY(WORK, region_at(address) ? PUT(out, (uintptr_t)address) : INVALID_VALUE);
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* size, CUdeviceptr address) {
    ENTRY(WORK, address_range(POINTER(address), base, size));
}

// For memory that the driver does not know, every answer is zero.
static Status describe(void* out, CUpointer_attribute which, CUdeviceptr address) {
    Region* region = region_at(POINTER(address));
    bool host = region && region->handle.kind == HOST_MEMORY;
    int device = !region ? ANY : region->handle.device == ANY ? current : region->handle.device;
    unsigned type = host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
#define A(name) case CU_POINTER_ATTRIBUTE_##name
    switch (which) {
        A(CONTEXT) : return PUT((CUcontext*)out, context_of(device));
        A(DEVICE_ORDINAL) : return PUT((int*)out, device);
        A(MEMORY_TYPE) : return PUT((unsigned*)out, region ? type : 0);
        A(DEVICE_POINTER) : return PUT((CUdeviceptr*)out, region ? address : 0);
        A(HOST_POINTER) : return PUT((CUdeviceptr*)out, host ? address : 0);
        A(RANGE_START_ADDR) : return PUT((char**)out, region ? region->base : NULL);
        A(RANGE_SIZE) : return PUT((size_t*)out, region ? region->size : 0);
        A(IS_MANAGED) : return PUT((bool*)out, false);
        default: return breach(NOT_SUPPORTED, "unsupported", "pointer attribute %d", which);
    }
}

static Status describe_all(unsigned count, CUpointer_attribute* which, void** out, CUdeviceptr at) {
    for (unsigned i = 0; i < count; i++) TRY(describe(out[i], which[i], at));
    return OK;
}

CUresult cuPointerGetAttribute(void* out, CUpointer_attribute which, CUdeviceptr address) {
    ENTRY(LOCAL, region_at(POINTER(address)) ? describe(out, which, address) : INVALID_VALUE);
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute* which, void** out,
                                CUdeviceptr address) {
    ENTRY(LOCAL, describe_all(count, which, out, address));
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) {
    ENTRY(WORK, submit(stream, COPY_1D(dst, ANY, src, ANY, size)));
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dst, const void* src, size_t size, CUstream stream) {
    ENTRY(WORK, submit(stream, COPY_1D(dst, DEVICE_SIDE, src, HOST, size)));
}

CUresult cuMemcpyDtoHAsync(void* dst, CUdeviceptr src, size_t size, CUstream stream) {
    ENTRY(WORK, submit(stream, COPY_1D(dst, HOST, src, DEVICE_SIDE, size)));
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dst, CUdeviceptr src, size_t size, CUstream stream) {
    ENTRY(WORK, submit(stream, COPY_1D(dst, DEVICE_SIDE, src, DEVICE_SIDE, size)));
}

CUresult cuMemcpyPeerAsync(CUdeviceptr dst, CUcontext to, CUdeviceptr src, CUcontext from,
                           size_t size, CUstream stream) {
    ENTRY(WORK, submit_peer_copy(stream, POINTER(dst), device_of(to), POINTER(src), device_of(from),
                                 size));
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t size) {
    ENTRY(WORK | UNSAFE, submit_and_wait(COPY_1D(dst, ANY, src, ANY, size)));
}

CUresult cuMemcpyHtoD(CUdeviceptr dst, const void* src, size_t size) {
    ENTRY(WORK | UNSAFE, submit_and_wait(COPY_1D(dst, DEVICE_SIDE, src, HOST, size)));
}

CUresult cuMemcpyDtoH(void* dst, CUdeviceptr src, size_t size) {
    ENTRY(WORK | UNSAFE, submit_and_wait(COPY_1D(dst, HOST, src, DEVICE_SIDE, size)));
}

static int side_of(CUmemorytype type) {
    return type == CU_MEMORYTYPE_HOST ? HOST : type == CU_MEMORYTYPE_DEVICE ? DEVICE_SIDE : ANY;
}

// The 2-D and 3-D descriptions name their fields alike.
#define START(c, side)                                                                             \
    (((c)->side##MemoryType == CU_MEMORYTYPE_HOST ? (uintptr_t)(c)->side##Host                     \
                                                  : (c)->side##Device) +                           \
     (c)->side##Y * (c)->side##Pitch + (c)->side##XInBytes)
#define DESCRIBED_COPY(c)                                                                          \
    COPY_2D(START(c, dst), side_of((c)->dstMemoryType), (c)->dstPitch, START(c, src),              \
            side_of((c)->srcMemoryType), (c)->srcPitch, (c)->WidthInBytes, (c)->Height)
#define IS_FLAT(c) ((c)->Depth == 1 && !(c)->srcZ && !(c)->dstZ)

static Status not_flat(void) {
    return breach(NOT_SUPPORTED, "unsupported", "a copy whose depth is not 1");
}

Status convert_copy_3d(Command* out, const CUDA_MEMCPY3D* copy) {
    return IS_FLAT(copy) ? PUT(out, *DESCRIBED_COPY(copy)) : not_flat();
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* copy, CUstream stream) {
    ENTRY(WORK, submit(stream, DESCRIBED_COPY(copy)));
}

CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D* copy, CUstream stream) {
    ENTRY(WORK, IS_FLAT(copy) ? submit(stream, DESCRIBED_COPY(copy)) : not_flat());
}

CUresult cuMemcpy3DPeerAsync(const CUDA_MEMCPY3D_PEER* copy, CUstream stream) {
    ENTRY(WORK, IS_FLAT(copy) ? submit(stream, DESCRIBED_COPY(copy)) : not_flat());
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t count, CUstream stream) {
    ENTRY(WORK, submit(stream, FILL_1D(dst, value, 1, count)));
}

CUresult cuMemsetD16Async(CUdeviceptr dst, unsigned short value, size_t count, CUstream stream) {
    ENTRY(WORK, submit(stream, FILL_1D(dst, value, 2, count)));
}

CUresult cuMemsetD32Async(CUdeviceptr dst, unsigned value, size_t count, CUstream stream) {
    ENTRY(WORK, submit(stream, FILL_1D(dst, value, 4, count)));
}
