"""Clocks, through the real NVML bindings, over a library that can only be read."""

import shutil
import subprocess

from tests.support import require, require_module

from .gpu_support import run_python

NVML = """
#include <string.h>
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char* id, const void** device) {
    *device = "a handle";
    return strcmp(id, "0000:41:00.0") ? 6 : 0;
}
int nvmlDeviceGetClockInfo(void* device, int kind, unsigned* mhz) { *mhz = 100 + kind; return 0; }
int nvmlDeviceGetMaxClockInfo(void* device, int kind, unsigned* mhz) {
    *mhz = 200 + kind;
    return 0;
}
"""


def clocks(pci_bus_id, before="", **environment):
    code = f"""
        import sys
        {before}
        from streamsched._backends.cuda import CudaPlatform
        from streamsched._backends.device import Device, Limits
        device = Device("cuda", 0, "G", "sm_80", 1, {pci_bus_id!r}, None, Limits(), CudaPlatform())
        print(device.clocks())
    """
    return run_python(code, **environment).strip()


def test_clocks_are_read_by_pci_id(tmp_path):
    require_module("pynvml")
    require(shutil.which("cc"), "there is no cc on the PATH; install a C compiler")
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libnvidia-ml.so.1"]
    subprocess.run(command, input=NVML, text=True, check=True)
    found = clocks("0000:41:00.0", LD_LIBRARY_PATH=str(tmp_path))
    assert found == "Clocks(sm=101, max_sm=201, memory=102, max_memory=202)"
    assert clocks("0000:42:00.0", LD_LIBRARY_PATH=str(tmp_path)) == "None"


def test_without_nvml_there_are_no_clocks():
    assert clocks("0000:41:00.0", "sys.modules['pynvml'] = None") == "None"
    assert clocks("no such bus") == "None"
