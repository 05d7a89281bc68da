"""Ops that only move elements."""

import itertools
import math
from typing import Any

import sympy

from .._text import Dim, Shape, UntranslatableError, Value, call, cast, spell
from .creation import filled
from .table import Result, translates


def _from_start(position: Any, extent: Dim) -> Dim:
    """A position along an axis, given as one that may count back from its end."""
    if isinstance(position, Value):
        raise UntranslatableError("a position depends on the data")
    if isinstance(position, int) and isinstance(extent, int):
        return position if position >= 0 else max(position + extent, 0)
    position = sympy.sympify(position)
    if position.is_nonnegative:
        return position
    is_negative = sympy.Min(sympy.Max(-position, 0), 1)
    return sympy.Max(position + extent * is_negative, 0)


@translates("alias detach lift_fresh")
def alias(out: Result, x: Value) -> str:
    return x.text


@translates("view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims")
def reshape(out: Result, x: Value, *_: Any) -> str:
    return call("reshape", x, out.shape)


@translates("expand")
def expand(out: Result, x: Value, *_: Any, **__: Any) -> str:
    return call("broadcast", x, out.shape)


@translates("permute")
def permute(out: Result, x: Value, order: list[int]) -> str:
    return call("permute", x, [axis % x.rank for axis in order])


@translates("t transpose.int")
def transpose(out: Result, x: Value, first: int = 0, second: int = 1) -> str:
    return x.text if x.rank < 2 else call("transpose", x, first, second)


@translates("slice.Tensor")
def slice_axis(
    out: Result, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> str:
    if out.shape[dim] == 0:  # it may start past the end
        return filled(out, 0)
    if not isinstance(step, int):
        raise UntranslatableError("its step is symbolic")
    return call("slice", x, dim, _from_start(start or 0, x.shape[dim]), out.shape[dim], step)


@translates("select.int")
def select(out: Result, x: Value, dim: int, index: Any) -> str:
    return call("reshape", call("slice", x, dim, _from_start(index, x.shape[dim]), 1), out.shape)


@translates("split.Tensor split_with_sizes")
def split(out: Result, x: Value, sizes: Any, dim: int = 0) -> list[str]:
    sizes = [part.shape[dim] for part in out.values]
    starts = itertools.accumulate(sizes, initial=0)
    return [call("slice", x, dim, start, size) for start, size in zip(starts, sizes, strict=False)]


@translates("unbind.int")
def unbind(out: Result, x: Value, dim: int = 0) -> list[str]:
    return [select(out, x, dim, index) for index in range(len(out.values))]


@translates("flip")
def flip(out: Result, x: Value, dims: list[int]) -> str:
    text = x.text
    for axis in dims if x.rank else []:
        text = call("flip", text, axis)
    return text


@translates("cat")
def concatenate(out: Result, parts: list[Value], dim: int = 0) -> str:
    # PyTorch lets an empty vector join tensors of any rank.
    kept = [cast(part, out.dtype) for part in parts if part.shape != [0]]
    return call("concat", kept, dim) if kept else filled(out, 0)


@translates("repeat")
def tile(out: Result, x: Value, repeats: Shape) -> str:
    shape = [1] * (len(repeats) - x.rank) + x.shape
    spaced = call("reshape", x, [size for extent in shape for size in (1, extent)])
    tiled = [size for pair in zip(repeats, shape, strict=True) for size in pair]
    return call("reshape", call("broadcast", spaced, tiled), out.shape)


@translates("roll")
def roll(out: Result, x: Value, shifts: Shape, dims: list[int] | None = None) -> str:
    text = x.text if dims else call("reshape", x, [math.prod(x.shape)])
    for shift, axis in zip(shifts, dims or [0], strict=True):
        extent = x.shape[axis] if dims else math.prod(x.shape)
        moved = shift % extent if extent != 0 else 0
        tail = call("slice", text, axis, extent - moved, moved)
        text = call("concat", [tail, call("slice", text, axis, 0, extent - moved)], axis)
    return call("reshape", text, out.shape)


@translates("constant_pad_nd")
def pad(out: Result, x: Value, amounts: Shape, value: Any = 0) -> str:
    text = x.text
    for back, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), start=1):
        # A negative amount crops.
        start, end = sympy.Max(-before, 0), sympy.Max(-after, 0)
        if (start, end) != (0, 0):
            text = call("slice", text, -back, start, x.shape[-back] - start - end)
        if (before + start, after + end) != (0, 0):
            text = call("pad", text, -back, before + start, after + end, cast(value, x.dtype))
    return text


