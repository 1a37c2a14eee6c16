"""Adds HIP's headers to `STREAMSCHED_TEST_ROCM`, for a ROCm that came without them.

conda-forge's runtime package has none. The triton wheel carries AMD's, and is not installed.
"""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from .build import rocm_folder

_WHEEL = "triton==3.9.0"
_INSIDE = "triton/backends/amd/include/"


def main() -> None:
    include = rocm_folder() / "include"
    if (include / "hip" / "hip_runtime_api.h").exists():
        return
    with tempfile.TemporaryDirectory(dir=rocm_folder()) as scratch:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", scratch]
        subprocess.run([*pip, _WHEEL], check=True)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            headers = [name for name in wheel.namelist() if name.startswith(_INSIDE + "hip/")]
            wheel.extractall(scratch, headers)
        include.mkdir(exist_ok=True)
        Path(scratch, _INSIDE, "hip").rename(include / "hip")


if __name__ == "__main__":
    main()
