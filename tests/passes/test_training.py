"""gradients() and the definitions that a training step is made of."""

import numpy as np
import pytest
from gradient_check import check_gradients, parse, run
from numpy.testing import assert_allclose, assert_array_equal

from gradfuse import Graph, InvalidError, Rules

RANDOM = np.random.default_rng(0)
X = np.array([1.0, 2.0, -3.0])


def compute(text, rules=None):
    return run(Graph.parse(f"gradfuse 1\ninput x: f64[N]\n{text}", rules).compile(), {"x": X})


def test_gradients_are_values_of_the_graph():
    results = compute("""h = x * x
        loss = sum(h * x)
        dx, dh, unused = gradients(loss, [x, h, sin(x)])
        output dx; output dh; output unused
        output second = gradients(sum(dx), x)
        output stopped = gradients(sum(stop_gradient(h) * x), x)""")
    expected = {"dx": 3 * X**2, "dh": X, "unused": 0 * X, "second": 6 * X, "stopped": X**2}
    for name, values in expected.items():
        assert_allclose(results[name], values, err_msg=name)


def test_rules_run_before_gradients():
    rules = Rules().parse(
        """gradfuse 1
        rule to_square approx: gelu(x) => x * x
        rule across approx: sin(cos(x)) => x""".replace("        ", "")
    )
    text = """h = cos(x); loss = sum(gelu(x) + sin(h))
        output whole = gradients(loss, x)
        dx, dh = gradients(loss, [x, h]); output dx; output dh"""
    results, dh = compute(text, rules), np.cos(np.cos(X))
    for name, values in {"whole": 2 * X + 1, "dx": 2 * X - dh * np.sin(X), "dh": dh}.items():
        assert_allclose(results[name], values, err_msg=name)


def test_a_definition_may_take_gradients():
    rules = Rules().parse("gradfuse 1\ndef descend(loss, w) = w - gradients(loss, w)")
    results = compute("output y = descend(sum(stop_gradient(x) * x * 3), x)", rules)
    assert_allclose(results["y"], -2 * X)


@pytest.mark.parametrize(
    ("call", "message"),
    [("gradients(x, x)", "a loss of one element"), ("gradients(sum(x), [s32(x)])", "of floats")],
)
def test_what_has_no_gradient_is_refused(call, message):
    with pytest.raises(InvalidError, match=message):
        compute(f"output y = {call}")


def test_older_files_may_use_the_new_names():
    results = compute("""def gradients(a) = a * 2
        def scatter_set(a) = a + 1
        updates = gradients(x)
        adamw = scatter_set(updates)
        output updates
        output randn = adamw""")
    assert_array_equal(results["randn"], 2 * X + 1)


def test_an_expression_gives_several_values():
    graph = Graph()
    a, b = graph.input("a", "f32[2]"), graph.input("b", "f32[3]")
    expression = "gradients(sum($0) * sum($1), [$0, $1])"
    assert [each.shape for each in graph.apply_list(expression, a, b, count=2)] == [(2,), (3,)]
    with pytest.raises(InvalidError, match="expected a list of 3 tensors"):
        graph.apply_list(expression, a, b, count=3)


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_cross_entropy(smoothing):
    outputs = [
        f'output {name} = cross_entropy(x, t, reduction="{name}", label_smoothing={smoothing})'
        for name in ("mean", "sum")
    ]
    graph = parse("\n".join(["input x: f64[4, 7]; input t: s64[4]", *outputs]))
    t = np.array([6, -100, 0, 2])
    values, results = check_gradients(graph, {"t": t})
    logs = values["x"] - np.log(np.exp(values["x"]).sum(1, keepdims=True))
    losses = -((1 - smoothing) * logs[range(4), t % 7] + smoothing * logs.mean(1))[t >= 0]
    assert_allclose([results["mean"], results["sum"]], [losses.mean(), losses.sum()])
    with pytest.raises(InvalidError, match="cross_entropy: index 7 is out of range"):
        run(graph.compile(), values | {"t": t + (t >= 0)})


def test_randn_is_normal_and_follows_its_seed():
    program = parse("input seed: s64[]; output y = randn([400, 500], seed)").compile()
    y = program(1).ravel()
    moments = [y.mean(), y.var(), (y**3).mean(), (y**4).mean() / 3, (y[1:] * y[:-1]).mean()]
    assert_allclose(moments, [0, 1, 0, 1, 0], atol=0.025)
    assert_array_equal(y, program(1).ravel())
    assert abs((y * program(2).ravel()).mean()) < 0.01


def test_one_program_is_a_training_step():
    program = parse("""input x: f32[B, 24]; input t: s64[B]; input step: s64[]
        input w: f32[24, 40]; input m: f32[24, 40]; input v: f32[24, 40]
        output loss = cross_entropy(matmul(x, w), t)
        output dx = gradients(loss, x)
        output g = gradients(loss, w)
        w2, m2, v2 = adamw(w, g, m, v, step + 1, lr=0.01, weight_decay=0.1)
        output step = step + 1 updates step
        output w2 updates w; output m2 updates m; output v2 updates v""").compile()
    x, w = (RANDOM.normal(size=shape).astype(np.float32) for shape in [(9, 24), (24, 40)])
    call = program.bind([x, np.arange(9), np.array(0), w, np.zeros_like(w), np.zeros_like(w)])
    expected, m, v = w.astype(float), 0, 0
    for step in (1, 2, 3):
        call.check()
        g = call.outputs["g"].astype(float)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        move = m / (1 - 0.9**step) / (np.sqrt(v / (1 - 0.999**step)) + 1e-8)
        expected = expected * (1 - 0.01 * 0.1) - 0.01 * move
        assert_allclose(w, expected, atol=1e-6)
    # One kernel both multiplies by `w` and updates it, but the moments need no copy.
    assert [kernel.name for kernel in call.profile()].count("copy") <= 1
