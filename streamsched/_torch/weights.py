"""Tensors that stand for a model's weights, and get memory only while an operator runs."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from numpy.typing import NDArray

from .._memory import ndarray_at
from . import devices, moving, tensors


@dataclass(eq=False)
class Block:
    """Host memory that one weight has, or several share."""

    name: str
    start: int
    stop: int
    owners: list[Any] = field(default_factory=list)

    @property
    def nbytes(self) -> int:
        return self.stop - self.start

    def array(self) -> NDArray[Any]:
        return ndarray_at(self.start, (self.nbytes,), None, "uint8", self.owners)


class Lender(Protocol):
    def run(self, name: str, uses: dict[Block, bool], body: Callable[[Sequence[Any]], Any]) -> Any:
        """Call with a capsule of each block on the device. `uses` says which are written."""

    def flush(self) -> None:
        """Bring the host's weights up to date."""


def held_by(model: Any) -> Iterator[tuple[Any, str, str, Any]]:
    """Yield each place that has a weight: a module, its name, the attribute and the tensor."""
    if not isinstance(model, devices.load().nn.Module):
        raise TypeError(f"offload takes a torch.nn.Module, not {type(model).__name__}")
    for path, module in model.named_modules():
        for key, tensor in [*module._parameters.items(), *module._buffers.items()]:
            if tensor is not None:
                yield module, path, key, tensor


