"""A user's type checker sees real types."""

from pathlib import Path

from tests.support import require_module

USER = """
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

import streamsched as ss
from streamsched.interop import with_torch

def count(*_: object) -> int: return 1

async def main(sched: ss.Scheduler, host: NDArray[np.int32], batches: list[tuple[str]]) -> None:
    task = sched.run_on_host(count)
    assert_type(task, ss.Task[int])
    assert_type(await task, int)
    assert_type(task.result(), int)
    assert_type(ss.block(task), int)
    assert_type(await sched.run_on_stream(with_torch(count)), int)
    assert_type(sched.to_device(host), ss.Array)
    assert_type(sched.to_device({"x": host}), dict[str, ss.Array])
    assert_type(await sched.to_host(sched.zeros(1, "int8")), NDArray[Any])
    assert_type(await sched.to_host(sched.to_device({"x": host})), dict[str, NDArray[Any]])
    assert_type(next(ss.prefetch([host])), ss.Array)
    assert_type(next(ss.prefetch(batches)), tuple[str])
    async for ended in ss.as_completed([task]):
        assert_type(ended, ss.Task[int])
    wrong: str = await task
"""


def test_results_keep_their_types(tmp_path, monkeypatch):
    require_module("mypy")
    from mypy import api

    (tmp_path / "user.py").write_text(USER)
    monkeypatch.chdir(Path(__file__).parents[1])
    monkeypatch.setenv("MYPYPATH", ".")
    report = api.run([str(tmp_path / "user.py")])[0]
    errors = [line for line in report.splitlines() if ": error:" in line]
    assert len(errors) == 1, report
    assert 'expression has type "int", variable has type "str"' in errors[0]
