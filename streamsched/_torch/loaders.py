"""What is known of a `DataLoader`."""

from __future__ import annotations

import sys
from typing import Any


def gives_new_memory(batches: Any) -> bool:
    """Workers send copies, and the default collation stacks into new tensors."""
    data = sys.modules.get("torch.utils.data")
    if data is None or type(batches) is not data.DataLoader:
        return False
    return bool(batches.num_workers) or batches.collate_fn is data.default_collate
