// Streams, events and capture.
#include "api.h"

hipError_t hipStreamCreate(hipStream_t* out) { ENTRY(WORK, create_stream(out, true, 0)); }

hipError_t hipStreamCreateWithFlags(hipStream_t* out, unsigned flags) {
    ENTRY(WORK, create_stream(out, !(flags & hipStreamNonBlocking), 0));
}

hipError_t hipStreamCreateWithPriority(hipStream_t* out, unsigned flags, int priority) {
    ENTRY(WORK, create_stream(out, !(flags & hipStreamNonBlocking), priority));
}

hipError_t hipStreamDestroy(hipStream_t stream) { ENTRY(WORK | RELEASES, destroy_stream(stream)); }
hipError_t hipStreamQuery(hipStream_t stream) { ENTRY(WORK | UNSAFE, query_stream(stream)); }

hipError_t hipStreamSynchronize(hipStream_t stream) {
    ENTRY(WORK | UNSAFE, synchronize_stream(stream));
}

#define ASK(out, value)                                                                            \
    Stream s;                                                                                      \
    ENTRY(LOCAL, THEN(describe_stream(&s, stream), PUT(out, value)))

hipError_t hipStreamGetFlags(hipStream_t stream, unsigned* out) { ASK(out, !s.blocking); }
hipError_t hipStreamGetPriority(hipStream_t stream, int* out) { ASK(out, s.priority); }
hipError_t hipStreamGetDevice(hipStream_t stream, hipDevice_t* out) { ASK(out, s.handle.device); }

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, UNUSED unsigned flags) {
    ENTRY(WORK, wait_event(stream, event));
}

hipError_t hipLaunchHostFunc(UNUSED hipStream_t stream, UNUSED hipHostFn_t fn, UNUSED void* data) {
    ENTRY(WORK, refuse_callback());
}

hipError_t hipStreamAddCallback(UNUSED hipStream_t stream, UNUSED hipStreamCallback_t fn,
                                UNUSED void* data, UNUSED unsigned flags) {
    ENTRY(WORK, refuse_callback());
}

hipError_t hipEventCreate(hipEvent_t* out) { ENTRY(WORK, create_event(out, true, false)); }

hipError_t hipEventCreateWithFlags(hipEvent_t* out, unsigned flags) {
    ENTRY(WORK, create_event(out, !(flags & hipEventDisableTiming), flags & hipEventBlockingSync));
}

hipError_t hipEventDestroy(hipEvent_t event) { ENTRY(WORK | RELEASES, destroy_event(event)); }
hipError_t hipEventQuery(hipEvent_t event) { ENTRY(WORK | UNSAFE, query_event(event)); }
hipError_t hipEventSynchronize(hipEvent_t event) { ENTRY(WORK | UNSAFE, synchronize_event(event)); }

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    ENTRY(WORK, record_event(event, stream));
}

hipError_t hipEventElapsedTime(float* out, hipEvent_t start, hipEvent_t end) {
    ENTRY(WORK, elapsed_time(out, start, end));
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
    ENTRY(WORK, begin_capture(stream, mode));
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* out) {
    ENTRY(WORK, end_capture(stream, out));
}

hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus* out) {
    ENTRY(LOCAL, capture_status(stream, (int*)out));
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
    ENTRY(LOCAL, exchange_capture_mode((int*)mode));
}
