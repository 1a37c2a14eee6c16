"""The benchmark. No check here rests on the wall clock; the simulator's time is virtual."""

import json
import re
import statistics

import anyio
import pytest

import streamsched as ss
from streamsched import _cli
from streamsched._bench.bench import Bench
from streamsched._bench.overlap import batch_size
from streamsched._bench.rows import Target
from streamsched.testing import CostModel, Simulator
from tests import opencl, standin
from tests.benchmarks import ROWS, main
from tests.cuts import cut_entry_point
from tests.support import require_module
from tests.test_cli import ROOT, command

NAMES = [row.name for row in ROWS]
STREAM_CHOICE = ["makespan-worst", "makespan-mean", "p99"]
DECISIONS = ["urgent", "mirror-cholesky", "mirror-overlap", "mirror-fits"]
#: The others are the same whatever the device, so each runs once, in a test of its own.
NOT_SIMULATED = [name for name in NAMES if name not in STREAM_CHOICE + DECISIONS]
NEED_CUDA_CORE = {
    "launch",
    "replay",
    "wake",
    "short-await",
    "pipeline-by-hand",
    "wake-busy",
    "request",
    *("launch-group", "launch-varied", "launch-slices", "copy", "fill", "replay-one"),
    *("request-64", "run-on-stream", "block", "block-long"),
}
NEED_A_GPU = [name for name in NAMES if name.endswith(("-torch", "-cupy"))]
NEED_TORCH = [
    "model",
    *[name for name in NAMES if name.startswith("batch-") and name not in NEED_A_GPU],
]
NEED_CUPY = [name for name in NAMES if name.endswith("-cupy")]
NEED_WEBGPU = [name for name in NAMES if name.startswith("webgpu")]


def bench(names, *words, **options):
    words = "--quick", "--json", "--only", ",".join(names), *words
    done = command(*words, module="tests.benchmarks", **options)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert [row["name"] for row in report["rows"]] == names
    return report, {row["name"]: row for row in report["rows"]}


def test_every_row_is_measured_over_the_stand_in_and_says_so():
    require_module("cuda.core")
    require_module("torch")
    require_module("triton")
    opencl.device()
    # For PyTorch's, see standin/test_pytorch.py.
    report, rows = bench([one for one in NOT_SIMULATED if not one.endswith("-torch")], over="cuda")
    assert (report["device"], report["stand_in"]) == ("cuda:0", True)
    assert report["host_cpu"]
    assert all("needs a real GPU" in rows.pop(name)["skipped"] for name in NEED_CUPY)
    assert all("--device webgpu" in rows.pop(name)["skipped"] for name in NEED_WEBGPU)
    on_the_cpu = "saxpy", "stencil", "grow-wraps", *NEED_TORCH
    for name, row in rows.items():
        assert row["skipped"] is None
        assert row["source"] == ("hardware" if name in on_the_cpu else "stand-in")
        assert (row["met"] is None) == (row["target"] is None)
        if row["against"] is not None:
            assert row["ratio"] == pytest.approx(row["ours"] / row["peer"])
    fills = rows["fill-dtypes"]
    assert set(fills["details"]) == {"float16", "bfloat16", "complex64", "float64", "int64"}
    assert fills["ours"] == max(fills["details"].values())


def test_on_the_cpu_rows_without_a_peer_are_skipped_with_the_reason():
    hidden = "import sys; sys.modules.update(pyopencl=None, torch=None, ml_dtypes=None)"
    report, rows = bench(NOT_SIMULATED, "--device", "cpu", before=hidden)
    assert (report["device"], report["stand_in"]) == ("cpu:0", False)
    assert all("needs a real GPU" in rows.pop(name)["skipped"] for name in NEED_A_GPU)
    assert all("--device webgpu" in rows.pop(name)["skipped"] for name in NEED_WEBGPU)
    assert all("stand-in" in rows.pop(f"{one}-2us")["skipped"] for one in ("launch", "request"))
    assert all("no driver" in rows.pop(f"launch-{one}")["skipped"] for one in ("triton", "tuned"))
    assert all("torch, is not installed" in rows.pop(name)["skipped"] for name in NEED_TORCH)
    assert "pip install pyopencl" in rows.pop("stencil")["skipped"]
    for name, row in rows.items():
        if name in NEED_CUDA_CORE:
            assert "cuda.core, does not run on cpu:0" in row["skipped"]
            assert row["met"] is row["ratio"] is None
        else:
            assert row["skipped"] is None
            assert row["ours"] is not None


def test_the_hip_stand_in_is_recognised_and_times_copies():
    report, rows = bench(["four-kernels", "pipeline"], over="hip")
    assert (report["device"], report["stand_in"]) == ("hip:0", True)
    # A busy host can only lengthen a copy. An untimed one would make the batch far larger.
    assert rows["pipeline"]["details"]["batch_bytes"] <= 1.01 * 12e9 * 2e-4


