"""A value that is computed twice has the same bits both times, wherever something decides on it."""

import random

import numpy as np
import pytest
from gradient_check import fill, parse, run, run_pair
from numpy.testing import assert_allclose, assert_array_equal

STEPS = [
    "{} * {p}",
    "{} * 0.3 + {p}",
    "{p} * {p} + {}",
    "square({0}) + {p}",
    "square({})",
    "{} + {p}",
    "{} / 3",
    "{} / sqrt(abs({p}) + 1)",
    "exp({} * 0.1)",
    "tanh({} * 0.1) * {p}",
    "gelu({}) + {p}",
    "f32(bf16({})) * {p}",
]
TARGETS = [None, "sse2", "avx2"]


def random_values(seed):
    """Lines that give `v`, by way of steps that are also outputs now and then."""
    rng = random.Random(seed)
    m, n, k = (rng.choice([1, 3, 20, 33, 47, 130, 300]) for _ in range(3))
    lines = [f"input x: f32[2, {m}, {k}]; input w: f32[2, {k}, {n}]; input u: f32[2, {n}, 8]"]
    lines += [f"input c: f32[{n}]; input r: f32[{m}, 1]; input e: f32[2, {m}, {n}]"]
    lines += ["v0 = " + rng.choice(["matmul(x, w)"] * 3 + ["e"])]
    count = rng.randint(1, 3)
    for i in range(1, count + 1):
        step = rng.choice(STEPS).format(f"v{i - 1}", p=rng.choice("cre"))
        lines += [f"{'output ' * (rng.random() < 0.3)}v{i} = {step}"]
    if rng.random() < 0.5:  # which makes scores of them
        lines += [f"output attended = matmul(softmax(v{count}), u)"]
    return "\n".join([*lines, f"v = v{count}", ""])


@pytest.mark.parametrize("seed", range(40))
def test_an_extreme_is_found_among_its_values(seed):
    uses = "output hits = any(v == amax(v, {0}, true), {0}) & any(v == amin(v, {0}, true), {0})"
    graph = parse(random_values(seed) + uses.format(1 + seed % 2))
    program = graph.compile(target=TARGETS[seed % 3])
    assert run(program, fill(program, {}, seed=seed))["hits"].all()


@pytest.mark.parametrize("seed", range(100, 130))
def test_the_gradient_of_an_extreme_finds_its_place(seed):
    """Each extreme hands on its whole gradient, which `probe` collects."""
    text = random_values(seed) + "input probe: f32[]\n"
    graph = parse(text + f"output y = amax(v + probe, {1 + seed % 2})")
    joint = graph.differentiate(["probe", "x"]).compile()
    values = fill(joint, {"probe": 0}, seed=seed)
    expected = values["d_y"].sum()
    assert_allclose(run(joint, values)["d_probe"], expected, atol=1e-3)
    assert_allclose(run_pair(graph, values, "jit", ["probe", "x"])["d_probe"], expected, atol=1e-3)


@pytest.mark.parametrize("seed", range(200, 220))
def test_both_passes_take_the_same_side_of_a_threshold(seed):
    """Every element is at its threshold, as the forward pass computed it."""
    text = random_values(seed).replace("input e:", "input t: f32[2, M, N]; input e:")
    shape = text.split("input e: f32")[1].split("\n")[0]
    graph = parse(text.replace("[2, M, N]", shape) + "output y = relu(v - t)\noutput seen = v")
    forward = graph.differentiate_split(["t"])[0].compile()
    values = fill(graph.differentiate(["t"]).compile(engine="reference"), {}, seed=seed)
    values["t"] = run(forward, values)["seen"]
    results = run_pair(graph, values, "jit", ["t"])
    assert_array_equal(results["y"], 0)
    assert_array_equal(results["d_t"], 0)


@pytest.mark.parametrize("product", ["square(matmul(x, w))", "matmul(x, w) * c"])
def test_a_product_that_one_pass_stores_and_the_other_computes(product):
    graph = parse(f"""
        input x: f32[33, 20]; input w: f32[20, 47]; input c: f32[47]
        output p = {product}; output y = amax(p + c, 1)""")
    values = fill(graph.differentiate().compile(engine="reference"), {})
    actual, expected = (run_pair(graph, values, engine) for engine in ("jit", "reference"))
    assert_allclose(actual["d_w"], expected["d_w"], atol=1e-3)


def test_a_product_rounds_before_it_is_added():
    program = parse("input a: f32[99]; input b: f32[99]\noutput y = a * a + b").compile()
    a = np.random.default_rng(0).normal(size=99).astype(np.float32)
    assert_array_equal(run(program, {"a": a, "b": -(a * a)})["y"], 0)
