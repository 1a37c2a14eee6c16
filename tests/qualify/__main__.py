"""Qualify a device: run the checks that matter most on it, within a budget, and write a report."""

import argparse
import json
import math
import signal
import sys
import tempfile
import time
from pathlib import Path

from . import ROOT, engine, running, wheels
from .report import Report
from .stages import STAGES

#: A stage cannot even start in fewer seconds.
_LEAST = 3
_PROBE_DEADLINE = 60


class Unfit(Exception):
    """The device cannot be tested."""


def seconds(text):
    if not 0 < float(text) < math.inf:
        raise ValueError
    return float(text)


def parse(words):
    parser = argparse.ArgumentParser(prog="python -m tests.qualify", description=__doc__)
    add, names = parser.add_argument, [stage.name for stage in STAGES]
    add("--device", default="cuda:0", help="such as hip:0, webgpu, cpu or a list (default: cuda:0)")
    add("--budget", type=seconds, default=540, help="seconds for the whole run (default: 540)")
    add("--out", type=Path, default=Path("out/qualify"), metavar="DIR", help="for the report")
    add("--stages", metavar="NAME,...", help=f"run only these, of {', '.join(names)}")
    add("--deadline", type=seconds, help="seconds for each stage, in place of its own deadline")
    add("--wheels", type=Path, default=ROOT / ".wheels", metavar="DIR", help="default: .wheels")
    add("--prepare", action="store_true", help="only download what an offline machine lacks")
    add("--python", default="3.12", help="that machine's Python (default: 3.12)")
    add("--machine", default="x86_64", help="its processor (default: x86_64)")
    options = parser.parse_args(words)
    chosen = names if options.stages is None else [one.strip() for one in options.stages.split(",")]
    for name in chosen:
        if name not in names:
            parser.error(f"there is no stage named {name!r}; choose from {', '.join(names)}")
    options.stages = [
        stage._replace(deadline=options.deadline or stage.deadline)
        for stage in STAGES
        if stage.name in chosen
    ]
    options.out = options.out.absolute()
    return options


def interpreter():
    """Only `python -m tests.standin` makes a rehearsal. Importing that here could fail offline."""
    standin = sys.modules.get("tests.standin")
    return standin.python() if standin else [sys.executable]


def probe(device, limit, scratch):
    log = scratch / "probe.log"
    command = [*interpreter(), "-m", "tests.qualify.probe", device]
    status = running.run(command, log, limit, running.environment(scratch))
    output = log.read_text(errors="replace").strip()
    if status is None:
        raise Unfit(f"{device} gave no answer in {limit:.0f} s")
    if status:
        raise Unfit(output)
    return json.loads(output.splitlines()[-1])


def qualify(options, end, scratch):
    def left():
        return end - time.monotonic() - running.GRACE

    try:
        if installed := wheels.install_missing(options.wheels, scratch):
            print(f"Installed for this run: {', '.join(installed)}", flush=True)
        if engine.build_missing(scratch / "build"):
            print("Built the engine for this Python.", flush=True)
        setting = probe(options.device, min(max(left(), _LEAST), _PROBE_DEADLINE), scratch)
    except (Unfit, wheels.NoWheels, engine.NoEngine) as error:
        print(f"tests.qualify: {error}", file=sys.stderr)
        setting = {"device": {"device": options.device}, "versions": {}, "error": str(error)}
        report = Report(options.out, setting, STAGES)
        if not (options.out / "report.json").exists():  # Earlier evidence is worth more.
            report.write()
        return report
    report = Report(options.out, setting, STAGES)
    report.write()
    for stage in options.stages:
        if left() < _LEAST:
            print(report.note(stage, "no time"), flush=True)
            continue
        start, limit = time.monotonic(), min(stage.deadline, left())
        device = setting["device"]["device"]
        status, details = running.run_stage(
            stage, interpreter(), device, limit, report.log, scratch
        )
        print(report.note(stage, status, time.monotonic() - start, details), flush=True)
    print(f"{report.headline}. See {options.out / 'report.md'}")
    return report


def main(words=None):
    start, options = time.monotonic(), parse(words)
    # So that the stage in hand is stopped too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        if options.prepare:
            wheels.prepare(options.wheels, options.python, options.machine)
            size = sum(path.stat().st_size for path in options.wheels.iterdir())
            print(f"{options.wheels} has {size / 1e6:.1f} MB of packages; take it along.")
            return 0
        options.out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="streamsched-qualify-") as scratch:
            report = qualify(options, start + options.budget, Path(scratch))
    except (OSError, wheels.NoWheels) as error:
        print(f"tests.qualify: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0 if report.verdict.startswith("passed") else 1


if __name__ == "__main__":
    sys.exit(main())
