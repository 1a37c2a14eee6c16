// Modules, libraries and launches.
#include "api.h"

CUresult cuModuleLoadData(CUmodule* out, const void* image) {
    ENTRY(WORK, load_module(out, image, current));
}

CUresult cuModuleLoadDataEx(CUmodule* out, const void* image, UNUSED unsigned count,
                            UNUSED CUjit_option* options, UNUSED void** values) {
    ENTRY(WORK, load_module(out, image, current));
}

CUresult cuModuleUnload(CUmodule module) { ENTRY(WORK | RELEASES, unload_module(module)); }
CUresult cuModuleGetLoadingMode(CUmoduleLoadingMode* out) {
    ENTRY(LOCAL, PUT(out, CU_MODULE_LAZY_LOADING));
}

CUresult cuModuleGetFunction(CUfunction* out, CUmodule module, const char* symbol) {
    ENTRY(WORK, get_function(out, module, symbol, true));
}

CUresult cuModuleGetFunctionCount(unsigned* out, CUmodule module) {
    ENTRY(WORK, THEN(check_handle(module, MODULE), PUT(out, ((Module*)module)->function_count)));
}

CUresult cuModuleEnumerateFunctions(CUfunction* out, unsigned count, CUmodule module) {
    ENTRY(WORK, list_functions(out, count, module));
}

CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* size, CUmodule module, const char* name) {
    ENTRY(WORK, get_global(address, size, module, name));
}

#define ASK(function, out, field)                                                                  \
    ENTRY(STICKY, THEN(check_handle(function, FUNCTION), PUT(out, ((Function*)function)->field)))

CUresult cuFuncLoad(CUfunction function) { ENTRY(WORK, load_function(function)); }
CUresult cuFuncIsLoaded(CUfunctionLoadingState* out, CUfunction function) {
    ASK(function, out, loaded);
}
CUresult cuFuncGetName(const char** out, CUfunction function) { ASK(function, out, symbol); }

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* offset, size_t* size) {
    ENTRY(STICKY, parameter_info(function, index, offset, size));
}

CUresult cuFuncGetAttribute(int* out, CUfunction_attribute which, CUfunction function) {
    ENTRY(WORK, function_attribute(out, which, function));
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
    ENTRY(WORK, set_function_attribute(function, which, value));
}

CUresult cuFuncSetCacheConfig(CUfunction function, CUfunc_cache config) {
    ENTRY(WORK, set_cache_config(function, config));
}

// A library is a module of no device, and its kernels are its functions.

CUresult cuLibraryLoadData(CUlibrary* out, const void* image, UNUSED CUjit_option* options,
                           UNUSED void** values, UNUSED unsigned count,
                           UNUSED CUlibraryOption* library_options, UNUSED void** library_values,
                           UNUSED unsigned library_count) {
    ENTRY(STICKY, load_module(out, image, ANY));
}

CUresult cuLibraryUnload(CUlibrary library) { ENTRY(STICKY | RELEASES, unload_module(library)); }

CUresult cuLibraryGetKernel(CUkernel* out, CUlibrary library, const char* symbol) {
    ENTRY(STICKY, get_function(out, library, symbol, false));
}

CUresult cuLibraryGetGlobal(CUdeviceptr* address, size_t* size, CUlibrary library,
                            const char* name) {
    ENTRY(WORK, get_global(address, size, library, name));
}

CUresult cuKernelGetFunction(CUfunction* out, CUkernel kernel) {
    ENTRY(WORK, THEN(load_function(kernel), PUT(out, (CUfunction)kernel)));
}

CUresult cuKernelGetName(const char** out, CUkernel kernel) { ASK(kernel, out, symbol); }

CUresult cuKernelGetParamInfo(CUkernel kernel, size_t index, size_t* offset, size_t* size) {
    ENTRY(STICKY, parameter_info(kernel, index, offset, size));
}

CUresult cuKernelGetAttribute(int* out, CUfunction_attribute which, CUkernel kernel,
                              UNUSED CUdevice device) {
    ENTRY(STICKY, function_attribute(out, which, kernel));
}

CUresult cuKernelSetAttribute(CUfunction_attribute which, int value, CUkernel kernel,
                              UNUSED CUdevice device) {
    ENTRY(STICKY, set_function_attribute(kernel, which, value));
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream stream,
                        void** arguments, void** extra) {
    ENTRY(WORK, launch(stream, KERNEL(function, gx, gy, gz, bx, by, bz, shared), arguments, extra));
}

static void apply(Launch* launch, CUlaunchAttributeID key, const CUlaunchAttributeValue* value) {
    if (key == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) launch->cooperative = value->cooperative;
    if (key == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
        memcpy(launch->cluster, &value->clusterDim, sizeof launch->cluster);
}

static Command configure(const CUlaunchConfig* c, CUfunction function) {
    Command command = *KERNEL(function, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX,
                              c->blockDimY, c->blockDimZ, c->sharedMemBytes);
    for (unsigned i = 0; i < c->numAttrs; i++)
        apply(&command.launch, c->attrs[i].id, &c->attrs[i].value);
    return command;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction function, void** arguments,
                          void** extra) {
    Command command = configure(c, function);
    ENTRY(WORK, launch(c->hStream, &command, arguments, extra));
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* out, CUfunction function, int threads,
                                                     size_t shared) {
    ENTRY(WORK, occupancy(out, function, threads, shared));
}

CUresult cuOccupancyMaxActiveClusters(int* out, CUfunction function, const CUlaunchConfig* c) {
    Command command = configure(c, function);
    ENTRY(WORK, resident_clusters(out, &command.launch));
}

// A node's handle is its graph's serial number, then its position.
static Status mark_node(uint64_t node, CUlaunchAttributeID key,
                        const CUlaunchAttributeValue* value) {
    Graph* graph = find_handle(node >> 24);
    unsigned index = node & 0xffffff;
    TRY(check_handle(graph, GRAPH));
    if (index >= graph->count || graph->nodes[index].command.type != LAUNCH) return INVALID_VALUE;
    apply(&graph->nodes[index].command.launch, key, value);
    return check_together(&graph->nodes[index].command.launch);
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID key,
                                       const CUkernelNodeAttrValue* value) {
    ENTRY(WORK, mark_node((uint64_t)node, key, value));
}
