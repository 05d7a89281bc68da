"""The attention layer against torch.nn.MultiheadAttention, forward and backward."""

import numpy as np
import pytest
import torch
from gradient_check import run_pair

from gradfuse import AttentionLayer, Graph

BATCH, QUERIES, KEYS, WIDTH, HEADS = 3, 7, 9, 8, 2


def packed(module, read):
    """The module's parameters, or their gradients, in our layout."""
    if module.in_proj_weight is None:
        matrices = [read(getattr(module, f"{name}_proj_weight")) for name in "qkv"]
    else:
        matrices = list(read(module.in_proj_weight).chunk(3))
    parts = [matrix.T.flatten() for matrix in (*matrices, read(module.out_proj.weight))]
    if module.in_proj_bias is not None:
        parts += [read(module.in_proj_bias), read(module.out_proj.bias)]
    return torch.cat(parts)


def make_mask(kind, shape):
    if kind == "additive":
        return torch.randn(shape, requires_grad=True)
    hidden = torch.rand(shape) < 0.4
    hidden[..., 0] = False  # PyTorch gives NaN for a closed row
    return hidden


@pytest.mark.parametrize(
    ("settings", "mask", "padding", "averaged"),
    [
        ({}, None, None, True),
        ({"bias": False}, ("additive", (QUERIES, KEYS)), "additive", False),
        ({"kdim": 5, "vdim": 11}, ("bool", (BATCH * HEADS, QUERIES, KEYS)), "bool", True),
        ({"add_bias_kv": True}, ("additive", (BATCH * HEADS, QUERIES, KEYS)), None, False),
        ({"add_zero_attn": True}, ("bool", (QUERIES, KEYS)), None, True),
        ({"add_bias_kv": True, "add_zero_attn": True}, "causal", "bool", False),
    ],
)
def test_matches_pytorch(settings, mask, padding, averaged):
    torch.manual_seed(0)
    module = torch.nn.MultiheadAttention(WIDTH, HEADS, batch_first=True, **settings)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    tensors = {
        "query": torch.randn(BATCH, QUERIES, WIDTH, requires_grad=True),
        "key": torch.randn(BATCH, KEYS, module.kdim, requires_grad=True),
        "value": torch.randn(BATCH, KEYS, module.vdim, requires_grad=True),
    }
    if isinstance(mask, tuple):
        tensors["mask"] = make_mask(*mask)
    if padding:
        tensors["key_padding_mask"] = make_mask(padding, (BATCH, KEYS))
    if module.bias_k is not None:
        tensors |= {"key_row": module.bias_k, "value_row": module.bias_v}
    future = torch.ones(QUERIES, KEYS, dtype=torch.bool).triu(1)
    y, p = module(
        *(tensors[name] for name in ("query", "key", "value")),
        attn_mask=future if mask == "causal" else tensors.get("mask"),
        key_padding_mask=tensors.get("key_padding_mask"),
        average_attn_weights=averaged,
    )
    incoming = {"d_y": torch.randn_like(y), "d_p": torch.randn_like(p)}
    torch.autograd.backward([y, p], list(incoming.values()))
    expected = {f"d_{name}": t.grad for name, t in tensors.items() if t.requires_grad}
    expected |= {"y": y, "p": p, "d_weights": packed(module, lambda t: t.grad)}

    graph = Graph()
    roles = ("query", "key", "value", "output")
    layer = AttentionLayer(
        **{
            name: graph.input(name, f"{'f32' if t.requires_grad else 'bool'}{list(t.shape)}")
            for name, t in tensors.items()
        },
        **{f"{role}_width": WIDTH for role in roles},
        **{f"{role}_bias": settings.get("bias", True) for role in roles},
        heads=HEADS,
        scale=(WIDTH / HEADS) ** -0.5,
        causal=mask == "causal",
        add_zero_row=module.add_zero_attn,
        average_probabilities=averaged,
    )
    results = layer.build(graph.input("weights", f"f32[{layer.weight_count()}]"))
    for name, value in zip("yp", results, strict=True):
        graph.output(name, value)
    given = tensors | incoming | {"weights": packed(module, lambda t: t)}
    actual = run_pair(graph, {name: t.detach().numpy() for name, t in given.items()}, "jit")
    for name, tensor in expected.items():
        np.testing.assert_allclose(
            actual[name], tensor.detach(), rtol=1e-4, atol=2e-5, err_msg=name
        )
