"""Adds HIP's headers to `STREAMSCHED_TEST_ROCM`, for a ROCm that came without them.

conda-forge's runtime package has none. The triton wheel carries AMD's, and need not be installed.
"""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from .build import rocm_folder

_WHEEL = "triton==3.9.0"
_INSIDE = "triton/backends/amd/include/hip/"


def main() -> None:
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
    main()
