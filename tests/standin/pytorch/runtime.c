// The CUDA runtime, as far as PyTorch uses it, over the stand-in driver's public calls.
// NVIDIA's own needs the driver's private tables. The two give their errors the same numbers.
#include <cuda.h>
#include <driver_types.h>
#include <stdbool.h>
#include <string.h>

enum { DEVICES = 2 };

void standin_be_lenient(bool lenient);
CUresult standin_refuse(const char* name);
CUresult standin_operator(CUstream stream, const void* given);
int Py_IsInitialized(void), PyGILState_Check(void);
void *PyEval_SaveThread(void), PyEval_RestoreThread(void* state);

static __thread CUresult last_error;

static CUresult noted(CUresult status) {
    if (status && status != CUDA_ERROR_NOT_READY) last_error = status;
    return status;
}

static CUresult set_device(int device) {
    static CUcontext retained[DEVICES];  // two threads may both retain one, which does no harm
    if (device < 0 || device >= DEVICES) return CUDA_ERROR_INVALID_DEVICE;
    CUresult status = retained[device] ? 0 : cuDevicePrimaryCtxRetain(&retained[device], device);
    return status ? status : cuCtxSetCurrent(retained[device]);
}

static CUresult get_device(int* out) {
    if (cuCtxGetDevice(out)) *out = 0;
    return CUDA_SUCCESS;
}

// A thread with no context gets the first device's.
static CUresult bind(void) {
    int device;
    get_device(&device);
    return set_device(device);
}

// Operators are Python, so whatever waits for one must give up the GIL.
#define RELEASED(call)                                                                             \
    ({                                                                                             \
        void* state = Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : NULL;       \
        CUresult result = (call);                                                                  \
        if (state) PyEval_RestoreThread(state);                                                    \
        result;                                                                                    \
    })

// PyTorch may copy from pageable memory and spin on events, which our own code must not.
#define UNBOUND(name, parameters, call)                                                            \
    __attribute__((visibility("default"))) CUresult name parameters {                              \
        standin_be_lenient(true);                                                                  \
        CUresult status = cuInit(0);                                                               \
        if (!status) status = (call);                                                              \
        standin_be_lenient(false);                                                                 \
        return noted(status);                                                                      \
    }
#define CALL(name, parameters, call) UNBOUND(name, parameters, bind() ?: (call))
#define WAITING(name, parameters, call) CALL(name, parameters, RELEASED(call))

#pragma GCC visibility push(default)

CUresult cudaPeekAtLastError(void) { return last_error; }

CUresult cudaGetLastError(void) {
    CUresult status = last_error;
    last_error = CUDA_SUCCESS;
    return status;
}

const char* cudaGetErrorName(CUresult status) {
    const char* name;
    return cuGetErrorName(status, &name) ? "unknown error" : name;
}

const char* cudaGetErrorString(CUresult status) { return cudaGetErrorName(status); }

// Each library registers its machine code as it is loaded. None of that is ever run.
void** __cudaRegisterFatBinary(void) {
    static void* handle;
    return &handle;
}

void __cudaRegisterFatBinaryEnd(void) {}
void __cudaUnregisterFatBinary(void) {}
void __cudaRegisterFunction(void) {}
void __cudaRegisterVar(void) {}

// The build points every other symbol of NVIDIA's library here.
CUresult standin_missing(const char* name) { return noted(standin_refuse(name)); }

#pragma GCC visibility pop

// Devices

static CUresult describe_device(struct cudaDeviceProp* out, int device) {
    memset(out, 0, sizeof *out);
#define ASK(field, name) cuDeviceGetAttribute(&out->field, CU_DEVICE_ATTRIBUTE_##name, device)
    ASK(major, COMPUTE_CAPABILITY_MAJOR);
    ASK(minor, COMPUTE_CAPABILITY_MINOR);
    ASK(warpSize, WARP_SIZE);
    ASK(multiProcessorCount, MULTIPROCESSOR_COUNT);
    ASK(maxThreadsPerBlock, MAX_THREADS_PER_BLOCK);
    ASK(maxThreadsPerMultiProcessor, MAX_THREADS_PER_MULTIPROCESSOR);
    cuDeviceGetName(out->name, sizeof out->name, device);
    return cuDeviceTotalMem(&out->totalGlobalMem, device);
}

UNBOUND(cudaDriverGetVersion, (int* out), cuDriverGetVersion(out))
UNBOUND(cudaRuntimeGetVersion, (int* out), (*out = CUDA_VERSION, CUDA_SUCCESS))
UNBOUND(cudaGetDeviceCount, (int* out), cuDeviceGetCount(out))
UNBOUND(cudaGetDevice, (int* out), get_device(out))
UNBOUND(cudaSetDevice, (int device), set_device(device))
UNBOUND(cudaGetDeviceProperties, (struct cudaDeviceProp * out, int device),
        describe_device(out, device))
UNBOUND(cudaDeviceGetAttribute, (int* out, int which, int device),
        cuDeviceGetAttribute(out, which, device))
UNBOUND(cudaDeviceCanAccessPeer, (int* out, int device, int peer),
        cuDeviceCanAccessPeer(out, device, peer))
UNBOUND(cudaGetDriverEntryPointByVersion,
        (const char* name, void** out, unsigned version, cuuint64_t flags, void* found),
        cuGetProcAddress(name, out, version, flags, found))
CALL(cudaDeviceGetStreamPriorityRange, (int* least, int* most),
     cuCtxGetStreamPriorityRange(least, most))
