// The real header supplies every prototype, and the versioned names such as cuMemAlloc_v2.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "../core/core.h"

#define POINTER(address) ((void*)(uintptr_t)(address))

// A context is its device's record.
static inline CUcontext context_of(int device) {
    return device < 0 ? NULL : (CUcontext)&devices[device];
}
// Returns HOST for what is no context.
int device_of(CUcontext context);
Status convert_copy_3d(Command* out, const CUDA_MEMCPY3D* copy);
