"""The `streamsched` command."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from .. import __version__
from .._errors import Error


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    try:
        # Imported late, so that `--help` and `--version` need not wait for NumPy.
        command = importlib.import_module(f".{options.command}", __name__)
        status: int = command.run(options)
        sys.stdout.flush()
    except (Error, ValueError) as error:
        print(f"streamsched {options.command}: {error}", file=sys.stderr)
        return 1 if isinstance(error, Error) else 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has left. Python would flush once more on exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="streamsched", description="List, check and measure this machine's devices."
    )
    parser.add_argument("--version", action="version", version=f"streamsched {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    devices = command("devices", "list the usable devices")
    devices.add_argument("--json", action="store_true", help="print JSON, with limits and clocks")

    command("doctor", "say what each back end is missing, and check that each device works")

    bench = command("bench", "measure the scheduler against hand-written code")
    bench.add_argument("--json", action="store_true", help="print JSON instead of a table")
    bench.add_argument("--device", default="auto", help="such as cuda:1 or webgpu (default: auto)")
    bench.add_argument("--quick", action="store_true", help="use small sizes and few rounds")
    bench.add_argument("--only", metavar="ROW,...", help="run only these rows, such as launch,wake")
    return parser
