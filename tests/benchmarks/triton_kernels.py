"""The benchmark's `saxpy`, in Triton. Only the rows that launch it import this."""

import triton
import triton.language as tl


def _saxpy(a: float, x: tl.tensor, y: tl.tensor, n: int, BLOCK: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    tl.store(y + at, tl.load(y + at, inside) + a * tl.load(x + at, inside), inside)


saxpy = triton.jit(_saxpy)
_CONFIGS = [triton.Config({"BLOCK": size}) for size in (128, 256)]
tuned_saxpy = triton.autotune(_CONFIGS, key=["n"])(saxpy)
