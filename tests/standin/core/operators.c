// A framework's operators: commands whose work is done in Python, and that say what they touch.
// That lets a race be named at the moment when one command overtakes another.
#include <unistd.h>

#include "core.h"

typedef Status Performer(uint64_t key);
static Performer* performer;

EXPORT void standin_set_performer(Performer* python) {
    pthread_mutex_lock(&lock);
    performer = python;
    pthread_mutex_unlock(&lock);
}

bool has_operators(void) { return performer; }

EXPORT Status standin_operator(void* stream, const Operator* given) {
    ENTRY(WORK, submit(stream, &(Command){OPERATOR, .operator_ = *given}));
}

Status check_operator(const Operator* given) {
    for (const Span* span = given->spans; span < given->spans + given->count; span++)
        if (was_freed(span->start))
            return breach(ILLEGAL_ADDRESS, "freed memory", "an operand of %s", given->name);
    return OK;
}

// Called unlocked.
Status perform(const Operator* given) {
    if (threaded() && given->seconds) usleep(given->seconds * 1e6);
    return performer ? performer(given->key) : OK;
}

// What a kernel touches is unknown, and rows with gaps between them are left out.
static Operator accesses(const Command* command, Span room[2]) {
    const Copy* c = &command->copy;
    const Fill* f = &command->fill;
    if (command->type == OPERATOR) return command->operator_;
    if (command->type == COPY && c->height == 1) {
        room[0] = (Span){c->dst, c->width, true};
        room[1] = (Span){c->src, c->width, false};
        return (Operator){.name = "a copy", .spans = room, .count = 2};
    }
    if (command->type != FILL || f->height != 1) return (Operator){0};
    room[0] = (Span){f->dst, f->count * f->element, true};
    return (Operator){.name = "a fill", .spans = room, .count = 1};
}

static void compare(const Command* later, const Command* earlier) {
    Span room[2][2];
    Operator first = accesses(later, room[0]), second = accesses(earlier, room[1]);
    for (const Span* a = first.spans; a < first.spans + first.count; a++)
        for (const Span* b = second.spans; b < second.spans + second.count; b++)
            if ((a->writes || b->writes) && a->start < b->start + b->size &&
                b->start < a->start + a->size) {
                breach(OK, "race", "%s %s memory that %s, queued earlier on another stream, %s",
                       first.name, a->writes ? "writes" : "reads", second.name,
                       b->writes ? "has yet to write" : "has yet to read");
                return;
            }
}

// Had any edge ordered the two, the earlier would have ended. So this is never a false alarm.
void judge(const Op* starting) {
    if (!performer) return;
    for (Stream* stream = streams; stream; stream = stream->next)
        for (Op* op = stream->head; op && op->ticket < starting->ticket; op = op->next)
            if (op->type == RUN) compare(&starting->command, &op->command);
}
