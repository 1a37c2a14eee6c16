"""NVRTC, and nvJitLink for programs of several parts."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Sequence
from typing import Any

from ..._errors import CompileError, DeviceUnavailableError
from ..compiler import Compiler, Output, failure
from ..image import Image
from ..prelude import HEADERS, PRELUDE
from ..source import Source
from .images import read_cuda_image

INSTALL_CUDA = "pip install 'streamsched[cuda]' (or 'streamsched[cuda12]' for a CUDA 12 driver)"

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

    def _target(self) -> str:
        """Choose a cubin if NVRTC can make one, since a driver refuses PTX newer than itself."""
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
        target = chosen[-1] if chosen else self._target()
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
        parts = [(source.name, main.code)]
        for position, item in enumerate(linked):
            if isinstance(item, bytes):
                parts.append((f"link[{position}]", read_cuda_image(item).data))
            elif (output := self._run(item, (), options, product)).code is None:
                raise failure(item, output)
            else:
                parts.append((item.name, output.code))
        code = _link(parts, target if product == "CUBIN" else self._arch)
        return main._replace(code=code, listing=b"")

    def _listing(self, program: Any) -> bytes:
        return self._fetch("PTX", program).rstrip(b"\0")

    def _file_name(self, source: Source) -> str:
        # NVRTC looks for headers beside this name first, and else in the working directory.
        return super()._file_name(source) if source.folder is None else source.name

    def _read(self, code: bytes) -> Image:
        if not code:
            raise CompileError("NVRTC made no code; leave out options such as -dlto")
        return read_cuda_image(code)


@functools.cache
def _load_nvrtc() -> tuple[Any, list[str], str]:
    """Return the bindings, the toolkit's header folders, and what tells installations apart."""
    try:
        from cuda import pathfinder
        from cuda.bindings import nvrtc

        version = nvrtc.nvrtcVersion()[1:]
        library = pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
    except (ImportError, RuntimeError) as error:
        raise DeviceUnavailableError(f"compiling for CUDA needs NVRTC: {INSTALL_CUDA}") from error
    found = (pathfinder.find_nvidia_header_directory(name) for name in ("cudart", "cccl"))
    folders = [folder for folder in found if folder]
    # <mma.h> needs crt/, which CUDA 12's wheels keep apart. Another toolkit's is the last resort.
    if not any(os.path.isdir(os.path.join(folder, "crt")) for folder in folders):
        folders += filter(None, [pathfinder.find_nvidia_header_directory("nvcc")])
    # A patch release has the same version number.
    stamps = [(path, os.stat(path).st_mtime_ns) for path in (library, *folders) if path]
    return nvrtc, folders, f"{version} {stamps}"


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
