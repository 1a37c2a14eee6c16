"""NVRTC, and nvJitLink for programs of several parts."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..._errors import CompileError, DeviceUnavailableError
from ..._ptx import Effects, read_module
from ..compiler import Compiled, Compiler, Facts, Output, failure
from ..image import Image
from ..prelude import HEADERS, PRELUDE
from ..program import Program
from ..source import Source
from .images import is_binary, ptx_text, read_cuda_image

INSTALL_CUDA = "pip install 'streamsched[cuda]' (or 'streamsched[cuda12]' for a CUDA 12 driver)"

#: The newest architecture whose instructions the CPU device has.
_HOST_ARCH = 89

_NO_NVRTC = (
    "compiling CUDA C++ needs NVRTC, which is made for Linux and Windows only. There, reinstall "
    "streamsched with its dependencies; elsewhere, pass load_module the output of `nvcc -ptx`"
)
_ARCH_OPTION = re.compile(r"(?:-arch|--gpu-architecture)[= ](\w+)")


class Nvrtc(Compiler):
    """`Nvrtc("sm_90").compile(program)` needs no driver."""

    _prefix = "nvrtc"
    # libcu++ spells some of the prelude's macros another way, which is not worth a warning.
    _prelude = "#pragma nv_diag_suppress 47\n" + PRELUDE
    _headers = HEADERS | {"hip/hip_fp16.h": "#include <cuda_fp16.h>\n"}

    def __init__(self, arch: str) -> None:
        self._api, self._folders, installation = _load_nvrtc()
        self._arch = arch
        self._identity = f"nvrtc {installation} {arch}"

    def _target(self, chosen: str | None) -> str:
        """Choose a cubin if NVRTC can make one, since a driver refuses PTX newer than itself."""
        if chosen is not None:
            return chosen
        match = re.fullmatch(r"sm_(\d+)[af]?", self._arch)
        known = self._call("GetSupportedArchs")
        version = "NVRTC {}.{}".format(*self._call("Version"))
        if match is None:
            raise CompileError(f"{self._arch!r} is not a CUDA architecture, such as 'sm_90'")
        wanted = int(match[1])
        if wanted in known:
            return self._arch
        if wanted < min(known):
            raise CompileError(
                f"{version} cannot compile for a GPU as old as {self._arch}; "
                "pip install 'streamsched[cuda12]' in place of the cuda extra"
            )
        # The GPU is newer than NVRTC, so its driver is too, and can finish the job.
        return f"compute_{max(arch for arch in known if arch < wanted)}"

    def _build(
        self,
        source: Source,
        expressions: Sequence[str],
        options: Sequence[str],
        linked: Sequence[Source | bytes],
    ) -> Output:
        chosen = [match[1] for option in options if (match := _ARCH_OPTION.fullmatch(option))]
        target = self._target(chosen[-1] if chosen else None)
        options = [
            *(option for option in options if not _ARCH_OPTION.fullmatch(option)),
            *(f"-I{folder}" for folder in self._folders),
            f"-arch={target}",
        ]
        product = "PTX" if target.startswith("compute_") else "CUBIN"
        if not linked:
            return self._run(source, expressions, options, product)
        options.append("-rdc=true")
        main = self._run(source, expressions, options, product)
        if main.code is None:
            return main
        parts, listings = [(source.name, main.code)], [main.listing]
        for position, item in enumerate(linked):
            if isinstance(item, bytes):
                parts.append((f"link[{position}]", self._read(item).data))
            elif (output := self._run(item, (), options, product)).code is None:
                raise failure(item, output)
            else:
                parts.append((item.name, output.code))
                listings.append(output.listing)
        code = self._link(parts, target if product == "CUBIN" else self._arch)
        return main._replace(
            code=code, listing=b"\n".join(listings), whole=len(listings) == len(parts)
        )

    def _link(self, parts: Sequence[tuple[str, bytes]], arch: str) -> bytes:
        return _link(parts, arch)

    def _study(
        self, code: bytes, output: Output, sources: Sequence[Source], options: Sequence[str]
    ) -> Facts:
        globals, module = set(self._read(code).globals), read_module(ptx_text(output.listing))
        effects = Effects(module)
        reach, written = {}, {}
        for kernel in module.functions.keys() & output.lowered_names[::2]:
            direct, indirect = effects.written_parameters(kernel)
            written[kernel] = sorted(direct), sorted(indirect)
            # A linker renames what is private to a part.
            if (seen := effects.reach(kernel)) is not None:
                reach[kernel] = sorted(globals & seen | globals - module.variables.keys())
        known = globals & module.variables.keys() if output.whole else set()
        return Facts(sorted(known and known - effects.written_globals()), reach, written)

    def _listing(self, program: Any) -> bytes:
        return self._fetch("PTX", program).rstrip(b"\0")

    def _file_name(self, source: Source) -> str:
        # NVRTC looks for headers beside this name first, and else in the working directory.
        return super()._file_name(source) if source.folder is None else source.name

    def _read(self, code: bytes) -> Image:
        if not code:
            raise CompileError("NVRTC made no code; leave out options such as -dlto")
        return read_cuda_image(code)


class NvrtcForHost(Nvrtc):
    """Makes the PTX that the CPU device runs, with its source lines."""

    _prelude = "#define __STREAMSCHED_CPU__ 1\n" + Nvrtc._prelude

    def __init__(self) -> None:
        try:
            super().__init__(f"compute_{_HOST_ARCH}")
        except DeviceUnavailableError as error:
            raise CompileError(_NO_NVRTC) from error

    def compile(self, program: Program) -> Compiled:
        return super().compile(replace(program, options=(*program.options, "-lineinfo")))

    def _target(self, chosen: str | None) -> str:
        wanted = re.fullmatch(r"(?:sm|compute)_(\d+)[af]?", chosen or self._arch)
        if wanted is None:
            raise CompileError(f"{chosen!r} is not a CUDA architecture, such as 'sm_80'")
        known = [arch for arch in self._call("GetSupportedArchs") if arch <= _HOST_ARCH]
        return (
            f"compute_{min((arch for arch in known if arch >= int(wanted[1])), default=_HOST_ARCH)}"
        )

    def _read(self, code: bytes) -> Image:
        if is_binary(code):
            raise CompileError("the CPU device cannot run machine code; link its source or its PTX")
        return super()._read(code)

    def _link(self, parts: Sequence[tuple[str, bytes]], arch: str) -> bytes:
        return b"\n".join(code.rstrip(b"\0") for _, code in parts)


@functools.cache
def _load_nvrtc() -> tuple[Any, list[str], str]:
    """Return the bindings, the toolkit's header folders, and what tells installations apart."""
    try:
        from cuda import bindings, pathfinder
        from cuda.bindings import nvrtc

        if is_old := bindings.__version__.startswith("12."):
            _prefer_cuda_12()
        version = nvrtc.nvrtcVersion()[1:]
        library = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
    except (ImportError, RuntimeError) as error:
        raise DeviceUnavailableError(f"compiling for CUDA needs NVRTC: {INSTALL_CUDA}") from error

    def headers(name: str, wheel: str) -> list[str]:
        own = _in_cuda_12(f"{wheel}/include") if is_old and version[0] == 12 else []
        return own or list(filter(None, [pathfinder.find_nvidia_header_directory(name)]))

    folders = [*headers("cudart", "cuda_runtime"), *headers("cccl", "cuda_cccl")]
    # <mma.h> needs crt/, which CUDA 12's wheels keep apart. Another toolkit's is the last resort.
    if not any(os.path.isdir(os.path.join(folder, "crt")) for folder in folders):
        folders += headers("cudart", "cuda_nvcc")
    # A patch release has the same version number.
    stamps = [(path, os.stat(path).st_mtime_ns) for path in (library, *folders) if path]
    return nvrtc, folders, f"{version} {stamps}"


