"""The command line, the benchmark's rows and the example, on WebGPU."""

import json
import sys

import numpy as np
import pytest

import streamsched as ss
from streamsched._backends import discovery
from streamsched._backends.webgpu import WebgpuPlatform
from streamsched._backends.webgpu.backend import WebgpuBackend
from streamsched._cli import main
from tests.examples.support import load
from tests.test_cli import CHECKS, verdicts
from tests.webgpu import MARKS

pytestmark = MARKS

ROWS = ["webgpu-burst", "webgpu-loops", "webgpu-await"]


def test_devices_and_doctor_know_it(device, monkeypatch, capsys):
    monkeypatch.setattr(discovery, "BACKENDS", ("cpu", "webgpu"))
    assert main(["devices", "--json"]) == 0
    listed = {one["device"]: one for one in json.loads(capsys.readouterr().out)}
    assert listed[str(device)]["name"] == device.name
    assert [listed[name]["limits"]["independent_streams"] for name in ("cpu:0", str(device))] == [
        True,
        False,
    ]
    monkeypatch.setattr(discovery, "BACKENDS", ("webgpu",))
    assert main(["doctor"]) == 0
    assert verdicts(capsys.readouterr().out, str(device)) == dict.fromkeys(CHECKS, "ok")


def test_what_is_missing_is_named(device, monkeypatch):
    monkeypatch.setattr("wgpu.gpu.enumerate_adapters_sync", list)
    with pytest.raises(ss.DeviceUnavailableError, match="Vulkan driver"):
        WebgpuPlatform().devices()
    monkeypatch.setattr("wgpu.__version__", "0.19.3")
    with pytest.raises(ss.DeviceUnavailableError, match=r"0\.19\.3.*streamsched\[webgpu\]"):
        WebgpuPlatform().devices()


def test_its_rows_are_measured_and_check_their_results(device, monkeypatch, capsys):
    words = ["bench", "--quick", "--json", "--device", str(device), "--only"]
    assert main([*words, ",".join(["launch", *ROWS])]) == 0
    cuda, *rows = json.loads(capsys.readouterr().out)["rows"]
    assert "takes WGSL" in cuda["skipped"]
    source = "software" if "software" in device.arch else "hardware"
    assert [(row["source"], row["ratio"] > 0) for row in rows] == [(source, True)] * 3
    monkeypatch.setattr(WebgpuBackend, "launch", lambda *_: None)
    assert main([*words, ROWS[0]]) == 1
    assert "computed a wrong result" in capsys.readouterr().err


async def test_the_photographs_edges_are_the_cpu_devices(device, tmp_path, monkeypatch, capsys):
    edges, found = load("edges", "tqdm", "skimage"), {}
    # Writing the PNGs would take most of the time.
    monkeypatch.setattr(edges.Image.Image, "save", lambda image, path: found.update({path: image}))
    for name in ("cpu", str(device)):
        monkeypatch.setattr(sys, "argv", ["edges", "--device", name, "--out", f"{tmp_path}/{name}"])
        assert await edges.main() == 0
        assert f"on {name}" in capsys.readouterr().out
    jobs = edges.plan(None, tmp_path / "cpu")
    assert len(jobs) >= 10
    for _, target in jobs:
        ours = np.array(found[tmp_path / str(device) / target.name], int)
        np.testing.assert_allclose(ours, found[target], atol=1, rtol=0, err_msg=target.name)
