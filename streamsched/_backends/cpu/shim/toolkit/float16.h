// <cuda_fp16.h>

#pragma once

#ifdef STREAMSCHED_USES_HALF
#include "narrow.h"

STREAMSCHED_NARROW(__half, __half2, half, __nv_bfloat16, 10)

using half = __half;
using half2 = __half2;
using nv_half = __half;
using nv_half2 = __half2;
using __nv_half = __half;
using __nv_half2 = __half2;
using __nv_half_raw = __half_raw;
using __nv_half2_raw = __half2_raw;
#endif
