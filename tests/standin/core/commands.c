// Launches, copies and fills: what the driver checks, and what the device does.
#include "core.h"

// See witness.py. Called unlocked.
typedef void Witness(const Launch* launch, const char* name, unsigned count,
                     const unsigned* offsets, const unsigned* sizes);
static Witness* witness;

EXPORT void standin_set_witness(Witness* python) {
    pthread_mutex_lock(&lock);
    witness = python;
    pthread_mutex_unlock(&lock);
}

size_t parameter_bytes(const Function* function) {
    unsigned n = function->count;
    return n ? function->offsets[n - 1] + function->sizes[n - 1] : 0;
}

static Status pack(char* packed, const Function* function, void** arguments, void** extra) {
    size_t size = parameter_bytes(function);
    if (size > MAX_PARAMETER_BYTES || (arguments && extra)) return INVALID_VALUE;
    if (arguments) {
        for (unsigned i = 0; i < function->count; i++)
            memcpy(packed + function->offsets[i], arguments[i], function->sizes[i]);
        return OK;
    }
    if (!size) return OK;
    // Pairs of a key and a value: 1 for the buffer and 2 for its size, on both drivers.
    const char* buffer = NULL;
    size_t given = 0;
    for (; extra && (*extra == (void*)1 || *extra == (void*)2); extra += 2) {
        if (*extra == (void*)1)
            buffer = extra[1];
        else
            given = *(size_t*)extra[1];
    }
    if (!buffer || given < size || (!vendor.hip && given > size))
        return breach(INVALID_VALUE, "launch", "%s takes %zu bytes of arguments and got %zu",
                      function->name, size, given);
    memcpy(packed, buffer, size);
    return OK;
}

Status prepare_launch(Command* command, void** arguments, void** extra) {
    static __thread _Alignas(64) char packed[MAX_PARAMETER_BYTES];
    Launch* launch = &command->launch;
    Function* function = launch->function;
    TRY(check_handle(function, FUNCTION));
    uint64_t threads = 1;
    for (int i = 0; i < 3; i++) {
        unsigned grid = launch->grid[i], block = launch->block[i];
        if (!grid || !block || grid > (i ? 65535 : INT32_MAX) ||
            block > (i == 2 && !vendor.hip ? 64 : 1024) || (threads *= block) > 1024)
            return breach(INVALID_VALUE, "launch", "%s: grid %u, block %u in dimension %d",
                          function->name, grid, block, i);
        if (vendor.hip && (uint64_t)grid * block >> 32) {
            command->type = NOTHING;  // the real runtime reports nothing either
            return breach(OK, "launch", "%s: grid times block reaches 2**32", function->name);
        }
    }
    if (threads > function->max_threads)
        return breach(OUT_OF_RESOURCES, "launch", "%s allows %u threads in a block", function->name,
                      function->max_threads);
    if (launch->shared > function->max_dynamic_shared)
        return breach(INVALID_VALUE, "shared memory", "%s asks for %u bytes and is allowed %u",
                      function->name, launch->shared, function->max_dynamic_shared);
    TRY(check_together(launch));
    if (!function->loaded) {
        // A library's kernels can only be loaded this way; a module's could have been before.
        if (function->handle.device != ANY)
            breach(OK, "lazy loading", "the launch had to load %s", function->name);
        TRY(load_function(function));
    }
    if (function->stack > stack_limit()) {
        breach(OK, "stack", "the launch had to make room for the stack of %s", function->name);
        TRY(set_stack_limit(function->stack));
    }
    launch->serial = function->handle.serial;
    launch->parameters = packed;
    return pack(packed, function, arguments, extra);
}

static size_t extent(size_t width, size_t height, size_t pitch) {
    return (height - 1) * pitch + width;
}

static Status check_span(const char* address, size_t size, int side, int device, bool* pageable) {
    Region* region = region_at(address);
    if (!region && was_freed(address))
        return breach(INVALID_VALUE, "freed memory", "%p is in no live allocation", address);
    bool on_device = region && region->handle.kind == DEVICE_MEMORY;
    if (!address || (side != ANY && on_device != (side == DEVICE_SIDE)))
        return breach(INVALID_VALUE, "memory", "%p is not %s memory", address,
                      side == HOST ? "host" : "device");
    if (!region) return *pageable = true, OK;
    if (size > (size_t)(region->base + region->size - address))
        return breach(INVALID_VALUE, "bounds", "%zu bytes at offset %td of an allocation of %zu",
                      size, address - region->base, region->size);
    int owner = region->handle.device;
    if (owner == device || owner == ANY) return OK;
    if (on_device && !devices[device].reaches_peer)
        return breach(INVALID_VALUE, "peer", "device %d has no access to device %d", device, owner);
    if (!on_device && !region->portable) *pageable = true;
    return OK;
}

static Status check_pitch(size_t width, size_t height, size_t pitch) {
    if (height == 1 || (width <= pitch && pitch <= MAX_PITCH)) return OK;
    return breach(INVALID_VALUE, "pitch", "a pitch of %zu for rows of %zu bytes", pitch, width);
}

// Walks the rows of both sides in address order.
static bool overlaps(const Copy* copy) {
    for (size_t i = 0, j = 0; i < copy->height && j < copy->height;) {
        const char *dst = copy->dst + i * copy->dst_pitch, *src = copy->src + j * copy->src_pitch;
        if (dst + copy->width <= src)
            i++;
        else if (src + copy->width <= dst)
            j++;
        else
            return true;
    }
    return false;
}