def _overwrite(
    out: Result, base: str, part: str, size: Dim, dim: int, start: Any, step: int
) -> str:
    if size == 0:
        return base
    extent = out.shape[dim]
    start = _from_start(start or 0, extent)
    if step == 1:
        before = call("slice", base, dim, 0, start)
        after = call("slice", base, dim, start + size, extent - start - size)
        pieces = ((before, start), (part, size), (after, extent - start - size))
        return call("concat", [text for text, length in pieces if length != 0], dim)
    offset = f"({call('positions', out.shape, dim)} - {spell(start)})"
    inside = (
        f"({offset} >= 0) & ({offset} < {spell(size * step)}) & ({offset} % {spell(step)} == 0)"
    )
    places = f"({call('iota', extent)} - {spell(start)}) // {spell(step)}"
    return call("select", inside, call("take", part, places, dim, "fill=0"), base)


@translates("slice_scatter")
def slice_scatter(
    out: Result,
    x: Value,
    part: Value,
    dim: int = 0,
    start: Any = None,
    end: Any = None,
    step: int = 1,
) -> str:
    return _overwrite(out, x.text, cast(part, out.dtype), part.shape[dim], dim, start, step)


@translates("slice_backward")
def slice_backward(
    out: Result, part: Value, sizes: Shape, dim: int, start: Any, end: Any, step: int
) -> str:
    return _overwrite(out, filled(out, 0), part.text, part.shape[dim], dim, start, step)


@translates("select_scatter")
def select_scatter(out: Result, x: Value, part: Value, dim: int, index: Any) -> str:
    return _overwrite(out, x.text, call("unsqueeze", cast(part, out.dtype), dim), 1, dim, index, 1)


@translates("select_backward")
def select_backward(out: Result, part: Value, sizes: Shape, dim: int, index: Any) -> str:
    return _overwrite(out, filled(out, 0), call("unsqueeze", part, dim), 1, dim, index, 1)


def _memory_order(shape: Shape, strides: Shape) -> list[int] | None:
    """The axes from outermost to innermost, if the elements leave no gap and do not overlap."""
    order = [axis for axis, extent in enumerate(shape) if extent == 1]
    covered = 1
    while len(order) < len(shape):
        rest = (axis for axis in range(len(shape)) if axis not in order)
        axis = next((axis for axis in rest if strides[axis] == covered), None)
        if axis is None:
            return None
        order.insert(0, axis)
        covered *= shape[axis]
    return order


def _storage_order(x: Value) -> list[int]:
    """Takes `x` to be all of its storage. Where it may not be, _storage refuses the op."""
    order = _memory_order(x.shape, x.strides)
    if order is None:
        raise UntranslatableError("its operand's elements overlap or leave gaps")
    return order


def _from_storage(text: str, shape: Shape, order: list[int]) -> str:
    laid_out = call("reshape", text, [shape[axis] for axis in order])
    return call("permute", laid_out, [order.index(axis) for axis in range(len(order))])


@translates("as_strided")
def as_strided(out: Result, x: Value, shape: Shape, strides: Shape, offset: Any = None) -> str:
    stored = call("permute", x, _storage_order(x))
    order = _memory_order(shape, strides)
    if order is not None and math.prod(shape) == math.prod(x.shape):
        return _from_storage(stored, shape, order)
    terms = [f"{call('positions', shape, i)} * {spell(stride)}" for i, stride in enumerate(strides)]
    index = " + ".join([cast(offset or 0, "s64"), *terms])
    return call("gather", call("reshape", stored, [math.prod(x.shape)]), [index], "fill=0")


@translates("as_strided_scatter")
def as_strided_scatter(
    out: Result, x: Value, part: Value, shape: Shape, strides: Shape, offset: Any = None
) -> str:
    order = _memory_order(shape, strides)
    if order is None or math.prod(shape) != math.prod(x.shape):
        raise UntranslatableError("it overwrites only part of its operand")
    return _from_storage(call("permute", cast(part, out.dtype), order), x.shape, _storage_order(x))


def _diagonals(x: Value) -> str:
    return f"{call('positions', x.shape[-2:], 1)} - {call('positions', x.shape[-2:], 0)}"


@translates("tril")
def lower_triangle(out: Result, x: Value, diagonal: Any = 0) -> str:
    return call("select", f"{_diagonals(x)} <= {cast(diagonal, 's64')}", x, cast(0, x.dtype))


@translates("triu")
def upper_triangle(out: Result, x: Value, diagonal: Any = 0) -> str:
    return call("select", f"{_diagonals(x)} >= {cast(diagonal, 's64')}", x, cast(0, x.dtype))
