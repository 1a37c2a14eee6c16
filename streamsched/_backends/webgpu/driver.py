"""Every call into wgpu.

What runs for each task goes to the C functions under wgpu's classes, which cannot wait for one
submit among several. Their handles are private to wgpu, so the extra names the versions tested.
"""

from __future__ import annotations

import ctypes
import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import numpy as np
import wgpu
from numpy.typing import NDArray
from wgpu.backends.wgpu_native import ffi, lib
from wgpu.backends.wgpu_native._api import libf as checked

from ..._errors import (
    CompileError,
    DeviceError,
    DeviceLostError,
    DeviceUnavailableError,
    OutOfMemoryError,
)
from ..program import Dim3
from .recipe import Recipe

if TYPE_CHECKING:
    from .receipts import Receipts

#: A buffer, an offset and a size.
Window = tuple[Any, int, int]

#: OpenGL lists the same hardware again, with less.
_APIS: Final = ("Metal", "Vulkan", "D3D12")
_KINDS: Final = {"DiscreteGPU": 0, "IntegratedGPU": 1, "CPU": 3}
_FEATURES: Final = frozenset({
    "shader-f16", "shader-f64", "shader-float32-atomic", "shader-int64",
    "shader-int64-atomic-all-ops", "shader-int64-atomic-min-max", "subgroup", "subgroup-barrier",
    "timestamp-query",
})  # fmt: skip
_USAGES: Final = {
    "storage": "STORAGE|COPY_SRC|COPY_DST",
    "uniform": "UNIFORM|COPY_DST",
    "readback": "MAP_READ|COPY_DST",
    "timestamps": "QUERY_RESOLVE|COPY_SRC",
}
_COUNT: Final = Recipe(
    """@group(0) @binding(0) var<storage, read_write> n: atomic<u32>;
    @compute @workgroup_size(1) fn main() { while atomicAdd(&n, 1) < 1u << 17 {} }""",
    "main",
    storage=(0,),
)
#: Seconds between two polls.
_SHORTEST_NAP: Final = 2e-5
_LONGEST_NAP: Final = 1e-3
_NULL: Final = ffi.NULL
_PROCESS: Final = os.getpid()


class Pipeline(NamedTuple):
    handle: Any
    layout: Any
    #: Those of the storage bindings, and then those of the uniforms.
    numbers: tuple[int, ...]


def find_gpus() -> list[Gpu]:
    """List the adapters, the fastest kind first."""
    found = [one for one in wgpu.gpu.enumerate_adapters_sync() if one.info["backend_type"] in _APIS]
    found.sort(key=lambda one: _KINDS.get(one.info["adapter_type"], 2))
    return [Gpu(adapter, index) for index, adapter in enumerate(found)]


