"""Normalisations and vector norms. Their statistics are taken in f64.

So a constant row has itself as its mean, and no square leaves the range of its type.
"""

import math
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._prims_common import suggest_memory_format

from .common import aten, widen


def _standardise(x: Any, axes: list[int], eps: float) -> tuple[Any, Any, Any, Any]:
    """`x` with a mean of 0 and a variance of 1, and its mean, 1 / deviation and variance."""
    x = widen(x)
    variance, mean = torch.var_mean(x.double(), axes, correction=0, keepdim=True)
    mean, scale = mean.to(x.dtype), (variance + eps).rsqrt().to(x.dtype)
    return (x - mean) * scale, mean, scale, variance


def _standardise_backward(gradient: Any, y: Any, scale: Any, axes: list[int]) -> Any:
    along = (gradient * y).mean(axes, keepdim=True)
    return (gradient - gradient.mean(axes, keepdim=True) - y * along) * scale


def _affine(y: Any, weight: Any, bias: Any) -> Any:
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


def _statistics_type(*tensors: Any) -> Any:
    """Statistics are kept as the parameters are, which may be wider than the input."""
    return next(x.dtype for x in tensors if x is not None)


def _by_channel(vector: Any, x: Any) -> Any:
    return None if vector is None else vector.reshape(-1, *[1] * (x.ndim - 2))


def _by_group(vector: Any, groups: int) -> Any:
    return None if vector is None else vector.reshape(groups, -1, 1)


def _is_empty(x: Any) -> bool:
    return bool(torch.fx.experimental.symbolic_shapes.statically_known_true(x.numel() == 0))


def _layer_norm(x: Any, shape: list[int], weight: Any, bias: Any, eps: float) -> Any:
    """It stays whole. Tracing gives its statistics the type of `x`, so that is made eager's."""
    kept = _statistics_type(weight, bias, x)
    if kept == x.dtype:
        return NotImplemented
    y, *statistics = aten.native_layer_norm(x.to(kept), shape, weight, bias, eps)
    return y.to(x.dtype), *statistics


def _group_norm(
    x: Any, weight: Any, bias: Any, batch: int, channels: int, area: int, groups: int, eps: float
) -> Any:
    if _is_empty(x):
        return NotImplemented
    y, mean, scale, _ = _standardise(x.reshape(batch, groups, -1, area), [2, 3], eps)
    y = _affine(y, _by_group(weight, groups), _by_group(bias, groups)).reshape(x.shape)
    kept = _statistics_type(weight, bias, x)
    return (
        y.to(x.dtype).contiguous(memory_format=suggest_memory_format(x)),
        *(part.reshape(batch, groups).to(kept) for part in (mean, scale)),
    )


def _parameter_gradients(
    gradient: Any, y: Any, axes: list[int], dtype: Any, wanted: list[bool]
) -> list[Any]:
    return [
        terms.sum(axes).flatten().to(dtype) if is_wanted else None
        for terms, is_wanted in zip((gradient * y, gradient), wanted, strict=True)
    ]


def _group_norm_backward(
    gradient: Any,
    x: Any,
    mean: Any,
    scale: Any,
    weight: Any,
    batch: int,
    channels: int,
    area: int,
    groups: int,
    wanted: list[bool],
) -> Any:
    if _is_empty(x):
        return NotImplemented
    gradient, kept = widen(gradient).reshape(batch, groups, -1, area), mean.dtype
    mean, scale = (widen(part).reshape(batch, groups, 1, 1) for part in (mean, scale))
    y = (widen(x).reshape(batch, groups, -1, area) - mean) * scale
    d_y = _affine(gradient, _by_group(weight, groups), None)
    d_x = _standardise_backward(d_y, y, scale, [2, 3]).reshape(x.shape).to(x.dtype)
    return (
        d_x.contiguous(memory_format=suggest_memory_format(x)) if wanted[0] else None,
        *_parameter_gradients(gradient, y, [0, 3], kept, wanted[1:]),
    )


