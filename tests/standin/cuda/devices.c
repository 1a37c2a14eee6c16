// Devices and contexts.
#include "api.h"

static __thread int stack[64], depth;  // the contexts under the current one

int device_of(CUcontext context) {
    for (int device = 0; device < DEVICES; device++)
        if (context == context_of(device)) return device;
    return HOST;
}

static int attribute(CUdevice_attribute which, int device) {
#define A(name) case CU_DEVICE_ATTRIBUTE_##name
    switch (which) {
        A(MAX_THREADS_PER_BLOCK) : A(MAX_BLOCK_DIM_X) : A(MAX_BLOCK_DIM_Y) : return 1024;
        A(MAX_BLOCK_DIM_Z) : return 64;
        A(MAX_GRID_DIM_X) : return INT32_MAX;
        A(MAX_GRID_DIM_Y) : A(MAX_GRID_DIM_Z) : return 65535;
        A(MAX_SHARED_MEMORY_PER_BLOCK) : return vendor.plain_shared_memory;
        A(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) : return vendor.max_shared_memory;
        A(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) : return vendor.max_shared_memory + 1024;
        A(TOTAL_CONSTANT_MEMORY) : A(MAX_REGISTERS_PER_BLOCK) : return 65536;
        A(WARP_SIZE) : return 32;
        A(MAX_PITCH) : return MAX_PITCH;
        A(MULTIPROCESSOR_COUNT) : return MULTIPROCESSORS;
        A(COOPERATIVE_LAUNCH) : return 1;
        A(CLUSTER_LAUNCH) : return has_clusters();
        A(MAX_THREADS_PER_MULTIPROCESSOR) : return THREADS_EACH;
        A(CLOCK_RATE) : A(MEMORY_CLOCK_RATE) : return 1000000;
        A(ASYNC_ENGINE_COUNT) : return 2;
        A(PCI_BUS_ID) : return device + 1;
        A(COMPUTE_CAPABILITY_MAJOR) : return (int)settings.arch / 10;
        A(COMPUTE_CAPABILITY_MINOR) : return (int)settings.arch % 10;
        A(UNIFIED_ADDRESSING)
            : A(CONCURRENT_KERNELS)
            : A(CAN_MAP_HOST_MEMORY)
            : A(STREAM_PRIORITIES_SUPPORTED) : A(HOST_REGISTER_SUPPORTED) : return 1;
        default: return 0;
    }
}

#define ON_DEVICE(device, ...) ENTRY(LOCAL, check_device(device) ? INVALID_DEVICE : (__VA_ARGS__))

CUresult cuDeviceGetCount(int* out) { ENTRY(LOCAL, PUT(out, DEVICES)); }
CUresult cuDeviceGet(CUdevice* out, int index) { ON_DEVICE(index, PUT(out, index)); }

CUresult cuDeviceGetName(char* out, int size, CUdevice device) {
    ON_DEVICE(device, snprintf(out, size, "%s", vendor.device_name), OK);
}

CUresult cuDeviceGetPCIBusId(char* out, int size, CUdevice device) {
    ON_DEVICE(device, snprintf(out, size, "0000:%02x:00.0", settings.mig ? 1 : device + 1), OK);
}

CUresult cuDeviceGetUuid(CUuuid* out, CUdevice device) {
    ON_DEVICE(device, PUT(out, ((CUuuid){{device + 1}})));
}

CUresult cuDeviceTotalMem(size_t* out, CUdevice device) {
    ON_DEVICE(device, PUT(out, settings.memory_size));
}

CUresult cuDeviceGetAttribute(int* out, CUdevice_attribute which, CUdevice device) {
    ON_DEVICE(device, PUT(out, attribute(which, device)));
}

CUresult cuDeviceCanAccessPeer(int* out, CUdevice device, CUdevice peer) {
    ON_DEVICE(check_device(peer) ? peer : device, PUT(out, settings.peer_access && device != peer));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
    ON_DEVICE(device, (void)PUT(flags, 0), PUT(active, devices[device].retains > 0));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice device) {
    ENTRY(STICKY, retain_context(device) ? INVALID_DEVICE : PUT(out, context_of(device)));
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) { ENTRY(RELEASES, release_context(device)); }

static Status set_current(CUcontext context) {
    int device = device_of(context);
    if (context && device == HOST) return breach(INVALID_CONTEXT, "context", "not a context");
    current = context ? device : depth ? stack[--depth] : HOST;
    return OK;
}

static Status push_context(CUcontext context) {
    int previous = current;
    if (!context) return INVALID_CONTEXT;
    if (depth == COUNT(stack)) return breach(UNKNOWN, "context", "pushed and never popped");
    TRY(set_current(context));
    if (previous != HOST) stack[depth++] = previous;
    return OK;
}

static Status pop_context(CUcontext* out) {
    if (current == HOST) return breach(INVALID_CONTEXT, "context", "there is none to pop");
    if (out) *out = context_of(current);
    return set_current(NULL);
}

// A thread with no context is a fair question here, so it is an error and no breach.
static Status context_device(CUdevice* out, CUcontext context) {
    int device = context ? device_of(context) : current;
    return device == HOST ? INVALID_CONTEXT : PUT(out, device);
}

CUresult cuCtxGetCurrent(CUcontext* out) { ENTRY(LOCAL, PUT(out, context_of(current))); }
CUresult cuCtxSetCurrent(CUcontext context) { ENTRY(LOCAL, set_current(context)); }
CUresult cuCtxPushCurrent(CUcontext context) { ENTRY(LOCAL, push_context(context)); }
CUresult cuCtxPopCurrent(CUcontext* out) { ENTRY(LOCAL | RELEASES, pop_context(out)); }
CUresult cuCtxGetDevice(CUdevice* out) { ENTRY(LOCAL, context_device(out, NULL)); }
CUresult cuCtxSynchronize(void) { ENTRY(WORK | UNSAFE, await_device(current, 0)); }

#if CUDA_VERSION >= 13000
CUresult cuCtxGetDevice_v2(CUdevice* out, CUcontext context) {
    ENTRY(LOCAL, context_device(out, context));
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
    CUdevice device = 0;
    ENTRY(STICKY | UNSAFE,
          context_device(&device, context) ? INVALID_CONTEXT : await_device(device, 0));
}
#endif

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
    ENTRY(BOUND | LOCAL, (void)PUT(least, 0), (void)PUT(greatest, -5), OK);
}

CUresult cuCtxGetLimit(size_t* out, CUlimit limit) {
    ENTRY(BOUND | LOCAL, limit == CU_LIMIT_STACK_SIZE ? PUT(out, stack_limit()) : NOT_SUPPORTED);
}

CUresult cuCtxSetLimit(CUlimit limit, size_t value) {
    ENTRY(WORK | UNSAFE, limit == CU_LIMIT_STACK_SIZE ? set_stack_limit(value) : NOT_SUPPORTED);
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    ENTRY(WORK, flags ? INVALID_VALUE : enable_peer(device_of(peer), true));
}

CUresult cuCtxDisablePeerAccess(CUcontext peer) {
    ENTRY(WORK, enable_peer(device_of(peer), false));
}
