"""hiprtc, with what it takes to compile CUDA C++."""

from __future__ import annotations

import functools
import importlib
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from ..._errors import CompileError, DeviceUnavailableError
from ..compiler import Compiler, Facts, Output, failure
from ..image import Image
from ..includes import code_with_headers
from ..mangling import demangle
from ..prelude import HEADERS, INCLUDE, PRELUDE
from ..source import Source, read_source
from .images import read_hip_image, unbundle
from .libraries import sharing_runtime
from .scan import constants

INSTALL_HIP = "pip install 'streamsched[hip]'"
INSTALL_ROCM = "install ROCm 6.3 or later, and set ROCM_PATH if it is not in /opt/rocm"

_ARCH = re.compile(r"(gfx[\w-]+?)(?::(?:sramecc|xnack)[+-])*")
_ARCH_OPTIONS = ("--offload-arch", "--gpu-architecture", "-arch", "-mcpu")
_BITCODE_MAGIC = b"BC\xc0\xde"
#: Every release of hiprtc that has the API we use knows this one.
_KNOWN_ARCH = "gfx90a"
#: Before ROCm 7 the built-in header has a few traits in `std`, which would clash with ours. With
#: that namespace renamed until the prelude starts, source sees the same one on every release.
_HIDE_STD = "-Wp,-Dstd=hiprtc_std"
_SAY_VERSION = """
#define TEXT(x) #x
#define VALUE(x) TEXT(x)
#define RELEASE VALUE(HIP_VERSION_MAJOR.HIP_VERSION_MINOR.HIP_VERSION_PATCH)
#pragma message("version " RELEASE " " __clang_version__)
#error
"""

_TRAITS = (
    "#pragma clang force_cuda_host_device begin\n"
    + (INCLUDE / "type_traits.h").read_text()
    + "#pragma clang force_cuda_host_device end\n"
)
_HEADERS = (
    HEADERS
    # hiprtc has these built in.
    | dict.fromkeys(("cuda_fp16.h", "hip/hip_fp16.h", "hip/hip_bfloat16.h"), "\n")
    | dict.fromkeys(("vector_types.h", "vector_functions.h"), "\n")
    | {"cuda_bf16.h": (INCLUDE / "bfloat16.h").read_text(), "cuda/std/type_traits": _TRAITS}
)


class Hiprtc(Compiler):
    """`Hiprtc("gfx90a").compile(program)` needs no device."""

    _prefix = "hiprtc"
    _prelude = "#undef std\n" + PRELUDE + (INCLUDE / "cuda_dialect.h").read_text()
    _headers = _HEADERS

    #: The compiler's version, by each processor that it has been seen to know. Threads that race
    #: write the same thing.
    _versions: ClassVar[dict[str, str]] = {}

    def __init__(self, arch: str) -> None:
        match = _ARCH.fullmatch(arch)
        if match is None:
            raise CompileError(f"{arch!r} is not an AMD architecture, such as 'gfx942'")
        self._api = _load_hiprtc()
        # Code for the bare processor runs under any setting of its features, and hiprtc crashes
        # on a feature that it does not expect.
        self._arch = processor = match[1]
        if processor not in self._versions:
            self._versions[processor] = self._ask_version(processor)
        self._identity = f"hiprtc {self._versions[processor]} {processor}"

    def _ask_version(self, processor: str) -> str:
        """Return the compiler's version, or raise if it does not know the processor.

        hiprtc crashes on such a target. Its front end merely complains, so it is asked directly,
        with a program that goes no further.
        """
        options = [f"--offload-arch={_KNOWN_ARCH}", "-Xclang", "-target-cpu", "-Xclang", processor]
        log = self._run(read_source(_SAY_VERSION), (), options, "Code").log
        if version := re.search(r"warning: version (.*)", log):
            return version[1]
        if "unknown target CPU" in log:
            known = ", ".join(re.findall(r"gfx[\w-]+", log.partition("valid target")[2]))
            raise CompileError(
                f"this hiprtc does not know {processor}; install a newer ROCm. It knows: {known}"
            )
        raise CompileError(f"hiprtc does not work; check the ROCm installation:\n{log}")

    def _build(
        self,
        source: Source,
        expressions: Sequence[str],
        options: Sequence[str],
        linked: Sequence[Source | bytes],
    ) -> Output:
        for option in options:
            if option.startswith(_ARCH_OPTIONS):
                raise CompileError(f"the device sets the architecture on HIP; leave out {option}")
        # A header may spell one of the prelude's macros another way, which is not worth a warning.
        options = [f"--offload-arch={self._arch}", "-Wno-macro-redefined", _HIDE_STD, *options]
        if not linked:
            return self._run(source, expressions, options, "Code")
        # hiprtc's linker takes its target from the current device. The front end needs none.
        with tempfile.TemporaryDirectory(prefix="streamsched-") as folder:
            link_options = []
            for position, item in enumerate(linked):
                path = Path(folder, f"link{position}.bc")
                path.write_bytes(self._bitcode(item, position, options))
                link_options += ["-Xclang", "-mlink-bitcode-file", "-Xclang", str(path)]
            return self._run(source, expressions, [*options, *link_options], "Code")

    def _bitcode(self, item: Source | bytes, position: int, options: Sequence[str]) -> bytes:
        if isinstance(item, Source):
            output = self._run(item, (), [*options, "-fgpu-rdc"], "Bitcode")
            if output.code is None:
                raise failure(item, output)
            item = output.code
        code = unbundle(item, self._arch)
        if not code.startswith(_BITCODE_MAGIC):
            raise CompileError(
                f"link[{position}] is not LLVM bitcode, which is all that HIP can link; "
                "pass its source, or build it with hipcc -fgpu-rdc --offload-device-only -c"
            )
        return code

    def _study(
        self, code: bytes, output: Output, sources: Sequence[Source], options: Sequence[str]
    ) -> Facts:
        """There is no listing to read, so the source's word is taken."""
        globals = self._read(code).globals
        declared = constants(code_with_headers(sources, options)) if globals else set()
        return Facts([symbol for symbol in globals if demangle(symbol) in declared], {}, {})

    def _destroy(self, program: Any) -> None:
        self._call("DestroyProgram", program.createRef())

    def _read(self, code: bytes) -> Image:
        return read_hip_image(code, self._arch)


@functools.cache
def _load_hiprtc() -> Any:
    try:
        hiprtc: Any = importlib.import_module("rocm.bindings.hiprtc")
        with sharing_runtime():
            hiprtc.hiprtcVersion()
    except ImportError as error:
        raise DeviceUnavailableError(f"HIP needs hip-python 10 or later: {INSTALL_HIP}") from error
    except RuntimeError as error:
        raise DeviceUnavailableError(f"cannot load hiprtc ({error}); {INSTALL_ROCM}") from error
    return hiprtc
