"""What differs on Windows, as far as this machine can play it."""

import pytest

from tests.backends.gpu_support import run_python

#: Takes away what Windows lacks, once the other packages have had their look.
AS_ON_WINDOWS = """
import asyncio, ctypes, mmap, os, anyio, numpy, platformdirs, pytest
if {library!r}:
    ctypes.CDLL({library!r})
    from cuda.bindings import driver
    driver.cuInit(0)
for module, prefixes in [(os, ("RTLD_", "uname", "sysconf", "sched_")), (mmap, ("PROT_", "MAP_"))]:
    for name in dir(module):
        if name.startswith(prefixes):
            delattr(module, name)
load = ctypes.CDLL
ctypes.CDLL = lambda name, *args: load(name + "", *args)
import sys; sys.modules["psutil"] = None  # It knows that this is Linux.
import streamsched as ss, streamsched.testing
print([str(device) for device in ss.devices()])
for open_one in (lambda: ss.Scheduler("cpu"), streamsched.testing.Simulator, ss.Scheduler):
    try:
        print(open_one())
    except ss.DeviceUnavailableError as error:
        print("WSL" in str(error))
"""


@pytest.mark.on("cuda")
def test_on_windows_the_gpus_are_listed_and_the_cpu_device_names_wsl(rig):
    lines = run_python(AS_ON_WINDOWS.format(library=str(rig.driver.path))).splitlines()
    assert lines == ["['cuda:0', 'cuda:1']", "True", "True", "<Scheduler on cuda:0>"]
