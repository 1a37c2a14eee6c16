// Modules and launches.
#include "api.h"

hipError_t hipModuleLoadData(hipModule_t* out, const void* image) {
    ENTRY(WORK, load_module(out, image, current));
}

hipError_t hipModuleUnload(hipModule_t module) { ENTRY(WORK | RELEASES, unload_module(module)); }

hipError_t hipModuleGetFunction(hipFunction_t* out, hipModule_t module, const char* symbol) {
    ENTRY(WORK, get_function(out, module, symbol, true));
}

hipError_t hipModuleGetGlobal(hipDeviceptr_t* address, size_t* size, hipModule_t module,
                              const char* name) {
    ENTRY(WORK, get_global(address, size, module, name));
}

hipError_t hipFuncGetAttribute(int* out, hipFunction_attribute which, hipFunction_t function) {
    ENTRY(WORK, function_attribute(out, which, function));
}

hipError_t hipFuncSetAttribute(const void* function, hipFuncAttribute which, int value) {
    ENTRY(WORK, set_function_attribute((void*)function, which, value));
}

hipError_t hipFuncSetCacheConfig(const void* function, hipFuncCache_t config) {
    ENTRY(WORK, set_cache_config((void*)function, config));
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned gx, unsigned gy, unsigned gz,
                                 unsigned bx, unsigned by, unsigned bz, unsigned shared,
                                 hipStream_t stream, void** arguments, void** extra) {
    ENTRY(WORK, launch(stream, KERNEL(function, gx, gy, gz, bx, by, bz, shared), arguments, extra));
}

hipError_t hipModuleLaunchCooperativeKernel(hipFunction_t function, unsigned gx, unsigned gy,
                                            unsigned gz, unsigned bx, unsigned by, unsigned bz,
                                            unsigned shared, hipStream_t stream, void** arguments) {
    Command* command = KERNEL(function, gx, gy, gz, bx, by, bz, shared);
    command->launch.cooperative = true;
    ENTRY(WORK, launch(stream, command, arguments, NULL));
}

hipError_t hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int* out, hipFunction_t function,
                                                              int threads, size_t shared) {
    ENTRY(WORK, occupancy(out, function, threads, shared));
}