class Gpu:
    """An adapter, and its one device in this process. Any thread may call.

    The device is never closed, since using a closed one aborts the process.
    """

    def __init__(self, adapter: Any, index: int) -> None:
        self.index = index
        self.info: dict[str, Any] = dict(adapter.info)
        #: Of all that takes part in a build.
        self.identity = f"wgpu {wgpu.__version__} on {self.info}"
        self.limits: dict[str, int] = adapter.limits
        self.is_software: bool = self.info["adapter_type"] == "CPU"
        #: Metal may leave out a launch, or stop a submit halfway, and wgpu then reports nothing.
        self.drops_work: bool = self.info["backend_type"] == "Metal"
        self.has_timestamps = "timestamp-query" in adapter.features
        self.device: Any = None
        self._adapter = adapter
        self._opening = threading.Lock()
        #: Schedulers share what it returns.
        self.build = lru_cache(256)(self._build)

    def open(self) -> None:
        if os.getpid() != _PROCESS:
            raise DeviceUnavailableError("WebGPU does not survive a fork; use the spawn method")
        with self._opening:
            if self.device is not None:
                return
            features = sorted(_FEATURES & self._adapter.features)
            try:
                device = self._adapter.request_device_sync(required_features=features)
            except RuntimeError as error:
                raise DeviceUnavailableError(f"{self.info['device']}: {error}") from error
            # Even at exit: releasing it waits for its kernels.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(device))
            self._handle, self._queue = device._internal, device.queue._internal
            self.seconds_a_tick: float = lib.wgpuQueueGetTimestampPeriod(self._queue) * 1e-9
            self.device = device

    def buffer(self, size: int, usage: str = "storage") -> Any:
        if size > self.limits["max-buffer-size"]:
            raise OutOfMemoryError(f"{self.info['device']} has no buffers of {size} bytes")
        try:
            return self.device.create_buffer(size=size, usage=_USAGES[usage])
        except wgpu.GPUError as error:
            kind = OutOfMemoryError if "memory" in error.message.lower() else DeviceError
            raise kind(f"cannot allocate {size} bytes: {error.message}") from None

    def timestamps(self, count: int) -> Any:
        return self.device.create_query_set(type="timestamp", count=count)

    def module(self, text: str) -> Any:
        with _compiling():
            # wgpu may take text for GLSL unless it sees this word.
            return self.device.create_shader_module(code=text + "// @compute")

    def _build(self, recipe: Recipe) -> Pipeline:
        device, kinds = self.device, {"storage": recipe.storage, "uniform": recipe.uniform}
        entries = [
            {"binding": number, "visibility": "COMPUTE", "buffer": {"type": kind}}
            for kind, numbers in kinds.items()
            for number in numbers
        ]
        stage = {"module": self.module(recipe.text), "entry_point": recipe.entry}
        with _compiling():
            layout = device.create_bind_group_layout(entries=entries)
            handle = device.create_compute_pipeline(
                layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
                compute=stage | {"constants": dict(recipe.overrides)},
            )
        return Pipeline(handle, layout, recipe.storage + recipe.uniform)

    def bind(self, pipeline: Pipeline, windows: Sequence[Window]) -> Any:
        entries = [
            {"binding": number, "buffer": buffer._internal, "offset": offset, "size": size}
            for number, (buffer, offset, size) in zip(pipeline.numbers, windows, strict=True)
        ]
        array = ffi.new("WGPUBindGroupEntry[]", entries)
        fields = {"layout": pipeline.layout._internal, "entryCount": len(array), "entries": array}
        descriptor = ffi.new("WGPUBindGroupDescriptor *", fields)
        group = checked.wgpuDeviceCreateBindGroup(self._handle, descriptor)
        return ffi.gc(group, lib.wgpuBindGroupRelease)

    # These may wait for the device.

    @cached_property
    def cuts_loops_short(self) -> bool:
        """Older versions of lavapipe do, as a guard against endless ones."""
        if not self.is_software:
            return False
        count = self.buffer(4)
        self.run(self.build(_COUNT), [(count, 0, 4)])
        return int.from_bytes(self.read(count, 4), "little") < 1 << 17

    def run(self, pipeline: Pipeline, windows: Sequence[Window]) -> None:
        """Submit one workgroup by itself."""
        group, encoder = self.bind(pipeline, windows), self.encoder()
        encoder.dispatch(pipeline, group, (1, 1, 1))
        self.submit(encoder)

    def read(self, buffer: Any, nbytes: int) -> bytes:
        """Return the start of a buffer, once all that is submitted has ended."""
        readback, encoder = self.buffer(nbytes, "readback"), self.encoder()
        encoder.copy(readback, 0, buffer, 0, nbytes)
        with self.mapped(self.submit(encoder), readback, nbytes) as data:
            return data.tobytes()

    def write(self, buffer: Any, offset: int, data: bytearray | memoryview) -> None:
        """Take some bytes now, and put them in place just ahead of the next submit."""
        raw = ffi.from_buffer(data)
        checked.wgpuQueueWriteBuffer(self._queue, buffer._internal, offset, raw, len(raw))

    def encoder(self) -> Encoder:
        return Encoder(checked.wgpuDeviceCreateCommandEncoder(self._handle, _NULL))

    def submit(self, encoder: Encoder) -> int:
        """Return a number for `wait`. Invalid commands raise here, before they could abort."""
        commands = encoder.finish()
        number: int = lib.wgpuQueueSubmitForIndex(self._queue, 1, [commands])
        lib.wgpuCommandBufferRelease(commands)
        return number

    def wait(self, submit: int) -> None:
        """Not where the driver `drops_work`: this never returns for a submit that it stops."""
        lib.wgpuDevicePoll(self._handle, True, [submit])

    @contextmanager
    def mapped(self, submit: int, buffer: Any, nbytes: int) -> Iterator[NDArray[np.uint8]]:
        """Wait for the last submit that writes a readback buffer, and read the start of that."""
        if not self.drops_work:
            self.wait(submit)
        statuses: list[int] = []
        handle, token = buffer._internal, ffi.new_handle(statuses)
        news = {"mode": lib.WGPUCallbackMode_AllowProcessEvents, "callback": _on_mapped}
        lib.wgpuBufferMapAsync(handle, lib.WGPUMapMode_Read, 0, nbytes, news | {"userdata1": token})
        start = time.perf_counter()
        while True:
            lib.wgpuDevicePoll(self._handle, False, _NULL)
            if statuses:
                break
            time.sleep(min(_SHORTEST_NAP + (time.perf_counter() - start) / 10, _LONGEST_NAP))
        if statuses != [lib.WGPUMapAsyncStatus_Success]:
            raise DeviceLostError(f"a download failed with wgpu's status {statuses[0]}")
        try:
            data = ffi.buffer(lib.wgpuBufferGetConstMappedRange(handle, 0, nbytes), nbytes)
            yield np.frombuffer(data, np.uint8)
        finally:
            lib.wgpuBufferUnmap(handle)


