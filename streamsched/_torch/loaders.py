"""What is known of a `DataLoader`."""

from __future__ import annotations

import sys
from typing import Any, Final

#: A subclass may do anything with its batches.
_KNOWN: Final = {
    "torch.utils.data": "DataLoader",
    "torchdata.stateful_dataloader": "StatefulDataLoader",
}


def _is_loader(batches: object) -> bool:
    kinds = (getattr(sys.modules.get(module), name, None) for module, name in _KNOWN.items())
    return type(batches) in kinds


def has_workers(batches: Any) -> bool:
    """If so it sends copies, and shares nothing with the loop."""
    return _is_loader(batches) and batches.num_workers > 0


def keeps_workers(batches: Any) -> bool:
    """If so its passes share one iterator, which only one thread may be in."""
    return has_workers(batches) and bool(batches.persistent_workers)


def stacks(batches: Any) -> bool:
    """Whether each batch is collated into new tensors."""
    return (
        _is_loader(batches)
        and batches.collate_fn is sys.modules["torch"].utils.data.default_collate
    )
