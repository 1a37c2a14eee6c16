"""Builds the native modules for this Python, offline, if the checkout lacks them."""

import os
import shutil
import subprocess
import sys
import sysconfig

from . import ROOT

_PATH = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])


class NoEngine(Exception):
    pass


def build_missing(folder):
    """Put the modules beside their sources, as an editable install does. Return whether it did."""
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    if all(path.with_suffix(suffix).exists() for path in ROOT.glob("streamsched/*/*.pyx")):
        return False
    options = ["-DCMAKE_BUILD_TYPE=Release", "-DSKBUILD_STATE=editable"]
    if shutil.which("ninja", path=_PATH):  # An image may have no make.
        options.append("-GNinja")
    _cmake("-S", ROOT, "-B", folder, f"-DPython_EXECUTABLE={sys.executable}", *options)
    _cmake("--build", folder, "--parallel", os.cpu_count())
    return True


def _cmake(*arguments):
    command, env = ["cmake", *map(str, arguments)], os.environ | {"PATH": _PATH}
    try:
        done = subprocess.run(command, capture_output=True, text=True, env=env)
    except FileNotFoundError:
        raise NoEngine("the engine is not built for this Python, and there is no cmake") from None
    if done.returncode:
        raise NoEngine(f"building the engine failed:\n{(done.stdout + done.stderr)[-3000:]}")
