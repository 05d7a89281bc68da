"""Control of grouping: barriers, requests to fuse, forced blocks, reasons and policies."""

import json
import re

import numpy as np
import pytest

import gradfuse as library

INPUTS = """gradfuse 1
input x: f32[M, 24]
input z: f32[M, 24]
input u: f32[24, 40]
input v: f32[24, 40]
input w: f32[40, 24]
input b: f32[40]
input c: f32[M, 40]
input q: f32[2, M, 8]
input k: f32[2, M, 8]
input deep: f32[M, K]
input tall: f32[K, 40]
"""
ATTENTION = "s = matmul(q, k, transpose_b=true)\n"


def plan_of(body, rules=None, **options):
    return library.Graph.parse(INPUTS + body, rules).dump("plan", **options)


def kinds_of(plan):
    return " ".join(re.findall(r"^kernel \d+: (\w+)", plan, re.MULTILINE))


def check(gradfuse, body, *flags, rows=37):
    line = ["run", "-", "--dim", f"M={rows}", "--dim", "K=5", "--check", "--json", *flags]
    return json.loads(gradfuse(*line, stdin=INPUTS + body).stdout)


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        ("output y = gelu(barrier(matmul(x, u)))", "matmul rows"),
        ("output y = matmul(barrier(exp(x)), u)", "rows matmul"),
        ("output y = barrier(x * 2) * 3", "rows rows"),
        ("output y = -barrier(-x)", "rows rows"),
        ("output y = x + barrier(full([M, 24], 2))", "rows rows"),
        ("output y = x / barrier(sum(x, -1, true))", "rows rows"),
        ("output y = matmul(x, transpose(barrier(transpose(u))))", "rows matmul"),
        ("h = barrier(exp(x))\noutput h\noutput y = h + 1", "rows rows"),
        ("output y = barrier(barrier(exp(barrier(x))))", "rows"),
        ("output y = f32(barrier(u4(x * 20))) + z", "rows rows"),
        (ATTENTION + "output y = matmul(softmax(barrier(s)), k)", "matmul rows matmul"),
        (ATTENTION + "output y = matmul(barrier(softmax(s)), k)", "matmul rows matmul"),
        (ATTENTION + "output y = exp(barrier(matmul(softmax(s), k)))", "chain rows"),
    ],
)
def test_a_barrier_stores_its_value(gradfuse, body, kinds):
    plan = plan_of(body)
    assert kinds_of(plan) == kinds
    assert " " not in kinds or "a barrier stores it" in plan
    assert check(gradfuse, body)["check"] == "passed"


def test_a_barrier_keeps_what_is_made_of_constants():
    text = "gradfuse 1\ninput x: f32[4, 8]\ninput w: s8[8, 8] constant\n"
    graph = library.Graph.parse(text + "output y = matmul(x, barrier(f32(w) * 0.5))")
    assert "rows [8, 8], only in the first run" in graph.dump("plan", pack_constants=True)


