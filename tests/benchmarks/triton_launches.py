"""What a repeated Triton launch costs the host."""

import importlib.util

from streamsched._bench.host_cost import N, Operations, operation
from streamsched._bench.measure import Skip


class _Triton(Operations):
    def triton(self, count):
        from .triton_kernels import saxpy

        sched, x, y = self.sched, self.x, self.y
        for _ in range(count):
            sched.launch(saxpy, 2.0, x, y, N, grid=(1,), kwargs={"BLOCK": N})

    def tuned(self, count):
        from .triton_kernels import tuned_saxpy

        sched, x, y = self.sched, self.x, self.y
        for _ in range(count):
            sched.launch(tuned_saxpy, 2.0, x, y, N, grid=lambda meta: (-(-N // meta["BLOCK"]),))


async def launches(bench, ours):
    if bench.device.backend not in ("cuda", "hip"):
        raise Skip(f"{bench.device} has no driver to compare with")
    if importlib.util.find_spec("triton") is None:
        raise Skip("Triton is not installed; pip install 'streamsched[triton]'")
    return await operation(bench, ours, kind=_Triton)
