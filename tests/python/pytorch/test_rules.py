"""The library sees a model as it sees graph text: the same names, rules and fusions."""

import families
import pytest
import torch
import torch.nn.functional as F
from support import assert_same_step, compiled, results, step
from torch import nn

import gradfuse

# Each rule keeps the values, and guards on what graph text would have shown it.
RULES = """gradfuse 1
rule on_linear reassoc:
    linear(x, w, b) when rank(x) == 3 and op(w) == "input"
    => matmul(x, w, transpose_b=true) if b == none else matmul(x, w, transpose_b=true) + b
rule on_rms_norm reassoc:
    rms_norm(x, w, -1, 1e-6) when is_tensor(w)
    => cast(f32(x) / sqrt(mean(square(f32(x)), -1, true) + 1e-6), dtype(x)) * w
rule on_layer_norm reassoc: layer_norm(x, w, b) when b != none => layer_norm(x, w) + b
rule on_softmax reassoc: softmax(x) => exp(log_softmax(x))
rule on_silu reassoc: silu(x) => x / (1 + exp(-x))
rule on_gelu_tanh approx:
    gelu_tanh(x) => x * sigmoid(1.5957691216057308 * (x + 0.044715 * x * x * x))
"""


def firings(record):
    fired = record.graphs[0].programs[0].program.info().rewrites
    return {name: count for name, count in fired.items() if name.startswith("on_")}


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("llama", {"on_linear": 8, "on_rms_norm": 3, "on_softmax": 1, "on_silu": 1}),
        ("gpt2", {"on_linear": 1, "on_layer_norm": 3, "on_softmax": 1, "on_gelu_tanh": 1}),
    ],
)
def test_rules_fire_on_a_model(family, expected):
    model, batch = families.build(family)
    fast, record = compiled(model, rules=gradfuse.Rules().parse(RULES))
    assert_same_step(step(model, fast, batch), step(model, model, batch))
    assert firings(record) == expected
    assert not record.fallbacks


def by_hand(x, w):
    wide = x.float()
    return w * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


@pytest.mark.parametrize("norm", [by_hand, lambda x, w: F.rms_norm(x, [8], w, 1e-6)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_rule_spans_layers(norm, dtype):
    rules = gradfuse.Rules().parse(
        "gradfuse 1\nrule on_block approx: gelu(linear(rms_norm(x, w, -1, 1e-6), m, b)) => "
        "relu(linear(rms_norm(x, w, -1, 1e-6), m, b))"
    )
    x, w, m, b = (torch.randn(shape, dtype=dtype) for shape in ((2, 3, 8), 8, (5, 8), 5))
    fast, record = compiled(lambda x: F.gelu(F.linear(norm(x, w), m, b)), rules=rules)
    torch.testing.assert_close(fast(x), F.linear(norm(x, w), m, b).relu(), rtol=3e-2, atol=3e-2)
    assert firings(record) == {"on_block": 1}


def test_a_users_definition_leaves_the_models_layers_alone():
    rules = gradfuse.Rules().parse("gradfuse 1\ndef linear(x) = x\ndef softmax(x, axis) = x")
    inputs = torch.randn(3, 4), torch.randn(5, 4)

    def function(x, w):
        return F.linear(x, w).softmax(-1)

    fast, record = compiled(function, rules=rules)
    torch.testing.assert_close(results(fast, *inputs), results(function, *inputs))
    assert not record.fallbacks


def test_a_users_gradient_of_an_activation_is_used():
    rules = gradfuse.Rules().parse("gradfuse 1\ngrad y = gelu(x) surrogate: dx = dy * 3")
    x = torch.randn(7, requires_grad=True)
    compiled(F.gelu, rules=rules)[0](x).sum().backward()
    assert x.grad.unique().tolist() == [3]


@pytest.mark.parametrize("name", ["gelu", "silu"])
def test_a_rule_on_an_activation_changes_its_gradient(name):
    rules = gradfuse.Rules().parse(f"gradfuse 1\nrule other approx: {name}(x) => x * sin(x)")

    def layers(activation):
        return lambda x, w: activation(activation(x @ w) @ w) @ w

    inputs = torch.randn(2, 5, 4), torch.randn(4, 4) / 2
    fast, record = compiled(layers(getattr(F, name)), rules=rules, dynamic=True)
    expected = results(layers(lambda x: x * x.sin()), *inputs)
    torch.testing.assert_close(results(fast, *inputs), expected, rtol=1e-4, atol=1e-4)
    assert not record.fallbacks


def test_a_narrow_layer_sums_its_bias_gradient_beside_its_weights():
    layer = nn.Sequential(nn.Linear(16, 32), nn.GELU()).bfloat16()
    explanation = gradfuse.explain(layer, torch.randn(2, 9, 16).bfloat16())
    assert explanation.programs[1].program.info().rewrites["fuse_linear_grad"] == 1


@pytest.mark.parametrize("variant", ["causal", "a learned bias", "autocast and dropout"])
def test_narrow_attention_multiplies_narrow_operands(variant):
    def attend(q, k, v, bias):
        options = {"attn_mask": bias} if variant == "a learned bias" else {"is_causal": True}
        has_dropout = variant == "autocast and dropout"
        with torch.autocast("cpu", enabled=has_dropout):
            p = 1e-9 * has_dropout  # which drops nothing here
            return F.scaled_dot_product_attention(q, k, v, dropout_p=p, enable_gqa=True, **options)

    dtype = torch.float32 if "autocast" in variant else torch.bfloat16
    inputs = [torch.randn(1, heads, 70, 32, dtype=dtype) for heads in (4, 2, 2)]
    inputs.append(torch.randn(4, 70, 70, dtype=dtype))
    fast, record = compiled(attend)
    actual, expected = results(fast, *inputs), results(attend, *inputs)
    torch.testing.assert_close(actual, expected, rtol=3e-2, atol=3e-2)
    assert actual[0][0].stride() == expected[0][0].stride()
    assert not record.fallbacks
    for fused, count in zip(record.programs, (2, 5), strict=True):
        products = [v for v in fused.program.graph.optimize()[0].values() if v.op == "contract"]
        assert [x.dtype for product in products for x in product.operands] == ["bf16"] * 2 * count
        assert fused.plan().count(": chain") == 1


def test_a_rule_that_fires_in_no_graph_is_recorded(capfd):
    rules = gradfuse.Rules().parse(
        "gradfuse 1\nrule forward_only approx: relu(x) => max(x, 0)\n"
        "rule wide approx: silu(x) when shape(x)[0] > 100 => x * sigmoid(x)"
    )
    fast, record = compiled(lambda x: F.silu(x.relu()), rules=rules)
    fast(torch.randn(7, requires_grad=True)).sum().backward()
    (warning,) = record.warnings
    assert "`wide` never fired; its nearest miss" in warning
    assert warning in str(record)
    assert "never fired" not in "".join(capfd.readouterr())
