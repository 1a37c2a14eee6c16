// <cuda_bf16.h>

#pragma once

#include "narrow.h"

STREAMSCHED_NARROW(__nv_bfloat16, __nv_bfloat162, bfloat16, 7)

using nv_bfloat16 = __nv_bfloat16;
using nv_bfloat162 = __nv_bfloat162;
