// The device's side of a stream: a queue of ops, the thread that runs them, and waits for it.
#include <signal.h>
#include <sys/prctl.h>

#include "core.h"

enum { MILLISECOND = 1000000 };

int orphans;
static uint64_t tickets;
static volatile int* stop;  // replaced and never freed, since orphans go on reading it

const volatile int* stop_flag(void) { return stop ? stop : (stop = calloc(1, sizeof *stop)); }

uint64_t last_ticket(void) { return tickets; }

static bool passed(const Stream* stream, uint64_t ticket) {
    return !stream->head || stream->head->ticket > ticket;
}

bool reached(Point point) {
    return passed(point.stream, point.ticket) && (!point.time || now() >= point.time);
}

static void free_op(Op* op) {
    if (op->type == RUN) free_command(&op->command);
    if (op->type == RUN_GRAPH) release_graph(op->graph), free(op->graph);
    free(op);
}

// A hardware queue starts its ops in order, so one that cannot start holds up other streams.
static bool queue_is_blocked(const Stream* stream) {
    if (!settings.hardware_queues) return false;
    for (Stream* other = streams; other; other = other->next) {
        if (other == stream || other->queue != stream->queue ||
            other->handle.device != stream->handle.device)
            continue;
        Op* waiting = other->running ? other->head->next : other->head;
        if (waiting && waiting->ticket < stream->head->ticket) return true;
    }
    return false;
}

static bool is_at_kernel(const Stream* stream) {
    return stream->head && stream->head->type == RUN && stream->head->command.type == LAUNCH;
}

// With limited room for kernels, the stream of the highest priority gets what frees.
static bool lacks_room(const Stream* stream) {
    if (!settings.kernel_slots || !is_at_kernel(stream)) return false;
    int ahead = 0;
    for (Stream* other = streams; other; other = other->next)
        ahead += other->handle.device == stream->handle.device && is_at_kernel(other) &&
                 (other->running || (!other->held && other->priority < stream->priority));
    return ahead >= settings.kernel_slots;
}

static bool can_start(const Stream* stream) {
    const Op* op = stream->head;
    return !stream->held && (op->type != WAIT || reached(op->point)) && !queue_is_blocked(stream) &&
           !lacks_room(stream);
}

// Often dawdles after being idle, so that work submitted later to other streams gets ahead.
static int64_t unkind_delay(Stream* stream, bool was_idle) {
    uint64_t random = next_random(&stream->random);
    if (settings.mode != UNKIND || random % (was_idle ? 2 : 32)) return 0;
    return (random >> 8) % (2 * MILLISECOND);
}

// Runs the op at the head. Returns false if the stream was abandoned meanwhile.
static bool run_head(Stream* stream) {
    Op* op = stream->head;
    unsigned worker = stream->worker;
    stream->running = true;
    if (settings.hardware_queues) pthread_cond_broadcast(&progress);
    if (op->type == RUN) judge(op), run_command(&op->command, stream->handle.device);
    if (op->type == RUN_GRAPH) run_graph(op->graph, stream);
    if (op->type == MARK && op->event->handle.kind == EVENT &&
        op->event->point.ticket == op->ticket)
        op->event->time = now();
    bool ours = worker == stream->worker;
    if (ours) {
        stream->running = false;
        stream->head = op->next;
        stream->queued -= op->type == RUN || op->type == RUN_GRAPH;
    } else {
        orphans--;
    }
    free_op(op);
    pthread_cond_broadcast(&progress);
    return ours;
}

static void* serve(void* argument) {
    Stream* stream = argument;
    pthread_mutex_lock(&lock);
    bool was_idle = true, delayed = false;
    for (int64_t not_before = 0;;) {
        if (!stream->head) {
            if (!stream->closed) sleep_until(&stream->wake, now() + 500 * MILLISECOND);
            if (!stream->head) break;
            was_idle = true;
        } else if (!can_start(stream)) {
            sleep_until(&progress, 0);
            was_idle = true;
        } else if (!delayed) {
            not_before = now() + unkind_delay(stream, was_idle);
            delayed = true;
        } else if (now() < not_before) {
            sleep_until(&stream->wake, not_before);
        } else {
            was_idle = delayed = false;
            if (!run_head(stream)) return pthread_mutex_unlock(&lock), NULL;
        }
    }
    stream->has_worker = false;
    pthread_mutex_unlock(&lock);
    return NULL;
}

static void start_worker(Stream* stream) {
    sigset_t blocked, previous;  // Ctrl-C is for the program's own threads
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve, stream)) abort();
    pthread_setname_np(thread, "stand-in stream");
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    stream->has_worker = true;
}

uint64_t push(Stream* stream, Op contents) {
    Op* op = malloc(sizeof *op);
    *op = contents;
    op->ticket = ++tickets;
    stream->queued += op->type == RUN || op->type == RUN_GRAPH;
    if (!stream->has_worker)
        start_worker(stream);
    else if (!stream->head)
        pthread_cond_signal(&stream->wake);
    *(stream->head ? &stream->tail->next : &stream->head) = op;
    stream->tail = op;
    return op->ticket;
}

Status await_point(Point point) {
    if (reached(point)) return sticky;
    int slack = prctl(PR_GET_TIMERSLACK);  // the default would add 50 us to every timed wait
    prctl(PR_SET_TIMERSLACK, 1);
    while (!sticky && !reached(point))
        sleep_until(&progress, passed(point.stream, point.ticket) ? point.time : 0);
    prctl(PR_SET_TIMERSLACK, slack);
    return sticky;
}

Status await_device(int device, int64_t deadline) {
    Point latest = {0};
    for (Stream* s = streams; s; s = s->next)
        if ((device == ANY || s->handle.device == device) && s->busy_until > latest.time)
            latest = (Point){s, 0, s->busy_until};
    if (latest.stream) TRY(await_point(latest));
    uint64_t ticket = tickets;
    for (Stream* s = streams; s && !sticky;) {
        if ((device != ANY && s->handle.device != device) || passed(s, ticket)) {
            s = s->next;
        } else if (deadline && now() >= deadline) {
            return NOT_READY;
        } else {
            sleep_until(&progress, deadline);
            s = streams;
        }
    }
    return sticky;
}

void await_stalls(void) {
    while (current != HOST && devices[current].stalls && !sticky) sleep_until(&progress, 0);
}

Status hidden_wait(int device, bool stalls) {
    if (!settings.hidden_waits) return sticky;
    stalls &= !has_operators();  // They need the GIL, which a stalled thread may hold.
    int* count = &devices[MAX(device == ANY ? current : device, 0)].stalls;
    *count += stalls;
    Status status = await_device(device, now() + settings.patience * 1e9);
    *count -= stalls;
    pthread_cond_broadcast(&progress);
    if (status != NOT_READY) return status;
    return breach(UNKNOWN, "hidden wait", "still waiting for the device after %g s",
                  settings.patience);
}

// A running kernel takes a moment to stop, and its thread is left to that as an orphan.
void abandon_work(void) {
    if (stop) *stop = 1;
    stop = NULL;
    for (Stream* stream = streams; stream; stream = stream->next) {
        Op* op = stream->head;
        if (stream->running) {
            op = op->next;
            orphans++;
            stream->worker++;
            stream->running = stream->has_worker = false;
        }
        for (Op* next; op; op = next) {
            next = op->next;
            free_op(op);
        }
        stream->head = NULL;
        stream->queued = stream->busy_until = stream->timed_commands = 0;
    }
    pthread_cond_broadcast(&progress);
}

void fault(Status status) {
    if (!sticky) sticky = status;
    abandon_work();
}
