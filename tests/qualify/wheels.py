"""The small packages that a stock GPU image lacks: gathered online, installed offline."""

import ctypes.util
import importlib.metadata
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from . import ROOT

NEEDED = (
    "platformdirs", "pytest-timeout", "ml-dtypes", "tqdm", "msgpack", "trio", "fastapi", "uvicorn",
    "wgpu",
)  # fmt: skip
#: Debian's Vulkan loader, and the dispatch libraries that NVIDIA's Vulkan driver loads.
_VULKAN = ("libvulkan1", "libegl1", "libglvnd0", "libopengl0", "libgl1", "libglx0", "libgles2")
_DEBIAN_MACHINES = {"x86_64": "amd64", "aarch64": "arm64"}
_PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet")


class NoWheels(Exception):
    pass


def prepare(folder, python, machine):
    """Download them all for another machine, with what they depend on."""
    for old in *folder.glob("*.whl"), *folder.glob("*.deb"):  # Two versions would not install.
        old.unlink()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    tags = [f"--platform=manylinux{glibc}_{machine}" for glibc in ("_2_28", "_2_27", "2014")]
    target = ["--only-binary=:all:", "--implementation=cp", f"--python-version={python}", *tags]
    pinned = project["optional-dependencies"]["webgpu"]
    _run(*_PIP, "download", *target, "--dest", folder, *NEEDED, *pinned)
    for large in folder.glob("numpy-*.whl"):  # Every image has it.
        large.unlink()
    if shutil.which("apt-get"):
        _download_vulkan(folder, _DEBIAN_MACHINES.get(machine, machine))
    else:
        print("With no apt-get here, WebGPU will need that machine's own Vulkan loader.")


def _download_vulkan(folder, machine):
    # With lists of its own, it needs no root and leaves this machine's as they were.
    with tempfile.TemporaryDirectory() as lists:
        Path(lists, "partial").mkdir()
        settings = {"APT::Architecture": machine, "APT::Architectures": machine}
        settings |= {"Dir::State::Lists": lists, "Dir::Cache": lists}
        apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
        _run(*apt, "update")
        _run(*apt, "download", *_VULKAN, cwd=folder)


def install_missing(folder, scratch):
    """Put what this machine lacks in `scratch`, under `site` and `system`, and return its names."""
    offered = {path.name.partition("-")[0]: path for path in sorted(folder.glob("*.whl"))}
    missing = {name: path for name, path in offered.items() if not _is_installed(name)}
    absent = [
        name for name in NEEDED if not _is_installed(name) and name.replace("-", "_") not in missing
    ]
    if absent:
        raise NoWheels(
            f"this Python lacks {', '.join(absent)}, and so does {folder}; on a connected "
            "machine run `python -m tests.qualify --prepare`, and bring that folder along"
        )
    if missing:
        options = "--no-index", "--no-deps", "--target", scratch / "site"
        _run(*_PIP, "install", *options, *missing.values())
    if shutil.which("dpkg") and not ctypes.util.find_library("vulkan"):
        for package in sorted(folder.glob("*.deb")):
            _run("dpkg", "--extract", package, scratch / "system")
            missing[package.name.partition("_")[0]] = package
    return list(missing)


def _is_installed(name):
    return any(importlib.metadata.distributions(name=name))


def _run(*command, cwd=None):
    words = list(map(str, command))
    done = subprocess.run(words, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise NoWheels(f"`{' '.join(words)}` failed:\n{done.stderr.strip()}")
