"""`streamsched bench`. Only the simulator's figures are asserted, since their time is virtual."""

import json
import re
import statistics

import pytest

from streamsched._bench.rows import ROWS, Target
from streamsched._cli import main
from tests import opencl, standin
from tests.cuts import cut_entry_point
from tests.support import require_module
from tests.test_cli import ROOT, command

NAMES = [row.name for row in ROWS]
STREAM_CHOICE = ["makespan-worst", "makespan-mean", "p99"]
DECISIONS = ["urgent", "mirror-cholesky", "mirror-overlap", "mirror-fits"]
SIMULATED = STREAM_CHOICE + DECISIONS
NEED_CUDA_CORE = {
    "launch",
    "replay",
    "wake",
    "short-await",
    "pipeline-by-hand",
    "wake-busy",
    "request",
    *("launch-group", "launch-varied", "launch-slices", "copy", "fill", "replay-one"),
    *("request-64", "request-2us", "run-on-stream", "block", "block-long"),
}
NEED_A_GPU = [name for name in NAMES if name.endswith(("-torch", "-cupy"))]
NEED_CUPY = [name for name in NAMES if name.endswith("-cupy")]
NEED_WEBGPU = [name for name in NAMES if name.startswith("webgpu")]


def bench(*words, **options):
    done = command("bench", "--quick", "--json", *words, **options)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    return report, {row["name"]: row for row in report["rows"]}


def test_every_row_is_measured_over_the_stand_in_and_says_so():
    require_module("cuda.core")
    require_module("torch")
    require_module("triton")
    opencl.device()
    names = [name for name in NAMES if not name.endswith("-torch")]  # See standin/test_pytorch.py.
    report, rows = bench("--only", ",".join(names), over="cuda")
    assert (report["device"], report["stand_in"]) == ("cuda:0", True)
    assert report["host_cpu"]
    assert list(rows) == names
    assert all("needs a real GPU" in rows.pop(name)["skipped"] for name in NEED_CUPY)
    assert all("--device webgpu" in rows.pop(name)["skipped"] for name in NEED_WEBGPU)
    sources = dict.fromkeys(SIMULATED, "simulator")
    sources |= dict.fromkeys(["saxpy", "stencil", "model"], "hardware")
    for name, row in rows.items():
        assert row["skipped"] is None
        assert row["source"] == sources.get(name, "stand-in")
        assert (row["met"] is None) == (row["target"] is None)
        if row["against"] is not None:
            assert row["ratio"] == pytest.approx(row["ours"] / row["peer"])


def test_on_the_cpu_rows_without_a_peer_are_skipped_with_the_reason():
    hidden = "import sys; sys.modules['pyopencl'] = sys.modules['torch'] = None"
    report, rows = bench("--device", "cpu", before=hidden)
    assert (report["device"], report["stand_in"]) == ("cpu:0", False)
    assert list(rows) == NAMES
    assert all("needs a real GPU" in rows.pop(name)["skipped"] for name in NEED_A_GPU)
    assert all("--device webgpu" in rows.pop(name)["skipped"] for name in NEED_WEBGPU)
    assert "stand-in" in rows.pop("launch-2us")["skipped"]
    assert all("interpreted" in rows.pop(f"launch-{one}")["skipped"] for one in ("triton", "tuned"))
    assert "torch, is not installed" in rows.pop("model")["skipped"]
    assert "pip install pyopencl" in rows.pop("stencil")["skipped"]
    for name, row in rows.items():
        if name in NEED_CUDA_CORE:
            assert "cuda.core, does not run on cpu:0" in row["skipped"]
            assert row["met"] is row["ratio"] is None
        else:
            assert row["skipped"] is None
            assert row["ours"] is not None


def test_the_hip_stand_in_is_recognised_and_times_kernels():
    report, rows = bench("--only", "four-kernels,pipeline", over="hip")
    assert (report["device"], report["stand_in"]) == ("hip:0", True)
    assert rows["pipeline"]["details"]["batch_bytes"] == pytest.approx(12e9 * 2e-3, rel=0.5)


@pytest.mark.parametrize(
    ("role", "names"),
    [
        ("launch_kernel", "launch launch-group launch-varied launch-slices request pending slices"),
        ("launch_kernel", "memory short-await idle-cpu four-kernels unrelated-busy chain-busy"),
        ("launch_kernel", "threads prefetch prefetch-refill block"),
        ("graph_launch", "replay replay-one"),
        ("graph_update", "replay-values"),
        ("copy", "copy urgent-copy"),
        ("memset32", "fill"),
    ],
)
def test_a_row_whose_driver_call_is_removed_stops_the_benchmark(role, names, monkeypatch, capsys):
    require_module("cuda.core")
    control = standin.install("cuda")
    control.reset()
    monkeypatch.setattr("streamsched._bench.bench._calibrate", nanoseconds)
    cut_entry_point(monkeypatch, "cuda", role)
    try:
        for name in names.split():
            assert main(["bench", "--quick", "--device", "cuda", "--only", name]) == 1, name
            assert "computed a wrong result" in capsys.readouterr().err
    finally:
        control.reset()


async def nanoseconds(*_):
    return 1e9


def test_stream_choice_is_no_worse_than_the_usual_rule_and_has_a_far_shorter_tail(capsys):
    assert main(["bench", "--json", "--device", "cpu", "--only", ",".join(STREAM_CHOICE)]) == 0
    worst, mean, tail = json.loads(capsys.readouterr().out)["rows"]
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
    assert main(["bench", "--quick", "--json", "--device", "cpu", "--only", names]) == 0
    assert [row for row in json.loads(capsys.readouterr().out)["rows"] if not row["met"]] == []


def test_the_table_is_markdown_with_a_line_for_each_chosen_row(capsys):
    assert main(["bench", "--quick", "--device", "cpu", "--only", "wake, memory"]) == 0
    output = capsys.readouterr().out
    lines = [line for line in output.splitlines() if line.startswith("|")]
    head, _, wake, memory = [re.split(r" *\| *", line)[1:-1] for line in lines]
    assert head == ["Row", "Ours", "Peer", "Ratio", "Target", "Result", "Source"]
    assert wake == ["wake", "", "", "", "at most 1x", "skipped", "hardware"]
    assert re.fullmatch(r"\d+ bytes", memory[1])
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
