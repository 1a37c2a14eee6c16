// <cuda_bf16.h>

#pragma once

#ifdef STREAMSCHED_USES_BFLOAT16
#include "narrow.h"

STREAMSCHED_NARROW(__nv_bfloat16, __nv_bfloat162, bfloat16, __half, 7)

using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
#endif