def test_a_batch_is_what_the_slower_direction_copies_in_the_time_of_a_stage():
    async def measure():
        sim = Simulator(cost=CostModel(upload_bandwidth=8e9, download_bandwidth=4e9))
        async with ss.Scheduler(sim) as sched:
            return await batch_size(Bench(sched.current_device, quick=False), sched)

    assert 4 * anyio.run(measure) == pytest.approx(4e9 * 2e-3, rel=0.01)


@pytest.mark.parametrize(
    ("role", "names"),
    [
        ("launch_kernel", "launch launch-group launch-varied launch-slices request pending slices"),
        ("launch_kernel", "memory short-await idle-cpu four-kernels unrelated-busy chain-busy"),
        ("launch_kernel", "threads prefetch prefetch-refill block wake pipeline request-64"),
        ("launch_kernel", "launch-uses launch-mirror grow-prefixes grow-whole"),
        ("graph_launch", "replay replay-one grow-temporaries"),
        ("graph_update", "replay-values"),
        ("copy", "copy urgent-copy copy-beside-mirror to-device-dict to-host-dict grow-one-task"),
        ("memset32", "fill fill-dtypes grow-mirrors grow-host-rows grow-spoiled"),
    ],
)
def test_a_row_whose_driver_call_is_removed_stops_the_benchmark(role, names, monkeypatch, capsys):
    require_module("cuda.core")
    control = standin.install("cuda")
    control.reset()
    cut_entry_point(monkeypatch, "cuda", role)
    try:
        for name in names.split():
            assert main(["--quick", "--device", "cuda", "--only", name]) == 1, name
            assert "computed a wrong result" in capsys.readouterr().err
    finally:
        control.reset()


def test_a_launch_that_ignores_uses_stops_the_benchmark(monkeypatch, capsys):
    launch = ss.Scheduler.launch
    monkeypatch.setattr(
        ss.Scheduler, "launch", lambda *args, uses=(), **rest: launch(*args, **rest)
    )
    assert main(["--quick", "--device", "cpu", "--only", "launch-uses"]) == 1
    assert "uses= computed a wrong result" in capsys.readouterr().err


def test_stream_choice_is_no_worse_than_the_usual_rule_and_has_a_far_shorter_tail(capsys):
    assert main(["--json", "--device", "cpu", "--only", ",".join(STREAM_CHOICE)]) == 0
    worst, mean, tail = json.loads(capsys.readouterr().out)["rows"]
    assert {worst["source"], mean["source"], tail["source"]} == {"simulator"}
    assert worst["met"] is tail["met"] is True
    cases = worst["details"]
    assert cases.pop("worst single draw") >= worst["ratio"] == pytest.approx(max(cases.values()))
    assert len(cases) == 24
    assert mean["ratio"] == pytest.approx(statistics.geometric_mean(cases.values()))
    deep = [cases[name] for name in cases if not name.startswith(("independent", "reduction tree"))]
    assert max(deep) <= 1.1
    assert statistics.geometric_mean(deep) <= 1


def test_priorities_temporaries_and_mirrors_meet_their_targets(capsys):
    names = ",".join([*DECISIONS, "temporaries"])
    assert main(["--quick", "--json", "--device", "cpu", "--only", names]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [row for row in rows if not row["met"]] == []
    assert [row["name"] for row in rows if row["source"] == "simulator"] == DECISIONS


def test_the_table_is_markdown_with_a_line_for_each_chosen_row(capsys):
    assert _cli.main(["bench", "--quick", "--device", "cpu", "--only", "wake, temporaries"]) == 0
    output = capsys.readouterr().out
    lines = [line for line in output.splitlines() if line.startswith("|")]
    head, _, wake, peak = [re.split(r" *\| *", line)[1:-1] for line in lines]
    assert head == ["Row", "Ours", "Peer", "Ratio", "Target", "Result", "Source"]
    assert wake == ["wake", "", "", "", "at most 1x", "skipped", "hardware"]
    assert re.fullmatch(r"\d+ KiB", peak[1])
    assert "Skipped: the peer, cuda.core" in output


@pytest.mark.parametrize(
    ("relation", "verdicts"),
    [
        ("at most", [True, True, False]),
        ("under", [True, False, False]),
        ("at least", [False, True, True]),
    ],
)
def test_a_target_is_met_on_the_right_side_of_its_bound(relation, verdicts):
    assert [Target(relation, 2).is_met(value) for value in (1, 2, 3)] == verdicts


def test_the_docs_give_the_method_of_every_row():
    page = (ROOT / "docs/performance.md").read_text(encoding="utf-8")
    assert [name for name in NAMES if f"`{name}`" not in page] == []
