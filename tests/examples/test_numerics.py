"""The examples that NumPy can check."""

import numpy as np
import pytest
from scipy import linalg

import streamsched as ss
from streamsched.testing import CostModel, Simulator

from .support import ON_DEVICES, load, run

pytestmark = ON_DEVICES
cholesky, halo, out_of_core = load("cholesky"), load("halo"), load("out_of_core")


def test_the_quickstart_prints_twice_the_range():
    assert run("quickstart").stdout == f"{2 * np.arange(1 << 20, dtype='float32')}\n"


@pytest.mark.parametrize("devices", [1, 2])
async def test_cholesky_of_four_times_the_memory_matches_scipy(rig, devices):
    limit = 8 * 192**2 // 4
    async with ss.Scheduler(rig.devices[:devices], memory_limit=limit) as sched:
        for n in (1, 150, 192):
            root = np.random.default_rng(n).standard_normal((n, n))
            matrix = root @ root.T + np.eye(n)
            factor = await cholesky.cholesky(sched, matrix)
            np.testing.assert_allclose(factor, linalg.cholesky(matrix, lower=True), atol=1e-10)
        for device in sched.devices:
            with sched.on(device):
                assert limit // 2 < sched.memory_statistics().peak <= limit
        with pytest.raises(ValueError, match="not positive definite"):
            await cholesky.cholesky(sched, -matrix[:40, :40])


def test_the_cholesky_command_reports_a_small_difference():
    assert (
        float(run("cholesky", "--size", 70, "--devices", "cpu:0", "cpu:1").stdout.split()[-1])
        < 1e-10
    )


def diffused(plate, steps):
    plate = np.float64(plate)
    for _ in range(steps):
        around = plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
        plate[1:-1, 1:-1] += 0.2 * (around - 4 * plate[1:-1, 1:-1])
    return plate


@pytest.mark.parametrize("peers", [True, False], ids=["peer", "staged"])
async def test_the_halo_exchange_matches_numpy(rig, peers):
    if len(rig.devices) < 2:
        pytest.skip("needs two devices")
    if not peers:
        rig.deny_peer_access()
    async with ss.Scheduler(rig.devices[:2]) as sched:
        for shape, steps in (((4, 4), 3), ((5, 3), 0), ((21, 150), 15)):
            plate = np.random.default_rng(0).random(shape, "float32")
            result = await halo.diffuse(sched, plate, steps)
            np.testing.assert_allclose(result, diffused(plate, steps), atol=1e-5)


async def test_the_halo_exchange_hides_behind_the_interior():
    # On the virtual clock, the 98 inner rows of a half take 0.98 s, and one halo takes 0.4 s.
    cost = CostModel(download_bandwidth=160, kernel_duration=lambda _, grid, *__: grid[0] / 100)
    async with ss.Scheduler(Simulator(devices=2, cost=cost), trace=True) as sched:
        await halo.diffuse(sched, np.zeros((200, 16), "float32"), 10)
    steps = [span for span in sched.trace.spans if span.name.startswith(("heat", "halo"))]
    assert max(span.end for span in steps) - steps[0].start < 10.1


def test_the_halo_command_reports_the_mean_heat():
    plate = np.zeros((16, 16))
    plate[:, 0] = 100
    words = run("halo", "--size", 16, "--steps", 5, "--devices", "cpu:0", "cpu:1").stdout.split()
    assert float(words[2]) == pytest.approx(diffused(plate, 5).mean(), abs=1e-3)


def compressed(data):
    data = np.float64(data)
    return np.sign(data) * np.log1p(abs(data))


async def test_a_file_far_larger_than_the_device_is_converted(rig, tmp_path):
    data = np.random.default_rng(0).standard_normal((1001, 1000), "float32")
    np.save(tmp_path / "in.npy", data)
    async with ss.Scheduler(rig.devices[0], memory_limit=1 << 20) as sched:
        await out_of_core.compress_file(sched, tmp_path / "in.npy", tmp_path / "out.npy", 1 << 15)
        assert sched.memory_statistics().peak <= 1 << 20
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), compressed(data), rtol=1e-6)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (np.arange(-30.0, 30).reshape(3, 4, 5).T, "float64"),
        (np.arange(-30, 30, dtype=">i2"), "float32"),
        (np.int64([2**62, -1]), "float64"),
        (np.float32(-3), "float32"),
        (np.empty((0, 3)), "float64"),
    ],
    ids=["fortran", "big-endian", "int64", "scalar", "empty"],
)
async def test_any_layout_of_real_numbers_is_converted(tmp_path, data, dtype):
    np.save(tmp_path / "in.npy", data)
    async with ss.Scheduler("cpu") as sched:
        await out_of_core.compress_file(sched, tmp_path / "in.npy", tmp_path / "out.npy", 7)
    expected = np.asarray(compressed(data), dtype)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), expected, rtol=1e-6, strict=True)


def test_the_out_of_core_command_refuses_what_it_cannot_convert(tmp_path):
    source, target = tmp_path / "in.npy", tmp_path / "out.npy"
    np.save(source, np.ones(3, "complex64"))
    assert "not real numbers" in run("out_of_core", source, target, status=2).stderr
    np.save(source, np.ones(3))
    assert "would overwrite" in run("out_of_core", source, source, status=2).stderr
    run("out_of_core", source, target)
    np.testing.assert_allclose(np.load(target), np.log(2))
