"""Kernels that reach memory other than through a pointer argument, and a foreign consumer."""

import numpy as np

from streamsched._arrays import dlpack

SOURCE = """
struct Pair { int* to; int scale; const int* from; };

__global__ void by_struct(Pair pair) {
    pair.to[threadIdx.x] = 3u * pair.to[threadIdx.x] + pair.scale * pair.from[threadIdx.x];
}
__global__ void by_number(unsigned long long to, unsigned long long from) {
    ((int*)to)[threadIdx.x] = 3u * ((int*)to)[threadIdx.x] + ((int*)from)[threadIdx.x];
}
__global__ void gather(int* to, const int* const* from, int count) {
    for (int n = 0; n < count; n++)
        if (from[n]) to[threadIdx.x] = 3u * to[threadIdx.x] + from[n][threadIdx.x];
}
__global__ void scatter(int** to, const int* from, int count) {
    for (int n = 0; n < count; n++)
        to[n][threadIdx.x] = 3u * to[n][threadIdx.x] + from[threadIdx.x];
}
"""
# Apart, or where the compiler does not tell who uses it, it would order all the kernels.
STATEFUL = """
__device__ unsigned kept[4];
__global__ void keep(const int* from) {
    kept[threadIdx.x] = 3u * kept[threadIdx.x] + from[threadIdx.x];
}
__global__ void recall(int* to) { to[threadIdx.x] = 3u * to[threadIdx.x] + kept[threadIdx.x]; }
"""
NAMES = ("by_struct", "by_number", "gather", "scatter")
PAIR = np.dtype([("to", "u8"), ("scale", "i4"), ("from", "u8")], align=True)


class Kernels:
    """Each launches over four ints, and makes its target three times itself plus its source."""

    def __init__(self, sched, module, stateful):
        self.sched = sched
        self.module = module
        self.stateful = stateful

    @classmethod
    async def compile(cls, sched):
        stateful = await sched.compile_module(STATEFUL, ["keep", "recall"])
        return cls(sched, await sched.compile_module(SOURCE, NAMES), stateful)

    def __getattr__(self, name):
        kernel = (self.module if name in NAMES else self.stateful)[name]
        return lambda *args, **more: self.sched.launch(kernel, *args, grid=1, block=4, **more)


def pair(to, source):
    return np.array((to, 1, source), PAIR)[()]


class Consumer:
    """Another library, played by a scheduler that is only ever told bare addresses."""

    def __init__(self, lab, kernels):
        self.lab = lab
        self.kernels = kernels
        self.stream = lab.sched.streams[0]

    @classmethod
    async def of(cls, lab):
        consumer = cls(lab, await Kernels.compile(lab.sched))
        consumer.spare = await lab.ints()
        await consumer.mix(consumer.spare.address, consumer.spare.address)  # Loads the kernel.
        return consumer

    def hold(self, gate=None):
        gate = gate or self.lab.gate()
        with self.lab.sched.on(self.stream):
            gate.hold(self.spare)
        return gate

    def take(self, array):
        """Return an export for its stream, and the address in that."""
        capsule = array.__dlpack__(stream=self.stream.handle, max_version=(1, 0))
        return capsule, dlpack.describe(capsule).address

    def mix(self, to, source):
        with self.lab.sched.on(self.stream):
            return self.kernels.by_number(to, source)


def is_readonly(array):
    return dlpack.describe(array.__dlpack__(max_version=(1, 0))).readonly
