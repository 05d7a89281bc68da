"""Reverse-mode differentiation. The rule checker's tests cover each `grad` rule by itself."""

import math

import numpy as np
import pytest
from gradient_check import check_gradients, fill, parse, run, run_pair

from gradfuse import Graph, InvalidError, Rules

INPUTS = """
input x: f64[B, 3, 5]
input w: f64[5, 4]
input b: f64[5]
input ids: s64[2, 3]
"""

EXPRESSIONS = [
    "matmul(x, w)",
    "matmul(x, x, transpose_b=true)",
    "matmul(b, w) + matmul(b, b)",
    "linear(x, transpose(w), slice(b, 0, 1, 4))",
    'contract("bij,bik->kbj", x, x * b)',
    "permute(x, [1, 2, 0]) * flip(permute(x, [1, 2, 0]), 1)",
    "pad(x, 1, 2, 1, 0.5) * 2",
    "concat(reverse(split(x, [1, 3, 1])), 2) * b",
    "slice(x, 2, 0, 2) * slice(x, 2, 3, 2)",
    "slice(x, 2, 0, 3) * slice(x, 2, 1, 3)",
    "slice(x, 2, 4, 3, -2) + slice(x, 2, 0, 3, 2)",
    "slice(x, 0, 1, B - 1) * slice(x, 0, 0, 1)",
    "repeat(x, 2, 3, 13) * repeat(b, 0, 3, 13)",
    "flatten(unsqueeze(x, 1), 0, 2) * b",
    "embedding(w, ids, fill=0)",
    "take(x, ids, 2, fill=0) + take(b, ids, fill=2)",
    "scatter_add(x, [positions(shape(x), 2) // 2, positions(shape(x), 0)], [2, 2], drop=true)",
    "sum(x, [0, 2]) * mean(x) + amax(x, [0, 2]) * amin(b)",
    "prod(x, 2) * variance(x, 2, correction=1)",
    "sum_to(x * x, [3, 1])",
    "clamp(x, -0.5, b) + where(x > b, x, b * b)",
    "mod(x, abs(b) + 1) + ceil(x) * sign(x) + floor(x) + round(b)",
    "square(x) * reciprocal(b * b + 1) + rsqrt(x * x + 1)",
    "(abs(x) + 0.5) ** b + x ** 3 + 2 ** x",
    "fma(x, b, x) / (cos(x) + 2) - sin(b) * erf(x) * log(x * x)",
    "relu(x) + sigmoid(x) * silu(b) + gelu(x) * gelu_tanh(b) + softplus(x, 2)",
    "softmax(x, 1) + safe_softmax(x) * log_softmax(x * b, 0)",
    "logsumexp(x, [0, 2]) + squeeze(logsumexp(x, [0, 2], true), [0, 2])",
    "layer_norm(x, b, b * b) + layer_norm(x, axes=[1, 2]) + rms_norm(x, b)",
    "dropout(x * b, 7, 3, 0.4)",
    "matmul(softmax(causal(matmul(x, x, transpose_b=true))), x)",
    "x * f64(s32(x)) + one_hot(argmax(x), 5, f64) * b",
    "x",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_matches_finite_differences(expression):
    ids = np.array([[4, 0, 4], [-1, 2, 7]])
    check_gradients(parse(f"{INPUTS}output y = {expression}"), {"ids": ids}, {"B": 2})


def test_outputs_that_share_values():
    check_gradients(parse("input x: f64[4]\noutput a = exp(x)\noutput b = a * x\noutput c = a"))


def test_differentiates_twice():
    joint = parse("input x: f64[3, 3]\noutput y = softmax(matmul(x, x))").differentiate()
    twice = joint.differentiate(["x"], ["d_x"]).compile(engine="reference")
    assert [port.name for port in twice.outputs] == ["y", "d_x", "d_x_2"]
    once, values = joint.compile(engine="reference"), fill(twice, {})
    # The Hessian is symmetric, so this is its product with d_d_x.
    ahead, behind = (
        run(once, values | {"x": values["x"] + step * values["d_d_x"]})["d_x"]
        for step in (1e-6, -1e-6)
    )
    np.testing.assert_allclose(run(twice, values)["d_x_2"], (ahead - behind) / 2e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("expression", "x", "expected"),
    [
        ("amax(x)", [3, 1, 3], [0.5, 0, 0.5]),
        ("max(x, 1)", [0, 1, 2], [0, 0.5, 1]),
        ("relu(x)", [-1, 0, 1], [0, 0, 1]),
        ("abs(x)", [-1, 0, 1], [-1, 0, 1]),
        ("sign(x)", [-1, 0, 1], [0, 0, 0]),
        ("log1p(x)", [0, 1e-10, np.inf], [1, 1, 0]),
        ("prod(x)", [2, 0, 3], [0, 6, 0]),
        ("prod(x)", [2, 0, 0], [0, 0, 0]),
        ("x ** 0", [0, 1, 2], [0, 0, 0]),
        ("x ** 2", [-1, 0, 2], [-2, 0, 4]),
        ("0 ** x", [0, 1, 2], [0, 0, 0]),
        ("sigmoid(x)", [-200, 0, 200], [0, 0.25, 0]),
        ("silu(x)", [-200, 0, 200], [0, 0.5, 1]),
        ("softplus(x)", [-200, 0, 200], [0, 0.5, 1]),
        ("gelu(x) + gelu_tanh(x)", [-200, 0, 200], [0, 1, 2]),
        ("logsumexp(x)", [-1e9, -1e9, -np.inf], [0.5, 0.5, 0]),
        ("safe_softmax(x)", [-np.inf] * 3, [0, 0, 0]),
    ],
)
def test_kinks_and_extremes(expression, x, expected):
    joint = parse(f"input x: f32[3]\noutput y = sum({expression})").differentiate()
    results = run(joint.compile(engine="reference"), {"x": np.float32(x), "d_y": 1.0})
    np.testing.assert_allclose(results["d_x"], expected, atol=1e-6)


def ports(graph):
    program = graph.compile(engine="reference")
    return program.inputs, program.outputs


def test_chooses_and_names_ports():
    graph = parse(
        "input a: f32[2]\ninput n: s32[2]\ninput b: bf16[3]\ninput unused: f32[1]\n"
        "output y = a * f32(n)\noutput flag = a > 0\noutput z = b * b"
    )
    inputs, outputs = ports(graph.differentiate())
    assert [p.name for p in inputs] == ["a", "n", "b", "unused", "d_y", "d_z"]
    assert [(p.name, p.dtype) for p in outputs[3:]] == [
        ("d_a", "f32"),
        ("d_b", "bf16"),
        ("d_unused", "f32"),
    ]
    program = graph.differentiate(["b", "a"], ["z"]).compile(engine="reference")
    assert [p.name for p in program.outputs[3:]] == ["d_b", "d_a"]
    results = run(program, fill(program, {"b": [1, 2, 3], "d_z": [1, 1, 1]}))
    assert results["d_b"].tolist() == [2, 4, 6]
    assert results["d_a"].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        (["c"], None, "no input `c`; it has `a`, `n`"),
        (["n"], None, "input `n` is s32"),
        (["a", "a"], None, "named twice"),
        (None, ["a"], "no output `a`; it has `y`"),
    ],
)
def test_refuses_wrong_names(inputs, outputs, message):
    graph = parse("input a: f32[2]\ninput n: s32[2]\noutput y = a * f32(n)")
    with pytest.raises(InvalidError, match=message):
        graph.differentiate(inputs, outputs)


