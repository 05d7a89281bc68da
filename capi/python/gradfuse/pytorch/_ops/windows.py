"""Sliding windows, convolutions and pools."""

import math
from collections.abc import Callable
from typing import Any

from .._nodes import traced
from .._text import FLOATS, Shape, UntranslatableError, Value, builtin, call, cast
from .convolution_cost import require_speed
from .table import Result, translates


def _is_channels_last(x: Value) -> bool:
    return x.rank > 2 and x.shape[1] != 1 and x.strides[1] == 1 and math.prod(x.shape[2:]) != 1


class _Images:
    """Takes PyTorch's images, of `spatial` axes and perhaps no batch axis, to ours and back.

    Ours have their channels last if any of `examples` has them so in memory.
    """

    def __init__(self, spatial: int, *examples: Value) -> None:
        if any(0 in x.shape for x in examples):
            raise UntranslatableError("it has no elements")
        self.rank = spatial + 2
        self._is_batched = examples[0].rank == self.rank
        self.last = self._is_batched and any(map(_is_channels_last, examples))

    def ours(self, x: Any) -> str:
        if not self._is_batched:
            return call("unsqueeze", x, 0)
        return call("permute", x, [0, *range(2, self.rank), 1]) if self.last else str(x)

    def theirs(self, text: str, like: Value) -> str:
        if self.last:
            text = call("permute", text, [0, self.rank - 1, *range(1, self.rank - 1)])
        # PyTorch may spell a symbolic extent otherwise.
        return call(like.dtype, call("reshape", text, like.shape))


def _require_floats(x: Value) -> None:
    if x.dtype not in FLOATS:
        raise UntranslatableError("it is not of floats")


def _gradient(y: str, dy: str, operand: int = 0) -> str:
    return f"{builtin('operand_gradients', y, dy)}[{operand}]"


def _convolution(images: _Images, x: Value, w: Value, bias: Value | None, *options: Any) -> str:
    stride, padding, dilation, transposed, output_padding, groups = options
    operands = images.ours(x), w, bias or "none", stride, padding
    _require_floats(x)
    if x.dtype != w.dtype:
        raise UntranslatableError("its operands have different types")
    if transposed:
        return builtin("conv_transpose", *operands, output_padding, groups, dilation, images.last)
    return builtin("conv", *operands, dilation, groups, images.last)


@translates("convolution")
def convolution(out: Result, x: Value, w: Value, bias: Value | None, *options: Any) -> str:
    images = _Images(w.rank - 2, x, out.values[0])
    if not out.stands_alone:
        require_speed(x, w, out.values[0], options, channels_last=images.last)
    return images.theirs(_convolution(images, x, w, bias, *options), out.values[0])


@translates("convolution_backward")
def convolution_backward(
    out: Result, gradient: Value, x: Value, w: Value, _: Any, *options: Any
) -> list[str]:
    images = _Images(w.rank - 2, x, gradient)
    require_speed(x, w, gradient, options[:-1], channels_last=images.last, wanted=options[-1])
    y = _convolution(images, x, w, None, *options[:-1])
    dy = call("reshape", images.ours(gradient), call("shape", y))
    spellings: list[Callable[[Value], str]] = [
        lambda like: images.theirs(_gradient(y, dy), like),
        lambda like: call(like.dtype, _gradient(y, dy, 1)),
        lambda like: builtin("sum", cast(gradient, like.dtype), [0, *range(2, x.rank)]),
    ]
    given = (f for f, fake in zip(spellings, traced(out.node), strict=True) if fake is not None)
    return [spelling(like) for spelling, like in zip(given, out.values, strict=True)]


def _spatial_rank(out: Result) -> int:
    return 3 if "3d" in str(out.node.target) else 2


