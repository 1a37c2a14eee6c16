"""Stand-in CUDA and HIP drivers, over which the real bindings, compilers and back ends run.

    control = tests.standin.install("cuda")       # or "hip"; both fit in one process
    control.reset("unkind", seed=3)               # before each test
    ...
    control.check()                               # after it: fails if a driver rule was broken
    assert control.live() == {}

    python -m tests.standin cuda [--mode timed] [--set bandwidth=6e9] FILE | -m MODULE | -c CODE

Install one before anything loads the real driver. It is built on first use into the user's cache
folder, or `STREAMSCHED_STANDIN_CACHE`. HIP needs `STREAMSCHED_TEST_ROCM`, a ROCm folder with
hiprtc and HIP's headers (`python -m tests.standin.prepare_rocm` adds them).

Under that command PyTorch's CUDA build runs too: see `pytorch`.

Each has two devices. Kernels run as twins: their source, built by the CPU back end's compiler,
or for a Triton kernel run by the interpreter.
An image has twins if some process compiled it after `install` or `watch_compilers`. A test run
that may compile before it installs calls the latter first, or its compile cache would hold images
of unknown source. Device memory is ordinary memory, so a stray host access to it goes unnoticed.

Modes
    async       A thread for each stream.
    unkind      The same, with seeded delays that let later work overtake, and graph nodes in a
                seeded order.
    instant     Everything ends inside its call.
    timed       Work ends at a computed time, at no cost in CPU. There is one copy engine for each
                direction, and any number of kernels overlap. A full queue blocks, but is no breach.

Settings, for `set(key=value)` and `reset`
    memory_size       Bytes on each device (4 GiB).
    peer_access       Whether the devices can reach each other (1).
    mig               CUDA: whether the devices are instances of one GPU, at one PCI address (0).
    arch              86 for sm_86, or 0x90a for gfx90a. From 0x1000, wavefronts are 32 wide.
    driver_version    That of the header. Newer PTX is refused.
    queue_limit       Commands on one stream before the next call blocks (1000).
    hardware_queues   If not 0, new streams share this many queues, and block each other (0).
    kernel_slots      If not 0, the async modes run so many kernels at once, by priority (0).
    hidden_waits      Whether frees, pinned allocations and module loading wait for the device (1).
                      Frees and loads then stall other threads' work as well, except beside PyTorch.
    patience          Seconds before such a wait gives up and records a breach (30).
    move_bytes        Instant and timed: whether copies and fills are carried out (1).
    run_kernels       Instant and timed: whether kernels are (0).
    bandwidth         Timed: bytes a second for each copy engine (12e9); 30 times that on a device.
    kernel_seconds    Timed: the duration of a kernel (0). See also `time_kernel`.
    call_seconds      Timed: how long a call spins, unless it only reads or binds (5e-6).
    command_seconds   Instant: how long a launch, a copy or a fill spins (0).
    record_seconds    Instant: how long recording an event spins (0).

The control (see `Control`)
    reset, set, get                   Settings.
    time_kernel, skip                 Timed: one kernel's duration; move the clock forward.
    hold, release, held, drain        Hold one stream, `LEGACY`, or all.
    fault, fail_call, failed_call     A sticky fault, or one failed call.
    breaches, take_breaches, check    Broken rules, each as "kind: call: detail".
    counts, calls, clear_counts       Calls by name, optionally of one thread.
    live, touched, queued             Handles not given back, devices used, and unfinished work.
    current_device, last_error        The calling thread's state.

A program that cannot import this package, such as a benchmark, can use the C function

    int standin_set(const char* key, double value);      // 0 on success

of the loaded `libcuda.so.1` or `libamdhip64.so`; a real driver has no such symbol. The keys are
the settings above, "mode" (0 to 3, in the order above), "kernel_seconds:NAME", and
"kernel_argument:NAME", whose value is the index of an integer argument that holds nanoseconds.
"""

from __future__ import annotations

import ctypes
import importlib.util
import os
import sys
import threading

from . import pytorch, sources
from .build import SONAMES, Missing, build, cache_folder, rocm_folder
from .control import MODES, Control
from .loader import Loader

__all__ = [
    "Control", "Missing", "cache_folder", "install", "load", "python", "rehearsed",
    "watch_compilers",
]  # fmt: skip

_BINDINGS = {"cuda": ("cuda.bindings",), "hip": ("rocm.bindings", "msgpack")}
_installed: dict[str, Control] = {}
_lock = threading.Lock()  # guards `_installed`
#: Set by `python -m tests.standin`, whose program takes the stand-in for hardware.
_rehearsed: Control | None = None


def rehearsed() -> Control | None:
    """Return the stand-in that this whole process runs over, if there is one."""
    return _rehearsed


def rehearse(vendor: str) -> Control:
    global _rehearsed
    _rehearsed = load(vendor)
    if vendor == "cuda":
        pytorch.watch_import()
    return _rehearsed


def python() -> list[str]:
    """Return the command for another interpreter that sees the same devices as this one."""
    if _rehearsed is None:
        return [sys.executable]
    mode, seed = MODES[int(_rehearsed.get("mode"))], int(_rehearsed.get("seed"))
    return [sys.executable, "-m", __name__, _rehearsed.vendor, f"--mode={mode}", f"--seed={seed}"]


def install(vendor: str) -> Control:
    """Load a stand-in, once. If a dependency is missing, skip the test, or in CI fail it."""
    try:
        return load(vendor)
    except Missing as error:
        from tests.support import require

        require(False, str(error))
        raise


def load(vendor: str) -> Control:
    """Like `install`, but raises `Missing`."""
    with _lock:
        if vendor not in _installed:
            _installed[vendor] = _load(vendor)
        return _installed[vendor]


def watch_compilers(vendor: str | None = None) -> None:
    """Start to note the source of each image, once. It loads no driver and no compiler."""
    sources.watch_triton()
    if vendor != "hip" and _has_module("cuda.bindings"):
        sources.watch_cuda()
    if vendor != "cuda" and _has_module("rocm.bindings"):
        sources.watch_hip()


def _has_module(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:
        return False


def _load(vendor: str) -> Control:
    for name in _BINDINGS[vendor]:
        if not _has_module(name):
            raise Missing(f"the module {name} is not installed")
    path = build(vendor)
    library = ctypes.CDLL(str(path))
    # The bindings ask for the driver by this name, and get whichever was loaded first.
    if not hasattr(ctypes.CDLL(SONAMES[vendor]), "standin_set"):
        raise Missing(f"this process has already loaded the real {SONAMES[vendor]}")
    control = Control(vendor, path, library)
    Loader(control, library).attach()
    if vendor == "hip":
        _point_hip_python_at(control)
    elif _has_module("cuda.core"):
        sources.watch_cuda_core()
    watch_compilers(vendor)
    return control


def _point_hip_python_at(control: Control) -> None:
    """hip-python looks under `ROCM_PATH` at its first call of each library, and never again."""
    from rocm.bindings import hip, hiprtc

    previous = os.environ.get("ROCM_PATH")
    try:
        os.environ["ROCM_PATH"] = str(rocm_folder())
        hiprtc.hiprtcVersion()
        os.environ["ROCM_PATH"] = str(control.path.parent.parent)
        hip.hipInit(0)
    finally:
        del os.environ["ROCM_PATH"]
        if previous is not None:
            os.environ["ROCM_PATH"] = previous
    if not control.counts():
        raise Missing("this process has already loaded the real HIP runtime")
    control.clear_counts()
