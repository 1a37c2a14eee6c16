// The instant and timed modes. They have no threads: a command takes effect inside its call, in
// an order that is always legal, and in timed mode its end is worked out rather than waited for.
#include "core.h"

typedef struct {
    char name[128];
    bool by_argument;
    double value;
} Rule;
static Rule rules[64];
static size_t rule_count;

typedef struct {
    int64_t start, end;
} Interval;
typedef struct {
    Interval* busy;
    size_t count;
} Engine;  // sorted, disjoint
static Engine engines[DEVICES][2];

void reset_timing(void) {
    rule_count = 0;
    for (int device = 0; device < DEVICES; device++)
        engines[device][0].count = engines[device][1].count = 0;
}

static Rule* find_rule(const char* name) {
    for (size_t i = 0; i < rule_count; i++)
        if (!strcmp(rules[i].name, name)) return &rules[i];
    return NULL;
}

bool set_kernel_rule(const char* key, double value) {
    char name[sizeof rules->name];
    bool by_argument = sscanf(key, "kernel_argument:%127[^\n]", name) == 1;
    if (!by_argument && sscanf(key, "kernel_seconds:%127[^\n]", name) != 1) return false;
    Rule* rule = find_rule(name);
    if (!rule && rule_count == COUNT(rules)) return false;
    if (!rule) rule = &rules[rule_count++];
    strcpy(rule->name, name);
    rule->by_argument = by_argument;
    rule->value = value;
    return true;
}

static int64_t operator_duration(const Operator* given) {
    Rule* rule = find_rule(given->name);
    return (given->seconds ? given->seconds : rule ? rule->value : settings.kernel_seconds) * 1e9;
}

static int64_t kernel_duration(const Launch* launch) {
    const Function* function = launch->function;
    Rule* rule = find_rule(function->name);
    if (!rule || !rule->by_argument) return (rule ? rule->value : settings.kernel_seconds) * 1e9;
    unsigned index = rule->value;
    int64_t nanoseconds = 0;
    if (index >= function->count || function->sizes[index] > sizeof nanoseconds)
        return breach(0, "launch", "%s has no integer argument %u", function->name, index);
    memcpy(&nanoseconds, launch->parameters + function->offsets[index], function->sizes[index]);
    return nanoseconds;
}

// Books the first gap that fits, so that a copy which must wait does not delay later ones.
static int64_t book(Engine* engine, int64_t start, int64_t duration) {
    size_t past = 0, at = 0;
    for (int64_t time = now(); past < engine->count && engine->busy[past].end <= time;) past++;
    if (past)
        memmove(engine->busy, engine->busy + past, (engine->count -= past) * sizeof(Interval));
    for (; at < engine->count && engine->busy[at].start < start + duration; at++)
        start = MAX(start, engine->busy[at].end);
    engine->busy = realloc(engine->busy, (engine->count + 1) * sizeof(Interval));
    memmove(engine->busy + at + 1, engine->busy + at, (engine->count++ - at) * sizeof(Interval));
    engine->busy[at] = (Interval){start, start + duration};
    return start + duration;
}

static bool on_device(const void* address) {
    Region* region = region_at(address);
    return region && region->handle.kind == DEVICE_MEMORY;
}

static int64_t end_of(const Command* command, int device, int64_t start) {
    const double within_device = 30;  // times the bandwidth of the bus
    if (command->type == LAUNCH) return start + kernel_duration(&command->launch);
    if (command->type == OPERATOR) return start + operator_duration(&command->operator_);
    if (command->type == FILL) {
        const Fill* f = &command->fill;
        return start + (int64_t)(f->count * f->element * f->height * 1e9 / settings.bandwidth /
                                 within_device);
    }
    if (command->type != COPY) return start;
    const Copy* c = &command->copy;
    int64_t duration = c->width * c->height * 1e9 / settings.bandwidth;
    if (on_device(c->dst) && on_device(c->src) &&
        region_at(c->dst)->handle.device == region_at(c->src)->handle.device)
        return start + (int64_t)(duration / within_device);
    return book(&engines[device][on_device(c->dst)], start, duration);
}

int64_t simulate(const Command* command, int device, int64_t ready) {
    int64_t end = settings.mode == TIMED ? end_of(command, device, MAX(ready, now())) : 0;
    bool computes = command->type == LAUNCH || command->type == OPERATOR;
    if (computes ? settings.run_kernels : settings.move_bytes) run_command(command, device);
    return end;
}
