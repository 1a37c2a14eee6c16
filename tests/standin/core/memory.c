// Device and pinned memory: ordinary pages from one arena, whose addresses are not used again
// until it wraps. An address in the arena that no region holds has therefore been freed.
#include <sys/mman.h>
#include <unistd.h>

#include "core.h"

#define ARENA_SIZE ((size_t)1 << 40)
enum { GARBAGE_SIZE = 4 << 20, PAGE = 1 << 16 };  // a multiple of every real page size

static char* arena;
static size_t cursor;
static int garbage;
static Region** regions;  // sorted by address
static size_t region_count;

static size_t whole_pages(size_t size) { return (size + PAGE - 1) / PAGE * PAGE; }

// The number of regions that start at or before `address`.
static size_t rank(const void* address) {
    size_t low = 0, high = region_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (regions[middle]->base <= (const char*)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static Region* region_before(const void* address) {
    size_t n = rank(address);
    return n ? regions[n - 1] : NULL;
}

Region* region_at(const void* address) {
    Region* region = region_before(address);
    if (!region || outlived_context(&region->handle)) return NULL;
    return (const char*)address < region->base + region->size ? region : NULL;
}

bool was_freed(const void* address) {
    if (!arena || (uintptr_t)address - (uintptr_t)arena >= ARENA_SIZE) return false;
    Region* region = region_before(address);
    return !region || outlived_context(&region->handle) ||
           (const char*)address > region->base + region->size;
}

Region* add_region(void* base, size_t size, Kind kind, int device, bool portable) {
    Region* region = malloc(sizeof *region);
    *region = (Region){.base = base, .size = size, .portable = portable};
    adopt(&region->handle, kind, device);
    size_t at = rank(base);
    regions = realloc(regions, (region_count + 1) * sizeof *regions);
    memmove(regions + at + 1, regions + at, (region_count++ - at) * sizeof *regions);
    return regions[at] = region;
}

void remove_region(Region* region) {
    size_t at = rank(region->base) - 1;
    while (regions[at] != region) at--;
    memmove(regions + at, regions + at + 1, (--region_count - at) * sizeof *regions);
    disown(&region->handle);
    free(region);
}

static void* reserve(void* at, size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0);
    return mmap(at, size, PROT_NONE, flags, -1, 0);
}

// Fresh memory is a private view of a file of noise, so that untouched pages cost nothing.
static bool open_arena(void) {
    uint64_t* noise = malloc(GARBAGE_SIZE);
    uint64_t state = 0;
    for (size_t i = 0; i < GARBAGE_SIZE / 8; i++)
        noise[i] = next_random(&state) | 0x0101010101010101;
    garbage = memfd_create("stand-in garbage", MFD_CLOEXEC);
    bool written = write(garbage, noise, GARBAGE_SIZE) == GARBAGE_SIZE;
    free(noise);
    char* start = reserve(NULL, ARENA_SIZE);
    if (written && start != MAP_FAILED) arena = start;
    return arena;
}

// Finds room with an unmapped page on each side.
static char* find_room(size_t span) {
    for (int wraps = 0; wraps < 2;) {
        if (cursor + span + 2 * PAGE > ARENA_SIZE) {
            cursor = 0;
            wraps++;
        }
        char* base = arena + cursor + PAGE;
        Region* last = region_before(base + span);
        if (!last || last->base + whole_pages(last->size) < base || last->base < arena) {
            cursor += span + PAGE;
            return base;
        }
        cursor = last->base + whole_pages(last->size) - arena;
    }
    return NULL;
}

Status allocate(void* out, size_t size, Kind kind, bool portable) {
    if (!size) return breach(INVALID_VALUE, "memory", "an allocation of zero bytes");
    if (!out) return INVALID_VALUE;
    if (kind == HOST_MEMORY) TRY(hidden_wait(current, false));
    Device* device = &devices[current];
    if (size > ARENA_SIZE / 4) return OUT_OF_MEMORY;
    if (kind == DEVICE_MEMORY && device->used + size > settings.memory_size) return OUT_OF_MEMORY;
    size_t span = whole_pages(size);
    char* base = arena || open_arena() ? find_room(span) : NULL;
    if (!base) return OUT_OF_MEMORY;
    for (size_t at = 0; at < span; at += GARBAGE_SIZE) {
        size_t piece = span - at < GARBAGE_SIZE ? span - at : GARBAGE_SIZE;
        int flags = MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE;
        if (mmap(base + at, piece, PROT_READ | PROT_WRITE, flags, garbage, 0) == MAP_FAILED)
            return reserve(base, span), OUT_OF_MEMORY;
    }
    add_region(base, size, kind, current, portable)->mapped = true;
    if (kind == DEVICE_MEMORY) device->used += size;
    return PUT((char**)out, base);
}

Status register_host(void* base, size_t size, bool portable) {
    if (!base || !size || region_at(base) || region_at((char*)base + size - 1))
        return INVALID_VALUE;
    TRY(hidden_wait(current, false));
    add_region(base, size, HOST_MEMORY, current, portable);
    return OK;
}

Status release(void* address, Kind kind) {
    if (!address) return OK;
    Region* region = region_at(address);
    Status waited = region ? hidden_wait(vendor.hip ? ANY : region->handle.device, true) : OK;
    if (waited && !sticky) return waited;
    region = region_at(address);  // another thread may have freed it meanwhile
    if (!region || region->base != address || region->handle.kind != kind ||
        (kind == DEVICE_MEMORY && !region->mapped))
        return breach(INVALID_VALUE, "memory", "%p is not a live allocation of this kind", address);
    if (kind == DEVICE_MEMORY && region->handle.generation == generation)
        devices[region->handle.device].used -= region->size;
    if (region->mapped && !orphans) reserve(address, whole_pages(region->size));
    remove_region(region);
    return waited;
}

size_t bytes_in_context(int device) {
    size_t total = 0;
    for (size_t i = 0; i < region_count; i++) {
        Handle* handle = &regions[i]->handle;
        if (handle->device == device && handle->generation == generation &&
            !outlived_context(handle) && regions[i]->mapped)
            total += regions[i]->size;
    }
    return total;
}

Status memory_info(size_t* free_bytes, size_t* total) {
    devices[current].touched = true;
    TRY(PUT(total, settings.memory_size));
    return PUT(free_bytes, *total > devices[current].used ? *total - devices[current].used : 0);
}

Status address_range(const void* address, void* base, size_t* size) {
    Region* region = region_at(address);
    if (!region) return NOT_FOUND;
    if (base) *(char**)base = region->base;
    if (size) *size = region->size;
    return OK;
}
