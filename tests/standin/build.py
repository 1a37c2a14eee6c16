"""Builds a stand-in against the vendor's headers, once for each version of its source."""

from __future__ import annotations

import fcntl
import hashlib
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import platformdirs

from streamsched._backends import cpu

HERE = Path(__file__).parent
_ABI = Path(cpu.__file__).with_name("abi.h")
SONAMES = {"cuda": "libcuda.so.1", "hip": "libamdhip64.so"}
_HEADERS = {"cuda": "cuda.h", "hip": "hip/hip_runtime_api.h"}
_ERROR = re.compile(r"^\s*(CUDA_SUCCESS|CUDA_ERROR_\w+|hipSuccess|hipError\w+)\s*=\s*\d", re.M)
_FLAGS = (
    "-std=gnu11", "-D_GNU_SOURCE", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-pthread",
    "-fvisibility=hidden", "-Wl,-Bsymbolic", "-Wl,-z,nodelete",
)  # fmt: skip
_RUNTIME = "libcudart.so.13"
_STUBS = """#define WEAK __attribute__((weak, visibility("default")))
int standin_missing(const char* name);
"""
GET_ROCM = (
    "ROCm's compiler was not found; run `micromamba create -p DIR -c conda-forge "
    "hip-runtime-amd=6.3.3`, set STREAMSCHED_TEST_ROCM=DIR, and run "
    "`python -m tests.standin.prepare_rocm`"
)


class Missing(Exception):
    """Something that a stand-in needs is not installed."""


def cache_folder() -> Path:
    chosen = os.environ.get("STREAMSCHED_STANDIN_CACHE")
    folder = Path(chosen) if chosen else platformdirs.user_cache_path("streamsched-standin")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def rocm_folder() -> Path:
    chosen = os.environ.get("STREAMSCHED_TEST_ROCM")
    if not chosen or not (Path(chosen) / "lib" / "libhiprtc.so").exists():
        raise Missing(GET_ROCM)
    return Path(chosen)


def _package_folders(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    return [Path(folder) for folder in (spec and spec.submodule_search_locations) or ()]


def include_folder(vendor: str) -> Path:
    if vendor == "cuda":
        found = [path for root in _package_folders("nvidia") for path in root.glob("*/include")]
        fix = "install nvidia-cuda-runtime"
    else:
        found = [rocm_folder() / "include"]
        found += [root / "backends" / "amd" / "include" for root in _package_folders("triton")]
        fix = "run `python -m tests.standin.prepare_rocm`"
    for folder in found:
        if (folder / _HEADERS[vendor]).exists():
            return folder
    raise Missing(f"{_HEADERS[vendor]} was not found; {fix}")


def _compiler() -> list[str]:
    compiler = shlex.split(os.environ.get("CC", "cc"))
    if not shutil.which(compiler[0]):
        raise Missing("there is no C compiler; install one or set CC")
    return compiler


def compile_command(vendor: str, folder: Path) -> list[str]:
    """Write the generated header into `folder`, and return the command that builds there."""
    include = include_folder(vendor)
    errors = _ERROR.findall((include / _HEADERS[vendor]).read_text(errors="replace"))
    (folder / "errors.inc").write_text("".join(f"ERROR({name})\n" for name in errors))
    soname = SONAMES[vendor]
    sources = [str(path) for path in _sources(vendor) if path.suffix == ".c"]
    paths = ["-isystem", str(include), f"-I{folder}", f"-I{_ABI.parent}", f"-o{folder / soname}"]
    return [*_compiler(), *_FLAGS, f"-Wl,-soname,{soname}", *paths, *sources, "-ldl"]


def _sources(vendor: str) -> list[Path]:
    return sorted([*(HERE / "core").glob("*.[ch]"), *(HERE / vendor).glob("*.[ch]")])


def build(vendor: str) -> Path:
    """Return the library, which lies in the `lib` of a folder of its own."""
    inputs = include_folder(vendor) / _HEADERS[vendor], _ABI, *_sources(vendor)
    return _build_once(vendor, SONAMES[vendor], inputs, partial(compile_command, vendor))


def build_runtime() -> Path:
    """Return the CUDA runtime that PyTorch gets, which needs the CUDA stand-in."""
    driver, include, source = build("cuda"), include_folder("cuda"), HERE / "pytorch" / "runtime.c"
    real = include.with_name("lib") / _RUNTIME

    def command(folder: Path) -> list[str]:
        # PyTorch's libraries are linked against every symbol of NVIDIA's, at its version.
        names = re.findall(r" T ((?:__)?cuda\w+)", _output("nm", "-D", real))
        stub = 'WEAK int {0}(void) {{ return standin_missing("{0}"); }}\n'
        (folder / "missing.c").write_text(_STUBS + "".join(map(stub.format, names)))
        (folder / "versions").write_text(f"{_RUNTIME} {{ global: *; }};")
        link = f"-Wl,-soname,{_RUNTIME},--version-script={folder / 'versions'}"
        paths = "-isystem", include, f"-o{folder / _RUNTIME}", source, folder / "missing.c", driver
        return [*_compiler(), *_FLAGS, link, *map(str, paths)]

    return _build_once("runtime", _RUNTIME, (driver, real, source), command)


def _output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _build_once(
    name: str, soname: str, inputs: Iterable[Path], command: Callable[[Path], list[str]]
) -> Path:
    digest = hashlib.sha256(repr(_FLAGS).encode())
    for path in inputs:
        digest.update(path.read_bytes())
    library = cache_folder() / f"{name}-{digest.hexdigest()[:16]}" / "lib" / soname
    if library.exists():
        return library
    library.parent.mkdir(parents=True, exist_ok=True)
    with open(library.parent.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # parallel workers wait for the first
        if not library.exists():
            with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
                subprocess.run(command(Path(scratch)), check=True)
                os.replace(Path(scratch, library.name), library)
    return library
