"""The `_foreach_*` ops, as one op for each tensor. All that a tensor goes through then fuses."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from .common import aten

# These have the name and the arguments of the function for one tensor.
_ALIKE = """
    add sub mul div pow lerp clamp_min clamp_max max abs neg sign reciprocal sqrt rsqrt exp expm1
    log log2 log10 log1p sin cos tan tanh sigmoid erf erfc floor ceil round trunc frac clone
"""


def _scaled(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, a, b, value=1: function(x, a, b, value=value)


_FUNCTIONS: dict[str, Callable[..., Any]] = {name: getattr(torch, name) for name in _ALIKE.split()}
_FUNCTIONS |= {
    "addcmul": _scaled(torch.addcmul),
    "addcdiv": _scaled(torch.addcdiv),
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, ord=2, dtype=None: torch.linalg.vector_norm(x, ord, dtype=dtype),
    "copy": aten.copy.default,
    "zero": torch.zeros_like,
}
# Their factors are the values of a tensor, where the function for one tensor takes a number.
_KEPT_WHOLE = (aten._foreach_addcmul.Tensor, aten._foreach_addcdiv.Tensor)


def _for_each(function: Callable[..., Any], *arguments: Any, **options: Any) -> list[Any]:
    count = next(len(item) for item in arguments if isinstance(item, list | tuple))
    columns = [item if isinstance(item, list | tuple) else [item] * count for item in arguments]
    return [function(*row, **options) for row in zip(*columns, strict=True)]


def _overloads(name: str) -> list[Any]:
    packet = getattr(aten, f"_foreach_{name}", None)
    ops = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return [op for op in ops if not op._schema.is_mutable and op not in _KEPT_WHOLE]


DECOMPOSITIONS = {
    op: functools.partial(_for_each, function)
    for name, function in _FUNCTIONS.items()
    for op in _overloads(name)
}
