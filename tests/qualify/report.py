"""`report.json`, `report.md` and `report.log`."""

import datetime
import itertools
import json
import re

FAILURES = ("failed", "timed out")
_UNFINISHED = ("no time", "not run")


class Report:
    """Keeps the results of an earlier run in the same folder, if that had the same setting."""

    def __init__(self, out, setting, stages):
        self._out = out
        self._setting = setting
        self._stages = {stage.name: _entry(stage, "not run", 0, {}) for stage in stages}
        #: What the stages print.
        self.log = out / "report.log"
        for entry in self._earlier():
            if entry["name"] in self._stages:
                self._stages[entry["name"]] = entry

    def _earlier(self):
        try:
            report = json.loads((self._out / "report.json").read_bytes())
            same = all(report[key] == value for key, value in self._setting.items())
            return report["stages"] if same else []
        except (OSError, ValueError, KeyError, TypeError):
            return []

    def note(self, stage, status, seconds=0, details=None):
        """Return the lines to print. They may be all that comes back from a rented machine."""
        entry = self._stages[stage.name] = _entry(stage, status, seconds, details or {})
        self.write()
        lines = [f"{stage.name:14}{status:10}{seconds:6.1f} s  {_summary(entry)}".rstrip()]
        if status in FAILURES:
            lines += [
                f"  FAILED {name}: {_gist(text)}" for name, text in details["failures"].items()
            ]
            lines += [f"  {ending}"] if (ending := _ending(details, str)) else []
        return "\n".join(lines)

    @property
    def verdict(self):
        statuses = {entry["status"] for entry in self._stages.values()}
        if "error" in self._setting or statuses.intersection(FAILURES):
            return "failed"
        if "passed" not in statuses:
            return "nothing ran"
        return "passed so far" if statuses.intersection(_UNFINISHED) else "passed"

    @property
    def headline(self):
        device = self._setting["device"]
        what = f"{device['device']} ({device['name']})" if "name" in device else device["device"]
        if device.get("stand_in"):
            return f"REHEARSAL over a stand-in driver, not a GPU: {what} {self.verdict}"
        if device.get("software"):
            what += ", a driver in software and not a GPU"
        return f"{what}: {self.verdict}"

    def write(self):
        report = {**self._setting, "verdict": self.verdict, "stages": list(self._stages.values())}
        for name, text in (
            ("report.json", json.dumps(report, indent=2)),
            ("report.md", self._page()),
        ):
            # The machine may be taken away at any moment.
            partial = self._out / f".{name}"
            partial.write_text(text + "\n", encoding="utf-8")
            partial.replace(self._out / name)

    def _page(self):
        setting, entries = self._setting, self._stages.values()
        blocks = [f"# {_cell(self.headline)}"]
        if "error" in setting:
            blocks.append(_verbatim(setting["error"]))
        rows = [
            {"Stage": one["name"], "Status": one["status"], "Seconds": one["seconds"]}
            | {"Tests": _summary(one), "What": one["what"]}
            for one in entries
        ]
        blocks.append(_table(rows))
        if late := [one["name"] for one in entries if one["status"] in _UNFINISHED]:
            blocks.append(f"For what is left, run again with `--stages {','.join(late)}`.")
        for entry in entries:
            if section := list(_section(entry["details"])):
                blocks += [f"## {entry['name']}", *section]
        facts = setting["device"] | setting["versions"]
        blocks += ["## Setting", _table([{"What": k, "Value": v} for k, v in facts.items() if v])]
        return "\n\n".join(blocks)


def _entry(stage, status, seconds, details):
    return {
        "name": stage.name,
        "status": status,
        "seconds": round(seconds, 1),
        "what": stage.what,
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "details": details,
    }


def _summary(entry):
    details = entry["details"]
    counts = details | {"skipped": sum(details.get("skipped", {}).values())}
    kinds = "passed", "failed", "skipped", "unfinished"
    return ", ".join(f"{counts[kind]} {kind}" for kind in kinds if counts.get(kind))


def _gist(failure):
    """Return the error's first line, which pytest marks."""
    marked = re.search(r"^E +(.+)", failure, re.M)
    return (marked[1] if marked else failure.strip().rpartition("\n")[2])[:200]


def _ending(details, quote):
    if (status := details["exit_status"]) in (0, 5):
        return None
    how = "was stopped" if status is None else f"exited with {status}"
    where = f" in {quote(details['stopped_in'])}" if details["stopped_in"] else ""
    return f"It {how}{where}. See report.log."


def _section(details):
    if not details:
        return
    if ending := _ending(details, _cell):
        yield ending
    for _, rows in itertools.groupby(details["figures"], key=list):
        yield _table(list(rows))
    for reason, count in details["skipped"].items():
        yield f"Skipped {count}: {_cell(reason)}"
    for name, text in details["failures"].items():
        yield f"### Failed: {_cell(name)}"
        yield _verbatim(text)


def _table(rows):
    columns = [key for key in rows[0] if key != "details"]
    lines = [columns, ["---"] * len(columns), *([row[key] for key in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(value):
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 100 else f"{value:.3g}"
    text = " ".join(("" if value is None else str(value)).split())
    return re.sub(r"[\\|<\[*`]", r"\\\g<0>", text)


def _verbatim(text):
    return "\n".join(f"    {line}".rstrip() for line in text.splitlines())
