"""The process that `compiler` starts. It answers each line with a complaint, or with none."""

from __future__ import annotations

import ast
import faulthandler
import os
import sys

from ..._errors import CompileError
from .driver import find_gpus
from .recipe import Recipe


def main() -> None:
    # A driver may print, and must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    gpus = find_gpus()
    for line in sys.stdin:
        index, patience, fields = ast.literal_eval(line)
        faulthandler.dump_traceback_later(patience, exit=True)
        gpus[index].open()
        complaint = ""
        try:
            if fields is not None:
                recipe = Recipe(*fields)
                gpus[index].build(recipe) if recipe.entry else gpus[index].module(recipe.text)
        except CompileError as error:
            complaint = str(error)
        faulthandler.cancel_dump_traceback_later()
        print(ascii(complaint), file=answers, flush=True)


if __name__ == "__main__":
    main()