def _batch_norm(
    x: Any,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_variance: Any,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    if not training:
        stock = decomposition_table[aten._native_batch_norm_legit_functional.default]
        return stock(x, weight, bias, running_mean, running_variance, training, momentum, eps)
    y, mean, scale, variance = _standardise(x, [0, *range(2, x.ndim)], eps)
    y = _affine(y, _by_channel(weight, x), _by_channel(bias, x)).to(x.dtype)
    kept = _statistics_type(weight, bias, running_mean, x)
    results = y, mean.flatten().to(kept), scale.flatten().to(kept)
    if running_mean is None:
        return results
    count = variance.new_full((), x.numel() // x.shape[1])
    news = ((running_mean, mean), (running_variance, variance * count / (count - 1)))
    blends = ((momentum * new.flatten() + (1 - momentum) * widen(old)).to(old) for old, new in news)
    return *results, *blends


def _batch_norm_alone(
    x: Any, weight: Any, bias: Any, training: bool, momentum: float, eps: float
) -> Any:
    return _batch_norm(x, weight, bias, None, None, training, momentum, eps)


def _batch_norm_backward(
    gradient: Any,
    x: Any,
    weight: Any,
    running_mean: Any,
    running_variance: Any,
    mean: Any,
    scale: Any,
    training: bool,
    eps: float,
    wanted: list[bool],
) -> Any:
    if not training:
        mean, scale = running_mean, (widen(running_variance) + eps).rsqrt()
    gradient, kept = widen(gradient), _statistics_type(weight, mean)
    mean, scale = (_by_channel(widen(part), x) for part in (mean, scale))
    y, gain = (widen(x) - mean) * scale, _affine(scale, _by_channel(weight, x), None)
    axes = [0, *range(2, x.ndim)]
    d_x = _standardise_backward(gradient, y, gain, axes) if training else gradient * gain
    return d_x.to(x.dtype), *_parameter_gradients(gradient, y, axes, kept, wanted[1:])


def _vector_norm(
    x: Any, order: Any = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    stock = decomposition_table[aten.linalg_vector_norm.default]
    if not x.is_floating_point() or order in (0, 1, math.inf, -math.inf):
        return stock(x, order, dim, keepdim, dtype=dtype)
    return stock(x.double(), order, dim, keepdim).to(dtype or x.dtype)


def _weight_norm(v: Any, g: Any, dim: int = 0) -> Any:
    others = [axis for axis in range(v.ndim) if axis != dim]
    if not others:
        return NotImplemented
    norms = v.double().square().sum(others, keepdim=True).sqrt().to(widen(g).dtype).view(g.shape)
    return (widen(v) * (widen(g) / norms)).to(v.dtype), norms


def _weight_norm_backward(gradient: Any, v: Any, g: Any, norms: Any, dim: int) -> Any:
    others = [axis for axis in range(v.ndim) if axis != dim]
    if not others:
        return NotImplemented
    d_g = (widen(gradient) * widen(v)).sum(others, keepdim=True).view(g.shape) / norms
    d_v = widen(g) / norms * (widen(gradient) - widen(v) * (d_g / norms))
    return d_v.to(v.dtype), d_g.to(g.dtype)


DECOMPOSITIONS = {
    aten._weight_norm_interface.default: _weight_norm,
    aten._weight_norm_interface_backward.default: _weight_norm_backward,
    aten.native_layer_norm.default: _layer_norm,
    aten.native_group_norm.default: _group_norm,
    aten.native_group_norm_backward.default: _group_norm_backward,
    aten._native_batch_norm_legit_functional.default: _batch_norm,
    aten._native_batch_norm_legit.no_stats: _batch_norm_alone,
    aten.native_batch_norm_backward.default: _batch_norm_backward,
    aten.linalg_vector_norm.default: _vector_norm,
}
