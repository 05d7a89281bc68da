"""Guards a graph that writes to its inputs against inputs that have come to share memory.

PyTorch traces separate inputs as independent, and does not check later that they still are.
"""

from collections.abc import Callable
from typing import Any

import torch

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def _shared_count(inputs: Any) -> int:
    tensors = (x for x in inputs if type(x) in _PLAIN and torch._C._has_storage(x))
    storages = [torch._C._storage_id(x) for x in tensors]
    return len(storages) - len(set(storages))


def guard_aliases(function: Callable[..., Any], module: Any, examples: Any) -> Callable[..., Any]:
    """`function` is what has just been compiled from `module`."""
    metadata = getattr(torch._guards.TracingContext.try_get(), "fw_metadata", None)
    if metadata is None or not any(each.mutates_data for each in metadata.input_info):
        return function
    traced = _shared_count(examples)

    def run(*inputs: Any) -> Any:
        return (module.forward if _shared_count(inputs) > traced else function)(*inputs)

    return run
