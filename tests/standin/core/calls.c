// What every entry point passes through: the lock, the counts, injected failures and breaches.
#include <stdarg.h>
#include <time.h>
#include <unistd.h>

#include "core.h"

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t progress;
Status sticky;
bool initialized;
__thread Status last_error;

enum { MAX_NAMES = 256, MAX_LOGGED = 1 << 18 };
static char* names[MAX_NAMES];
static int name_count;

typedef struct Thread {
    struct Thread* next;
    long id, counts[MAX_NAMES];
} Thread;
static Thread* threads;
static __thread Thread* self;
static __thread const Call* active;

static struct {
    int name, thread;
} log_entries[MAX_LOGGED];
static long logged;

static struct {
    long countdown;
    Status status;
    char name[64];
    const char* hit;
} failure;
static char breaches[1 << 16];
static size_t breaches_size;
static bool forked;

static _Atomic int64_t skipped;

int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec + skipped;
}

EXPORT void standin_skip(double seconds) {
    pthread_mutex_lock(&lock);
    skipped += (int64_t)(seconds * 1e9);
    pthread_cond_broadcast(&progress);
    pthread_mutex_unlock(&lock);
}

void init_condition(pthread_cond_t* condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
}

void sleep_until(pthread_cond_t* condition, int64_t deadline) {
    int64_t real = deadline - skipped;
    struct timespec time = {real / 1000000000, real % 1000000000};
    if (deadline)
        pthread_cond_timedwait(condition, &lock, &time);
    else
        pthread_cond_wait(condition, &lock);
}

uint64_t next_random(uint64_t* state) {  // splitmix64
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

// A child has none of the stream threads, and a real driver is of no use to it either.
static void after_fork(void) {
    pthread_mutex_init(&lock, NULL);
    init_condition(&progress);
    forked = initialized;
    self = NULL;
}

__attribute__((constructor)) static void start(void) {
    init_condition(&progress);
    pthread_atfork(NULL, NULL, after_fork);
}

// Inside a framework's calls, what a real driver lets pass is no breach.
static __thread bool lenient;
EXPORT void standin_be_lenient(bool value) { lenient = value; }

EXPORT Status standin_refuse(const char* name) {
    ENTRY(UNCOUNTED, breach(NOT_SUPPORTED, "unsupported", "%s is not modelled", name));
}

Status breach(Status status, const char* kind, const char* format, ...) {
    if (lenient && !status) return OK;
    char detail[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(detail, sizeof detail, format, arguments);
    va_end(arguments);
    const char* where = active && active->id >= 0 ? names[active->id] : "device";
    size_t room = sizeof breaches - breaches_size;
    size_t size = snprintf(breaches + breaches_size, room, "%s: %s: %s\f", kind, where, detail);
    if (size < room) breaches_size += size;
    return status;
}

static int intern(const char* name) {
    const char* version = strstr(name, "_v");
    char* plain = version ? strndup(name, version - name) : strdup(name);
    for (int id = 0; id < name_count; id++)
        if (!strcmp(names[id], plain)) return free(plain), id;
    names[name_count] = plain;
    return name_count++;
}

static Status count(Call* call) {
    if (call->id < 0) call->id = intern(call->name);
    if (!self) {
        self = calloc(1, sizeof *self);
        self->id = gettid();
        self->next = threads;
        threads = self;
    }
    self->counts[call->id]++;
    if (logged < MAX_LOGGED) {
        log_entries[logged].name = call->id;
        log_entries[logged++].thread = self->id;
    }
    if (!failure.countdown || (*failure.name && strcmp(failure.name, names[call->id]))) return OK;
    if (--failure.countdown) return OK;
    failure.hit = names[call->id];
    return failure.status;
}

static double duration(const Call* call) {
    if (call->flags & (LOCAL | UNCOUNTED)) return 0;
    if (settings.mode == TIMED) return settings.call_seconds;
    if (settings.mode != INSTANT || !settings.command_seconds) return 0;
    if (strstr(call->name, "EventRecord")) return settings.record_seconds;
    bool command = strstr(call->name, "Launch") || strstr(call->name, "Memcpy") ||
                   strstr(call->name, "Memset");
    return command ? settings.command_seconds : 0;
}

// Returns whether the call is to take effect. A nonzero `status` is its result in any case.
bool enter(Call* call, Status* status) {
    unsigned flags = call->flags;
    double seconds = duration(call);
    if (seconds)
        for (int64_t end = now() + seconds * 1e9; now() < end;) {
        }
    pthread_mutex_lock(&lock);
    active = call;
    *status = OK;
    if (flags & UNCOUNTED) return true;
    Status injected = count(call), refusal = OK;
    if (vendor.hip) {
        initialized = true;
        if (current == HOST) current = 0;
    }
    if (forked)
        refusal = NOT_INITIALIZED;
    else if (!initialized && !(flags & EARLY))
        refusal = NOT_INITIALIZED;
    else if (flags & BOUND && current == HOST)
        refusal = breach(INVALID_CONTEXT, "context", "no context is current on this thread");
    else if (flags & BOUND && !vendor.hip && !devices[current].retains)
        refusal = breach(INVALID_CONTEXT, "context", "the current context has been released");
    else if (flags & UNSAFE && captures)
        refusal = check_capture_safety();
    *status = refusal ? refusal : flags & STICKY && sticky ? sticky : injected;
    return !refusal && (!*status || flags & RELEASES);
}

Status leave(Status status) {
    if (status) last_error = status;
    active = NULL;
    pthread_mutex_unlock(&lock);
    return status;
}

static void clear_counts(void) {
    for (Thread* thread = threads; thread; thread = thread->next)
        memset(thread->counts, 0, sizeof thread->counts);
    logged = 0;
}

void reset_calls(void) {
    clear_counts();
    memset(&failure, 0, sizeof failure);
    breaches_size = 0;
    last_error = OK;
}

EXPORT void standin_clear_counts(void) {
    pthread_mutex_lock(&lock);
    clear_counts();
    pthread_mutex_unlock(&lock);
}

EXPORT void standin_fail_call(long n, Status status, const char* name) {
    pthread_mutex_lock(&lock);
    failure.countdown = n;
    failure.status = status;
    failure.hit = NULL;
    snprintf(failure.name, sizeof failure.name, "%s", name);
    pthread_mutex_unlock(&lock);
}

// Returns one of the reports as text, which the caller passes to `standin_free`.
EXPORT char* standin_report(const char* which) {
    char* text;
    size_t size;
    FILE* out = open_memstream(&text, &size);
    pthread_mutex_lock(&lock);
    if (!strcmp(which, "counts")) {
        for (Thread* thread = threads; thread; thread = thread->next)
            for (int id = 0; id < name_count; id++)
                if (thread->counts[id])
                    fprintf(out, "%s %ld %ld\n", names[id], thread->id, thread->counts[id]);
    } else if (!strcmp(which, "log")) {
        for (long i = 0; i < logged; i++)
            fprintf(out, "%s %d\n", names[log_entries[i].name], log_entries[i].thread);
    } else if (!strcmp(which, "failed")) {
        fputs(failure.hit ? failure.hit : "", out);
    } else {
        fwrite(breaches, 1, breaches_size, out);
        if (!strcmp(which, "take_breaches")) breaches_size = 0;
    }
    pthread_mutex_unlock(&lock);
    fclose(out);
    return text;
}

EXPORT void standin_free(char* text) { free(text); }
