"""The fast paths that nn.MultiheadAttention and nn.TransformerEncoderLayer take in eval()."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from .common import aten

_KEY_PADDING = 1  # the mask_type of a [B, S] mask; the others broadcast as they are


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    weight: Any,
    bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average: bool = True,
    mask_type: int | None = None,
) -> Any:
    if query.is_nested:
        return NotImplemented
    parts = zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    q, k, v = (F.linear(*part).unflatten(2, (heads, -1)).transpose(1, 2) for part in parts)
    scores = q @ k.mT / math.sqrt(width // heads)
    if mask is not None:
        # The fast path hides a key wherever a float mask is not 0.
        hidden = mask.bool()[:, None, None] if mask_type == _KEY_PADDING else mask.bool()
        scores = scores.masked_fill(hidden, -math.inf)
    weights = scores.softmax(-1)
    output = F.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return output, None
    return output, weights.mean(1) if average else weights


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any, **options: Any) -> Any:
    if x.is_nested:
        return NotImplemented
    projections, (use_gelu, norm_first, epsilon), parameters = rest[:4], rest[4:7], rest[7:15]
    options |= dict(zip(("mask", "mask_type"), rest[15:], strict=False), need_weights=False)

    def attend(x: Any) -> Any:
        return _attention(x, x, x, width, heads, *projections, **options)[0]

    def feed(x: Any) -> Any:
        activation = F.gelu if use_gelu else torch.relu
        return F.linear(activation(F.linear(x, *parameters[4:6])), *parameters[6:8])

    for block, affine in ((attend, parameters[0:2]), (feed, parameters[2:4])):
        if norm_first:
            x = x + block(F.layer_norm(x, (width,), *affine, epsilon))
        else:
            x = F.layer_norm(x + block(x), (width,), *affine, epsilon)
    return x


DECOMPOSITIONS = {
    aten._native_multi_head_attention.default: _attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