Status check_command(const Command* command, int device, bool* pageable) {
    if (command->type == OPERATOR) return check_operator(&command->operator_);
    if (command->type == LAUNCH) {
        const Handle* function = &command->launch.function->handle;
        if (function->kind != FUNCTION || function->serial != command->launch.serial)
            return breach(INVALID_HANDLE, "handle", "the kernel's module has been unloaded");
        if (function->device != ANY && function->device != device)
            return breach(INVALID_HANDLE, "context", "a kernel of device %d on device %d",
                          function->device, device);
    } else if (command->type == COPY) {
        const Copy* c = &command->copy;
        if (!c->width || !c->height) return OK;
        TRY(check_pitch(c->width, c->height, c->dst_pitch));
        TRY(check_pitch(c->width, c->height, c->src_pitch));
        size_t dst = extent(c->width, c->height, c->dst_pitch);
        size_t src = extent(c->width, c->height, c->src_pitch);
        TRY(check_span(c->dst, dst, c->dst_side, device, pageable));
        TRY(check_span(c->src, src, c->src_side, device, pageable));
        if (c->dst < c->src + src && c->src < c->dst + dst && overlaps(c))
            return breach(INVALID_VALUE, "overlap", "the two sides of a copy share bytes");
    } else if (command->type == FILL) {
        const Fill* f = &command->fill;
        if ((f->element != 1 && f->element != 2 && f->element != 4) ||
            ((uintptr_t)f->dst | (f->height > 1 ? f->pitch : 0)) % f->element)
            return breach(INVALID_VALUE, "alignment", "%u-byte elements at %p", f->element, f->dst);
        if (!f->count || !f->height) return OK;
        size_t width = f->count * f->element;
        TRY(check_pitch(width, f->height, f->pitch));
        Region* region = region_at(f->dst);  // a fill may name pinned memory too
        int side = region ? ANY : DEVICE_SIDE;
        TRY(check_span(f->dst, extent(width, f->height, f->pitch), side, device, pageable));
    }
    return OK;
}

Command keep_command(const Command* command) {
    Command kept = *command;
    if (kept.type == OPERATOR) {
        size_t size = kept.operator_.count * sizeof(Span);
        kept.operator_.spans = memcpy(malloc(size + 1), command->operator_.spans, size);
    }
    if (kept.type != LAUNCH) return kept;
    size_t size = parameter_bytes(kept.launch.function);
    kept.launch.parameters = aligned_alloc(64, (size / 64 + 1) * 64);
    memcpy(kept.launch.parameters, command->launch.parameters, size);
    return kept;
}

void free_command(Command* command) {
    if (command->type == LAUNCH) free(command->launch.parameters);
    if (command->type == OPERATOR) free(command->operator_.spans);
}

// The kernel's own accesses cannot be watched, but the pointers that it is given can.
static Status check_arguments(const Launch* launch, int device) {
    const Function* function = launch->function;
    if (!function->twin && !witness)
        return breach(LAUNCH_FAILED, "no twin", "%s: %s", function->name, function->why_no_twin);
    for (unsigned i = 0; i < function->count; i++) {
        char* pointer;
        if (function->sizes[i] != sizeof pointer) continue;
        memcpy(&pointer, launch->parameters + function->offsets[i], sizeof pointer);
        if (was_freed(pointer))
            return breach(ILLEGAL_ADDRESS, "freed memory", "argument %u of %s", i, function->name);
        bool pageable;
        if (region_at(pointer) && check_span(pointer, 1, ANY, device, &pageable))
            return ILLEGAL_ADDRESS;
    }
    return OK;
}

static void fill_row(char* row, const Fill* fill) {
    if (fill->element == 1)
        memset(row, fill->value, fill->count);
    else if (fill->element == 2)
        for (size_t i = 0; i < fill->count; i++) ((uint16_t*)row)[i] = fill->value;
    else
        for (size_t i = 0; i < fill->count; i++) ((uint32_t*)row)[i] = fill->value;
}

static Status status_of(int twin_fault) {
    if (twin_fault == STREAMSCHED_BAD_ADDRESS) return ILLEGAL_ADDRESS;
    if (twin_fault == STREAMSCHED_ASSERT) return ASSERTION_FAILED;
    return twin_fault ? LAUNCH_FAILED : OK;
}

void run_command(const Command* command, int device) {
    bool pageable;  // checked again, as memory may have been freed since a graph was built
    if (check_command(command, device, &pageable)) return fault(ILLEGAL_ADDRESS);
    Status status = command->type == LAUNCH ? check_arguments(&command->launch, device) : OK;
    if (status) return fault(status);
    streamsched_control control = {.stop = stop_flag()};
    Twin* twin = command->type == LAUNCH ? command->launch.function->twin : NULL;
    Witness* watching = command->type == LAUNCH ? witness : NULL;
    pthread_mutex_unlock(&lock);
    if (watching) {
        const Function* f = command->launch.function;
        watching(&command->launch, f->name, f->count, f->offsets, f->sizes);
    }
    if (twin) {
        const Launch* l = &command->launch;
        status = status_of(twin(l->grid, l->block, l->shared, l->parameters, &control));
    } else if (command->type == OPERATOR) {
        status = perform(&command->operator_);
    } else if (command->type == COPY) {
        const Copy* c = &command->copy;
        for (size_t y = 0; y < c->height; y++)
            memcpy(c->dst + y * c->dst_pitch, c->src + y * c->src_pitch, c->width);
    } else if (command->type == FILL) {
        const Fill* f = &command->fill;
        for (size_t y = 0; y < f->height; y++) fill_row(f->dst + y * f->pitch, f);
    }
    pthread_mutex_lock(&lock);
    if (status && !*control.stop) fault(status);
}
