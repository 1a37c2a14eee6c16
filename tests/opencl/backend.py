"""Streams are in-order queues, events are markers, and device addresses are made up."""

from __future__ import annotations

import bisect
import ctypes
import mmap
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyopencl as cl

from streamsched._backends.base import Backend, Platform
from streamsched._backends.commands import HOST, Copy, Fill, Launch
from streamsched._backends.device import Device, Limits
from streamsched._backends.program import Library
from streamsched._compile import Program
from streamsched._errors import (
    CompileError,
    DeviceError,
    DeviceLostError,
    DeviceUnavailableError,
    OutOfMemoryError,
)

from .program import OpenClLibrary

# No process has memory here, so code that dereferences a device address crashes.
_FIRST_ADDRESS = 1 << 60
_COMPLETE = cl.command_execution_status.COMPLETE


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except cl.Error as error:
        raise DeviceError(str(error)) from error


def _find_pocl() -> cl.Device:
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    for platform in platforms:
        if platform.name == "Portable Computing Language":
            return platform.get_devices()[0]
    raise DeviceUnavailableError("PoCL is not installed; install Debian's pocl-opencl-icd")


class OpenClPlatform(Platform):
    def devices(self) -> list[Device]:
        pocl = _find_pocl()
        limits = Limits(max_shared_memory=0, multiprocessors=pocl.max_compute_units)
        details = (pocl.name, "pocl", pocl.global_mem_size, None, pocl.driver_version)
        return [Device("opencl", 0, *details, limits, self)]

    def open(self, devices: Sequence[Device]) -> Backend:
        return OpenClBackend(devices)


# Collecting a stream that has a host copy behind a held kernel would wait with the GIL held, so a
# stream that the scheduler leaks stays here.
_streams: set[_Stream] = set()


class _Stream:
    """Calls that name one stream never overlap, so it needs no lock."""

    def __init__(self, context: cl.Context) -> None:
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.queue = cl.CommandQueue(context, properties=profiling)
        # Dropping the event of a host copy waits for the copy.
        self.host_copies: deque[cl.Event] = deque()

    def keep(self, event: cl.Event) -> None:
        while self.host_copies and self.host_copies[0].command_execution_status == _COMPLETE:
            self.host_copies.popleft()
        self.host_copies.append(event)


