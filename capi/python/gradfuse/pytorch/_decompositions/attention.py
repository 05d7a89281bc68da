"""PyTorch's fused attention, as products and a softmax."""

import math
from typing import Any

import torch

from .common import aten, widen


def _laid_out(x: Any, order: list[int]) -> Any:
    """`x` with its axes in memory in `order`, on which the views that follow it rely."""
    return x.permute(order).contiguous().permute([order.index(axis) for axis in range(len(order))])


def _share_heads(x: Any, heads: Any) -> Any:
    batch, groups, length, depth = x.shape
    if groups == heads:
        return widen(x)
    shared = widen(x).unsqueeze(2).expand(batch, groups, heads // groups, length, depth)
    return shared.reshape(batch, heads, length, depth)


def _scores(query: Any, key: Any, causal: bool, mask: Any, scale: Any) -> Any:
    scores = widen(query) @ _share_heads(key, query.shape[1]).transpose(2, 3) * scale
    if mask is not None:
        scores = scores + mask
    if causal:
        rows, columns = (torch.arange(size, device=query.device) for size in scores.shape[2:])
        scores = scores.masked_fill(columns > rows.unsqueeze(1), -math.inf)
    return scores


def _as_operand(x: Any, like: Any) -> Any:
    """Eager's kernel rounds to the type of the inputs before it multiplies, and sums in f32."""
    return widen(x.to(like.dtype))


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
    scores = _scores(query, key, is_causal, attn_mask, _default_scale(query, scale))
    weights = _as_operand(aten._safe_softmax(scores, -1), query)
    output = (weights @ _share_heads(value, query.shape[1])).to(query.dtype)
    logsumexp = scores.logsumexp(-1)
    logsumexp = logsumexp.masked_fill(logsumexp == -math.inf, 0)
    order = list(torch._prims_common.compute_elementwise_output_logical_to_physical_perm(query)[0])
    return _laid_out(output, order), _laid_out(logsumexp, [0, 2, 1])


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
    # The rounded log-sum-exp is not used. The softmax is spelled as in the forward pass, and the
    # library then finds its row statistics there.
    heads, scale, gradient = query.shape[1], _default_scale(query, scale), widen(gradient)
    weights = aten._safe_softmax(_scores(query, key, is_causal, attn_mask, scale), -1)
    d_weights = gradient @ _share_heads(value, heads).transpose(2, 3)
    d_scores = weights * (d_weights - (gradient * output).sum(3, keepdim=True)) * scale
    weights, d_scores = _as_operand(weights, query), _as_operand(d_scores, query)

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
    aten._scaled_dot_product_flash_attention_for_cpu.default: _attention,
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _attention_backward,
}