def test_a_loaded_gradient_replaces_the_body():
    rules = Rules().parse(
        "gradfuse 1\ndef snap(x) = round(x)\ngrad y = snap(x): dx = dy\n"
        "def snap_twice(x) = snap(x * 2)"
    )
    graph = Graph.parse("gradfuse 1\ninput x: f32[2]\noutput y = snap_twice(x)", rules)
    program = graph.differentiate().compile(engine="reference")
    assert run(program, {"x": [0.3, 0.9], "d_y": [1.0, 5.0]})["d_x"].tolist() == [2, 10]


def gradient_under(rules, expression, x):
    text = f"gradfuse 1\ninput x: f32[2]\noutput y = {expression}"
    graph = Graph.parse(text, Rules().parse(f"gradfuse 1\n{rules}"))
    values = {"x": x, "d_y": [1.0, 1.0]}
    joint = run(graph.differentiate().compile(engine="reference"), values)["d_x"].tolist()
    assert run_pair(graph, values)["d_x"].tolist() == joint
    return joint


@pytest.mark.parametrize("expression", ["gelu(x)", "block(x)"])
def test_rules_fire_before_differentiation(expression):
    rules = "def block(x) = gelu(x)\nrule harden approx: gelu(x) => relu(x)"
    assert gradient_under(rules, expression, [-1.0, 1.0]) == [0, 1]


@pytest.mark.parametrize("rule", ["snap(x) => round(x)", "gelu(x) => relu(x)"])
def test_rules_leave_a_loaded_gradient_in_force(rule):
    rules = f"def snap(x) = round(x)\ngrad y = snap(x) surrogate: dx = dy\nrule r approx: {rule}"
    assert gradient_under(rules, "snap(x)", [0.3, 0.9]) == [1, 1]


