"""The small packages that a stock GPU image lacks: gathered online, installed offline."""

import importlib.metadata
import subprocess
import sys

#: With what they depend on, apart from NumPy and pytest, which the image has.
NEEDED = (
    "platformdirs", "pytest-timeout", "ml-dtypes", "tqdm", "msgpack",
    "trio", "attrs", "idna", "outcome", "sniffio", "sortedcontainers",
)  # fmt: skip
_PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet")


class NoWheels(Exception):
    pass


def prepare(folder, python, machine):
    """Download them all for another machine, and return their size."""
    tags = [f"--platform=manylinux{glibc}_{machine}" for glibc in ("_2_28", "_2_27", "2014")]
    target = ["--only-binary=:all:", "--implementation=cp", f"--python-version={python}", *tags]
    _pip("download", "--no-deps", *target, "--dest", folder, *NEEDED)
    return sum(path.stat().st_size for path in folder.glob("*.whl"))


def install_missing(folder, site):
    """Install into `site` only those that this Python lacks, and return their names."""
    missing = [name for name in NEEDED if not any(importlib.metadata.distributions(name=name))]
    if not missing:
        return []
    if not any(folder.glob("*.whl")):
        raise NoWheels(
            f"this Python lacks {', '.join(missing)}, and {folder} has no wheels; on a connected "
            "machine run `python -m tests.qualify --prepare`, and bring that folder along"
        )
    _pip("install", "--no-index", "--no-deps", "--find-links", folder, "--target", site, *missing)
    return missing


def _pip(*arguments):
    done = subprocess.run([*_PIP, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise NoWheels(f"pip {arguments[0]} failed:\n{done.stderr.strip()}")
