// The host's side of a stream: making one, and adding work to it.
#include "core.h"

enum { RING = 1024 };

Stream* streams;  // every stream that is open or still has work
static bool hold_new_streams;
static uint64_t created;
static __thread Stream* per_thread[DEVICES];

static void forget_closed_streams(void) {
    for (Stream** link = &streams; *link;) {
        Stream* stream = *link;
        if (stream->closed && reached(tail_of(stream))) {
            *link = stream->next;
            free(stream->ends);
            stream->ends = NULL;
        } else {
            link = &stream->next;
        }
    }
}

// Its slot is never used again, because events and waits keep pointing at it.
static Stream* new_stream(int device, bool blocking) {
    forget_closed_streams();
    Stream* stream = new_handle(STREAM, device);
    stream->blocking = blocking;
    stream->held = hold_new_streams;
    stream->random = (uint64_t)settings.seed << 20 | created;
    stream->queue = settings.hardware_queues ? created % (int)settings.hardware_queues : 0;
    created++;
    init_condition(&stream->wake);
    stream->next = streams;
    return streams = stream;
}

static Stream* default_stream(Stream** slot, int device) {
    if (!*slot) {
        *slot = new_stream(device, true);
        live[STREAM]--;
        (*slot)->queue = -1;
    }
    (*slot)->handle.epoch = devices[device].epoch;
    return *slot;
}

Status create_stream(void* out, bool blocking, int priority) {
    if (!out) return INVALID_VALUE;
    if (blocking) breach(OK, "blocking stream", "it orders itself against the legacy stream");
    Stream* stream = new_stream(current, blocking);
    stream->priority = priority > 0 ? 0 : MAX(priority, vendor.hip ? -1 : -5);
    return PUT((Stream**)out, stream);
}

Status destroy_stream(void* handle) {
    TRY(check_handle(handle, STREAM));
    Stream* stream = handle;
    disown(&stream->handle);
    stream->closed = true;
    pthread_cond_signal(&stream->wake);
    return OK;
}

Status find_stream(Stream** out, void* handle) {
    *out = handle;
    if ((uintptr_t)handle > 2) return check_handle(handle, STREAM);
    if (current == HOST) return breach(INVALID_CONTEXT, "context", "a default stream needs one");
    Stream** slot = handle == (void*)2 ? &per_thread[current] : &devices[current].legacy;
    *out = default_stream(slot, current);
    return OK;
}

Point tail_of(Stream* stream) { return (Point){stream, last_ticket(), stream->busy_until}; }

void order_after(Stream* stream, Point point) {
    if (!threaded())
        stream->busy_until = MAX(stream->busy_until, point.time);
    else if (!reached(point))
        push(stream, (Op){.type = WAIT, .point = point});
}

Status stream_for_work(Stream** out, void* handle) {
    await_stalls();
    TRY(find_stream(out, handle));
    Stream* stream = *out;
    int device = stream->handle.device;
    if (device != current)
        return breach(INVALID_HANDLE, "context", "a stream of device %d while device %d is current",
                      device, current);
    if (stream->syncing) breach(OK, "sync lock", "another thread is synchronizing this stream");
    while (stream->syncing) sleep_until(&progress, 0);
    devices[device].touched = true;
    if (!stream->blocking) return sticky;
    Stream* legacy = devices[device].legacy;
    for (Stream* other = streams; other; other = other->next)
        if (other != stream && other->blocking && other->handle.device == device &&
            (stream == legacy || other == legacy))
            order_after(stream, tail_of(other));
    return sticky;
}

Status make_room(Stream* stream) {
    uint64_t limit = settings.queue_limit < RING ? settings.queue_limit : RING;
    if (settings.mode == TIMED && stream->timed_commands >= limit) {
        Point oldest = {stream, 0, stream->ends[(stream->timed_commands - limit) % RING]};
        return await_point(oldest);  // no breach: a benchmark's peer may lean on this
    }
    if (stream->queued < settings.queue_limit) return OK;
    breach(OK, "queue", "blocked behind %u commands on one stream", stream->queued);
    int64_t deadline = now() + settings.patience * 1e9;
    while (stream->queued >= settings.queue_limit && now() < deadline)
        sleep_until(&progress, deadline);
    return stream->queued < settings.queue_limit ? sticky : UNKNOWN;
}

