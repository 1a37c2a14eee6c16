"""PyTorch's CUDA build over the stand-in. Its runtime must be loaded first, so in a new process."""

import json
import subprocess
import sys

import pytest

from tests import standin
from tests.benchmarks import ROWS
from tests.qualify import ROOT
from tests.support import require, require_module


@pytest.fixture(autouse=True)
def _installed():
    require(standin.pytorch.is_installed(), standin.pytorch.GET_IT)


def rehearse(*words):
    command = [sys.executable, "-m", "tests.standin", "cuda", "--mode=unkind", "-m", *words]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_it_computes_what_the_cpu_does_and_races_as_a_gpu_does():
    # The stand-in has imported anyio, which is a plugin, before pytest starts.
    options = "-q", "-p", "no:cacheprovider", "-Wignore::pytest.PytestAssertRewriteWarning"
    assert "skipped" not in rehearse("pytest", *options, "tests/standin/pytorch/checks.py")


@pytest.mark.parametrize(("stage", "least"), [("torch", 34), ("models", 95), ("programs", 4)])
def test_a_stage_of_the_qualification_passes(stage, least, tmp_path):
    rehearse("tests.qualify", "--out", tmp_path, "--stages", stage, "--deadline", "280")
    report = json.loads((tmp_path / "report.json").read_text())
    (found,) = (one["details"] for one in report["stages"] if one["name"] == stage)
    assert report["device"]["stand_in"]
    assert found["passed"] >= least, found


def test_the_benchmarks_rows_against_it_run_and_name_the_stand_in():
    require_module("cuda.core")
    names = [row.name for row in ROWS if row.name.endswith("-torch")]
    output = rehearse("tests.benchmarks", "--quick", "--json", "--only", ",".join(names))
    found = {row["name"]: (row["source"], row["skipped"]) for row in json.loads(output)["rows"]}
    assert found == dict.fromkeys(names, ("stand-in", None))
