// Handles are slots of one table, so that a stale or made-up one is reported, not dereferenced.
#include <sys/mman.h>

#include "core.h"

// A destroyed slot is left alone until this many others have been, to catch its late use.
enum { SLOTS = 1 << 22, QUARANTINE = 4096 };

long live[KINDS];  // made since the last reset, and not destroyed
static char* table;
static size_t used, free_count;
static Handle *free_head, *free_tail;
static uint64_t serials;

static const char* const kind_names[KINDS] = {
    [STREAM] = "stream",
    [EVENT] = "event",
    [MODULE] = "module",
    [GRAPH] = "graph",
    [GRAPH_EXEC] = "executable graph",
    [FUNCTION] = "function",
};

_Static_assert(sizeof(Stream) <= HANDLE_SIZE && sizeof(Function) <= HANDLE_SIZE, "slots are small");

void adopt(Handle* handle, Kind kind, int device) {
    *handle = (Handle){kind, device, 0, generation, ++serials, NULL};
    live[kind]++;
    if (device < 0) return;
    handle->epoch = devices[device].epoch;
    devices[device].touched = true;
}

void disown(Handle* handle) {
    if (handle->generation == generation) live[handle->kind]--;
    handle->kind = DESTROYED;
}

bool outlived_context(const Handle* handle) {
    return handle->device >= 0 && handle->epoch != devices[handle->device].epoch;
}

void* new_handle(Kind kind, int device) {
    if (!table)
        table = mmap(NULL, (size_t)SLOTS * HANDLE_SIZE, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    Handle* handle = free_head;
    if (free_count > QUARANTINE) {
        free_head = handle->next_free;
        free_count--;
        memset(handle, 0, HANDLE_SIZE);
    } else if (table != MAP_FAILED && used < SLOTS) {
        handle = (Handle*)(table + used++ * HANDLE_SIZE);
    } else {
        fputs("stand-in driver: out of handles\n", stderr);
        abort();
    }
    adopt(handle, kind, device);
    return handle;
}

void drop_handle(void* slot) {
    Handle* handle = slot;
    disown(handle);
    *(free_count++ ? &free_tail->next_free : &free_head) = handle;
    free_tail = handle;
}

Status check_handle(const void* slot, Kind kind) {
    size_t offset = (uintptr_t)slot - (uintptr_t)table;
    const Handle* handle = slot;
    if (offset >= used * HANDLE_SIZE || offset % HANDLE_SIZE || handle->kind != kind)
        return breach(INVALID_HANDLE, "handle", "%p is not a live %s", slot, kind_names[kind]);
    if (outlived_context(handle))
        return breach(INVALID_HANDLE, "context", "the %s went with its context's last release",
                      kind_names[kind]);
    return OK;
}

void* find_handle(uint64_t serial) {
    for (size_t i = used; i--;)
        if (((Handle*)(table + i * HANDLE_SIZE))->serial == serial) return table + i * HANDLE_SIZE;
    return NULL;
}
