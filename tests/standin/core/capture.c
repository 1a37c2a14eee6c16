// Capture of one stream, and the calls on other threads that break it.
#include "core.h"

int captures;
static __thread int thread_mode = CAPTURE_GLOBAL;

Status exchange_capture_mode(int* mode) {
    if (!mode || *mode < CAPTURE_GLOBAL || *mode > CAPTURE_RELAXED) return INVALID_VALUE;
    int previous = thread_mode;
    thread_mode = *mode;
    return PUT(mode, previous);
}

Status begin_capture(void* handle, int mode) {
    Stream* stream;
    if ((uintptr_t)handle < 2) return CAPTURE_UNSUPPORTED;
    TRY(find_stream(&stream, handle));
    if (stream->capture) return ILLEGAL_STATE;
    create_graph(&stream->capture);
    stream->capture->capture_mode = mode;
    stream->capture->capturer = pthread_self();
    captures++;
    return OK;
}

Status end_capture(void* handle, void* out) {
    Stream* stream;
    TRY(find_stream(&stream, handle));
    Graph* graph = stream->capture;
    if (!graph) return ILLEGAL_STATE;
    stream->capture = NULL;
    captures--;
    if (!graph->invalidated) return PUT((Graph**)out, graph);
    destroy_graph(graph, GRAPH);
    return CAPTURE_INVALIDATED;
}

Status capture_status(void* handle, int* out) {
    Stream* stream;
    TRY(find_stream(&stream, handle));
    return PUT(out, !stream->capture ? 0 : stream->capture->invalidated ? 2 : 1);
}

Status check_capture_safety(void) {
    if (thread_mode == CAPTURE_RELAXED) return OK;
    for (Stream* stream = streams; stream; stream = stream->next) {
        Graph* graph = stream->capture;
        if (!graph || graph->capture_mode == CAPTURE_RELAXED) continue;
        if (pthread_equal(graph->capturer, pthread_self()) ||
            (graph->capture_mode == CAPTURE_GLOBAL && thread_mode == CAPTURE_GLOBAL)) {
            graph->invalidated = true;
            return breach(CAPTURE_UNSUPPORTED, "capture", "this thread is not in relaxed mode");
        }
    }
    return OK;
}
