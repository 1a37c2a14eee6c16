"""Gives each of PyTorch's CUDA operators a twin: shapes from the meta device, values from the CPU.

A queued twin holds addresses and no CUDA tensor. Otherwise PyTorch's allocator could not reuse
memory under it, and the races that matter most would vanish.
"""

from __future__ import annotations

import ctypes
import functools
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from .queue import Queue

#: These launch no kernel, so PyTorch's own serve.
_KEPT = {
    "_efficientzerotensor", "_fused_sdp_choice", "_local_scalar_dense", "_pin_memory",
    "_reshape_alias", "empty", "empty_strided", "is_pinned", "is_set_to", "record_stream",
    "resize_", "set_",
}  # fmt: skip
#: These take their indices from the host too.
_INDEXING = {"index", "index_put_", "_index_put_impl_"}
_CYCLES_A_SECOND = 1e9
_CPU, _META = torch.device("cpu"), torch.device("meta")


def install(runtime: ctypes.CDLL) -> None:
    global _queue, _library  # A library's kernels last as long as it does.
    _queue, _library = Queue(runtime), torch.library.Library("aten", "IMPL")
    own_copy = torch.library.get_kernel("aten::copy_", "CUDA")
    with warnings.catch_warnings(action="ignore"):  # That kernels are being replaced.
        for op in _cuda_operators():
            _library.impl(op, functools.partial(_twin, op), "CUDA", allow_override=True)
        copy = functools.partial(_copy, own_copy)
        _library.impl("copy_", copy, "CUDA", with_keyset=True, allow_override=True)
    torch.backends.cudnn.enabled = False
    for kind in "flash", "mem_efficient", "cudnn":
        getattr(torch.backends.cuda, f"enable_{kind}_sdp")(False)
    torch.cuda._sleep = lambda cycles: _queue.put("sleep", int, (), cycles / _CYCLES_A_SECOND)


def _cuda_operators() -> Iterator[Any]:
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    for name in torch._C._dispatch_get_all_op_names():
        base, _, overload = name.removeprefix("aten::").partition(".")
        if name.startswith("aten::") and base not in _KEPT and has(name, "CUDA"):
            op = getattr(getattr(torch.ops.aten, base), overload or "default")
            if not op.is_view and (has(name, "CPU") or has(name, "CompositeExplicitAutograd")):
                yield op


def _tensors(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _alias(tensor: Tensor) -> Tensor:
    """Return a CPU tensor over the same bytes, which does not keep them."""
    storage = tensor.untyped_storage()
    view = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), _CPU, storage.nbytes())
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    alias = torch.empty(0, dtype=tensor.dtype, device=_CPU).set_(view, *layout)
    torch._C._set_conj(alias, tensor.is_conj())
    torch._C._set_neg(alias, tensor.is_neg())
    return alias


def _on_host(value: Any) -> Any:
    if isinstance(value, Tensor):  # A kernel gets a host's tensor by value.
        return _alias(value) if value.is_cuda else value.detach().clone()
    return _CPU if isinstance(value, torch.device) else value


def _on_meta(value: Any) -> Any:
    if isinstance(value, Tensor) and value.is_cuda:
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=_META)
    return _META if isinstance(value, torch.device) else value


def _device(op: Any, tensors: list[Tensor], named: torch.device | None) -> torch.device:
    """Refuse a mixture of devices, as a real kernel does."""
    is_indexing = op.overloadpacket.__name__ in _INDEXING
    devices = {one.device for one in tensors if one.is_cuda or (one.ndim and not is_indexing)}
    if len(devices) > 1:
        found = " and ".join(sorted(map(str, devices)))
        raise RuntimeError(f"Expected all tensors to be on the same device: {op} got {found}")
    return devices.pop() if devices else named or torch.device("cuda")