@translates("max_pool2d_with_indices max_pool3d_with_indices")
def max_pool(
    out: Result,
    x: Value,
    size: Shape,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> list[str]:
    images = _Images(_spatial_rank(out), x)
    arguments = images.ours(x), size, stride or size, padding, dilation, ceil_mode, images.last
    names = zip(("max_pool", "max_pool_indices"), out.values, strict=True)
    return [images.theirs(builtin(name, *arguments), like) for name, like in names]


@translates("adaptive_max_pool2d adaptive_max_pool3d")
def adaptive_max_pool(out: Result, x: Value, size: Shape) -> list[str]:
    pairs = list(zip(x.shape[-len(size) :], size, strict=True))
    if not all(isinstance(n, int) and isinstance(k, int) and k and n % k == 0 for n, k in pairs):
        raise UntranslatableError("its bins are not known to be of one size")
    return max_pool(out, x, [n // k for n, k in pairs])


@translates("max_pool2d_with_indices_backward max_pool3d_with_indices_backward")
@translates("adaptive_max_pool2d_backward adaptive_max_pool3d_backward")
def max_pool_backward(out: Result, gradient: Value, x: Value, *options: Any) -> str:
    spatial = _spatial_rank(out)
    images = _Images(spatial, x)
    places = images.ours(gradient), images.ours(options[-1]), x.shape[-spatial:], images.last
    return images.theirs(builtin("max_unpool", *places), out.values[0])


def _average(
    images: _Images,
    x: Value,
    size: Shape,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: Any = None,
) -> str:
    _require_floats(x)
    options = stride or size, padding, ceil_mode, count_include_pad, divisor or "none"
    return builtin("avg_pool", images.ours(x), size, *options, images.last)


@translates("avg_pool2d avg_pool3d")
def average_pool(out: Result, x: Value, *options: Any) -> str:
    images = _Images(_spatial_rank(out), x)
    return images.theirs(_average(images, x, *options), out.values[0])


@translates("avg_pool2d_backward avg_pool3d_backward")
def average_pool_backward(out: Result, gradient: Value, x: Value, *options: Any) -> str:
    images = _Images(_spatial_rank(out), x)
    y = _average(images, x, *options)
    dy = call("reshape", images.ours(gradient), call("shape", y))
    return images.theirs(_gradient(y, dy), out.values[0])


@translates("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def adaptive_pool(out: Result, x: Value, size: Shape) -> str:
    _require_floats(x)
    images = _Images(len(size), x, out.values[0])
    y = builtin("adaptive_avg_pool", images.ours(x), size, images.last)
    return images.theirs(y, out.values[0])


@translates("_adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward")
def adaptive_pool_backward(out: Result, gradient: Value, x: Value) -> str:
    spatial = _spatial_rank(out)
    images = _Images(spatial, x, gradient)
    y = builtin("adaptive_avg_pool", images.ours(x), gradient.shape[-spatial:], images.last)
    return images.theirs(_gradient(y, images.ours(gradient)), out.values[0])


def _unfolded(x: Any, windows: Value, dim: int, step: Any) -> tuple[str, int]:
    """The window that PyTorch's result moves the taps of to the end, and the taps' axis."""
    if windows.rank < 2:
        raise UntranslatableError("its operand has no axis")
    axis = dim % (windows.rank - 1)
    return builtin("window", x, axis, [windows.shape[axis], windows.shape[-1]], [step, 1]), axis + 1


@translates("unfold")
def unfold(out: Result, x: Value, dim: int, size: Any, step: Any) -> str:
    text, taps = _unfolded(x, out.values[0], dim, step)
    return call("permute", text, [*range(taps), *range(taps + 1, x.rank + 1), taps])


@translates("unfold_backward")
def unfold_backward(out: Result, gradient: Value, _: Shape, dim: int, size: Any, step: Any) -> str:
    _require_floats(gradient)
    y, taps = _unfolded(builtin("full", out.shape, 0, out.dtype), gradient, dim, step)
    last = gradient.rank - 1
    dy = call("permute", gradient, [*range(taps), last, *range(taps, last)])
    return call(out.dtype, _gradient(y, dy))


@translates("im2col")
def patches(out: Result, x: Value, size: Shape, dilation: Any, padding: Any, stride: Any) -> str:
    text, lead = x.text, x.rank - 2
    for axis, *slide in zip((lead, lead + 1), size, stride, dilation, padding, strict=True):
        text = builtin("unfold", text, axis, *slide)
    taps_first = call("permute", text, [*range(lead), lead + 2, lead + 3, lead, lead + 1])
    return call("reshape", taps_first, out.shape)
