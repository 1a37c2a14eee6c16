"""Maps NVRTC's options to a host compiler's."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..._errors import CompileError

_PREPROCESSOR = {
    "-D": "-D",
    "--define-macro": "-D",
    "-U": "-U",
    "--undefine-macro": "-U",
    "-I": "-I",
    "--include-path": "-I",
    "-include": "-include",
    "--pre-include": "-include",
}
_VALUED = re.compile(f"({'|'.join(_PREPROCESSOR)})[= ]*(.*)", re.DOTALL)
_STANDARD = re.compile(r"--?std[= ](?:c|gnu)\+\+(03|11|14|17|20)")

# These tune a GPU's code or its diagnostics, or allow less precision than the CPU gives anyway.
_IGNORED = re.compile(
    r"""--?(use_fast_math|ffast-math|ftz|prec-div|prec-sqrt|fmad|arch|gpu-architecture
    |offload-arch|maxrregcount|lineinfo|generate-line-info|G|g|device-debug|dopt|O[0-3s]?|w|W.+
    |disable-warnings|restrict|extra-device-vectorization|rdc|relocatable-device-code|dc|device-c
    |dw|device-w|dlto|dlink-time-opt|ewp|extensible-whole-program|Xptxas|ptxas-options|minimal
    |device-int128|diag-(suppress|warn|error)|split-compile|pch|no-cache|builtin-[a-z-]+
    |expt-relaxed-constexpr|(expt-)?extended-lambda|fgpu-rdc|munsafe-fp-atomics)([= ].*)?""",
    re.VERBOSE,
)


@dataclass
class Options:
    preprocessor: list[str] = field(default_factory=list)
    # The shim needs C++17, which takes older code too.
    standard: str = "-std=c++17"
    contraction: str = "-ffp-contract=fast"
    #: Whether a function with no `__device__` is taken to have it.
    default_device: bool = False


def parse_options(given: Sequence[str]) -> Options:
    options = Options()
    remaining = (option.strip() for option in given)
    for option in remaining:
        if valued := _VALUED.fullmatch(option):
            flag, value = _PREPROCESSOR[valued[1]], valued[2] or next(remaining, "")
            if not value:
                raise CompileError(f"the option {option} needs a value")
            options.preprocessor += [flag, value if flag == "-D" else value.strip('"')]
        elif standard := _STANDARD.fullmatch(option):
            options.standard = "-std=c++20" if standard[1] == "20" else "-std=c++17"
        elif option in ("--fmad=false", "-fmad=false", "-ffp-contract=off"):
            options.contraction = "-ffp-contract=off"
        elif option in ("-default-device", "--device-as-default-execution-space"):
            options.default_device = True
        elif option in ("-Xptxas", "--ptxas-options"):
            next(remaining, None)
        elif not _IGNORED.fullmatch(option):
            raise CompileError(
                f"the CPU device does not know the option {option!r}; it takes NVRTC's options, "
                "such as -DNAME=1, -Ifolder, -std=c++20 and --use_fast_math"
            )
    return options
