// What tests and benchmarks call to steer the stand-in. The package's docstring describes it.
#include <math.h>

#include "core.h"

Settings settings;
unsigned generation;

#define SETTING(name) {#name, &settings.name}
static const struct {
    const char* name;
    double* value;
} table[] = {
    SETTING(mode),
    SETTING(seed),
    SETTING(memory_size),
    SETTING(peer_access),
    SETTING(arch),
    SETTING(driver_version),
    SETTING(queue_limit),
    SETTING(hardware_queues),
    SETTING(kernel_slots),
    SETTING(hidden_waits),
    SETTING(patience),
    SETTING(bandwidth),
    SETTING(kernel_seconds),
    SETTING(call_seconds),
    SETTING(move_bytes),
    SETTING(run_kernels),
    SETTING(mig),
    SETTING(command_seconds),
    SETTING(record_seconds),
};

__attribute__((constructor)) static void restore_defaults(void) {
    settings = (Settings){
        .mode = ASYNC,
        .memory_size = 4.0 * (1 << 30),
        .peer_access = 1,
        .arch = vendor.arch,
        .driver_version = vendor.driver_version,
        .queue_limit = 1000,
        .hidden_waits = 1,
        .patience = 30,
        .bandwidth = 12e9,
        .call_seconds = 5e-6,
        .move_bytes = 1,
    };
}

static double* find_setting(const char* key) {
    for (size_t i = 0; i < COUNT(table); i++)
        if (!strcmp(table[i].name, key)) return table[i].value;
    return NULL;
}

static Status change(const char* key, double value) {
    double* setting = find_setting(key);
    if (!(value >= 0)) return INVALID_VALUE;
    if (!setting) return set_kernel_rule(key, value) ? OK : INVALID_VALUE;
    if (!value && (setting == &settings.bandwidth || setting == &settings.queue_limit))
        return INVALID_VALUE;
    if (setting == &settings.mode) {
        if (value > TIMED || value != (int)value) return INVALID_VALUE;
        if (await_device(ANY, now() + settings.patience * 1e9) == NOT_READY) return NOT_READY;
        for (Stream* s = streams; s; s = s->next) s->busy_until = s->timed_commands = 0;
    }
    *setting = value;
    if (setting == &settings.peer_access && !value)
        for (int i = 0; i < DEVICES; i++) devices[i].reaches_peer = false;
    return OK;
}

EXPORT Status standin_set(const char* key, double value) {
    pthread_mutex_lock(&lock);
    Status status = change(key, value);
    pthread_mutex_unlock(&lock);
    return status;
}

static double read_state(const char* key) {
    int n;
    if (find_setting(key)) return *find_setting(key);
    if (!strcmp(key, "fault")) return sticky;
    if (!strcmp(key, "last_error")) return last_error;
    if (!strcmp(key, "current")) return current;
    if (!strcmp(key, "orphans")) return orphans;
    if (sscanf(key, "live:%d", &n) == 1 && n >= 0 && n < KINDS) return live[n];
    if (sscanf(key, "touched:%d", &n) == 1 && !check_device(n)) return devices[n].touched;
    if (strcmp(key, "queued")) return NAN;
    double queued = 0;
    for (Stream* stream = streams; stream; stream = stream->next) queued += stream->queued;
    return queued;
}

EXPORT double standin_get(const char* key) {
    pthread_mutex_lock(&lock);
    double value = read_state(key);
    pthread_mutex_unlock(&lock);
    return value;
}

EXPORT void standin_fault(Status status) {
    pthread_mutex_lock(&lock);
    fault(status);
    pthread_mutex_unlock(&lock);
}

EXPORT Status standin_drain(double seconds) {
    pthread_mutex_lock(&lock);
    Status status = await_device(ANY, now() + seconds * 1e9);
    pthread_mutex_unlock(&lock);
    return status;
}

// Handles stay valid: objects from an earlier test may be finalized at any later time.
EXPORT void standin_reset(void) {
    pthread_mutex_lock(&lock);
    reset_streams();
    if (threaded()) await_device(ANY, now() + INT64_C(1000000000));
    abandon_work();
    for (Stream* stream = streams; stream; stream = stream->next) stream->capture = NULL;
    for (Device* device = devices; device < devices + DEVICES; device++) {
        device->touched = device->reaches_peer = false;
        device->stack = 0;
        device->used = 0;  // what an earlier test leaked takes no room from this one
    }
    captures = 0;
    sticky = OK;
    generation++;
    memset(live, 0, sizeof live);
    restore_defaults();
    reset_timing();
    reset_calls();
    pthread_mutex_unlock(&lock);
}
