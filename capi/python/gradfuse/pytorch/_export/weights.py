"""How an export stores its weights, and spells the layers that read them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from ..._library import choose
from ...errors import InvalidError
from .._nodes import aten, traced
from .._quantized.formats import FORMATS, GROUP
from .._quantized.tensor import QuantizedTensor
from .._text import DTYPES

DEFINITIONS = {
    f"{name}_weight": f"def {name}_weight(codes, scales) = "
    + format.values("codes", "scales", "shape(codes)[1]")
    for name, format in FORMATS.items()
}
_CHOICES = {"weights": tuple(FORMATS), "activations": ("int8",), "kv_cache": ("int8", "int4")}


@dataclass(frozen=True)
class Formats:
    weights: str | None
    activations: str | None
    kv_cache: str | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                choose(f"format of {name}", value, _CHOICES[name])


@dataclass(frozen=True)
class Stored:
    """A tensor of the file. Four-bit `values` are two to a byte."""

    dtype: str
    values: Any

    @staticmethod
    def of(values: Any) -> Stored:
        if values.dtype == torch.bits4x2:
            return Stored("u4", values.view(torch.uint8))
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
            (x, weight), bias = node.args, None
        elif node.target is aten.addmm.default and not node.kwargs:
            bias, x, weight = node.args
        else:
            return None
        is_transposed = node.target is not aten.linear.default
        if weight.target is aten.t.default:
            weight, is_transposed = weight.args[0], not is_transposed
        is_matrix = traced(weight).ndim == 2 and traced(weight).is_floating_point()
        return Layer(x, weight, bias, is_transposed) if is_matrix else None


def quantized(name: str, weight: Any, format: str, *, is_transposed: bool) -> Any:
    """`weight` as it is, if it has this format already or is as thin as an adapter."""
    if isinstance(weight, QuantizedTensor):
        if weight.format == format:
            return weight
        weight = weight.dequantize()
    if min(weight.shape) < GROUP:
        return weight
    if not all(x.isfinite() for x in torch.aminmax(weight)):
        raise InvalidError(f'weights="{format}": {name} must be finite')
    return QuantizedTensor.of(weight, format, is_transposed=is_transposed)
