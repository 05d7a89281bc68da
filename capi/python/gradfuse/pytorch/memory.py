"""Memory for outputs and workspaces, from PyTorch's allocator."""

from typing import Any

import torch


def allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
    return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")


def workspace(size: int) -> Any:
    return allocate((size,), (1,), torch.uint8)
