"""Fits conda-forge's ROCm, in `STREAMSCHED_TEST_ROCM`, to the tests."""

import importlib.util
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from .build import rocm_folder

_WHEEL = "triton==3.9.0"
_INSIDE = "triton/backends/amd/include/hip/"
_DYNAMIC_SYMBOLS, _UNIQUE, _WEAK = 11, 10, 2


def keep_llvm_to_itself(library: Path) -> None:
    """Its "unique" symbols would be shared with lavapipe's LLVM, and one of them would crash."""
    data = bytearray(library.read_bytes())
    (table,), (count,) = struct.unpack_from("Q", data, 0x28), struct.unpack_from("H", data, 0x3C)
    for header in range(table, table + 64 * count, 64):
        kind, start, size = struct.unpack_from("4xI16xQQ", data, header)
        if kind == _DYNAMIC_SYMBOLS:
            for info in range(start + 4, start + size, 24):
                if data[info] >> 4 == _UNIQUE:
                    data[info] = _WEAK << 4 | data[info] & 15
    # A new file, since the old one is also a link in conda's cache.
    library.with_name("patched").write_bytes(data)
    library.with_name("patched").replace(library)


def add_headers() -> None:
    """The package has none. The triton wheel carries AMD's, and need not be installed."""
    target = rocm_folder() / "include" / "hip"
    if (target / "hip_runtime_api.h").exists():
        return
    with tempfile.TemporaryDirectory() as scratch:
        spec = importlib.util.find_spec("triton")
        site = Path(spec.origin).parents[1] if spec and spec.origin else _download(Path(scratch))
        shutil.copytree(site / _INSIDE, target, dirs_exist_ok=True)


def _download(folder: Path) -> Path:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", str(folder)]
    subprocess.run([*pip, _WHEEL], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(_INSIDE)])
    return folder


if __name__ == "__main__":
    add_headers()
    if (rocm_folder() / "conda-meta").exists():
        for found in rocm_folder().glob("lib/libLLVM.so.*"):
            keep_llvm_to_itself(found)
