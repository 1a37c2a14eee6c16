// Streams, events and capture.
#include "api.h"

CUresult cuStreamCreate(CUstream* out, unsigned flags) {
    ENTRY(WORK, create_stream(out, !(flags & CU_STREAM_NON_BLOCKING), 0));
}

CUresult cuStreamCreateWithPriority(CUstream* out, unsigned flags, int priority) {
    ENTRY(WORK, create_stream(out, !(flags & CU_STREAM_NON_BLOCKING), priority));
}

CUresult cuStreamDestroy(CUstream stream) { ENTRY(STICKY | RELEASES, destroy_stream(stream)); }
CUresult cuStreamQuery(CUstream stream) { ENTRY(STICKY | UNSAFE, query_stream(stream)); }
CUresult cuStreamSynchronize(CUstream stream) {
    ENTRY(STICKY | UNSAFE, synchronize_stream(stream));
}

#define ASK(out, value)                                                                            \
    Stream s;                                                                                      \
    ENTRY(LOCAL, THEN(describe_stream(&s, stream), PUT(out, value)))

CUresult cuStreamGetFlags(CUstream stream, unsigned* out) { ASK(out, !s.blocking); }
CUresult cuStreamGetPriority(CUstream stream, int* out) { ASK(out, s.priority); }
CUresult cuStreamGetId(CUstream stream, unsigned long long* out) { ASK(out, s.handle.serial); }
CUresult cuStreamGetDevice(CUstream stream, CUdevice* out) { ASK(out, s.handle.device); }
CUresult cuStreamGetCtx(CUstream stream, CUcontext* out) { ASK(out, context_of(s.handle.device)); }

CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext* out, CUgreenCtx* green) {
    if (green) *green = NULL;
    ASK(out, context_of(s.handle.device));
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, UNUSED unsigned flags) {
    ENTRY(WORK, wait_event(stream, event));
}

CUresult cuLaunchHostFunc(UNUSED CUstream stream, UNUSED CUhostFn fn, UNUSED void* data) {
    ENTRY(WORK, refuse_callback());
}

CUresult cuStreamAddCallback(UNUSED CUstream stream, UNUSED CUstreamCallback fn, UNUSED void* data,
                             UNUSED unsigned flags) {
    ENTRY(WORK, refuse_callback());
}

CUresult cuEventCreate(CUevent* out, unsigned flags) {
    ENTRY(WORK,
          create_event(out, !(flags & CU_EVENT_DISABLE_TIMING), flags & CU_EVENT_BLOCKING_SYNC));
}

CUresult cuEventDestroy(CUevent event) { ENTRY(STICKY | RELEASES, destroy_event(event)); }
CUresult cuEventRecord(CUevent event, CUstream stream) { ENTRY(WORK, record_event(event, stream)); }

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, UNUSED unsigned flags) {
    ENTRY(WORK, record_event(event, stream));
}

CUresult cuEventQuery(CUevent event) { ENTRY(WORK | UNSAFE, query_event(event)); }
CUresult cuEventSynchronize(CUevent event) { ENTRY(STICKY | UNSAFE, synchronize_event(event)); }

CUresult cuEventElapsedTime(float* out, CUevent start, CUevent end) {
    ENTRY(WORK, elapsed_time(out, start, end));
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    ENTRY(WORK, begin_capture(stream, mode));
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* out) {
    ENTRY(WORK, end_capture(stream, out));
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* out) {
    ENTRY(LOCAL, capture_status(stream, (int*)out));
}

#if CUDA_VERSION >= 13000
CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* out, cuuint64_t* id,
                                CUgraph* graph, UNUSED const CUgraphNode** nodes,
                                UNUSED const CUgraphEdgeData** edges, UNUSED size_t* count) {
    Stream s;
    ENTRY(LOCAL, THEN(describe_stream(&s, stream),
                      ((void)PUT(id, s.capture ? s.capture->handle.serial : 0),
                       (void)PUT(graph, (CUgraph)s.capture), capture_status(stream, (int*)out))));
}
#endif

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
    ENTRY(LOCAL, exchange_capture_mode((int*)mode));
}