class OpenClBackend(Backend):
    """`_lock` guards the tables of allocations."""

    can_block = True

    def __init__(self, devices: Sequence[Device]) -> None:
        self.devices = devices
        self._context = cl.Context([_find_pocl()])
        self._lock = threading.Lock()
        self._next_address = _FIRST_ADDRESS
        self._buffers: list[tuple[int, cl.Buffer]] = []  # sorted by address
        self._pinned: dict[int, mmap.mmap] = {}

    # Streams and events

    def create_stream(self, device: int) -> _Stream:
        with _translated():
            stream = _Stream(self._context)
        _streams.add(stream)
        return stream

    def destroy_stream(self, stream: _Stream) -> None:
        _streams.remove(stream)
        stream.host_copies.clear()
        del stream.queue

    def record(self, stream: _Stream, timed: bool = False) -> cl.Event:
        with _translated():
            event = cl.enqueue_marker(stream.queue)
            stream.queue.flush()
        return event

    def wait(self, stream: _Stream, event: cl.Event) -> None:
        with _translated():
            cl.enqueue_barrier(stream.queue, wait_for=[event])

    def query(self, event: cl.Event) -> bool:
        status = event.command_execution_status
        if status < 0:
            raise DeviceLostError(f"an OpenCL command ended with status {status}")
        return status == _COMPLETE

    def block_on(self, event: cl.Event) -> None:
        with _translated():
            event.wait()

    def elapsed(self, start: cl.Event, end: cl.Event) -> float:
        with _translated():
            return (end.profile.end - start.profile.end) * 1e-9

    # Commands

    def launch(self, stream: _Stream, command: Launch) -> None:
        function, arguments = command.function, []
        for parameter in function.parameters:
            value = command.parameters[parameter.offset : parameter.offset + parameter.size]
            if parameter.kind == "pointer":
                address = int.from_bytes(value, "little")
                buffer, offset = self._locate(address) if address else (None, 0)
                arguments += [buffer, np.uint64(offset)]
            else:
                arguments.append(value)
        size = [grid * block for grid, block in zip(command.grid, command.block, strict=True)]
        with _translated(), function.lock:
            for index, argument in enumerate(arguments):
                function.kernel.set_arg(index, argument)
            cl.enqueue_nd_range_kernel(stream.queue, function.kernel, size, command.block)

    def copy(self, stream: _Stream, command: Copy) -> None:
        queue, width = stream.queue, command.width
        with _translated():
            # OpenCL's rectangular copy refuses two pitches within one buffer.
            for row in range(command.height):
                dst = command.dst + row * command.dst_pitch
                src = command.src + row * command.src_pitch
                if command.src_device == HOST:
                    (buffer, to), host = self._locate(dst), _host_bytes(src, width)
                    stream.keep(
                        cl.enqueue_copy(queue, buffer, host, dst_offset=to, is_blocking=False)
                    )
                elif command.dst_device == HOST:
                    (buffer, at), host = self._locate(src), _host_bytes(dst, width)
                    stream.keep(
                        cl.enqueue_copy(queue, host, buffer, src_offset=at, is_blocking=False)
                    )
                else:
                    (target, to), (source, at) = self._locate(dst), self._locate(src)
                    cl.enqueue_copy(
                        queue, target, source, byte_count=width, dst_offset=to, src_offset=at
                    )

    def fill(self, stream: _Stream, command: Fill) -> None:
        buffer, offset = self._locate(command.address)
        pattern = np.array(command.value, f"u{command.element_size}")
        with _translated():
            size = command.count * command.element_size
            cl.enqueue_fill_buffer(stream.queue, buffer, pattern, offset, size)

    # Memory

    def allocate(self, device: int, nbytes: int) -> int:
        if nbytes > self.memory_info(device)[0]:
            raise OutOfMemoryError(f"{self.devices[device]} has no room for {nbytes} bytes")
        try:
            buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)
        except cl.Error as error:
            raise OutOfMemoryError(f"OpenCL refused {nbytes} bytes: {error}") from error
        with self._lock:
            address = self._next_address
            self._next_address += (nbytes // 256 + 2) * 256
            self._buffers.append((address, buffer))
        return address

    def _position(self, address: int) -> int:
        index = bisect.bisect_right(self._buffers, address, key=lambda entry: entry[0]) - 1
        if index < 0 or address > self._buffers[index][0] + self._buffers[index][1].size:
            raise DeviceError(f"{address:#x} is in no live allocation")
        return index

    def _locate(self, address: int) -> tuple[cl.Buffer, int]:
        with self._lock:
            base, buffer = self._buffers[self._position(address)]
        return buffer, address - base

    def free(self, device: int, address: int) -> None:
        with self._lock:
            _, buffer = self._buffers.pop(self._position(address))
        buffer.release()

    def allocate_host(self, nbytes: int) -> int:
        try:
            pages = mmap.mmap(-1, nbytes)
        except (OSError, OverflowError) as error:
            raise OutOfMemoryError(f"the host has no room for {nbytes} bytes") from error
        address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
        with self._lock:
            self._pinned[address] = pages
        return address

    def free_host(self, address: int) -> None:
        with self._lock:
            self._pinned.pop(address).close()

    def memory_info(self, device: int) -> tuple[int, int]:
        total = self.devices[device].total_memory
        with self._lock:
            return total - sum(buffer.size for _, buffer in self._buffers), total

    # Kernels

    def compile(self, device: int, program: Program) -> Library:
        max_threads = self.devices[device].limits.max_threads_per_block
        with _translated():
            return OpenClLibrary(self._context, program, max_threads)

    def load(self, device: int, image: bytes) -> Library:
        raise CompileError("the OpenCL back end loads no compiled images")

    def close(self) -> None:
        del self._context


def _host_bytes(address: int, nbytes: int) -> np.ndarray:
    return np.frombuffer((ctypes.c_uint8 * nbytes).from_address(address), "uint8")
