"""Keeps bf16 attention's products in bf16 where PyTorch has no fused kernel for it.

With dropout, a mask that learns, or values of another depth, PyTorch spells attention in f32 before
any decomposition is asked. So the call is replaced in Dynamo's graph, by one that rounds as the
fused kernel does: the probabilities and the scores' gradient, each just before its products.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

from ._nodes import retarget_calls


class RoundsValue(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(_: Any, x: Any) -> Any:
        return x.bfloat16().float()

    @staticmethod
    def backward(_: Any, gradient: Any) -> Any:
        return gradient


class RoundsGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(_: Any, x: Any) -> Any:
        return x.view_as(x)

    @staticmethod
    def backward(_: Any, gradient: Any) -> Any:
        return gradient.bfloat16().float()


def _attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    learns = attn_mask is not None and attn_mask.requires_grad
    is_unfused = dropout_p > 0 or learns or value.shape[-1] != query.shape[-1]
    if not is_unfused:
        options = {"scale": scale, "enable_gqa": enable_gqa}
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, **options
        )
    if attn_mask is not None and attn_mask.is_floating_point() and torch.is_autocast_enabled("cpu"):
        attn_mask = attn_mask.bfloat16()
    with torch.autocast("cpu", enabled=False):
        query, key, value = (x.bfloat16().float() for x in (query, key, value))
        if enable_gqa:
            key, value = (
                x.repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value)
            )
        scale = 1 / math.sqrt(int(query.shape[-1])) if scale is None else scale
        scores = _masked(RoundsGradient.apply(query @ key.mT) * scale, attn_mask, is_causal)
        weights = F.dropout(torch.ops.aten._safe_softmax(scores, -1), dropout_p)
        return (RoundsValue.apply(weights) @ value).bfloat16()


def _masked(scores: Any, mask: Any, is_causal: bool) -> Any:
    if is_causal:
        rows, columns = (torch.arange(size, device=scores.device) for size in scores.shape[-2:])
        scores = scores.masked_fill(columns > rows.unsqueeze(1), -math.inf)
    if mask is None:
        return scores
    return scores + (torch.where(mask, 0.0, -math.inf) if mask.dtype == torch.bool else mask)


def _is_plain(example: Any) -> bool:
    if not isinstance(example, torch.Tensor):
        return True
    has_sizes = type(example) is torch._subclasses.FakeTensor and not free_unbacked_symbols(example)
    return has_sizes and example.is_cpu and not statically_known_true(example.numel() == 0)


def _is_narrow(call: Node) -> bool:
    examples = (x.meta.get("example_value") for x in call.all_input_nodes)
    result = call.meta.get("example_value")
    return getattr(result, "dtype", None) == torch.bfloat16 and all(map(_is_plain, examples))


def keep_attention_narrow(module: GraphModule) -> None:
    """Dynamo has run each call on fake tensors already, so its arguments are valid."""
    retarget_calls(module, F.scaled_dot_product_attention, _attention, _is_narrow)
