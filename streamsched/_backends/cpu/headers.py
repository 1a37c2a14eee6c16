"""The headers that a kernel may include, besides those in the `include` folder."""

from __future__ import annotations

from pathlib import Path

# What these declare is built in, as it is under NVRTC.
_EMPTY = (
    "cuda.h", "cuda_runtime.h", "cuda_runtime_api.h", "device_launch_parameters.h",
    "device_functions.h", "vector_types.h", "vector_functions.h", "hip/hip_runtime.h",
    "stddef.h", "stdio.h", "stdlib.h", "string.h", "stdbool.h", "assert.h", "new",
)  # fmt: skip

_STANDARD = '#pragma streamsched include "standard.h"'
_HALF = '#pragma streamsched include "float16.h"'
_BFLOAT = '#pragma streamsched include "bfloat16.h"'

_HEADERS = {
    **dict.fromkeys(_EMPTY, ""),
    **{
        f"c{name}": f"#include <{name}.h>\n{_STANDARD}"
        for name in ("assert", "float", "limits", "math", "stddef", "stdio", "stdlib", "string")
    },
    "cuda_fp16.h": _HALF,
    "hip/hip_fp16.h": _HALF,
    "cuda_bf16.h": _BFLOAT,
    "cstdint": '#include <stdint.h>\n#pragma streamsched include "integers.h"',
}


def write_headers(folder: Path) -> None:
    (folder / "hip").mkdir(parents=True, exist_ok=True)
    for name, text in _HEADERS.items():
        (folder / name).write_text(f"{text}\n")
