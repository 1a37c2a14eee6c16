// Devices and errors. There are no contexts: each thread has a current device, at first 0.
#include "api.h"

const Vendor vendor = {
    .hip = true,
    .device_name = "HIP stand-in",
    .arch = 0x90a,
    .driver_version = HIP_VERSION,
    .plain_shared_memory = 64 << 10,
    .max_shared_memory = 64 << 10,
};

const char* hipGetErrorName(hipError_t error) {
#define ERROR(name)                                                                                \
    if (error == name) return #name;
#include "errors.inc"  // written from the header by the build
    return "hipErrorUnknown";
}

const char* hipGetErrorString(hipError_t error) { return hipGetErrorName(error); }
hipError_t hipPeekAtLastError(void) { return last_error; }

hipError_t hipGetLastError(void) {
    Status error = last_error;
    last_error = OK;
    return error;
}

hipError_t hipExtGetLastError(void) { return hipGetLastError(); }

static int warp_size(void) { return settings.arch < 0x1000 ? 64 : 32; }

static int attribute(hipDeviceAttribute_t which, int device) {
#define A(name) case hipDeviceAttribute##name
    switch (which) {
        A(MaxThreadsPerBlock) : A(MaxBlockDimX) : A(MaxBlockDimY) : A(MaxBlockDimZ) : return 1024;
        A(MaxGridDimX) : return INT32_MAX;
        A(MaxGridDimY) : A(MaxGridDimZ) : return 65535;
        A(MaxSharedMemoryPerBlock) : A(SharedMemPerBlockOptin) : return vendor.max_shared_memory;
        A(WarpSize) : return warp_size();
        A(MaxPitch) : return MAX_PITCH;
        A(MultiprocessorCount) : return MULTIPROCESSORS;
        A(CooperativeLaunch) : return warp_size() == 64;
        A(ClockRate) : A(MemoryClockRate) : return 1000000;
        A(PciBusId) : return device + 1;
        A(ConcurrentKernels) : A(CanMapHostMemory) : A(UnifiedAddressing) : return 1;
        default: return 0;
    }
}

static Status describe(hipDeviceProp_t* out, int device) {
    *out = (hipDeviceProp_t){
        .totalGlobalMem = settings.memory_size,
        .sharedMemPerBlock = vendor.max_shared_memory,
        .sharedMemPerBlockOptin = vendor.max_shared_memory,
        .regsPerBlock = 65536,
        .warpSize = warp_size(),
        .memPitch = MAX_PITCH,
        .maxThreadsPerBlock = 1024,
        .maxThreadsDim = {1024, 1024, 1024},
        .maxGridSize = {INT32_MAX, 65535, 65535},
        .clockRate = 1000000,
        .memoryClockRate = 1000000,
        .multiProcessorCount = MULTIPROCESSORS,
        .major = (int)settings.arch >> 8,
        .pciBusID = device + 1,
        .concurrentKernels = 1,
        .canMapHostMemory = 1,
        .unifiedAddressing = 1,
    };
    snprintf(out->name, sizeof out->name, "%s", vendor.device_name);
    snprintf(out->gcnArchName, sizeof out->gcnArchName, "gfx%x%s", (int)settings.arch,
             warp_size() == 64 ? ":sramecc+:xnack-" : "");
    return OK;
}

#define ON_DEVICE(device, ...) ENTRY(LOCAL, check_device(device) ? INVALID_DEVICE : (__VA_ARGS__))

hipError_t hipInit(unsigned flags) { ENTRY(LOCAL, flags ? INVALID_VALUE : OK); }
hipError_t hipDriverGetVersion(int* out) { ENTRY(LOCAL, PUT(out, settings.driver_version)); }
hipError_t hipRuntimeGetVersion(int* out) { ENTRY(LOCAL, PUT(out, settings.driver_version)); }
hipError_t hipGetDeviceCount(int* out) { ENTRY(LOCAL, PUT(out, DEVICES)); }
hipError_t hipGetDevice(int* out) { ENTRY(LOCAL, PUT(out, current)); }
hipError_t hipSetDevice(int device) { ON_DEVICE(device, current = device, OK); }
hipError_t hipDeviceGet(hipDevice_t* out, int device) { ON_DEVICE(device, PUT(out, device)); }
hipError_t hipDeviceSynchronize(void) { ENTRY(WORK | UNSAFE, await_device(current, 0)); }

hipError_t hipGetDeviceProperties(hipDeviceProp_t* out, int device) {
    ON_DEVICE(device, describe(out, device));
}

hipError_t hipDeviceGetAttribute(int* out, hipDeviceAttribute_t which, int device) {
    ON_DEVICE(device, PUT(out, attribute(which, device)));
}

hipError_t hipDeviceGetName(char* out, int size, hipDevice_t device) {
    ON_DEVICE(device, snprintf(out, size, "%s", vendor.device_name), OK);
}

hipError_t hipDeviceGetPCIBusId(char* out, int size, int device) {
    ON_DEVICE(device, snprintf(out, size, "0000:%02x:00.0", device + 1), OK);
}

hipError_t hipDeviceTotalMem(size_t* out, hipDevice_t device) {
    ON_DEVICE(device, PUT(out, settings.memory_size));
}

hipError_t hipDeviceCanAccessPeer(int* out, int device, int peer) {
    ON_DEVICE(check_device(peer) ? peer : device, PUT(out, settings.peer_access && device != peer));
}

hipError_t hipDeviceEnablePeerAccess(int peer, unsigned flags) {
    ENTRY(WORK, flags ? INVALID_VALUE : enable_peer(peer, true));
}

hipError_t hipDeviceDisablePeerAccess(int peer) { ENTRY(WORK, enable_peer(peer, false)); }
