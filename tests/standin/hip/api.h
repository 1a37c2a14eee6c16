// The real header supplies every prototype, and the versioned names such as the properties' R0600.
#pragma once

#define __HIP_PLATFORM_AMD__
#pragma GCC visibility push(default)
#include <hip/hip_runtime_api.h>
#pragma GCC visibility pop

#include "../core/core.h"

Command copy_of_kind(void* dst, size_t dst_pitch, const void* src, size_t src_pitch, size_t width,
                     size_t height, hipMemcpyKind kind);
Status convert_copy_3d(Command* out, const HIP_MEMCPY3D* copy);
