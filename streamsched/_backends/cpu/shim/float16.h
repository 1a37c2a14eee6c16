// <cuda_fp16.h>

#pragma once

#include "narrow.h"

STREAMSCHED_NARROW(__half, __half2, half, 10)

using half = __half;
using half2 = __half2;