WAITING(cudaDeviceSynchronize, (void), cuCtxSynchronize())

static CUresult enable_peer(int peer) {
    CUcontext context;
    return cuDevicePrimaryCtxRetain(&context, peer) ?: cuCtxEnablePeerAccess(context, 0);
}

CALL(cudaDeviceEnablePeerAccess, (int peer), enable_peer(peer))

// Memory

static CUresult describe_pointer(struct cudaPointerAttributes* out, void* address) {
    CUpointer_attribute keys[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_HOST_POINTER};
    void* fields[] = {&out->type, &out->device, &out->devicePointer, &out->hostPointer};
    return cuPointerGetAttributes(4, keys, fields, (CUdeviceptr)address);
}

UNBOUND(cudaPointerGetAttributes, (struct cudaPointerAttributes * out, void* address),
        describe_pointer(out, address))
CALL(cudaMemGetInfo, (size_t* free_bytes, size_t* total), cuMemGetInfo(free_bytes, total))
CALL(cudaMalloc, (CUdeviceptr * out, size_t size), cuMemAlloc(out, size))
WAITING(cudaFree, (CUdeviceptr address), cuMemFree(address))
// With unified addresses, the runtime's pinned memory serves every device.
WAITING(cudaHostAlloc, (void** out, size_t size, unsigned flags),
        cuMemHostAlloc(out, size, flags | CU_MEMHOSTALLOC_PORTABLE))
WAITING(cudaFreeHost, (void* address), cuMemFreeHost(address))
WAITING(cudaHostRegister, (void* address, size_t size, unsigned flags),
        cuMemHostRegister(address, size, flags | CU_MEMHOSTREGISTER_PORTABLE))
WAITING(cudaHostUnregister, (void* address), cuMemHostUnregister(address))
WAITING(cudaMemcpy, (CUdeviceptr dst, CUdeviceptr src, size_t size), cuMemcpy(dst, src, size))
WAITING(cudaMemcpyAsync, (CUdeviceptr dst, CUdeviceptr src, size_t size, int kind, CUstream stream),
        ((void)kind, cuMemcpyAsync(dst, src, size, stream)))
CALL(cudaMemsetAsync, (CUdeviceptr dst, int value, size_t size, CUstream stream),
     cuMemsetD8Async(dst, value, size, stream))

// Streams and events

CALL(cudaStreamCreateWithFlags, (CUstream * out, unsigned flags), cuStreamCreate(out, flags))
CALL(cudaStreamCreateWithPriority, (CUstream * out, unsigned flags, int priority),
     cuStreamCreateWithPriority(out, flags, priority))
CALL(cudaStreamDestroy, (CUstream stream), cuStreamDestroy(stream))
CALL(cudaStreamGetPriority, (CUstream stream, int* out), cuStreamGetPriority(stream, out))
CALL(cudaStreamQuery, (CUstream stream), cuStreamQuery(stream))
WAITING(cudaStreamSynchronize, (CUstream stream), cuStreamSynchronize(stream))
CALL(cudaStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags),
     cuStreamWaitEvent(stream, event, flags))
CALL(cudaEventCreateWithFlags, (CUevent * out, unsigned flags), cuEventCreate(out, flags))
CALL(cudaEventDestroy, (CUevent event), cuEventDestroy(event))
CALL(cudaEventRecord, (CUevent event, CUstream stream), cuEventRecord(event, stream))
CALL(cudaEventRecordWithFlags, (CUevent event, CUstream stream, unsigned flags),
     cuEventRecordWithFlags(event, stream, flags))
CALL(cudaEventQuery, (CUevent event), cuEventQuery(event))
WAITING(cudaEventSynchronize, (CUevent event), cuEventSynchronize(event))
CALL(cudaEventElapsedTime, (float* out, CUevent start, CUevent end),
     cuEventElapsedTime(out, start, end))

// Graphs

UNBOUND(cudaThreadExchangeStreamCaptureMode, (CUstreamCaptureMode * mode),
        cuThreadExchangeStreamCaptureMode(mode))
CALL(cudaStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus* out),
     cuStreamIsCapturing(stream, out))
CALL(cudaStreamGetCaptureInfo,
     (CUstream stream, CUstreamCaptureStatus* out, cuuint64_t* id, CUgraph* graph),
     cuStreamGetCaptureInfo(stream, out, id, graph, NULL, NULL, NULL))
CALL(cudaStreamBeginCapture, (CUstream stream, CUstreamCaptureMode mode),
     cuStreamBeginCapture(stream, mode))
CALL(cudaStreamEndCapture, (CUstream stream, CUgraph* out), cuStreamEndCapture(stream, out))
CALL(cudaGraphGetNodes, (CUgraph graph, CUgraphNode* out, size_t* count),
     cuGraphGetNodes(graph, out, count))
CALL(cudaGraphInstantiateWithFlags, (CUgraphExec * out, CUgraph graph, cuuint64_t flags),
     cuGraphInstantiateWithFlags(out, graph, flags))
WAITING(cudaGraphLaunch, (CUgraphExec graph, CUstream stream), cuGraphLaunch(graph, stream))
CALL(cudaGraphDestroy, (CUgraph graph), cuGraphDestroy(graph))
CALL(cudaGraphExecDestroy, (CUgraphExec graph), cuGraphExecDestroy(graph))

// In place of a kernel's launch.
CALL(standin_launch, (CUstream stream, const void* given), standin_operator(stream, given))
