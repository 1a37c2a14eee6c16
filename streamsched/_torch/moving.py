"""What `.to(device)` would make of a value, besides its bytes."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._backends import Device
from .._memory import Shape
from . import devices, tensors


class Form(NamedTuple):
    """How a tensor differs from a packed one with its values."""

    strides: Shape
    #: The host's tensor, if gradients flow to it.
    source: Any

    def restore(self, packed: Any, endings: list[Callable[[], None]] | None) -> Any:
        """If the function may write, `endings` gets what is to be done when it has returned."""
        tensor = packed.as_strided(packed.shape, self.strides)
        if not tensor.is_contiguous():
            tensor = packed.new_empty_strided(packed.shape, self.strides).copy_(packed)
            if endings is not None:
                endings.append(functools.partial(packed.copy_, tensor.detach()))
        return tensor if self.source is None else linked(self.source, tensor.detach())


def is_plain(value: Any) -> bool:
    """Whether it is a CPU tensor of which a `Form` tells all."""
    torch = sys.modules.get("torch")
    if torch is None or type(value) not in (torch.Tensor, torch.nn.Parameter):
        return False
    return (
        value.is_cpu
        and value.layout is torch.strided
        and not (value.is_quantized or value.is_nested)
    )


def parts_of(tensor: Any, call: str, label: object) -> tuple[NDArray[Any], Form | None]:
    """Return a plain tensor's values, and what else `.to` would keep of it."""
    torch = sys.modules["torch"]
    try:
        values = tensors.array_over(tensors.resolved(tensor))
    except TypeError as error:
        raise TypeError(f"{call}: {label}: {error}") from None
    source = tensor if tensor.requires_grad and torch.is_grad_enabled() else None
    strides = (tensor if tensor.is_contiguous() else torch.empty_like(tensor)).stride()
    is_usual = source is None and strides == _packed(values.shape)
    return values, None if is_usual else Form(strides, source)


@functools.lru_cache(256)
def _packed(shape: Shape) -> Shape:
    strides = [1]
    for length in reversed(shape):
        strides.append(strides[-1] * max(length, 1))
    return tuple(reversed(strides[:-1]))


def linked(source: Any, moved: Any) -> Any:
    return _link().apply(source, [moved])


@functools.cache
def _link() -> Any:
    """Return the node that `.to` would have put into the graph of gradients."""

    def forward(context: Any, source: Any, moved: list[Any]) -> Any:
        return moved[0]

    def backward(context: Any, gradient: Any) -> tuple[Any, None]:
        return gradient.cpu(), None

    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Upload", (sys.modules["torch"].autograd.Function,), members)


def moves_itself(value: Any) -> bool:
    """Whether it has a `to` that takes a device. A module's would change the caller's own."""
    torch = sys.modules.get("torch")
    if torch is None or not hasattr(type(value), "to") or isinstance(value, torch.nn.Module):
        return False
    return value.is_cpu if isinstance(value, torch.Tensor) else _takes_device(type(value).to)


@functools.lru_cache(256)
def _takes_device(method: Any) -> bool:
    if not inspect.isfunction(method):
        return False
    parameters = list(inspect.signature(method).parameters.values())[1:2]
    return any(one.name == "device" or one.kind is one.VAR_POSITIONAL for one in parameters)


def moved(value: Any, device: Device, call: str, made: list[Any] | None = None) -> Any:
    """Return what its own `to` gives, with none of the source's memory.

    The current stream waits for the uploads. With `made` this thread does, and lists them there.
    """
    target = devices.theirs(device, call)
    if tensors.is_tensor(value):
        return value.to(target, copy=True)
    with _uploading()() as mode:
        mode.made, mode.was_used = made, False
        result = copy.copy(value).to(target)
    # Some, such as a `TensorDict`, skip the tensors that are on the device already.
    is_shared = target.type == "cpu" and not mode.was_used and hasattr(type(result), "clone")
    return result.clone() if is_shared else result


@functools.cache
def _uploading() -> Any:
    torch = sys.modules["torch"]

    def intercept(mode: Any, call: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if call is torch.Tensor.to and args[0].is_cpu:
            mode.was_used = True
            return _to(torch, args[0], args[1:], kwargs, mode.made)
        return call(*args, **kwargs)

    return type(
        "Uploading", (torch.overrides.TorchFunctionMode,), {"__torch_function__": intercept}
    )


def _to(
    torch: Any, tensor: Any, args: tuple[Any, ...], kwargs: dict[str, Any], made: list[Any] | None
) -> Any:
    named = [one for one in (*args, *kwargs.values()) if isinstance(one, torch.device)]
    if not (named and named[0].type == "cuda" and is_plain(tensor)) or tensor.requires_grad:
        result = tensor.to(*args, **kwargs)
        return result.clone() if result is tensor else result
    device, dtype, _, order = torch._C._nn._parse_to(
        *args, **{key: one for key, one in kwargs.items() if key != "copy"}
    )
    order = order or torch.preserve_format
    if made is not None:
        with torch.cuda.stream(side_stream(device)):
            made.append(tensor.to(device, dtype, memory_format=order))
        return made[-1]
    staged = torch.empty_like(tensor, dtype=dtype, memory_format=order, pin_memory=True)
    side, current = side_stream(device), torch.cuda.current_stream(device)
    with torch.cuda.stream(side):
        result = staged.copy_(tensor).to(device, non_blocking=True)
    current.wait_stream(side)
    result.record_stream(current)
    return result


@functools.cache
def side_stream(device: Any) -> Any:
    """One for the process, since PyTorch's allocator keeps memory apart for each stream."""
    return sys.modules["torch"].cuda.Stream(device)
