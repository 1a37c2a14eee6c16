"""The C library's names that go ahead of every kernel, and how they give way to the user's own."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from .includes import code_with_headers
from .source import Source

INCLUDE = Path(__file__).with_name("include")
PRELUDE = (INCLUDE / "prelude.h").read_text()
#: Headers that kernels include out of habit. The compiler or the prelude has what is in them.
HEADERS = dict.fromkeys(
    (
        "assert.h", "cassert", "float.h", "cfloat", "limits.h", "climits", "math.h", "cmath",
        "stddef.h", "cstddef", "stdint.h", "cstdint", "stdio.h", "cstdio", "stdlib.h", "cstdlib",
        "string.h", "cstring", "stdbool.h", "cuda.h", "cuda_runtime.h", "cuda_runtime_api.h",
        "device_launch_parameters.h", "hip/hip_runtime.h",
    ),
    "\n",
) | {
    "limits": (INCLUDE / "numeric_limits.h").read_text(),
    "type_traits": "#include <cuda/std/type_traits>\nnamespace std {using namespace cuda::std;}\n",
}  # fmt: skip

_TYPES = "|".join(re.findall(r"^typedef .* (\w+);", PRELUDE, re.MULTILINE))
_MACROS = "|".join(re.findall(r"^#define (\w+)", PRELUDE, re.MULTILINE))
_OWN_TYPE = re.compile(rf"\btypedef\b[^;{{}}]{{1,200}}?\b({_TYPES})\s*;|\busing\s+({_TYPES})\s*=")
_OWN_MACRO = re.compile(rf"\bdefine[ \t]+({_MACROS})\b|\b({_MACROS})\s*(?:=(?!=)|\{{)")


def make_way(source: Source, options: Sequence[str]) -> str:
    """Return directives that withdraw the prelude's names which a source seems to define itself.

    Code written for bare NVRTC has to define them. The search ignores conditions and scopes, so a
    source that fails with these directives is to be tried without.
    """
    code = code_with_headers([source], options)
    types, macros = (
        sorted({match[1] or match[2] for match in pattern.finditer(code)})
        for pattern in (_OWN_TYPE, _OWN_MACRO)
    )
    # A type cannot be undefined, so the user's gets another name.
    renames = "".join(f"#define {name} {name}_own\n" for name in types)
    return renames + "".join(f"#undef {name}\n" for name in macros)
