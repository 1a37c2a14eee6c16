"""The `streamsched` command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import streamsched as ss
from streamsched._cli import main
from tests import standin
from tests.support import require_module

ROOT = Path(__file__).parent.parent
CHECKS = ("copies", "a kernel", "a cross-stream edge", "a graph")


def command(*words, module="streamsched", over=None, before=None, **environment):
    """Run the command in a process of its own, over a stand-in driver or with no GPU in sight."""
    launcher = ["-m", module]
    if before is not None:
        launcher = ["-c", f"{before}\nimport runpy\nrunpy.run_module({module!r}, None, '__main__')"]
    path = [str(ROOT / "tests/webgpu/hidden"), os.environ.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    if over is None:
        environment |= {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}
    else:
        standin.install(over)  # Skips the test if it cannot be built.
        launcher = ["-m", "tests.standin", over, *launcher]
    done = subprocess.run(
        [sys.executable, *launcher, *words],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def verdicts(output, device):
    section = output.partition(f"\n{device}: ")[2].partition("\n\n")[0]
    lines = [line.split(maxsplit=1) for line in section.splitlines()]
    return {words[1]: words[0] for words in lines if words and words[0] in ("ok", "FAILED")}


def test_the_version_is_the_packages():
    assert command("--version").stdout == f"streamsched {ss.__version__}\n"


@pytest.mark.parametrize("words", [[], ["benchmark"], ["devices", "--xml"]])
def test_a_wrong_command_line_gets_the_usage(words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(words)
    assert "usage: streamsched" in capsys.readouterr().err


def test_devices_lists_the_gpus_before_the_cpu():
    lines = command("devices", over="cuda").stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["cuda:0", "cuda:1", "cpu:0"]
    assert "sm_86, 4.0 GiB" in lines[0]


def test_devices_prints_every_field_as_json():
    (found,) = json.loads(command("devices", "--json").stdout)
    cpu = ss.Scheduler("cpu").current_device
    assert found.pop("device") == "cpu:0"
    assert found.pop("limits")["max_threads_per_block"] == 1024
    assert found.pop("clocks") is None
    names = "backend", "index", "name", "arch", "total_memory", "pci_bus_id", "driver_version"
    assert found == {name: getattr(cpu, name) for name in names}


@pytest.mark.parametrize("vendor", ["cuda", "hip"])
def test_doctor_checks_every_device(vendor):
    done = command("doctor", over=vendor)
    assert done.returncode == 0, done.stdout + done.stderr
    for device in (f"{vendor}:0", f"{vendor}:1", "cpu:0"):
        assert verdicts(done.stdout, device) == dict.fromkeys(CHECKS, "ok")


def test_doctor_names_the_missing_packages_and_passes_without_a_gpu():
    done = command("doctor", before="import sys; sys.modules.update(rocm=None)")
    assert done.returncode == 0
    assert "pip install 'streamsched[hip]'" in done.stdout
    assert "pip install 'streamsched[webgpu]'" in done.stdout


def test_doctor_fails_and_names_the_fix_without_nvrtc():
    done = command("doctor", before="import sys; sys.modules.update(cuda=None)")
    assert verdicts(done.stdout, "cpu:0") == dict.fromkeys(CHECKS, "FAILED") | {"copies": "ok"}
    assert "needs NVRTC" in done.stdout and "pip install 'streamsched[cuda]'" in done.stdout


def test_doctor_fails_and_names_the_fix_without_a_compiler(tmp_path):
    done = command("doctor", CXX=str(tmp_path / "c++"), STREAMSCHED_CACHE_DIR=str(tmp_path))
    assert done.returncode == 1
    assert verdicts(done.stdout, "cpu:0") == dict.fromkeys(CHECKS, "FAILED") | {"copies": "ok"}
    assert "streamsched[compiler]" in done.stdout


def test_doctor_fails_when_a_device_computes_nothing():
    standin.install("cuda")
    # An instant stand-in moves bytes, but runs no kernel.
    done = command("doctor", before="import tests.standin as s; s.load('cuda').reset('instant')")
    assert done.returncode == 1
    assert verdicts(done.stdout, "cuda:0") == dict.fromkeys(CHECKS, "FAILED") | {"copies": "ok"}
    assert "the result was wrong" in done.stdout


def test_doctor_says_how_to_reach_a_hip_runtime_that_does_not_load(tmp_path):
    require_module("rocm.bindings")
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libamdhip64.so").write_text("not a library")
    done = command("doctor", ROCM_PATH=str(tmp_path))
    assert done.returncode == 0
    assert f"export LD_LIBRARY_PATH={tmp_path / 'lib'}" in done.stdout


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--only", "launch,lunch"], 2, "no row named 'lunch'; choose from launch, replay"),
        (["--device", "gpu"], 2, "'gpu' is no device"),
        (["--device", "cuda:7"], 1, "streamsched bench: "),
    ],
)
def test_bench_refuses_bad_options_in_one_line(words, status, message):
    done = command("bench", *words)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
    assert done.stderr.count("\n") == 1
