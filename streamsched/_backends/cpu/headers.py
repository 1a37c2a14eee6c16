"""The headers that a kernel may include: those of the GPU back ends, so that source is portable."""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path

from ..._compile import HEADERS, PRELUDE

_SHIM = Path(__file__).with_name("shim")


def _ours(name: str) -> str:
    """Return a directive that survives the preprocessor, which keeps the user's macros away."""
    return f'#pragma streamsched include "toolkit/{name}.h"\n'


# libcu++'s copies of the C library's names are the prelude's.
_C_LIBRARY = "namespace cuda { namespace std { using namespace ::std; } }\n"
_STANDARD = {
    **{
        name: _ours(f"std/{name}")
        for name in ("algorithm", "array", "atomic", "complex", "functional", "tuple")
    },
    **dict.fromkeys(("cassert", "cfloat", "climits", "cstddef", "cstdint", "cstdlib"), ""),
    "bit": _ours("std/algorithm"),
    "cmath": _ours("std/cmath"),
    "limits": "#include <limits>\n",
    "type_traits": '#pragma streamsched include "type_traits.h"\n',
    "utility": _ours("std/utility"),
}

_HEADERS = {
    **HEADERS,
    **dict.fromkeys(("vector_types.h", "vector_functions.h"), "\n"),
    **{f"cuda/std/{name}": text + _C_LIBRARY for name, text in _STANDARD.items()},
    **{f"cuda/{name}": f"#include <cuda/std/{name}>\n" for name in ("atomic", "functional")},
    "cooperative_groups.h": "#include <cuda/std/type_traits>\n#include <cuda_fp16.h>\n"
    + _ours("groups"),
    **{
        f"cooperative_groups/{name}.h": "#include <cooperative_groups.h>\n" + _ours("collectives")
        for name in ("memcpy_async", "reduce", "scan")
    },
    **dict.fromkeys(("cuda_fp16.h", "hip/hip_fp16.h"), _ours("float16")),
    "cuda_bf16.h": "#include <cuda_fp16.h>\n" + _ours("bfloat16"),
    "cuComplex.h": _ours("complex"),
    "math_constants.h": (_SHIM / "toolkit" / "math_constants.h").read_text(),
    **dict.fromkeys(("cuda/barrier", "cuda/pipeline"), _ours("barrier")),
    "mma.h": "#error the CPU device has no tensor cores\n",
    "streamsched_prelude.h": (_SHIM / "macros.h").read_text() + PRELUDE,
}

_HALF_MATH = r"h2?(r?sqrt|rcp|exp|log|sin|cos|floor|ceil|trunc|rint|tanh)\w*"
#: Parts of the shim that are compiled only for a source that has one of these words.
_OPTIONAL = {
    "SPECIAL": r"(erfc?inv|erfcx|normcdfinv|cyl_bessel_i[01]|[jy][01n]|r?norm([34]d)?|scalbln"
    r"|__(isnan|isinf|finite|signbit))f?",
    "ROUNDING": r"__\w+_r[zud]",
    "RUNTIME": r"cuda((Stream|Event|Array|Error)(_t)?|Success|Extent|PitchedPtr)",
    "WIDE": r"\w+4_(16|32)a",
    "PACKED": r"__(v\w+[24]|dp[24]a\w*)",
    "HALF": rf"\w*half\w*|__h(?!ost__)\w+|{_HALF_MATH}",
    "BFLOAT16": r"\w*bfloat16\w*",
    "NARROW_FUNCTIONS": rf"{_HALF_MATH}|__h\w+_(rn|sat|nan|relu)|__hcmadd",
    "NARROW_TESTS": r"__hb?(eq|ne|[lg][te])u?(2|2_mask)?",
    "NARROW_ROUNDING": r"__\w+_r[zud]|__(\w*(short|int|ll)2\w+|\w+2u?(short|int|ll))_rn",
}

# Source that tests for these takes itself for the host's, or for another compiler's.
_HOST_MACROS = (
    "__GNUC__", "__GNUG__", "__GNUC_MINOR__", "__clang__", "__llvm__", "__x86_64__", "__x86_64",
    "__amd64__", "__aarch64__", "__linux__", "__linux", "__unix__", "__unix", "__APPLE__",
    "__SSE__", "__SSE2__", "__AVX__", "__AVX2__", "__FMA__", "__ARM_NEON", "__SIZEOF_INT128__",
)  # fmt: skip

#: For cache keys.
HEADER_TEXT = repr(_HEADERS)


def write_headers(folder: Path) -> list[str]:
    """Write the headers, and return the preprocessor's flags for them."""
    for parent in {(folder / name).parent for name in _HEADERS}:
        parent.mkdir(parents=True, exist_ok=True)
    for name, text in _HEADERS.items():
        (folder / name).write_text(text, encoding="utf-8")
    prelude = str(folder / "streamsched_prelude.h")
    undefined = [f"-U{name}" for name in _HOST_MACROS]
    return ["-nostdinc", *undefined, "-I", str(folder), "-include", prelude]


def include_shim(words: Collection[str]) -> str:
    """Return the directives that go ahead of a source with these words."""
    text = "\n".join(words)
    wanted = (name for name, word in _OPTIONAL.items() if re.search(f"(?m)^({word})$", text))
    return "".join(f"#define STREAMSCHED_USES_{name}\n" for name in wanted) + '#include "shim.h"\n'
