// Modules and kernels. Python reads the image and builds the twins, then describes them here.
#include "core.h"

// Loads an image into a module, or with no image, lets go of what it loaded. Called unlocked.
typedef Status Hook(Module* module, const void* image);
static Hook* hook;

// The numbers of CUfunction_attribute and hipFunction_attribute.
enum {
    MAX_THREADS,
    SHARED_BYTES,
    CONST_BYTES,
    LOCAL_BYTES,
    REGISTERS,
    PTX_VERSION,
    BINARY_VERSION,
    CACHE_MODE,
    MAX_DYNAMIC_SHARED,
    CARVEOUT,
    CLUSTER_WIDTH = 11,
    CLUSTER_HEIGHT,
    CLUSTER_DEPTH,
    LARGE_CLUSTERS,
};

EXPORT void standin_set_hook(Hook* python) {
    pthread_mutex_lock(&lock);
    hook = python;
    pthread_mutex_unlock(&lock);
}

static Status call_hook(Module* module, const void* image) {
    Hook* python = hook;
    if (!python) return NOT_SUPPORTED;
    pthread_mutex_unlock(&lock);
    Status status = python(module, image);
    pthread_mutex_lock(&lock);
    return status;
}

static unsigned* copy_of(const unsigned* values, unsigned count) {
    return memcpy(calloc(count + 1, sizeof *values), values, count * sizeof *values);
}

EXPORT void standin_add_function(Module* module, const char* symbol, const char* name, Twin* twin,
                                 const char* why_no_twin, unsigned count, const unsigned* offsets,
                                 const unsigned* sizes, unsigned registers, unsigned static_shared,
                                 unsigned max_threads, unsigned stack, const unsigned* cluster) {
    pthread_mutex_lock(&lock);
    Function* function = new_handle(FUNCTION, module->handle.device);
    unsigned plain = vendor.plain_shared_memory;
    *function = (Function){
        function->handle,
        module,
        strdup(symbol),
        strdup(name),
        twin,
        strdup(why_no_twin),
        count,
        copy_of(offsets, count),
        copy_of(sizes, count),
        registers,
        static_shared,
        max_threads,
        stack,
        .max_dynamic_shared = static_shared < plain ? plain - static_shared : 0,
        .cluster = {cluster[0], cluster[1], cluster[2]},
    };
    module->functions = realloc(module->functions, (module->function_count + 1) * sizeof function);
    module->functions[module->function_count++] = function;
    pthread_mutex_unlock(&lock);
}

EXPORT void standin_add_global(Module* module, const char* name, void* address, size_t size) {
    pthread_mutex_lock(&lock);
    Region* region = add_region(address, size, DEVICE_MEMORY, module->handle.device, false);
    live[DEVICE_MEMORY]--;  // it is the module that leaks, if anything does
    region->handle.generation = generation - 1;
    module->globals = realloc(module->globals, (module->global_count + 1) * sizeof(Global));
    module->globals[module->global_count++] = (Global){strdup(name), region};
    pthread_mutex_unlock(&lock);
}

static void discard(Module* module) {
    for (unsigned i = 0; i < module->function_count; i++) {
        Function* f = module->functions[i];
        void* owned[] = {f->symbol, f->name, f->why_no_twin, f->offsets, f->sizes};
        for (size_t j = 0; j < COUNT(owned); j++) free(owned[j]);
        drop_handle(f);
    }
    for (unsigned i = 0; i < module->global_count; i++) {
        free(module->globals[i].name);
        remove_region(module->globals[i].region);
    }
    free(module->functions);
    free(module->globals);
    drop_handle(module);
}

Status load_module(void* out, const void* image, int device) {
    if (!out || !image) return INVALID_VALUE;
    Module* module = new_handle(MODULE, device);
    Status status = call_hook(module, image);
    if (status) discard(module);
    return status ? status : PUT((Module**)out, module);
}

Status unload_module(void* handle) {
    Module* module = handle;
    TRY(check_handle(module, MODULE));
    Status waited = hidden_wait(module->handle.device, false);
    if (waited && !sticky) return waited;
    TRY(check_handle(module, MODULE));
    discard(module);
    if (!orphans) call_hook(module, NULL);
    return waited;
}

Status load_function(void* handle) {
    Function* function = handle;
    TRY(check_handle(function, FUNCTION));
    if (!function->loaded)
        TRY(hidden_wait(current == HOST ? function->handle.device : current, true));
    function->loaded = true;
    return OK;
}

Status get_function(void* out, void* handle, const char* symbol, bool load) {
    Module* module = handle;
    TRY(check_handle(module, MODULE));
    for (unsigned i = 0; symbol && i < module->function_count; i++) {
        Function* function = module->functions[i];
        if (strcmp(function->symbol, symbol)) continue;
        if (load) TRY(load_function(function));
        return PUT((Function**)out, function);
    }
    return NOT_FOUND;
}

Status list_functions(void* out, unsigned count, void* handle) {
    Module* module = handle;
    TRY(check_handle(module, MODULE));
    for (unsigned i = 0; i < count && i < module->function_count; i++)
        ((Function**)out)[i] = module->functions[i];
    return OK;
}

Status get_global(void* address, size_t* size, void* handle, const char* name) {
    Module* module = handle;
    TRY(check_handle(module, MODULE));
    for (unsigned i = 0; name && i < module->global_count; i++)
        if (!strcmp(module->globals[i].name, name))
            return address_range(module->globals[i].region->base, address, size);
    return NOT_FOUND;
}

Status parameter_info(void* handle, size_t index, size_t* offset, size_t* size) {
    Function* function = handle;
    TRY(check_handle(function, FUNCTION));
    if (index >= function->count) return INVALID_VALUE;
    if (size) *size = function->sizes[index];
    return PUT(offset, function->offsets[index]);
}

Status function_attribute(int* out, int attribute, void* handle) {
    Function* function = handle;
    TRY(check_handle(function, FUNCTION));
    switch (attribute) {
        case MAX_THREADS: return PUT(out, function->max_threads);
        case SHARED_BYTES: return PUT(out, function->static_shared);
        case LOCAL_BYTES: return PUT(out, function->stack);
        case REGISTERS: return PUT(out, function->registers);
        case MAX_DYNAMIC_SHARED: return PUT(out, function->max_dynamic_shared);
        case CLUSTER_WIDTH:
        case CLUSTER_HEIGHT:
        case CLUSTER_DEPTH: return PUT(out, function->cluster[attribute - CLUSTER_WIDTH]);
        case PTX_VERSION:
        case BINARY_VERSION: return PUT(out, settings.arch);
        default: return PUT(out, 0);
    }
}

Status set_function_attribute(void* handle, int attribute, int value) {
    Function* function = handle;
    TRY(check_handle(function, FUNCTION));
    if (attribute == LARGE_CLUSTERS && has_clusters()) return function->large_clusters = value, OK;
    if (attribute != MAX_DYNAMIC_SHARED) return attribute == CARVEOUT ? OK : INVALID_VALUE;
    if (value < 0 || value + function->static_shared > vendor.max_shared_memory)
        return breach(INVALID_VALUE, "shared memory", "%s cannot have %d dynamic bytes",
                      function->name, value);
    function->max_dynamic_shared = value;
    return OK;
}

Status set_cache_config(void* handle, int config) {
    TRY(check_handle(handle, FUNCTION));
    return config >= 0 && config <= 3 ? OK : INVALID_VALUE;
}