def _prefer_cuda_12() -> None:
    """CUDA 13's NVRTC would be found first, and a CUDA 12 driver refuses its code."""
    with contextlib.suppress(OSError):
        ctypes.CDLL([*_in_cuda_12("cuda_nvrtc/lib/libnvrtc.so.12"), "libnvrtc.so.12"][0])


def _in_cuda_12(part: str) -> list[str]:
    """Return where NVIDIA's wheels have this, if they do."""
    paths = (os.path.join(folder, "nvidia", part) for folder in sys.path)
    return list(filter(os.path.exists, paths))[:1]


def _link(parts: Sequence[tuple[str, bytes]], arch: str) -> bytes:
    # The driver has a linker too, but it refuses code from a toolkit newer than itself.
    try:
        from cuda.bindings import nvjitlink

        nvjitlink.version()
    except (ImportError, RuntimeError) as error:
        raise DeviceUnavailableError(f"link= needs nvJitLink: {INSTALL_CUDA}") from error
    try:
        linker = nvjitlink.create(1, [f"-arch={arch}"])
    except nvjitlink.nvJitLinkError as error:
        raise CompileError(f"nvJitLink cannot link for {arch} ({error}); update it") from error
    try:
        for name, code in parts:
            nvjitlink.add_data(linker, nvjitlink.InputType.ANY, code, len(code), ascii(name)[1:-1])
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        return bytes(cubin)
    except nvjitlink.nvJitLinkError as error:
        log = bytearray(nvjitlink.get_error_log_size(linker) + 1)
        nvjitlink.get_error_log(linker, log)
        text = log.decode(errors="replace").strip("\0\n ")
        raise CompileError(f"the program did not link:\n{text or error}") from error
    finally:
        nvjitlink.destroy(linker)
