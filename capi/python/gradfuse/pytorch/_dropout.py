"""Dropout as a seed and a pure function of it, so that the backward pass needs no saved mask."""

import functools
from typing import Any

import torch

from ..graph import Graph
from ..program import Program

MASK_NAME = "gradfuse::dropout_mask"

_library = torch.library.Library("gradfuse", "DEF")
_library.define("dropout_mask(Tensor seed, SymInt[] shape, float p) -> Tensor")


@functools.lru_cache(maxsize=16)
def _mask_program(p: float) -> Program:
    text = f"gradfuse 1; symbol N; input seed: s64[]; output y = dropout_mask([N], seed, 0, {p})"
    return Graph.parse(text).compile(engine="reference")


def _mask(seed: Any, shape: list[int], p: float) -> Any:
    mask = torch.empty(shape, dtype=torch.bool)
    _mask_program(p)(seed, out=mask.view(-1), dims={"N": mask.numel()})
    return mask


_library.impl("dropout_mask", _mask, "CPU")
torch.library.register_fake(
    MASK_NAME, lambda seed, shape, p: seed.new_empty(shape, dtype=torch.bool), lib=_library
)

_SEED_LIMIT = 2**63 - 1


def draw_seed() -> Any:
    """The next seed from PyTorch's generator. Each dropout draws one, in the model's order."""
    return torch.randint(_SEED_LIMIT, (), device="cpu")


def draws_seed(node: Any) -> bool:
    return node.target is torch.ops.aten.randint.default and node.args[0] == _SEED_LIMIT


def native_dropout(x: Any, p: float, train: bool | None) -> Any:
    if x.device.type != "cpu":
        return NotImplemented
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    mask = torch.ops.gradfuse.dropout_mask(draw_seed(), x.shape, p)
    y = torch.ops.aten.native_dropout_backward(x, mask, 0.0 if p == 1 else 1 / (1 - p))
    # In eager the result is laid out like `x`.
    return y if x.is_contiguous() else torch.ops.aten.copy(torch.empty_like(x), y), mask
