"""The headers that a kernel may include: those of the GPU back ends, so that source is portable."""

from __future__ import annotations

from pathlib import Path

from ..gpu.compiler import HEADERS
from ..gpu.prelude import PRELUDE

_HALF = '#pragma streamsched include "float16.h"\n'
_OURS = Path(__file__).with_name("shim")

_HEADERS = {
    **HEADERS,
    **dict.fromkeys(("vector_types.h", "vector_functions.h"), "\n"),
    "cuda_fp16.h": _HALF,
    "hip/hip_fp16.h": _HALF,
    "cuda_bf16.h": '#pragma streamsched include "bfloat16.h"\n',
    "math_constants.h": (_OURS / "math_constants.h").read_text(),
    "streamsched_prelude.h": (_OURS / "macros.h").read_text() + PRELUDE,
}

#: For cache keys.
HEADER_TEXT = repr(_HEADERS)


def write_headers(folder: Path) -> list[str]:
    """Write the headers, and return the preprocessor's flags for them."""
    (folder / "hip").mkdir(parents=True)
    for name, text in _HEADERS.items():
        (folder / name).write_text(text, encoding="utf-8")
    return ["-nostdinc", "-I", str(folder), "-include", str(folder / "streamsched_prelude.h")]