def test_one_ops_gradient_in_graph_text():
    graph = parse("input x: f32[2]\noutput d = operand_gradients(relu(x), x * 3)[0]")
    assert run(graph.compile(engine="reference"), {"x": [-1.0, 2.0]})["d"].tolist() == [0, 6]
    with pytest.raises(InvalidError, match="an op that has a `grad`"):
        parse("input x: f32[2]\noutput d = operand_gradients(rsqrt(x), x)[0]")


def test_a_long_chain_needs_no_deep_stack():
    steps = "".join(f"v{i + 1} = v{i} * 0.5 + v{i} * 0.5\n" for i in range(20000))
    graph = parse(f"input v0: f32[2]\n{steps}output y = v20000")
    results = run_pair(graph, {"v0": [1.0, 2.0], "d_y": [3.0, 4.0]})
    assert results["d_v0"].tolist() == [3, 4]


def values_of(graph, op):
    return [value for value in graph.values() if value.op == op]


def test_narrow_products_keep_narrow_operands():
    graph = parse("input x: bf16[8, 16]\ninput w: bf16[4, 16]\noutput y = gelu(linear(x, w))")
    products = values_of(graph.differentiate_split()[1], "contract")
    assert [operand.dtype for p in products for operand in p.operands] == ["bf16"] * 4


def test_narrow_shares_are_summed_in_f32():
    graph = parse("input x: bf16[1]\noutput y = x + x * 256 + x")
    program = graph.differentiate().compile(engine="reference")
    # In bf16, 256 + 1 + 1 would stay 256.
    assert run(program, {"x": [1.0], "d_y": [1.0]})["d_x"] == 258


def test_disjoint_slices_give_one_concatenation():
    graph = parse("input x: f32[N, 9]\na, b, c = split(x, 3)\noutput y = a * b - c")
    joint = graph.differentiate()
    assert len(values_of(joint, "concat")) == 1
    assert not values_of(joint, "add")


def saved(text):
    """The type and element count of each saved value, largest first."""
    graph = parse(text)
    _, outputs = ports(graph.differentiate_split()[0])
    extra = outputs[len(ports(graph)[1]) :]
    return sorted(((math.prod(p.shape), p.dtype) for p in extra), reverse=True)


@pytest.mark.parametrize("activation", ["gelu", "silu", "relu"])
def test_an_mlp_saves_its_biased_product_in_its_narrow_type(activation):
    text = f"""
        input x: bf16[2, 7, 8]; input w: bf16[32, 8]; input b: bf16[32]; input v: bf16[8, 32]
        output y = linear({activation}(linear(x, w, b)), v)"""
    assert saved(text) == [(2 * 7 * 32, "bf16")]


def test_the_smallest_cut_is_saved():
    text = "input x: f32[7, 8]; input w: f32[8, 9]; input v: f32[8, 9]\n"
    assert saved(text + "output y = sin(matmul(x, w) + matmul(x, v))") == [(63, "f32")]
    assert saved(text + "output y = sum(sin(bf16(matmul(x, w))))") == [(63, "bf16")]


def test_a_gated_activation_of_adapted_layers_is_not_saved():
    text = """
        input x: f32[7, 8]; input g: f32[32, 8]; input u: f32[32, 8]; input d: f32[8, 32]
        input a: f32[2, 8]; input gb: f32[32, 2]; input ub: f32[32, 2]
        def lora(x, w, a, b) = linear(x, w) + linear(linear(x, a), b) * 2
        output y = linear(silu(lora(x, g, a, gb)) * lora(x, u, a, ub), d)"""
    assert [size for size, _ in saved(text)] == [7 * 32, 7 * 32, 7 * 2]


def test_a_narrow_layer_fuses_its_bias_gradient():
    graph = parse("""input x: bf16[9, 16]; input w: bf16[32, 16]; input b: bf16[32]
        output y = gelu(linear(x, w, b))""")
    for step in (graph.differentiate(), graph.differentiate_split()[1]):
        assert step.compile().info().rewrites["fuse_linear_grad"] == 1


