"""Runs a stage in a process of its own, and reads what came of it."""

import contextlib
import json
import os
import signal
import subprocess
import time
from collections import Counter

from . import ROOT

#: Seconds that stopping a stage may take.
GRACE = 1.5

# Other plugins on the machine would slow each start, and their warnings would be errors.
_PYTEST = (
    "-m", "pytest", "-q", "--tb=short", "--durations=10", "--continue-on-collection-errors",
    "-p", "no:cacheprovider", "-p", "anyio.pytest_plugin", "-p", "pytest_timeout",
    "-p", "tests.qualify.plugin",
)  # fmt: skip
_MAX_TEXT = 4000


def environment(scratch):
    """Return the environment of the probe and the stages."""
    path = [str(ROOT), str(scratch / "site"), os.environ.get("PYTHONPATH")]
    # Blocking launches would hide every missing edge. Under CI a skip would be a failure.
    dropped = ("CI", "CUDA_LAUNCH_BLOCKING", "HIP_LAUNCH_BLOCKING", "STREAMSCHED_DEVICE")
    libraries = [os.environ.get("LD_LIBRARY_PATH"), *map(str, scratch.glob("system/usr/lib/*-gnu"))]
    return {name: value for name, value in os.environ.items() if name not in dropped} | {
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }


def run(command, log, seconds, env):
    """Return a command's exit status, or `None` if it had to be stopped. Its children end too."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, cwd=ROOT, env=env, process_group=0,
            stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.STDOUT,
        )  # fmt: skip
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGUSR1)
        time.sleep(GRACE / 5)
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        # A process inside a driver can take long to die.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE / 2)


def run_stage(stage, python, device, seconds, log, scratch):
    """Return the stage's status and details. `seconds` may be short of its deadline."""
    journal = scratch / f"{stage.name}.jsonl"
    journal.write_bytes(b"")
    with log.open("a", encoding="utf-8") as file:
        print(f"\n#### {stage.name}", file=file)
    options = f"--streamsched-device={device}", f"--journal={journal}"
    code = run([*python, *_PYTEST, *options, *stage.arguments], log, seconds, environment(scratch))
    details = _read(journal) | {"exit_status": code}
    if code is None and seconds >= stage.deadline:
        return "timed out", details
    # pytest exits with 5 if no test suits the device.
    if details["failed"] or code not in (None, 0, 5):
        return "failed", details
    if code is None:
        return "no time", details
    return "passed" if details["passed"] else "skipped", details


def _read(journal):
    collected, finished, running, tests, figures = None, 0, None, {}, []
    # A kill can cut the last line short.
    for line in journal.read_text(encoding="utf-8").split("\n")[:-1]:
        match json.loads(line):
            case {"collected": count}:
                collected = count
            case {"started": name}:
                running = name
            case {"finished": _}:
                finished, running = finished + 1, None
            case {"test": name, "outcome": outcome, "text": text} as event:
                if name not in tests or tests[name][0] != "failed":
                    tests[name] = outcome, text
                if event["figures"] and event["figures"] not in figures:
                    figures.append(event["figures"])

    def those(wanted):
        return {name: text for name, (outcome, text) in tests.items() if outcome == wanted}

    return {
        "passed": len(those("passed")),
        "failed": len(those("failed")),
        "skipped": dict(Counter(those("skipped").values())),
        "unfinished": None if collected is None else collected - finished,
        "stopped_in": running,
        "failures": {name: text[-_MAX_TEXT:] for name, text in those("failed").items()},
        "figures": figures,
    }
