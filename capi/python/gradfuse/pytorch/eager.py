"""Runs a segment in PyTorch: in place of a program that did not compile, or to check one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

from ..errors import MismatchError
from .segments import Segment
from .text import symbol_name
from .translate import Translator

Step = Callable[[tuple[int, ...], list[Any]], list[Any]]

_TOLERANCE = 1e-4
_NARROW_TOLERANCE = 3e-2
# How many times PyTorch's own rounding error ours may be, in a value that is mostly that.
_NOISE_RATIO = 16


class Eager:
    """Called as a Runner is."""

    def __init__(self, segment: Segment, translator: Translator, symbols: tuple[str, ...]) -> None:
        self.segment = segment
        self._translator = translator
        self._symbols = symbols

    def __call__(
        self, symbols: tuple[int, ...], inputs: list[Any], wide: bool = False
    ) -> list[Any]:
        """With `wide`, every float is a float64."""
        values = dict(zip(self.segment.inputs, inputs, strict=True))
        bound = dict(zip(self._symbols, symbols, strict=True))

        def argument(item: Any) -> Any:
            if isinstance(item, Node):
                item = values[item] if item in values else self._constant(item, bound)
            return _widen(item) if wide else item

        for node in self.segment.nodes:
            arguments, options = map_aggregate((node.args, node.kwargs), argument)
            values[node] = node.target(*arguments, **options)
        return [values[node] for node in self.segment.outputs]

    def _constant(self, node: Node, bound: dict[str, int]) -> Any:
        dim = self._translator.dim_of(node)
        if dim is None:
            return getattr(self._translator.module, node.target)
        if isinstance(dim, int):
            return dim
        return int(dim.subs({symbol: bound[symbol_name(symbol)] for symbol in dim.free_symbols}))


def _widen(item: Any) -> Any:
    if isinstance(item, torch.Tensor) and item.is_floating_point():
        return item.double()
    return torch.float64 if isinstance(item, torch.dtype) and item.is_floating_point else item


def _distance(actual: Any, expected: Any) -> float:
    """The largest difference. Equal infinities and NaNs count as equal."""
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    gaps = (actual.double() - expected.double()).abs().nan_to_num(torch.inf, torch.inf)
    return float(gaps.masked_fill(same, 0).max()) if gaps.numel() else 0.0


def _scale(tensor: Any) -> float:
    """The largest magnitude, leaving out what masks fill with."""
    if not tensor.is_floating_point() or not tensor.numel():
        return 0.0
    return float(tensor.abs().where(tensor.abs() < torch.finfo(tensor.dtype).max / 2, 0).max())


def checked(step: Step, eager: Eager, name: str) -> Step:
    """Holds each run of `step` against PyTorch."""
    values = [node.meta.get("val") for node in (*eager.segment.inputs, *eager.segment.nodes)]
    narrow = any(getattr(v, "dtype", None) in (torch.bfloat16, torch.float16) for v in values)
    tolerance = _NARROW_TOLERANCE if narrow else _TOLERANCE

    def run(symbols: tuple[int, ...], inputs: list[Any]) -> list[Any]:
        results, references = step(symbols, inputs), eager(symbols, inputs)
        exact: list[Any] = []
        for index, (actual, expected) in enumerate(zip(results, references, strict=True)):
            error, allowed = _distance(actual, expected), tolerance * _scale(expected)
            if error > allowed:
                exact = exact or eager(symbols, inputs, wide=True)
                allowed += _NOISE_RATIO * _distance(expected, exact[index])
            if error > allowed:
                raise MismatchError(
                    f"{name}: {eager.segment.outputs[index].name} differs from PyTorch's result "
                    f"by {error:.3g}, where at most {allowed:.3g} was expected"
                )
        return results

    return run
