"""Our streams as users see them, and other libraries' streams as we do."""

from __future__ import annotations

import sys
from typing import Any

from .._backends import DEFAULT_STREAMS, GPU_BACKENDS, Device


class Stream:
    """One of a scheduler's streams, for `compute`, `upload`, `download`, `copy` or `priority`.

    The calls of `with_torch` and `with_cupy` have one of the kind `ordered`, which is the caller's.
    """

    __slots__ = ("_device", "_handle", "_id", "_kind", "_native", "_theirs")

    def __init__(
        self, id: int, device: Device, kind: str, handle: int | None, native: Any = None
    ) -> None:
        #: The back end's object for it, and each library's.
        self._native = native
        self._theirs: dict[object, Any] = {}
        self._id = id
        self._device = device
        self._kind = kind
        self._handle = handle

    @property
    def id(self) -> int:
        """Its place in `Scheduler.streams`."""
        return self._id

    @property
    def device(self) -> Device:
        return self._device

    @property
    def kind(self) -> str:
        return self._kind

    @property
    def handle(self) -> int | None:
        """The driver's handle. `None` on the CPU.

        It is valid until the scheduler closes, or for good once a function has had the stream.
        """
        return self._handle

    def _for(self, library: Any) -> Any:
        """Return a library's object for it, or with no GPU `None`."""
        if library not in self._theirs and self._device.backend in GPU_BACKENDS:
            is_default = self._handle in DEFAULT_STREAMS
            self._theirs[library] = library.stream_at(
                self._device, None if is_default else self._handle
            )
        return self._theirs.get(library)

    def __cuda_stream__(self) -> tuple[int, int]:
        if self._handle is None:
            raise TypeError(f"a stream of {self._device} has no handle for other libraries")
        return 0, self._handle

    def __repr__(self) -> str:
        return f"<Stream {self._id}: {self._device} {self._kind}>"


def handle_of(stream: Any) -> int:
    """Return the handle of another library's stream, or the integer that was given for it."""
    protocol = getattr(stream, "__cuda_stream__", None)
    if protocol is not None:
        version, handle = protocol() if callable(protocol) else protocol
        if version != 0:
            raise ValueError(f"version {version} of the __cuda_stream__ protocol is unknown")
    elif hasattr(stream, "wait_event"):  # Before PyTorch 2.10 and CuPy 14. Events have a `ptr` too.
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", None))
    else:
        handle = stream
    if isinstance(handle, bool) or not isinstance(handle, int):
        raise TypeError(
            "a stream is an integer handle, PyTorch's, CuPy's, or an object with __cuda_stream__; "
            f"got {type(stream).__name__}"
        )
    if not 0 <= handle < 1 << 64:
        raise ValueError(f"{handle} is no stream handle")
    return handle


def device_index_of(stream: Any) -> int | None:
    """Return the device that a PyTorch or CuPy stream says it is on.

    The handle of a default stream does not tell, since it is the same on every device.
    """
    index = getattr(stream, "device_index", getattr(stream, "device_id", None))
    return index if isinstance(index, int) and index >= 0 else None


def owner_of(stream: Any, device: Device) -> object:
    """Return what keeps a consumer's stream alive. Using a destroyed one is undefined.

    DLPack passes only a handle. PyTorch never destroys a stream, but CuPy does on collection.
    """
    if isinstance(stream, int) and (cupy := sys.modules.get("cupy")) is not None:
        current = cupy.cuda.get_current_stream(device.index)
        if current.ptr == stream:
            return current
    return stream