def test_a_barrier_divides_the_gradient_too():
    graph = library.Graph.parse("gradfuse 1\ninput x: f32[8]\noutput y = sin(barrier(exp(x)))")
    assert str(graph.differentiate()).count("barrier(") == 2


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        ("g = matmul(x, u)\noutput y = silu(g) * fuse(matmul(x, v), g)", "matmul"),
        ("output g = matmul(x, u) + b\noutput h = fuse(gelu(matmul(z, v) + b), g)", "matmul"),
        ("output g = matmul(deep, tall)\noutput h = fuse(matmul(z, v), g)", "matmul"),
        ("h = gelu(matmul(x, u) + b)\noutput y = fuse(matmul(h, w), h)", "chain"),
        ("output h = relu(matmul(x, u))\noutput y = fuse(matmul(h, w), h)", "chain"),
        ("s = matmul(x, u)\noutput y = fuse(softmax(s), s)", "chain"),
        ("s = matmul(x, u) + b\noutput y = fuse(layer_norm(s), s)", "chain"),
        ("s = matmul(x, u)\noutput y = fuse(rms_norm(s + c, b), s)", "chain"),
        ("s = matmul(x, u)\noutput y = fuse(sum(s * s, -1), s)", "chain"),
        (ATTENTION + "output y = matmul(barrier(fuse(softmax(s), s)), k)", "chain matmul"),
        ("output a = exp(x)\noutput y = fuse(tanh(z), a)", "rows"),
        ("output a = softmax(x)\noutput y = fuse(rms_norm(z), a)", "rows"),
        ("output g = matmul(x, u)\noutput y = fuse(exp(c), g)", "matmul"),
        ("output e = exp(c)\noutput y = fuse(matmul(x, u), e)", "matmul"),
    ],
)
def test_a_request_holds(gradfuse, body, kinds):
    assert kinds_of(plan_of(body)) == kinds
    assert kinds_of(plan_of("def fuse(x, other) = x\n" + body)) != kinds
    for rows in (3, 37):
        assert check(gradfuse, body, rows=rows)["check"] == "passed"


def test_a_requested_chain_takes_both_products_of_a_deep_gated_layer(gradfuse):
    body = """input wide: f32[M, 600]
input gate: f32[600, 40]
input up: f32[600, 40]
h = silu(matmul(wide, gate)) * matmul(wide, up)
output y = fuse(matmul(h, w), h)"""
    assert kinds_of(plan_of(body)) == "chain"
    assert check(gradfuse, body)["check"] == "passed"


REFUSED = [
    ("output g = matmul(x, u)\noutput y = ASK(matmul(c, w), g)", "the same rows and columns"),
    ("output g = matmul(x, u)\noutput y = ASK(matmul(deep, tall), g)", "a constant depth"),
    ("h = exp(x)\noutput y = ASK(barrier(h) + 1, h)", "a barrier stores it"),
    ("n = rms_norm(x)\noutput y = ASK(matmul(n, u), n)", "each element of its operand many times"),
    ("output a = exp(x)\noutput y = ASK(exp(c), a)", "the shape of one is not"),
    ("output a = sum(x, 1)\noutput y = ASK(sum(c, 1), a)", "the same space and axes"),
    ("output a = cumsum(x)\noutput y = ASK(sort(z), a)", ""),
    ("output y = ASK(exp(x), z)", "no kernel computes `z`, which is an input"),
    ("output y = ASK(exp(x), tanh(z))", "no output needs it"),
]


@pytest.mark.parametrize(("body", "reason"), REFUSED)
def test_fuse_fails_with_the_reason(body, reason):
    graph = library.Graph.parse(INPUTS + body.replace("ASK", "fuse"), name="g.gf")
    with pytest.raises(library.InvalidError, match=r"^g.gf:\d+:\d+: `fuse` does not hold") as error:
        graph.compile()
    assert reason in str(error.value)


@pytest.mark.parametrize(("body", "reason"), REFUSED[:3])
def test_beside_warns_with_the_reason(body, reason):
    graph, heard = library.Graph.parse(INPUTS + body.replace("ASK", "beside")), []
    for _ in range(2):  # the second finds its code in the cache
        graph.compile(log=lambda _, message: heard.append(message))
    assert len(heard) == 2
    for text in (*heard, graph.dump("plan")):
        assert "`beside` does not hold" in text
        assert reason in text


def test_a_request_that_nothing_uses_is_an_error():
    with pytest.raises(library.InvalidError, match="no output needs `both`, so its `fuse`"):
        plan_of("output a = exp(x)\noutput y = exp(z)\nboth = fuse(y, a)")


def test_a_request_survives_differentiation():
    graph = library.Graph.parse(INPUTS + "h = gelu(matmul(x, u))\noutput y = fuse(matmul(h, w), h)")
    forward, backward = graph.differentiate_split(["u", "w"])
    for each in (graph.differentiate(["u", "w"]), forward):
        assert "chain" in kinds_of(each.dump("plan"))
    assert "matmul" in kinds_of(backward.dump("plan"))


