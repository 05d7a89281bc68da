"""Runs a segment in PyTorch: in place of a program that cannot run, or to check one."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

from ._nodes import aten
from ._segments import Segment
from ._text import symbol_name
from ._translate import Translator


def _view(tensor: Any, shape: list[int]) -> Any:
    return tensor.reshape(shape)


def _unsafe_view(tensor: Any, shape: list[int]) -> Any:
    return aten._unsafe_view.default(tensor.reshape(shape), shape)


def for_any_strides(op: Any) -> Any:
    """PyTorch's kernels may give other strides than were traced, which a view might not suit."""
    return {aten.view.default: _view, aten._unsafe_view.default: _unsafe_view}.get(op, op)


class Eager:
    """A Step that PyTorch runs."""

    def __init__(self, segment: Segment, translator: Translator, symbols: list[str]) -> None:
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
            values[node] = for_any_strides(node.target)(*arguments, **options)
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
