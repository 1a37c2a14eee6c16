// Blocks that must run at once: cooperative launches, clusters, and how many fit.
#include "core.h"

enum { PORTABLE_CLUSTER = 8, LARGEST_CLUSTER = 16, BLOCKS_EACH = 16 };

bool has_clusters(void) { return !vendor.hip && settings.arch >= 90; }

static uint64_t product(const unsigned sizes[3]) {
    return (uint64_t)sizes[0] * sizes[1] * sizes[2];
}

Status occupancy(int* out, void* handle, int threads, size_t shared) {
    Function* function = handle;
    TRY(check_handle(function, FUNCTION));
    if (threads <= 0) return INVALID_VALUE;
    size_t blocks = (unsigned)threads > function->max_threads ? 0 : THREADS_EACH / threads;
    size_t bytes = shared + function->static_shared;
    if (bytes && blocks > vendor.max_shared_memory / bytes)
        blocks = vendor.max_shared_memory / bytes;
    return PUT(out, blocks < BLOCKS_EACH ? blocks : BLOCKS_EACH);
}

static int resident_blocks(const Launch* launch) {
    int each = 0;
    occupancy(&each, launch->function, product(launch->block), launch->shared);
    return each * MULTIPROCESSORS;
}

static bool cluster_fits(const Launch* launch) {
    const Function* function = launch->function;
    if (function->cluster[0] && memcmp(function->cluster, launch->cluster, sizeof launch->cluster))
        return false;
    for (int i = 0; i < 3; i++)
        if (!launch->cluster[i] || launch->grid[i] % launch->cluster[i]) return false;
    // Only a device with large multiprocessors has room for more than the portable size.
    bool large = function->large_clusters && settings.arch < 120;
    return has_clusters() &&
           product(launch->cluster) <= (large ? LARGEST_CLUSTER : PORTABLE_CLUSTER);
}

Status resident_clusters(int* out, const Launch* launch) {
    TRY(check_handle(launch->function, FUNCTION));
    if (!cluster_fits(launch)) return INVALID_CLUSTER;
    return PUT(out, resident_blocks(launch) / product(launch->cluster));
}

Status check_together(Launch* launch) {
    const Function* function = launch->function;
    if (!launch->cluster[0]) memcpy(launch->cluster, function->cluster, sizeof launch->cluster);
    if (launch->cluster[0] && !cluster_fits(launch))
        return breach(INVALID_CLUSTER, "launch", "%s cannot have these clusters", function->name);
    if (launch->cooperative && product(launch->grid) > (uint64_t)resident_blocks(launch))
        return breach(COOPERATIVE_TOO_LARGE, "launch", "the blocks of %s do not all fit at once",
                      function->name);
    return OK;
}