def test_a_rule_may_ask():
    rules = library.Rules().parse("""gradfuse 1
rule pair exact:
    y = silu(g) * h
    g = matmul(x, u)
    h = matmul(x, v)
    => y = silu(g) * fuse(h, g)""")
    assert kinds_of(plan_of("output y = silu(matmul(x, u)) * matmul(x, v)", rules)) == "matmul"


def test_a_pass_may_be_the_policy():
    def store_each_product(graph):
        for value in graph.values():
            if value.is_op("contract"):
                graph.replace(value, graph.apply("barrier($0)", value))

    rules = library.Rules().add_pass("unfused", store_each_product, version="1", after="fuse")
    graph = library.Graph.parse(
        "gradfuse 1\ninput a: f32[5, 5]\noutput y = relu(matmul(relu(matmul(a, a)), a))", rules
    )
    assert kinds_of(graph.dump("plan")) == "matmul matmul rows"
    a = np.random.default_rng(0).standard_normal((5, 5), np.float32)
    expected = np.maximum(np.maximum(a @ a, 0) @ a, 0)
    np.testing.assert_allclose(graph.compile()(a), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("body", "line"),
    [
        ("h = relu(matmul(x, u))\noutput y = matmul(h, w)", "0 -> 1 at h: a product reads each"),
        ("output g = matmul(x, u)\noutput y = matmul(x, v)", "before 1: each product starts"),
        ("output y = softmax(matmul(x, u))", "a reduction needs whole rows"),
        ("output y = flip(matmul(x, u), 1) + c", "the slice between them needs elements"),
        ("output y = x - sum(exp(x), 0)", "it needs a sum"),
        ("output e = softmax(x)\noutput y = softmax(e, 0)", ""),
        ("output y = cumsum(softmax(x))", "a scan or a sort walks whole lines"),
        ("output a = exp(x)\noutput y = exp(c)", "before 1: no earlier kernel"),
        ("g = matmul(x, u)\noutput y = softmax(g + matmul(z, v) / sum(g))", "only the last kernel"),
    ],
)
def test_each_boundary_has_its_reason(body, line):
    plan = plan_of(body)
    reasons = re.findall(r"^boundary (?:\d+ ->|before) (\d+)(?: at \S+)?: \w", plan, re.MULTILINE)
    assert set(map(int, reasons)) == set(range(1, len(kinds_of(plan).split())))
    assert line in plan


ROWS = """output streamed = exp(x) + z
output swept = layer_norm(c)
output summed = sum(q * k, [0, 1])
output total = sum(deep)
output turned = transpose(u) + 1"""


@pytest.mark.parametrize("block", ["1x1", "3x7", "autox16", "1000x100000"])
def test_forced_blocks_of_rows_give_the_same_values(gradfuse, block):
    plan = f"rows: block={block}"
    printed = re.findall(r"^rows \d+: block=(\S+)", plan_of(ROWS, plan=plan), re.MULTILINE)
    assert len(printed) == 5
    assert all(each.endswith(block.removeprefix("auto")) for each in printed)
    assert check(gradfuse, ROWS, "--plan", plan)["check"] == "passed"


def test_the_printed_blocks_of_rows_are_those_that_are_used():
    graph = library.Graph.parse(INPUTS + ROWS)
    lines = "\n".join(re.findall(r"^rows .*", graph.dump("plan"), re.MULTILINE))
    assert graph.dump("tile", plan=lines) == graph.dump("tile")
    assert graph.dump("tile", plan="1: block=3x7") != graph.dump("tile")
    with pytest.raises(library.InvalidError, match="rows 0 cannot have tile=2x2: its one field"):
        graph.dump("plan", plan="rows: tile=2x2")
