"""Runs rows, and sets out their results."""

from __future__ import annotations

import dataclasses
import gc
import platform
from dataclasses import dataclass
from typing import Any, Final

from .. import Scheduler, __version__
from .bench import Bench
from .measure import Figures, Skip
from .rows import Row

_COLUMNS: Final = {
    "Row": 18, "Ours": 15, "Peer": 15, "Ratio": 7, "Target": 16, "Result": 7, "Source": 9,
}  # fmt: skip


@dataclass(frozen=True)
class Result:
    row: Row
    #: `hardware`, `software`, `stand-in` or `simulator`.
    source: str
    figures: Figures | None
    skipped: str | None

    @property
    def ratio(self) -> float | None:
        figures = self.figures
        return figures.ours / figures.peer if figures and figures.peer else None

    @property
    def met(self) -> bool | None:
        if self.row.target is None or self.figures is None or self.skipped:
            return None
        return self.row.target.is_met(self.figures.ours if self.ratio is None else self.ratio)

    def to_json(self) -> dict[str, Any]:
        row, figures = self.row, self.figures
        return {
            "name": row.name,
            "what": row.what,
            "against": row.against,
            "source": self.source,
            "unit": figures and figures.unit,
            "ours": figures and figures.ours,
            "peer": figures and figures.peer,
            "ratio": self.ratio,
            "target": row.target and dataclasses.asdict(row.target),
            "met": self.met,
            "skipped": self.skipped,
            "details": figures.details if figures else {},
        }

    def to_line(self) -> str:
        figures, target = self.figures, self.row.target
        verdict = {True: "met", False: "MISSED", None: "skipped" if self.skipped else ""}
        return _line(
            self.row.name,
            _quantity(figures.ours, figures.unit) if figures else "",
            _quantity(figures.peer, figures.unit) if figures else "",
            _quantity(self.ratio, "x"),
            f"{target.relation} {_quantity(target.bound, target.unit)}" if target else "",
            verdict[self.met],
            self.source,
        )


async def run(bench: Bench, row: Row) -> Result:
    source = "simulator" if row.runs_on == "simulator" else "hardware"
    if row.runs_on == "device" and bench.standin is not None:
        source = "stand-in"
    elif row.runs_on == "device" and bench.is_software:
        source = "software"
    gc.collect()  # No row pays for the garbage of another.
    try:
        figures = await row.measure(bench)
    except Skip as reason:
        return Result(row, source, None, str(reason))
    return Result(row, source, figures, figures.skipped)


def setting(bench: Bench) -> dict[str, Any]:
    """Describe what the benchmark runs on."""
    host = Scheduler("cpu").current_device
    return {
        "version": __version__,
        "device": str(bench.device),
        "device_name": bench.device.name,
        "stand_in": bench.standin is not None,
        "host_cpu": host.name,
        "host_cores": host.limits.multiprocessors,
        "python": platform.python_version(),
        "quick": bench.quick,
    }


def heading(bench: Bench) -> str:
    """Return the lines above the results, with which those make a Markdown table."""
    lines = [
        "streamsched {version} on {device} ({device_name})",
        "Host: {host_cpu}, {host_cores} cores, Python {python}",
    ]
    lines = [line.format_map(setting(bench)) for line in lines]
    if bench.standin is not None:
        lines.append("The driver is a stand-in: no figure here comes from a GPU.")
    if bench.is_software:
        lines.append("The driver runs in software: no figure here comes from a GPU.")
    if bench.quick:
        lines.append("A quick run, with small sizes and few rounds: the figures are rough.")
    rule = _line(*["-" * width for width in _COLUMNS.values()])
    return "\n".join([*lines, "", _line(*_COLUMNS), rule])


def legend(results: list[Result]) -> str:
    lines = [""]
    for result in results:
        row = result.row
        against = f"; against {row.against}" if row.against else ""
        skipped = f". Skipped: {result.skipped}" if result.skipped else ""
        lines.append(f"- {row.name}: {row.what}{against}{skipped}")
    return "\n".join(lines)


def _line(*cells: str) -> str:
    padded = [cell.ljust(width) for cell, width in zip(cells, _COLUMNS.values(), strict=True)]
    return f"| {' | '.join(padded)} |"


def _quantity(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    number = f"{value:.0f}" if value >= 100 else f"{value:.3g}"
    return number + unit if unit in ("x", "%") else f"{number} {unit}"
