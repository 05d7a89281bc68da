"""Softmax and attention, in parts that the backward pass can compute again."""

import math
from typing import Any

import torch

from .common import aten, widen


def _is_degenerate(x: Any) -> bool:
    return any(isinstance(size, int) and size == 0 for size in x.shape)


def _normalise(x: Any, dim: int, *, safe: bool) -> tuple[Any, Any, Any]:
    """The softmax, and the row maximum and sum that are all that it takes to recompute it."""
    shift = x.amax(dim, keepdim=True)
    if safe:
        shift = shift.masked_fill(shift == -math.inf, 0)
    weights = (x - shift).exp()
    total = weights.sum(dim, keepdim=True)
    if safe:
        total = total.masked_fill(total == 0, 1)
    return weights * total.reciprocal(), shift, total


def _softmax(x: Any, dim: int, half_to_float: bool) -> Any:
    if _is_degenerate(x) or half_to_float:
        return NotImplemented
    return _normalise(widen(x), dim, safe=False)[0].to(x.dtype).contiguous()


def _safe_softmax(x: Any, dim: int, dtype: Any = None) -> Any:
    if _is_degenerate(x):
        return NotImplemented
    x = x.to(dtype or x.dtype)
    return _normalise(widen(x), dim, safe=True)[0].to(x.dtype).contiguous()


def _softmax_backward(gradient: Any, y: Any, dim: int, dtype: Any) -> Any:
    gradient, y = widen(gradient), widen(y)
    return (y * (gradient - (gradient * y).sum(dim, keepdim=True))).to(dtype).contiguous()


def _log_softmax(x: Any, dim: int, half_to_float: bool) -> Any:
    if _is_degenerate(x) or half_to_float:
        return NotImplemented
    shifted = widen(x) - widen(x).amax(dim, keepdim=True)
    return (shifted - shifted.exp().sum(dim, keepdim=True).log()).to(x.dtype).contiguous()


def _laid_out(x: Any, order: list[int]) -> Any:
    """`x` with its axes in memory in `order`, on which the views that follow it rely."""
    return x.permute(order).contiguous().permute([order.index(axis) for axis in range(len(order))])


def _share_heads(x: Any, heads: Any) -> Any:
    batch, groups, length, depth = x.shape
    if groups == heads:
        return widen(x)
    shared = widen(x).unsqueeze(2).expand(batch, groups, heads // groups, length, depth)
    return shared.reshape(batch, heads, length, depth)


def _weights(query: Any, key: Any, causal: bool, mask: Any, scale: Any) -> tuple[Any, Any, Any]:
    scores = widen(query) @ _share_heads(key, query.shape[1]).transpose(2, 3) * scale
    if mask is not None:
        scores = scores + mask
    if causal:
        rows, columns = (torch.arange(size, device=query.device) for size in scores.shape[2:])
        scores = scores.masked_fill(columns > rows.unsqueeze(1), -math.inf)
    return _normalise(scores, -1, safe=True)


def _default_scale(query: Any, scale: float | None) -> float:
    return 1 / math.sqrt(int(query.shape[-1])) if scale is None else scale


def _attention(
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    weights, shift, total = _weights(query, key, is_causal, attn_mask, _default_scale(query, scale))
    output = (weights @ _share_heads(value, query.shape[1])).to(query.dtype)
    order = list(torch._prims_common.compute_elementwise_output_logical_to_physical_perm(query)[0])
    return _laid_out(output, order), _laid_out((shift + total.log()).squeeze(3), [0, 2, 1])


def _attention_backward(
    gradient: Any,
    query: Any,
    key: Any,
    value: Any,
    output: Any,
    logsumexp: Any,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    # The rounded log-sum-exp is not used. The row statistics are spelled as in the forward pass,
    # and the partitioner then finds them there.
    heads, scale, gradient = query.shape[1], _default_scale(query, scale), widen(gradient)
    weights = _weights(query, key, is_causal, attn_mask, scale)[0]
    d_weights = gradient @ _share_heads(value, heads).transpose(2, 3)
    d_scores = weights * (d_weights - (gradient * output).sum(3, keepdim=True)) * scale

    def finish(d_input: Any, like: Any) -> Any:
        if like.shape[1] != heads:
            d_input = d_input.unflatten(1, (like.shape[1], -1)).sum(2)
        return _laid_out(d_input.to(like.dtype), [0, 2, 1, 3])

    return (
        finish(d_scores @ _share_heads(key, heads), query),
        finish(d_scores.transpose(2, 3) @ widen(query), key),
        finish(weights.transpose(2, 3) @ gradient, value),
    )


DECOMPOSITIONS = {
    aten._softmax.default: _softmax,
    aten._safe_softmax.default: _safe_softmax,
    aten._softmax_backward_data.default: _softmax_backward,
    aten._log_softmax.default: _log_softmax,
    aten._scaled_dot_product_flash_attention_for_cpu.default: _attention,
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _attention_backward,
}
