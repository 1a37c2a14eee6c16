"""`python -m tests.qualify`, rehearsed over the CUDA stand-in with faults planted in it."""

import json
import os
import re
import subprocess
import sys

import psutil
import pytest

from tests import standin
from tests.qualify import ROOT, wheels
from tests.qualify.report import Report
from tests.qualify.stages import STAGES

#: A pytest plugin, so it strikes inside a stage's own process.
PLANTED = """
import subprocess, sys, time
from pathlib import Path
import pytest
from tests.cuts import cut_entry_point

def hang():
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    Path(__file__).with_name("child").write_text(str(child.pid))
    time.sleep(600)

def pytest_runtest_call(item):
    if item.path.name == "basics.py":
        hang()

def pytest_collection_modifyitems(items):
    if items[0].path.name == "races.py":
        del items[1:]
        for role in ("memset8", "memset16", "memset32"):
            cut_entry_point(pytest.MonkeyPatch(), "cuda", role)
"""


def qualify(out, *words, over=None, **environment):
    rehearsal = ["-m", "tests.standin", over] if over else []
    command = [sys.executable, *rehearsal, "-m", "tests.qualify", "--out", out, *words]
    env = os.environ | environment
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    report = json.loads((out / "report.json").read_text()) if out.exists() else None
    return done, report


def statuses(report):
    return {one["name"]: one["status"] for one in report["stages"] if one["status"] != "not run"}


def test_a_hang_and_a_wrong_result_are_reported_and_each_costs_one_stage(tmp_path):
    standin.install("cuda")
    (tmp_path / "planted.py").write_text(PLANTED)
    out, plant = tmp_path / "out", {"PYTEST_PLUGINS": "planted", "PYTHONPATH": str(tmp_path)}
    stages = "--stages", "basics,races,cupy", "--deadline", "25"
    done, report = qualify(out, *stages, over="cuda", **plant)
    assert done.returncode == 1, done.stdout + done.stderr
    assert statuses(report) == {"basics": "timed out", "races": "failed", "cupy": "skipped"}
    assert report["device"]["stand_in"]
    assert report["versions"]["cuda-bindings"]
    page = (out / "report.md").read_text()
    assert page.startswith("# REHEARSAL over a stand-in driver, not a GPU")
    assert "It was stopped in tests/qualify/checks/basics.py::test_the_doctor" in page
    assert "wrong bytes" in page
    assert "in hang" in (out / "report.log").read_text()
    assert sorted(path.name for path in out.iterdir()) == ["report.json", "report.log", "report.md"]
    assert re.search(r"^  FAILED .*races.py::.*wrong bytes", done.stdout, re.M), done.stdout
    assert "It was stopped in tests/qualify/checks/basics.py" in done.stdout
    child = int((tmp_path / "child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE

    done, report = qualify(out, "--stages", "bare", over="cuda")
    assert (statuses(report)["bare"], statuses(report)["races"]) == ("passed", "failed")
    assert done.returncode == 1


def test_with_no_gpu_it_fails_and_runs_nothing_elsewhere(tmp_path):
    done, report = qualify(tmp_path / "out", "--device", "cuda:0", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 1
    assert "cuda" in done.stderr.lower()
    assert (report["verdict"], statuses(report)) == ("failed", {})


def test_it_says_what_it_had_no_time_for(tmp_path):
    done, report = qualify(tmp_path / "out", "--device", "cpu", "--budget", "4")
    assert set(statuses(report).values()) == {"no time"}
    assert (done.returncode, report["verdict"]) == (1, "nothing ran")
    page = (tmp_path / "out" / "report.md").read_text()
    assert "--stages basics,facts,instructions,torch,models," in page


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--stages", "races,pytorch"], "no stage named 'pytorch'"),
        (["--budget", "nan"], "--budget"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, words, cause):
    done, report = qualify(tmp_path / "out", *words)
    assert (done.returncode, report) == (2, None)
    assert cause in done.stderr


def test_a_missing_package_with_no_wheels_names_prepare(tmp_path, monkeypatch):
    monkeypatch.setattr(wheels, "NEEDED", ("pytest", "not-installed-here"))
    with pytest.raises(wheels.NoWheels, match=r"lacks not-installed-here, .*--prepare"):
        wheels.install_missing(tmp_path, tmp_path)


def test_another_devices_results_are_not_kept_and_its_name_stays_text(tmp_path):
    def report(name):
        return Report(tmp_path, {"device": {"device": "x", "name": name}, "versions": {}}, STAGES)

    report("<b>|").note(STAGES[0], "passed")
    assert r"| name | \<b>\| |" in (tmp_path / "report.md").read_text()
    assert (report("<b>|").verdict, report("another").verdict) == ("passed so far", "nothing ran")
