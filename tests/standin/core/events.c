// Events: each names a point on a stream, and a wait copies that point when it is called.
#include "core.h"

Status create_event(void* out, bool timed, bool sleeps) {
    if (!out) return INVALID_VALUE;
    Event* event = new_handle(EVENT, current);
    event->timed = timed;
    event->sleeps = sleeps;
    return PUT((Event**)out, event);
}

Status destroy_event(void* event) {
    TRY(check_handle(event, EVENT));
    if (((Event*)event)->syncing)
        return breach(INVALID_HANDLE, "handle", "another thread is waiting for this event");
    drop_handle(event);
    return OK;
}

static Status claim(Event* event) {
    TRY(check_handle(event, EVENT));
    if (!vendor.hip || !event->syncing) return OK;
    breach(OK, "sync lock", "another thread holds the event's lock while it waits for it");
    while (event->syncing) sleep_until(&progress, 0);
    return sticky;
}

static Status unrecorded(void) {
    return breach(OK, "unrecorded", "an event that was never recorded counts as complete");
}

static int count_sleepers(const Stream* stream) {
    int count = 0;
    for (const Op* op = stream->head; op; op = op->next) count += op->type == MARK && op->sleeps;
    return count;
}

// A stream takes far fewer records of blocking events than commands.
static Status make_room_for_sleeper(const Stream* stream) {
    enum { MOST = 56 };
    if (count_sleepers(stream) == MOST) breach(OK, "queue", "blocked behind blocking events");
    while (count_sleepers(stream) == MOST && !sticky) sleep_until(&progress, 0);
    return sticky;
}

Status record_event(void* handle, void* stream_handle) {
    Event* event = handle;
    Stream* stream;
    TRY(claim(event));
    TRY(stream_for_work(&stream, stream_handle));
    if (event->handle.device != stream->handle.device)
        return breach(INVALID_HANDLE, "context", "an event of device %d on a stream of device %d",
                      event->handle.device, stream->handle.device);
    if ((event->capture = stream->capture)) return OK;
    if (event->sleeps && !vendor.hip) TRY(make_room_for_sleeper(stream));
    if (threaded())
        push(stream, (Op){.type = MARK, .event = event, .sleeps = event->sleeps});
    else if (event->timed)
        event->time = MAX(stream->busy_until, now());
    event->point = tail_of(stream);
    return OK;
}

Status wait_event(void* stream_handle, void* handle) {
    Event* event = handle;
    Stream* stream;
    TRY(claim(event));
    TRY(stream_for_work(&stream, stream_handle));
    if (stream->capture || event->capture) return wait_in_capture(stream, event);
    if (!event->point.stream) return unrecorded();
    order_after(stream, event->point);
    return OK;
}

Status query_event(void* handle) {
    Event* event = handle;
    await_stalls();
    TRY(claim(event));
    TRY(refuse_captured_event(event));
    if (!event->point.stream) return unrecorded();
    return reached(event->point) ? OK : NOT_READY;
}

Status synchronize_event(void* handle) {
    Event* event = handle;
    TRY(claim(event));
    TRY(refuse_captured_event(event));
    Point point = event->point;
    if (!point.stream) return unrecorded();
    if (!event->sleeps && !reached(point)) {
        if (settings.mode != TIMED) breach(OK, "spin", "the event was made without blocking sync");
        pthread_mutex_unlock(&lock);
        while (now() < point.time) {
        }
        pthread_mutex_lock(&lock);
    }
    event->syncing++;
    Status status = await_point(point);
    event->syncing--;
    if (vendor.hip) pthread_cond_broadcast(&progress);
    return status;
}

Status elapsed_time(float* milliseconds, void* start_handle, void* end_handle) {
    Event *start = start_handle, *end = end_handle;
    TRY(check_handle(start, EVENT));
    TRY(check_handle(end, EVENT));
    if (!start->timed || !end->timed) return breach(INVALID_HANDLE, "elapsed", "an untimed event");
    if (!start->point.stream || !end->point.stream)
        return breach(INVALID_HANDLE, "elapsed", "an unrecorded event");
    if (start->handle.device != end->handle.device)
        return breach(INVALID_HANDLE, "elapsed", "events of two devices");
    if (!reached(start->point) || !reached(end->point))
        return breach(NOT_READY, "elapsed", "an unfinished event");
    return PUT(milliseconds, (end->time - start->time) / 1e6);
}
