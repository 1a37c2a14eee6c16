"""`streamsched bench`. Only the simulator's figures are asserted, since their time is virtual."""

import json
import re

import pytest

from streamsched._bench.rows import ROWS, Target
from streamsched._cli import main
from tests import standin
from tests.support import require_module
from tests.test_cli import ROOT, command

NAMES = [row.name for row in ROWS]
SIMULATED = ["makespan-worst", "makespan-mean", "p99"]
NEED_CUDA_CORE = {
    "launch",
    "replay",
    "wake",
    "short-await",
    "pipeline-by-hand",
    "wake-busy",
    "request",
}
NEED_A_GPU = [name for name in NAMES if name.endswith(("-torch", "-cupy"))]


def bench(*words, **options):
    done = command("bench", "--quick", "--json", *words, **options)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    return report, {row["name"]: row for row in report["rows"]}


def test_every_row_is_measured_over_the_stand_in_and_says_so():
    require_module("cuda.core")
    require_module("pyopencl")
    report, rows = bench(over="cuda")
    assert (report["device"], report["stand_in"]) == ("cuda:0", True)
    assert report["host_cpu"]
    assert list(rows) == NAMES
    assert all("needs a real GPU" in rows.pop(name)["skipped"] for name in NEED_A_GPU)
    sources = dict.fromkeys(SIMULATED, "simulator") | {"saxpy": "hardware", "stencil": "hardware"}
    for name, row in rows.items():
        assert row["skipped"] is None
        assert row["source"] == sources.get(name, "stand-in")
        assert (row["met"] is None) == (row["target"] is None)
        if row["against"] is not None:
            assert row["ratio"] == pytest.approx(row["ours"] / row["peer"])


def test_on_the_cpu_rows_without_a_peer_are_skipped_with_the_reason():
    hidden = "import sys; sys.modules['pyopencl'] = None"
    report, rows = bench("--device", "cpu", before=hidden)
    assert (report["device"], report["stand_in"]) == ("cpu:0", False)
    assert list(rows) == NAMES
    assert all("needs a real GPU" in rows.pop(name)["skipped"] for name in NEED_A_GPU)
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


def test_a_wrong_result_stops_the_benchmark():
    standin.install("cuda")
    idle = (
        "import tests.standin, streamsched._bench.standin as ours\n"
        "tests.standin.load('cuda')\n"
        "ours.StandIn.execute = lambda self, really: None"
    )
    done = command("bench", "--quick", "--only", "launch", before=idle)
    assert done.returncode == 1
    assert "computed a wrong result" in done.stderr


def test_stream_choice_meets_its_targets_on_the_simulator(capsys):
    assert main(["bench", "--json", "--device", "cpu", "--only", ",".join(SIMULATED)]) == 0
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [row["met"] for row in rows] == [True] * 3, rows
    cases = rows[0]["details"]
    assert cases.pop("worst single draw") >= rows[0]["ratio"] == pytest.approx(max(cases.values()))
    assert len(cases) == 16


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
