"""Holds the keys and values of one of transformers' caches, in the format that a program reads.

The cache's layers stay in it, as they were. They tell their length and reorder beams. Any other use
of one makes them all catch up with the tokens that were added, so it stays an ordinary cache.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any

import torch

from ...graph import Graph
from ...program import Program
from ...tensor import Tensor, element_bits
from .._export.cache import DEFINITIONS, Cached
from .._text import TORCH_DTYPES

# By the number of a layer, and "keys" or "values".
Layout = dict[tuple[int, str], Cached]

_FEWEST_SPARE_SLOTS = 256
_CACHES = ("DynamicCache", "StaticCache")
_LAYERS = ("DynamicLayer", "DynamicSlidingWindowLayer", "StaticLayer", "StaticSlidingWindowLayer")
_UNCHANGING = ("__class__", "is_compileable", "is_sliding")
_holders: weakref.WeakKeyDictionary[Any, Slots] = weakref.WeakKeyDictionary()


def _is_stock(item: Any, names: tuple[str, ...]) -> bool:
    return type(item).__name__ in names and type(item).__module__ == "transformers.cache_utils"


@functools.cache
def _held(kind: type) -> type:
    """The class of a layer while it lags behind."""

    def attribute(layer: Any, name: str) -> Any:
        slots = _holders[layer]
        if name == "get_seq_length":
            return lambda: slots.length
        if name == "reorder_cache":
            return functools.partial(slots.reorder, layer)
        if name not in _UNCHANGING:
            slots.release()
        return object.__getattribute__(layer, name)

    def set_attribute(layer: Any, name: str, value: Any) -> None:
        _holders[layer].release()
        setattr(layer, name, value)

    members = {"__getattribute__": attribute, "__setattr__": set_attribute, "_layer_type": None}
    return type(kind.__name__, (kind,), members | {"__module__": kind.__module__})


@functools.cache
def _program(cached: Cached, *, writes: bool) -> Program:
    kinds = cached.parts().values()
    parts = [f"part{index}" for index in range(len(kinds))]
    lines = [
        f"input {part}: {dtype}[B, {cached.heads}, S, {width}]"
        for part, (dtype, width) in zip(parts, kinds, strict=True)
    ]
    if writes:
        lines += ["input position: s64[]", f"input new: f32[B, {cached.heads}, T, {cached.depth}]"]
        lines.append(f"result = {cached.write(parts, 'position', 'new')}")
        pairs = zip(parts, cached.written("result"), strict=True)
        lines += [f"output new_{part} = {value} updates {part}" for part, value in pairs]
    else:
        lines.append(f"output values = {cached.dtype}({cached.read(parts)})")
    return Graph.parse("\n".join(["gradfuse 1", *DEFINITIONS.values(), *lines])).compile()


def _typed(cached: Cached, buffers: list[Any]) -> list[Tensor]:
    return [
        Tensor(buffer.data_ptr(), dtype, (*buffer.shape[:3], width), owner=buffer)
        for buffer, (dtype, width) in zip(buffers, cached.parts().values(), strict=True)
    ]


class Slots:
    """`bound` is for its user, and is dropped when the buffers move."""

    def __init__(self, layers: dict[int, Any], layout: Layout, batch: int, length: int) -> None:
        self.layout, self.batch, self.length, self.capacity = layout, batch, length, 0
        self.bound: Any = None
        self._start = length  # the tokens that the layers have
        self._layers = weakref.WeakValueDictionary(layers)
        self._numbers = {id(layer): number for number, layer in layers.items()}
        self._is_inference = torch.is_inference_mode_enabled()
        self._buffers: dict[tuple[int, str], list[Any]] = {}  # of bytes
        limits = [getattr(x, "max_cache_len", None) for x in layers.values() if not x.is_sliding]
        self._limit = min(filter(None, limits), default=None)

    @staticmethod
    def suit(cache: Any) -> bool:
        return _is_stock(cache, _CACHES) and not cache.offloading

    @staticmethod
    def of(cache: Any, layout: Layout, batch: int) -> Slots | None:
        """None if the cache is not one that this model and batch could have filled."""
        numbers = sorted({number for number, _ in layout})
        while cache.layer_class_to_replicate and len(cache.layers) <= numbers[-1]:
            cache.layers.append(cache.layer_class_to_replicate())
        if len(cache.layers) <= numbers[-1]:
            return None
        layers = {number: cache.layers[number] for number in numbers}
        slots = _holders.get(layers[numbers[0]])
        if slots and slots.batch == batch and slots.layout == layout and slots._holds(layers):
            return slots
        return Slots._take(layers, layout, batch)

    def _holds(self, layers: dict[int, Any]) -> bool:
        return self._numbers == {id(layer): number for number, layer in layers.items()}

    @staticmethod
    def _take(layers: dict[int, Any], layout: Layout, batch: int) -> Slots | None:
        for layer in layers.values():
            if layer in _holders:
                _holders[layer].release()
        if not all(_is_stock(layer, _LAYERS) for layer in layers.values()):
            return None
        length, *others = {int(layer.get_seq_length()) for layer in layers.values()}
        stored = {key: getattr(layers[key[0]], key[1]) for key in layout}
        for key, x in stored.items():
            expected = batch, layout[key].heads, layout[key].depth, TORCH_DTYPES[layout[key].dtype]
            if x is not None and x.ndim == 4 and (*x.shape[:2], x.shape[3], x.dtype) != expected:
                return None
        if others:
            return None
        slots = Slots(layers, layout, batch, length)
        slots.make_room(0)
        for key, x in stored.items() if length else ():
            latest = x[:, :, :length].detach().float().contiguous()  # a window has the last few
            parts = _typed(layout[key], slots._buffers[key])
            _program(layout[key], writes=True)(*parts, length - latest.shape[2], latest)
        for layer in layers.values():
            layer.__class__ = _held(type(layer))  # type: ignore[arg-type]
            _holders[layer] = slots
        return slots

    def make_room(self, count: int) -> bool:
        """False if the tokens do not fit a static cache."""
        needed = self.length + count
        if self._limit is not None and needed > self._limit:
            return False
        if needed <= self.capacity and self._buffers:
            return True
        capacity = needed + max(needed // 2, _FEWEST_SPARE_SLOTS)
        capacity = min(capacity, self._limit or capacity)
        self.bound = None
        for key, cached in self.layout.items():
            sizes = [width * element_bits(dtype) // 8 for dtype, width in cached.parts().values()]
            with torch.inference_mode(mode=False):
                shape = self.batch, cached.heads, capacity
                buffers = [torch.zeros(*shape, n, dtype=torch.uint8, device="cpu") for n in sizes]
            for new, old in zip(buffers, self._buffers.get(key, ()), strict=False):
                new[:, :, : self.length] = old[:, :, : self.length]
            self._buffers[key] = buffers
        self.capacity = capacity
        return True

    def inputs(self) -> dict[str, Tensor]:
        return {
            f"cache.{key[0]}.{key[1]}{suffix}": part
            for key, cached in self.layout.items()
            for suffix, part in zip(cached.parts(), _typed(cached, self._buffers[key]), strict=True)
        }

    def reorder(self, layer: Any, beams: Any) -> None:
        """Only the rows that change are moved."""
        if self._start or len(beams) != self.batch:
            self.release()
            layer.reorder_cache(beams)
            return
        number = self._numbers[id(layer)]
        rows = (beams != torch.arange(self.batch)).nonzero()[:, 0]
        for buffer in self._buffers[number, "keys"] + self._buffers[number, "values"]:
            filled = buffer[:, :, : self.length]
            filled.index_copy_(0, rows, filled.index_select(0, beams[rows]))

    def _added(self, key: tuple[int, str]) -> Any:
        cached, count = self.layout[key], self.length - self._start
        parts = [x[:, :, self._start : self.length].contiguous() for x in self._buffers[key]]
        shape = self.batch, cached.heads, count, cached.depth
        values = torch.empty(shape, dtype=TORCH_DTYPES[cached.dtype], device="cpu")
        return _program(cached, writes=False)(*_typed(cached, parts), out=[values])

    def release(self) -> None:
        """Gives the layers the tokens that they lack, and leaves them alone from then on."""
        self.bound = None
        for number, layer in list(self._layers.items()):
            object.__setattr__(layer, "__class__", type(layer).__base__)
            del _holders[layer], self._layers[number]
            if self.length > self._start:
                with torch.inference_mode(self._is_inference), torch.no_grad():
                    layer.update(self._added((number, "keys")), self._added((number, "values")))
            del self._buffers[number, "keys"], self._buffers[number, "values"]
