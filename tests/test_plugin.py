"""The pytest plugin, in a user's project."""

import subprocess
import sys
import textwrap

import pytest

HEAD = """
import threading, pytest, streamsched as ss
pytestmark = pytest.mark.anyio
ss.Scheduler.__init__.__kwdefaults__["close_timeout"] = 0.2
"""


@pytest.fixture
def run(tmp_path, pytestconfig):
    filters = "\n".join(pytestconfig.getini("filterwarnings"))

    def run(source, *options):
        (tmp_path / "test_user.py").write_text(HEAD + textwrap.dedent(source))
        command = [sys.executable, "-m", "pytest", "-p", "streamsched._pytest_plugin", *options]
        command += ["-o", f"filterwarnings={filters}"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run


def test_it_prints_the_seed_of_a_failing_test_and_takes_a_device(run):
    source = """
    async def test_it(sched):
        assert str(sched.current_device) == "cpu:1"
    """
    assert "--streamsched-seed=41" in run(source, "--streamsched-seed=41").stdout
    assert run(source, "--streamsched-device=cpu:1").returncode == 0


def test_a_test_cut_short_ends_though_its_work_never_does_and_loses_no_failure(run):
    source = """
    async def stall(sched):
        failed = sched.run_on_host(lambda: 1 / 0, name="divide")
        while not failed.done():
            await sched.run_on_host(int)
        sched.run_on_host(threading.Event().wait)

    @pytest.fixture
    async def broken(sched):
        await stall(sched)
        raise KeyError

    async def test_fails(sched):
        await stall(sched)
        raise KeyError

    async def test_skips(sched):
        await stall(sched)
        pytest.skip()

    async def test_never_starts(broken):
        pass

    async def test_passes_with_a_failure_unseen(sched):
        sched.run_on_host(lambda: {}["unseen"])
    """
    output = run(source).stdout
    assert "2 failed, 2 passed, 2 skipped, 4 errors" in output  # Each runs on asyncio and on trio.
    assert "divide failed, unseen" in output
    assert "KeyError: 'unseen'" in output


def test_it_checks_kernels_unless_told_not_to(run):
    source = """
    async def test_it(sched):
        kernel = await sched.compile("__global__ void k(int* x) { *x += 1; }", "k")
        await sched.launch(kernel, sched.zeros(1, "int32"), grid=1, block=2)
    """
    assert "a race" in run(source).stdout
    assert run(source, "--streamsched-no-check").returncode == 0