static Status enqueue(Stream* stream, Command* command) {
    TRY(make_room(stream));
    if (threaded()) return push(stream, (Op){.type = RUN, .command = keep_command(command)}), OK;
    int64_t end = simulate(command, stream->handle.device, stream->busy_until);
    if (settings.mode != TIMED) return OK;
    if (!stream->ends) stream->ends = malloc(RING * sizeof *stream->ends);
    stream->busy_until = stream->ends[stream->timed_commands++ % RING] = end;
    return OK;
}

Status submit(void* handle, Command* command) {
    Stream* stream;
    bool pageable = false;
    TRY(stream_for_work(&stream, handle));
    if (stream->capture) return capture_command(stream, command);
    TRY(check_command(command, current, &pageable));
    TRY(enqueue(stream, command));
    if (!pageable) return OK;
    breach(OK, "pageable", "the copy waits for its stream: its host memory is not pinned there");
    return await_point(tail_of(stream));
}

Status submit_and_wait(Command* command) {
    Stream* stream;
    bool pageable;
    TRY(stream_for_work(&stream, NULL));
    TRY(check_command(command, current, &pageable));
    TRY(enqueue(stream, command));
    return await_point(tail_of(stream));
}

Status submit_peer_copy(void* stream, void* dst, int to, const void* src, int from, size_t size) {
    Region *target = region_at(dst), *source = region_at(src);
    if ((target && target->handle.device != to) || (source && source->handle.device != from))
        return breach(INVALID_VALUE, "peer", "the memory is not on the device that is named");
    return submit(stream, COPY_1D(dst, DEVICE_SIDE, src, DEVICE_SIDE, size));
}

Status launch(void* stream, Command* command, void** arguments, void** extra) {
    TRY(prepare_launch(command, arguments, extra));
    return submit(stream, command);
}

Status describe_stream(Stream* out, void* handle) {
    Stream* stream;
    TRY(find_stream(&stream, handle));
    return PUT(out, *stream);
}

Status refuse_callback(void) {
    return breach(NOT_SUPPORTED, "callback", "Python in a driver callback can deadlock");
}

Status query_stream(void* handle) {
    Stream* stream;
    TRY(find_stream(&stream, handle));
    return reached(tail_of(stream)) ? OK : NOT_READY;
}

Status synchronize_stream(void* handle) {
    Stream* stream;
    TRY(find_stream(&stream, handle));
    stream->syncing += vendor.hip;
    Status status = await_point(tail_of(stream));
    stream->syncing -= vendor.hip;
    if (vendor.hip) pthread_cond_broadcast(&progress);
    return status;
}

static void hold_all(bool held) {
    hold_new_streams = held;
    for (Stream* stream = streams; stream; stream = stream->next) stream->held = held;
    pthread_cond_broadcast(&progress);
}

void reset_streams(void) {
    hold_all(false);
    created = 0;
}

// `handle` is a stream, 0 or 1 for the legacy stream of `device`, or -1 for every stream.
EXPORT Status standin_hold(intptr_t handle, int device, bool held) {
    pthread_mutex_lock(&lock);
    Status status = check_device(device);
    if (handle == -1)
        hold_all(held);
    else if (!status && handle <= 1)
        default_stream(&devices[device].legacy, device)->held = held;
    else if (!status) {
        Stream* stream = streams;
        while (stream && stream != (Stream*)handle) stream = stream->next;
        if (stream)
            stream->held = held;
        else if (held)
            status = INVALID_HANDLE;
    }
    pthread_cond_broadcast(&progress);
    pthread_mutex_unlock(&lock);
    return status;
}
