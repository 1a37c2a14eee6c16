"""What every request needs of PyTorch."""

cimport numpy as cnp
from libc.stdint cimport int64_t

from streamsched._backends.native cimport host_memory
from streamsched._memory.native cimport packed_view

import sys
from contextlib import ExitStack

import numpy as np

cdef dict _modules = sys.modules
cdef object _torch = None, _tensor, _strided, _from_capsule
cdef object _has_grad, _in_inference, _has_autocast, _has_gpu
cdef dict _dtypes = {}
#: Whether gradients and inference mode are on, and the dtypes that the host and a GPU autocast to.
cdef tuple _USUAL = (True, False, None, None)


cdef bint _is_loaded() except -1:
    global _torch, _tensor, _strided, _from_capsule
    global _has_grad, _in_inference, _has_autocast, _has_gpu
    # One of its last names, since another thread may be in the middle of importing it.
    if _torch is None and hasattr(torch := _modules.get("torch"), "from_dlpack"):
        _tensor, _strided, _from_capsule = torch.Tensor, torch.strided, torch._C._from_dlpack
        _has_grad, _in_inference = torch.is_grad_enabled, torch.is_inference_mode_enabled
        _has_autocast, _has_gpu = torch._C._is_any_autocast_enabled, torch.cuda.is_initialized
        names = "bool int8 uint8 int16 int32 int64 float16 float32 float64".split()
        _dtypes.update({getattr(torch, name): np.dtype(name) for name in names})
        _torch = torch
    return _torch is not None


cdef View ordinary_view(object value, Tracker tracker, int device, int index):
    """Return a tensor's bytes, if they are all that there is to it and it is on this device."""
    if not _is_loaded() or type(value) is not _tensor:
        return None
    if not (value.is_cpu if device == host_memory else _is_on_gpu(value, index)):
        return None
    dtype = _dtypes.get(value.dtype)
    if dtype is None or value.layout is not _strided:
        return None
    if value.requires_grad or value.is_nested or value.is_neg():
        return None
    cdef tuple shape = tuple(value.shape), strides = value.stride()
    cdef int64_t count = 1
    cdef Py_ssize_t axis
    for axis in range(len(shape) - 1, -1, -1):
        if <int64_t>strides[axis] != count:
            return None
        count *= <int64_t>shape[axis]
    if not count:
        return None
    cdef View view = packed_view(value.data_ptr(), shape, <cnp.dtype>dtype, device, tracker.native)
    view.owner = value
    return view


cdef inline bint _is_on_gpu(tensor, int index) except -1:
    return tensor.is_cuda and tensor.get_device() == index


cpdef object current_handle(index):
    # The public call builds an object, at ten times the cost.
    return _torch._C._cuda_getCurrentRawStream(index) if _is_loaded() and _has_gpu() else None


cpdef tuple modes():
    if not _is_loaded():
        return _USUAL
    if not _has_autocast():
        return _has_grad(), _in_inference(), None, None
    return _has_grad(), _in_inference(), _autocast("cpu"), _autocast("cuda")


cdef object _autocast(str kind):
    return _torch.get_autocast_dtype(kind) if _torch.is_autocast_enabled(kind) else None


def run(stream, tuple wanted, body):
    if not _is_loaded():
        from .devices import load

        load()
    cdef tuple before = modes()
    _select(stream)
    try:
        if wanted is None or wanted == before:
            return body()
        with ExitStack() as stack:
            stack.enter_context(_torch.inference_mode(wanted[1]))
            _torch.set_grad_enabled(wanted[0])
            for kind, dtype in zip(("cpu", "cuda"), wanted[2:]):
                if dtype is not None:
                    stack.enter_context(_torch.autocast(kind, dtype))
            return body()
    finally:
        _select(stream)
        if modes() != before:
            _torch.set_grad_enabled(before[0])
            _torch.set_autocast_enabled("cpu", before[2] is not None)
            _torch.set_autocast_enabled("cuda", before[3] is not None)


cdef int _select(stream) except -1:
    """A stream's thread serves no other, so it keeps this one current between calls."""
    if stream is not None:
        index = stream.device_index
        if current_handle(index) != stream.cuda_stream or _torch._C._cuda_getDevice() != index:
            _torch.cuda.set_stream(stream)
    return 0


def adopt(array, lend, list endings):
    cdef View view = array._view
    # PyTorch would end the process.
    if not view.contiguous and min(view.strides) < 0:
        raise ValueError("with_torch: a tensor cannot be a reversed slice; use flip() inside")
    given = lend(array)
    tensor = _torch.from_dlpack(array) if given is None else _from_capsule(given)
    return tensor if array._form is None else array._form.restore(tensor, endings)
