"""The cluster example, on real worker processes."""

import asyncio
import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import require_module

from .images import Image, assert_edges, picture
from .support import load, run

distributed = require_module("distributed")
edges = load("edges", "tqdm")
cluster = load("cluster")


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "images"
    folder.mkdir()
    for number in range(40):
        Image.fromarray(picture(seed=number)).save(folder / f"{number:02}.png")
    return folder


def assert_every_result(out):
    for number in range(40):
        assert_edges(out / f"{number:02}.png", picture(seed=number) / 255)


def has_open(wanted):
    for descriptor in os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(int(descriptor)), wanted):
                return True
    return False


def test_every_result_arrives_although_a_worker_is_killed(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMSCHED_DEVICE", "cpu:0,cpu:1")
    jobs = edges.plan(folder, tmp_path / "out")
    # One image is a pipe at first, which holds its worker in the middle of a task.
    held, real = jobs[20].source, tmp_path / "real.png"
    held.rename(real)
    os.mkfifo(held)

    with (
        ThreadPoolExecutor() as threads,
        cluster.local_cluster(2) as local,
        distributed.Client(local) as client,
    ):
        pids = client.run(os.getpid)
        complaints = threads.submit(cluster.spread, client, jobs)
        with held.open("wb") as pipe:
            pipe.write(bytes(1 << 20))  # More than a pipe holds, so the worker is now reading.
            pipe.flush()
            readers = client.run(has_open, held.stat())
            (victim,) = [pids[address] for address in readers if readers[address]]
            real.replace(held)
            os.kill(victim, signal.SIGKILL)
        assert complaints.result(120) == []
        assert_every_result(tmp_path / "out")

        client.wait_for_workers(2)
        assert victim not in client.run(os.getpid).values()
        run("cluster", folder, "--out", tmp_path / "again", "--address", local.scheduler_address)
        assert_every_result(tmp_path / "again")


def test_the_command_starts_workers_and_names_a_damaged_image(folder, tmp_path):
    (folder / "damaged.png").touch()
    result = run("cluster", folder, "--out", tmp_path / "out", status=1)
    assert "40 of 41 images" in result.stdout
    assert "damaged.png" in result.stderr
    assert_every_result(tmp_path / "out")


def beat_while_closing(dask_worker):
    close = dask_worker.rpc.close

    async def close_midway():
        # More than the pool has idle connections, so that some are still connecting.
        beats = [dask_worker.heartbeat() for _ in range(8)]
        dask_worker.last_beats = asyncio.gather(*beats, return_exceptions=True)
        await asyncio.sleep(0)
        await close()

    dask_worker.rpc.close = close_midway


def test_a_heartbeat_cut_short_by_the_close_prints_no_traceback(capfd):
    with cluster.local_cluster(1) as local, distributed.Client(local) as client:
        client.run(beat_while_closing)
        client.run(cluster.ignore_lost_heartbeats)
    assert "Traceback" not in capfd.readouterr().err
