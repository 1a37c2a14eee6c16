// How the bindings find the entry points, and what answers for those that are missing.
#include <dlfcn.h>

#include "api.h"

const Vendor vendor = {
    .device_name = "CUDA stand-in", .arch = 86, .driver_version = CUDA_VERSION,
    .plain_shared_memory = 48 << 10, .max_shared_memory = 99 << 10,
};

// cuda.core refuses a driver that lacks any function it knows, so each missing one gets a stub of
// its own, numbered in octal, which can say what was called.
static char* missing[1024];
static size_t missing_count;

static CUresult unsupported(int stub) { return standin_refuse(missing[stub]); }

#define EACH_8(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define EACH_64(X, n) EACH_8(X, n##0) EACH_8(X, n##1) EACH_8(X, n##2) EACH_8(X, n##3) \
                      EACH_8(X, n##4) EACH_8(X, n##5) EACH_8(X, n##6) EACH_8(X, n##7)
#define EACH_512(X, n) EACH_64(X, n##0) EACH_64(X, n##1) EACH_64(X, n##2) EACH_64(X, n##3) \
                       EACH_64(X, n##4) EACH_64(X, n##5) EACH_64(X, n##6) EACH_64(X, n##7)
#define DEFINE_STUB(n) static CUresult stub_##n(void) { return unsupported(n); }
#define LIST_STUB(n) stub_##n,
EACH_512(DEFINE_STUB, 00) EACH_512(DEFINE_STUB, 01)
static CUresult (*const stubs[])(void) = {EACH_512(LIST_STUB, 00) EACH_512(LIST_STUB, 01)};

static void* stub_for(const char* symbol) {
    size_t i = 0;
    while (i < missing_count && strcmp(missing[i], symbol)) i++;
    if (i == COUNT(missing)) return NULL;
    if (i == missing_count) missing[missing_count++] = strdup(symbol);
    return stubs[i];
}

// Functions whose old and new forms are both in use. The rest have only their newest here.
static const struct { const char* symbol; int since; } second_versions[] = {
    {"cuCtxGetDevice", 13000}, {"cuCtxSynchronize", 13000}, {"cuStreamGetCtx", 12050},
};

static void* find_entry(const char* symbol, int version) {
    static void* self;
    Dl_info info;
    if (!self && dladdr(&vendor, &info)) self = dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    for (size_t i = 0; i < COUNT(second_versions); i++)
        if (!strcmp(symbol, second_versions[i].symbol) && version < second_versions[i].since)
            return dlsym(self, symbol);
    char newer[128];
    snprintf(newer, sizeof newer, "%s_v2", symbol);
    void* entry = dlsym(self, newer);
    if (!entry) entry = dlsym(self, symbol);
    return entry ? entry : stub_for(symbol);
}

CUresult cuGetProcAddress(const char* symbol, void** out, int version, UNUSED cuuint64_t flags,
                          CUdriverProcAddressQueryResult* found) {
    ENTRY(UNCOUNTED, (void)PUT(found, CU_GET_PROC_ADDRESS_SUCCESS),
          PUT(out, find_entry(symbol, version)));
}

// NVRTC crashes beside a driver that does not export this.
CUresult cuGetExportTable(UNUSED const void** table, UNUSED const CUuuid* id) {
    ENTRY(UNCOUNTED, NOT_SUPPORTED);
}

// PyTorch asks for the driver's log, of which there is none.
#if CUDA_VERSION >= 12090
CUresult cuLogsRegisterCallback(UNUSED CUlogsCallback fn, UNUSED void* data,
                                UNUSED CUlogsCallbackHandle* out) {
    ENTRY(UNCOUNTED, NOT_SUPPORTED);
}
#endif

static const char* error_name(CUresult error) {
    switch (error) {
#define ERROR(name) case name: return #name;
#include "errors.inc"  // written from the header by the build
        default: return NULL;
    }
}

CUresult cuGetErrorName(CUresult error, const char** out) {
    return (*out = error_name(error)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char** out) { return cuGetErrorName(error, out); }

CUresult cuInit(unsigned flags) {
    ENTRY(EARLY | LOCAL, flags ? INVALID_VALUE : (initialized = true, OK));
}

CUresult cuDriverGetVersion(int* out) { ENTRY(EARLY | LOCAL, PUT(out, settings.driver_version)); }
