"""Runs a Python program over a stand-in. Exits with 70 if it broke a driver rule."""

import argparse
import os
import runpy
import sys

from . import Missing, rehearse
from .build import cache_folder
from .control import MODES

USAGE = "python -m tests.standin {cuda,hip} [options] (script | -m module | -c code) [arguments]"
#: The names of a `-c` program, which last until exit as they would under plain Python.
MAIN = {"__name__": "__main__"}


def parse(words: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(usage=USAGE, description=__doc__)
    parser.add_argument("vendor", choices=("cuda", "hip"))
    parser.add_argument("--mode", choices=MODES, default="async")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    # Everything from the script or the -m onwards belongs to the program.
    end = 1
    while end < len(words) and words[end].startswith("--"):
        end += 1 if "=" in words[end] else 2
    options, program = parser.parse_args(words[:end]), words[end:]
    if program in ([], ["-m"], ["-c"]):
        parser.error("name a script or a module")
    return options, program


def run(program: list[str]) -> None:
    if program[0] == "-m":
        sys.argv = program[1:]
        runpy.run_module(program[1], run_name="__main__", alter_sys=True)
    elif program[0] == "-c":
        sys.argv = ["-c", *program[2:]]
        exec(program[1], MAIN)
    else:
        sys.argv = program
        sys.path.insert(0, os.path.dirname(os.path.abspath(program[0])))
        runpy.run_path(program[0], run_name="__main__")


def main() -> None:
    options, program = parse(sys.argv[1:])
    try:
        control = rehearse(options.vendor)
        pairs = (setting.partition("=") for setting in options.set)
        control.reset(options.mode, options.seed, **{key: float(text) for key, _, text in pairs})
    except (Missing, ValueError) as error:
        sys.exit(f"tests.standin: {error}")
    os.environ.setdefault("STREAMSCHED_DEVICE", f"{options.vendor}:0")
    # The usual cache may hold images that were compiled unwatched, and so have no twins.
    os.environ.setdefault("STREAMSCHED_CACHE_DIR", str(cache_folder() / "kernels"))
    try:
        run(program)
    except SystemExit as error:
        if error.code:
            raise
    finally:
        for breach in dict.fromkeys(control.breaches()):
            print(f"tests.standin: {breach}", file=sys.stderr)
    if control.breaches():
        sys.exit(70)


if __name__ == "__main__":
    main()
