"""`streamsched bench`."""

from __future__ import annotations

import argparse
import json

import anyio

from .. import Scheduler
from .._bench import report
from .._bench.bench import Bench
from .._bench.rows import ROWS, Row


def run(options: argparse.Namespace) -> int:
    """A missed target is a finding, not a failure, so the status is 0."""
    rows = _select(options.only)
    bench = Bench(Scheduler(options.device).current_device, options.quick)
    anyio.run(_print_json if options.json else _print_table, bench, rows)
    return 0


def _select(only: str | None) -> list[Row]:
    rows = {row.name: row for row in ROWS}
    names = list(rows) if only is None else [name.strip() for name in only.split(",")]
    for name in names:
        if name not in rows:
            raise ValueError(f"there is no row named {name!r}; choose from {', '.join(rows)}")
    return [rows[name] for name in names]


async def _print_json(bench: Bench, rows: list[Row]) -> None:
    results = [(await report.run(bench, row)).to_json() for row in rows]
    print(json.dumps({**report.setting(bench), "rows": results}, indent=2))


async def _print_table(bench: Bench, rows: list[Row]) -> None:
    print(report.heading(bench), flush=True)
    results = []
    for row in rows:
        results.append(await report.run(bench, row))
        print(results[-1].to_line(), flush=True)
    print(report.legend(results))