@pytest.mark.parametrize(("width", "hidden", "rank"), [(576, 1536, 16), (64, 256, 4)])
def test_an_mlp_with_lora_is_no_chain(width, hidden, rank):
    def ports_of(name, n, k):
        return f"input {name}: f32[{n}, {k}]; input {name}a: f32[{rank}, {k}]; " + (
            f"input {name}b: f32[{n}, {rank}]\n"
        )

    graph = parse(
        ports_of("g", hidden, width)
        + ports_of("u", hidden, width)
        + ports_of("d", width, hidden)
        + f"""input x: f32[2, S, {width}]
        def lora(x, w, a, b) = linear(x, w) + linear(linear(x, a), b) * 2
        output y = lora(silu(lora(x, g, ga, gb)) * lora(x, u, ua, ub), d, da, db)"""
    )
    learned = ["x", "ga", "gb", "ua", "ub", "da", "db"]
    for step in (graph.differentiate(learned), *graph.differentiate_split(learned)):
        assert ": chain" not in step.dump("plan")


def test_a_norm_saves_only_its_rows():
    assert saved("input x: f32[7, 8]\ninput w: f32[8]\noutput y = layer_norm(x, w)") == [
        (7, "f32"),
        (7, "f32"),
    ]


def test_logits_are_saved():
    text = "input x: f32[7, 8]\ninput w: f32[50, 8]\noutput y = sum(log_softmax(linear(x, w)))"
    assert saved(text)[0] == (7 * 50, "f32")


@pytest.mark.parametrize(
    "probabilities",
    [
        "softmax(matmul(q, k, transpose_b=true) * 0.25)",
        "dropout(safe_softmax(causal(tanh(matmul(q, transpose(k))))), 1, 2, 0.1)",
        "softmax(sum(tanh(unsqueeze(q, -2) + unsqueeze(k, -3)), -1))",
        "exp(log_softmax(matmul(q, k, transpose_b=true)))",
        "sigmoid(matmul(q, k, transpose_b=true))",
    ],
)
def test_attention_saves_nothing_of_score_size(probabilities):
    text = f"""
        input x: f32[2, 31, 8]; input w: f32[4, 8, 8]
        q, k, v, u = [squeeze(part, 0) for part in split(w, 4, 0)]
        def attend(q, k, v) = matmul({probabilities}, v)
        output y = matmul(attend(matmul(x, q), matmul(x, k), matmul(x, v)), u)"""
    sizes = [size for size, _ in saved(text)]
    assert sizes[:4] == [2 * 31 * 8] * 4
    assert sizes[4:] == ([] if "sigmoid" in probabilities else [2 * 31] * 2)


def test_scores_are_told_by_dataflow_where_every_size_is_the_same():
    text = """
        input x: f32[16, 16]; input u: f32[16, 16]; input w: f32[16, 16]
        output y = matmul(softmax(matmul(matmul(x, u), matmul(x, w))), x)"""
    assert [size for size, _ in saved(text)] == [256, 256, 16, 16]


@pytest.mark.parametrize(
    ("product", "shortened"),
    [
        ("matmul(p, v)", True),
        ("matmul(dropout(p, 1, 2, 0.3), v)", True),
        ('contract("bhsd,bhls->dlbh", v, select(p > 0.1, p, 0) * 3)', True),
        ("matmul(flatten(p, 0, 1), flatten(v, 0, 1))", True),
        ("matmul(p, slice(v, 1, 0, 1))", True),
        ("matmul(p, v) * amax(p)", False),
        ("matmul(p * p, v)", False),
        ("matmul(p + 1, v)", False),
        ("matmul(select(p > 0.1, p, 1), v)", False),
        ("matmul(p, v, transpose_a=true)", False),
        ('contract("bhs,bhsd->bhd", flatten(p, 2, 3), repeat(v, 2, 5))', False),
    ],
)
def test_row_sums_come_from_the_output_where_that_is_right(product, shortened):
    graph = parse(f"""
        input q: f64[2, 3, 5, 4]; input k: f64[2, 3, 5, 4]; input v: f64[2, 3, 5, 4]
        p = softmax(matmul(q, k, transpose_b=true))
        output o = {product}""")
    check_gradients(graph)
    sums = values_of(graph.differentiate_split()[1], "reduce")
    assert any(s.operands[0].shape == (2, 3, 5, 5) for s in sums) != shortened


@pytest.mark.parametrize("queries", [1, 2, 40])
def test_the_maximum_of_recomputed_scores_is_found(queries):
    graph = parse(f"""
        input q: f32[2, {queries}, 80]; input k: f32[2, 50, 80]; input v: f32[2, 50, 8]
        s = matmul(q, k, transpose_b=true) * 0.11
        output o = matmul(softmax(s), v)
        output largest = amax(s, -1)""")
    reference, joint = (graph.differentiate().compile(engine=e) for e in ("reference", "jit"))
    values = fill(joint, {})
    expected = run(reference, values)["d_q"]
    for results in (run(joint, values), run_pair(graph, values, "jit")):
        np.testing.assert_allclose(results["d_q"], expected, atol=1e-5)