def _own_generator(given: torch.Generator | None) -> torch.Generator:
    """Draw from the device's generator now. The host's must not be touched from a stream."""
    source = given or torch.cuda.default_generators[torch.cuda.current_device()]
    offset = source.get_offset()
    source.set_offset(offset + 4)
    return torch.Generator().manual_seed(hash((source.initial_seed(), offset)))


def _twin(op: Any, *args: Any, **kwargs: Any) -> Any:
    parameters = op._schema.arguments
    given = dict(zip((one.name for one in parameters), args, strict=False)) | kwargs
    device = _device(op, _tensors(given), given.get("device"))
    with torch.cuda.device(device):
        if any(one.name == "generator" for one in parameters):
            given["generator"] = _own_generator(given.get("generator"))
        elif op is torch.ops.aten.native_dropout.default:  # It would use the host's generator.
            return torch._decomp.decomposition_table[op](*args, **kwargs)
        written = [given.get(one.name) for one in parameters if one.is_write]
        call = functools.partial(_call, op, len(args))
        shapes = tree_map(_on_meta, given)
        originals = dict(zip(map(id, _tensors(shapes)), _tensors(given), strict=True))
        try:
            result = call(shapes)
        except RuntimeError:  # The shape depends on the values, so a GPU waits here too.
            return _at_once(call, given, device)

        def allocate(shape: Any) -> Any:
            if not isinstance(shape, Tensor):
                return shape
            if (own := originals.get(id(shape))) is not None:
                return own if own.shape == shape.shape else own.resize_(shape.shape)
            return torch.empty_strided(
                shape.shape, shape.stride(), dtype=shape.dtype, device=device
            )

        result = tree_map(allocate, result)
        accesses = [(one, True) for one in _tensors([written, result])]
        accesses += [(one, False) for one in _tensors(given) if one.is_cuda]
        work = functools.partial(_compute, call, *tree_map(_on_host, (given, result)))
        _queue.put(op._schema.name, work, accesses)
        return result


def _call(op: Any, positional: int, given: dict[str, Any]) -> Any:
    items = list(given.items())
    if isinstance(given.get("other"), int | float):
        op = op.overloadpacket  # The dispatcher has unwrapped a number, which not all take.
    return op(*(value for _, value in items[:positional]), **dict(items[positional:]))


def _compute(call: Any, given: dict[str, Any], targets: Any) -> None:
    for target, value in zip(tree_leaves(targets), tree_leaves(call(given)), strict=True):
        is_wanted = isinstance(target, Tensor) and target.numel() and value is not None
        if is_wanted and target.data_ptr() != value.data_ptr():
            target.copy_(value.reshape(target.shape))


def _at_once(call: Any, given: dict[str, Any], device: torch.device) -> Any:
    torch.cuda.current_stream().synchronize()
    aliases = tree_map(_on_host, given)
    originals = dict(zip(map(id, _tensors(aliases)), _tensors(given), strict=True))

    def upload(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return originals[id(value)] if id(value) in originals else value.to(device)

    return tree_map(upload, call(aliases))


def _copy(own: Any, keys: Any, dst: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    """PyTorch moves plain bytes with the runtime. Only a conversion on a device takes a kernel."""

    def layout(one: Tensor) -> Any:
        return one.dtype, one.shape, one.is_contiguous(), one.is_conj(), one.is_neg()

    if layout(dst) == layout(src) and dst.is_contiguous():
        return own.call_boxed(keys, dst, src, non_blocking)
    if dst.device == src.device:
        with torch.cuda.device(dst.device):
            work = functools.partial(_alias(dst).copy_, _alias(src))
            _queue.put("aten::copy_", work, [(dst, True), (src, False)])
        return dst
    plain = torch.empty(dst.shape, dtype=dst.dtype, device=src.device).copy_(src)
    moved = torch.empty(dst.shape, dtype=dst.dtype, device=dst.device)
    return dst.copy_(moved.copy_(plain, non_blocking and dst.is_cuda))
