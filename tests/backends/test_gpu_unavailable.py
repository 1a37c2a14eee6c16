"""Machines that lack a package, a driver or a GPU. Each case needs a process of its own."""

import shutil

import pytest

from tests import standin
from tests.support import require_module

from .gpu_support import rocm_folder, run_python


def listing_error(vendor, before="", **environment):
    code = f"""
        import sys
        {before}
        from streamsched._backends.{vendor} import {vendor.title()}Platform
        from streamsched._errors import DeviceUnavailableError
        try:
            {vendor.title()}Platform().devices()
        except DeviceUnavailableError as error:
            print(error)
    """
    return run_python(code, **environment)


def test_importing_loads_no_vendor_package():
    code = """
        import sys
        from streamsched._backends import cuda, hip
        cuda.CudaPlatform(), hip.HipPlatform()
        print(sorted({"cuda", "hip", "rocm", "pynvml", "msgpack"} & set(sys.modules)))
    """
    assert run_python(code) == "[]\n"


@pytest.mark.parametrize(
    ("vendor", "package"), [("cuda", "cuda"), ("hip", "rocm"), ("hip", "msgpack")]
)
def test_a_missing_package_names_the_extra(vendor, package):
    assert f"streamsched[{vendor}]" in listing_error(vendor, f"sys.modules[{package!r}] = None")


def test_cuda_with_no_driver_or_no_gpu_names_nvidia_smi():
    require_module("cuda.bindings")
    assert "nvidia-smi" in listing_error("cuda", CUDA_VISIBLE_DEVICES="")


def test_a_cuda_driver_older_than_the_bindings_is_called_too_old():
    standin.install("cuda")
    before = "from tests import standin; standin.load('cuda').set(driver_version=11080)"
    assert "supports CUDA 11.8, which is too old" in listing_error("cuda", before)


def test_hip_with_no_runtime_says_to_install_rocm(tmp_path):
    require_module("rocm.bindings")
    # hip-python takes this in place of any runtime that the system has.
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libamdhip64.so").touch()
    assert "install ROCm" in listing_error("hip", ROCM_PATH=str(tmp_path))


def test_the_real_hip_runtime_with_no_gpu_says_so():
    rocm = rocm_folder()
    # conda-forge's runtime needs its own libstdc++, and NumPy would load the system's first.
    found = {"ROCM_PATH": rocm, "LD_LIBRARY_PATH": f"{rocm}/lib"}
    message = listing_error("hip", HIP_VISIBLE_DEVICES="-1", **found)
    assert "sees no GPU" in message


@pytest.mark.parametrize("loaded", [False, True], ids=["installed", "loaded"])
def test_hip_shares_the_runtime_that_pytorch_carries(tmp_path, loaded):
    """The stand-in plays that runtime. The one in ROCM_PATH could not even be opened."""
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libamdhip64.so").touch()
    runtime = tmp_path / "a site" / "torch" / "lib" / "libamdhip64.so.7"
    runtime.parent.mkdir(parents=True)
    (runtime.parent.parent / "__init__.py").write_text("raise SystemExit('torch was imported')")
    shutil.copy(standin.install("hip").path, runtime)
    load = f"ctypes.CDLL({str(runtime)!r})"
    install = f"sys.path.insert(0, {str(runtime.parents[2])!r})"
    code = f"""
        import ctypes, sys
        {load if loaded else install}
        from streamsched._backends.hip import HipPlatform
        print(HipPlatform().devices()[0].name)
    """
    assert run_python(code, ROCM_PATH=str(tmp_path)) == "HIP stand-in\n"