def blocks_of(model: Any) -> dict[int, Block]:
    """Return each weight's block, by identity. Those that overlap, as tied ones do, share one."""
    spans = []
    for _, path, key, tensor in held_by(model):
        name = f"{path}.{key}".lstrip(".")
        if not moving.is_plain(tensor) or tensors.has_hidden_sign(tensor):
            kind = f"{tensor.layout} {type(tensor).__name__} on {tensor.device}"
            raise ValueError(f"offload takes dense tensors on the host, and {name} is a {kind}")
        if tensor.numel():
            reach = sum(
                (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
            )
            start = tensor.data_ptr()
            spans.append((start, start + (reach + 1) * tensor.element_size(), name, tensor))
    found, block = {}, Block("", 0, 0)
    for start, stop, name, tensor in sorted(spans, key=lambda span: span[0]):
        if start >= block.stop:
            block = Block(name, start, stop)
        block.stop = max(block.stop, stop)
        block.owners.append(tensor.detach())
        found[id(tensor)] = block
    return found


def replace(model: Any, blocks: dict[int, Block], lender: Lender, device: Any) -> None:
    torch, made = sys.modules["torch"], {}
    for module, path, key, tensor in list(held_by(model)):
        if id(tensor) not in made:
            new = tensor.detach()
            if (block := blocks.get(id(tensor))) is None:
                new = new.to(device)
            else:
                offset = (tensor.data_ptr() - block.start) // tensor.element_size()
                new = _weight()(lender, block, new, offset, device)
            if isinstance(tensor, torch.nn.Parameter):
                new = torch.nn.Parameter(new, tensor.requires_grad)
            if new.requires_grad:
                new.register_hook(functools.partial(_refuse_gradient, f"{path}.{key}".lstrip(".")))
            made[id(tensor)] = new
        setattr(module, key, made[id(tensor)])
    model._register_state_dict_hook(_save_on_host)


def _refuse_gradient(name: str, gradient: Any) -> None:
    raise RuntimeError(
        f"offload is for inference, and this pass needs the gradient of {name}; "
        "use torch.no_grad(), or model.requires_grad_(False)"
    )


def _save_on_host(module: Any, state: dict[str, Any], *_: Any) -> None:
    weights = {key: one for key, one in state.items() if isinstance(one, _weight())}
    for lender in {one._lender for one in weights.values()}:
        lender.flush()
    state.update({key: one._on_host() for key, one in weights.items()})


@functools.cache
def _weight() -> Any:
    torch = sys.modules["torch"]

    class Weight(torch.Tensor):  # type: ignore[name-defined, misc]
        """Some elements of a block. A view of it is another, and fetches nothing."""

        __torch_function__ = torch._C._disabled_torch_function_impl

        def __new__(cls, lender: Lender, block: Block, like: Any, offset: int, device: Any) -> Any:
            layout = {"strides": like.stride(), "storage_offset": offset, "dtype": like.dtype}
            # One that was made in inference mode could not be a view of one that was not.
            with torch.inference_mode(False):
                self = cls._make_wrapper_subclass(cls, like.shape, device=device, **layout)
            self._lender, self._block = lender, block
            return self

        @classmethod
        def __torch_dispatch__(cls, op: Any, kinds: Any, args: Any, kwargs: Any = None) -> Any:
            if op.is_view and isinstance(args[0], cls):
                whole = op.decompose(*args, **(kwargs or {}))  # Some such may copy, as `to` does.
                return args[0]._viewed(op, args[1:], kwargs) if whole is NotImplemented else whole
            return _call(op, args, kwargs or {})

        def _over(self, memory: Any) -> Any:
            """Return it as a plain tensor, given its block's bytes."""
            whole = len(memory) // self.element_size() * self.element_size()
            elements = memory[:whole].view(self.dtype)
            return elements.as_strided(self.shape, self.stride(), self.storage_offset())

        def _like(self, view: Any) -> Any:
            if tensors.has_hidden_sign(view):
                raise NotImplementedError(f"offload: conjugate a clone of {self._block.name}")
            return Weight(self._lender, self._block, view, view.storage_offset(), self.device)

        def _viewed(self, op: Any, args: Any, kwargs: Any) -> Any:
            views = op(self._on_host(), *args, **(kwargs or {}))  # That reads nothing.
            return self._like(views) if tensors.is_tensor(views) else list(map(self._like, views))

        def _on_host(self) -> Any:
            return self._over(torch.from_numpy(self._block.array()))

        def data_ptr(self) -> int:
            raise RuntimeError(
                f"{self._block.name} is offloaded, so it has no address; use a clone"
            )

        def __reduce_ex__(self, protocol: Any) -> Any:
            raise TypeError("an offloaded model cannot be pickled or copied; save its state_dict()")

        def __deepcopy__(self, memo: Any) -> Any:
            return self.__reduce_ex__(0)

        def __repr__(self) -> str:
            return f"<offloaded {self.dtype}{list(self.shape)} of {self._block.name}>"

    return Weight


def _call(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    torch, kind = sys.modules["torch"], _weight()
    tree, parameters = torch.utils._pytree, op._schema.arguments
    uses: dict[Block, bool] = {}
    weights = []
    given = dict(zip([one.name for one in parameters], args, strict=False)) | kwargs
    for parameter in parameters:
        value = given.get(parameter.name)
        # Batch norm changes its running statistics, which its schema does not say.
        is_written = parameter.is_write or (
            parameter.name.startswith("running_")
            and given.get("training", given.get("use_input_stats", True))
        )
        for one in value if isinstance(value, list | tuple) else (value,):
            if isinstance(one, kind):
                weights.append(one)
                uses[one._block] = bool(uses.get(one._block) or is_written)
    lender = weights[0]._lender
    if any(one._lender is not lender for one in weights):
        raise ValueError(
            f"{op} takes the weights of two offloaded models; offload one that has both"
        )

    def body(capsules: Sequence[Any]) -> Any:
        memory = dict(zip(uses, map(torch.from_dlpack, capsules), strict=True))
        plain = {id(one): one._over(memory[one._block]) for one in weights}
        lent = {memory[one._block].data_ptr(): one for one in weights}

        def let_out(result: Any) -> Any:
            """The memory is only lent, so a result that lies in it stands for a weight too."""
            same = next((one for one in weights if plain[id(one)] is result), None)
            if same is not None or not tensors.is_dense(result):
                return result if same is None else same
            weight = lent.get(result.untyped_storage().data_ptr())
            return result if weight is None else weight._like(result)

        own = tree.tree_map_only(kind, lambda one: plain[id(one)], (args, kwargs))
        return tree.tree_map_only(torch.Tensor, let_out, op(*own[0], **own[1]))

    return lender.run(op.overloadpacket.__name__, uses, body)
