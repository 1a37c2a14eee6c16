// Capture, and the calls that break it. A stream that joins one adds its work to the same chain.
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
    stream->capture->origin = stream;
    captures++;
    return OK;
}

Status end_capture(void* handle, void* out) {
    Stream* stream;
    TRY(find_stream(&stream, handle));
    Graph* graph = stream->capture;
    if (!graph) return ILLEGAL_STATE;
    if (graph->origin != stream) return graph->invalidated = true, CAPTURE_UNMATCHED;
    for (Stream* joined = streams; joined; joined = joined->next)
        if (joined->capture == graph) joined->capture = NULL;
    graph->origin = NULL;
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

Status wait_in_capture(Stream* stream, Event* event) {
    if (event->capture && !event->capture->origin) return refuse_captured_event(event);
    if (!stream->capture) stream->capture = event->capture;
    if (stream->capture == event->capture) return OK;
    stream->capture->invalidated = true;
    return breach(CAPTURE_ISOLATION, "capture", "a capturing stream waits for outside work");
}

Status refuse_captured_event(Event* event) {
    if (!event->capture) return OK;
    if (event->capture->origin) event->capture->invalidated = true;
    return breach(CAPTURED_EVENT, "capture", "the event was recorded in a capture");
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
