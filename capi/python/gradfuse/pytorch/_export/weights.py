"""How an export stores its weights, and spells the layers that read them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from ..._library import choose
from ...errors import InvalidError
from .._nodes import aten, traced
from .._quantize import GROUP, quantize
from .._text import DTYPES

DEFINITIONS = {
    "int8_weight": "def int8_weight(codes, scales) = "
    f"dequantize(codes, f32(scales), block=[1, {GROUP}])",
    "int4_weight": "def int4_weight(codes, scales) = "
    f"dequantize(codes, f32(scales), 8, block=[1, {GROUP}])",
}


@dataclass(frozen=True)
class Formats:
    weights: str | None
    activations: str | None
    kv_cache: str | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                choose(name, value, ("int8",) if name == "activations" else ("int8", "int4"))
        if self.activations and not self.weights:
            raise InvalidError("activations are quantised only with weights; give weights= too")


@dataclass(frozen=True)
class Stored:
    """A tensor of the file. Four-bit `values` are two to a byte."""

    dtype: str
    values: Any

    @staticmethod
    def of(values: Any) -> Stored:
        return Stored(DTYPES[values.dtype], values)

    @property
    def shape(self) -> list[int]:
        *others, last = self.values.shape or (0,)
        return [*others, 2 * last] if self.dtype == "u4" else list(self.values.shape)


@dataclass(frozen=True)
class Layer:
    """A node that is `linear(x, weight, bias)`, with the weight's transpose if `is_transposed`."""

    x: Node
    weight: Node
    bias: Node | None
    is_transposed: bool

    @staticmethod
    def of(node: Node) -> Layer | None:
        if node.target is aten.linear.default:
            x, weight, bias = (*node.args, node.kwargs.get("bias"))[:3]
        elif node.target is aten.mm.default:
            x, weight, bias = *node.args, None
        elif node.target is aten.addmm.default and not node.kwargs:
            bias, x, weight = node.args
        else:
            return None
        is_transposed = node.target is not aten.linear.default
        if weight.target is aten.t.default:
            weight, is_transposed = weight.args[0], not is_transposed
        is_matrix = traced(weight).ndim == 2 and traced(weight).is_floating_point()
        return Layer(x, weight, bias, is_transposed) if is_matrix else None


def can_quantize(rows: Any) -> bool:
    """Whether a product could read the codes as whole words."""
    return bool(rows.numel() and rows.shape[1] % 8 == 0 and rows.dtype != torch.float64)


def quantized(name: str, rows: Any, kind: str) -> dict[str, Stored]:
    codes, scales = quantize(rows, kind)
    if not scales.isfinite().all():
        raise InvalidError(f"{name} cannot be quantised: a value is not finite, or is too large")
    dtype = "u4" if kind == "int4" else "s8"
    return {f"{name}.codes": Stored(dtype, codes), f"{name}.scales": Stored.of(scales)}