@contextmanager
def _compiling() -> Iterator[None]:
    try:
        yield
    except wgpu.GPUError as error:
        raise CompileError(error.message) from None


@ffi.callback("void(WGPUMapAsyncStatus, WGPUStringView, void *, void *)")  # type: ignore[untyped-decorator]
def _on_mapped(status: int, message: Any, statuses: Any, unused: Any) -> None:
    ffi.from_handle(statuses).append(status)


class Encoder:
    """The commands of one submit. It belongs to one thread."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        #: Told of each pass.
        self.receipts: Receipts | None = None
        #: The compute pass that is open, and what is set in it.
        self._pass: Any = None
        self._pipeline: Pipeline | None = None
        self._group: Any = None

    def dispatch(self, pipeline: Pipeline, group: Any, grid: Dim3) -> None:
        if self._pass is None:
            self._begin_pass(_NULL)
        if pipeline is not self._pipeline:
            lib.wgpuComputePassEncoderSetPipeline(self._pass, pipeline.handle._internal)
        if group is not self._group:
            lib.wgpuComputePassEncoderSetBindGroup(self._pass, 0, group, 0, _NULL)
        self._pipeline, self._group = pipeline, group
        lib.wgpuComputePassEncoderDispatchWorkgroups(self._pass, *grid)

    def copy(self, dst: Any, to: int, src: Any, of: int, nbytes: int) -> None:
        self.end_pass()
        sides = src._internal, of, dst._internal, to
        lib.wgpuCommandEncoderCopyBufferToBuffer(self._handle, *sides, nbytes)

    def clear(self, buffer: Any, offset: int, nbytes: int) -> None:
        self.end_pass()
        lib.wgpuCommandEncoderClearBuffer(self._handle, buffer._internal, offset, nbytes)

    def begin_timed_pass(self, timestamps: Any, index: int) -> None:
        """The time is taken as it ends."""
        self.end_pass()
        writes = ffi.new("WGPUPassTimestampWrites *")
        writes.querySet, writes.endOfPassWriteIndex = timestamps._internal, index
        writes.beginningOfPassWriteIndex = lib.WGPU_QUERY_SET_INDEX_UNDEFINED
        self._begin_pass(ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes}))

    def resolve(self, timestamps: Any, count: int, buffer: Any) -> None:
        self.end_pass()
        sides = timestamps._internal, 0, count, buffer._internal, 0
        lib.wgpuCommandEncoderResolveQuerySet(self._handle, *sides)

    def _begin_pass(self, descriptor: Any) -> None:
        if self.receipts:
            self.receipts.before_pass(self)
        self._pass = lib.wgpuCommandEncoderBeginComputePass(self._handle, descriptor)

    def end_pass(self) -> None:
        if self._pass is not None:
            if self.receipts:
                self.receipts.last_in_pass(self)
            lib.wgpuComputePassEncoderEnd(self._pass)
            lib.wgpuComputePassEncoderRelease(self._pass)
            self._pass = self._pipeline = self._group = None

    def finish(self) -> Any:
        """Any mistake in an earlier call is raised here."""
        self.end_pass()
        try:
            return checked.wgpuCommandEncoderFinish(self._handle, _NULL)
        finally:
            lib.wgpuCommandEncoderRelease(self._handle)
