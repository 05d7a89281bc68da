"""A linear layer and its cross-entropy, which never store the logits."""

import re

import numpy as np
import pytest
from gradient_check import parse, run, run_pair
from numpy.testing import assert_allclose

from gradfuse import Graph, Rules

CLASSES = 700

HEADS = {
    "plain": ("linear(x, w)", lambda z, b: z),
    "bias": ("linear(x, w, b)", lambda z, b: z + b),
    "soft cap": ("tanh(matmul(x, w, transpose_b=true) / 3) * 3", lambda z, b: np.tanh(z / 3) * 3),
    "spelled": ("matmul(x, transpose(w)) * 0.5 + b", lambda z, b: z * 0.5 + b),
}


def head(loss, width=300, rows="2, T", dtype="f32", classes=CLASSES):
    return parse(f"""
        input x: {dtype}[{rows}, {width}]; input w: {dtype}[{classes}, {width}]
        input b: {dtype}[{classes}]; input labels: s64[{rows}]
        output loss = {loss}""")


def inputs(width=300, rows=(2, 110), ignored=0.5):
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=rows)
    return {
        "x": rng.normal(size=(*rows, width)),
        "w": rng.normal(size=(CLASSES, width)) * 2 / width**0.5,
        "b": rng.normal(size=CLASSES),
        "labels": np.where(rng.random(rows) < ignored, -100, labels),
    }


def expected(function, values, d_losses, smoothing=0.0):
    """Each row's loss, and the gradients of x and w."""
    x, w, b, labels = (values[name] for name in ("x", "w", "b", "labels"))
    raw = x @ w.T
    z, slope = function(raw, b), (function(raw + 1e-6, b) - function(raw - 1e-6, b)) / 2e-6
    log_p = z - np.log(np.exp(z).sum(-1, keepdims=True))
    target = (labels[..., None] == np.arange(CLASSES)) * (1 - smoothing) + smoothing / CLASSES
    d_raw = (np.exp(log_p) - target) * slope * (d_losses * (labels >= 0))[..., None]
    d_w = d_raw.reshape(-1, CLASSES).T @ x.reshape(-1, x.shape[-1])
    return -(target * log_p).sum(-1) * (labels >= 0), d_raw @ w, d_w


def products(graph):
    """Each kernel's kind, and how many products over the classes it has."""
    kernels = re.split(r"^kernel \d+: ", graph.dump("plan"), flags=re.M)[1:]
    counts = [
        (text.split()[0], len(re.findall("(product|consumer) .*: f32", text))) for text in kernels
    ]
    return [each for each in counts if each[1]]


@pytest.mark.parametrize(
    ("name", "smoothing", "width"),
    [("plain", 0, 300), ("bias", 0.1, 24), ("soft cap", 0.2, 300), ("spelled", 0, 24)],
)
def test_each_row_has_its_loss_and_its_gradients(name, smoothing, width):
    logits, function = HEADS[name]
    loss = f'cross_entropy({logits}, labels, reduction="none", label_smoothing={smoothing})'
    graph, values = head(loss, width), inputs(width)
    values["d_loss"] = np.random.default_rng(1).normal(size=(2, 110))
    wanted = expected(function, values, values["d_loss"], smoothing)
    step = graph.differentiate(["x", "w"])
    assert not re.search(rf"stores .*T, {CLASSES}\]", step.dump("plan"))
    for found in (run(step.compile(), values), run_pair(graph, values, "jit", ["x", "w"])):
        for output, right in zip(("loss", "d_x", "d_w"), wanted, strict=True):
            assert_allclose(found[output], right, atol=3e-5, rtol=1e-5, err_msg=output)


@pytest.mark.parametrize(
    "logits",
    [
        "slice(3 * tanh(linear(x, w, b) / 3), 1, 1, 6, 2)",
        "3 * tanh((slice(matmul(x, transpose(w)), 1, 1, 6, 2) + b) / 3)",
        'transpose(slice(3 * tanh((b + contract("tbk,nk->tbn", transpose(x, 0, 1), w)) / 3),'
        " 0, 1, 6, 2), 0, 1)",
    ],
)
def test_rows_may_be_cut_or_moved_before_the_loss(logits):
    loss = f'cross_entropy({logits}, slice(labels, 1, 1, 6, 2), reduction="none")'
    graph, values = head(f"f32({loss})", 24, "2, 13"), inputs(24, (2, 13))
    assert products(graph.differentiate(["x"])) == [("chain", 2)]
    found = run(graph.differentiate(["x", "w"]).compile(), values | {"d_loss": np.ones((2, 6))})
    values["labels"][:, ::2] = -100
    losses, d_x, d_w = expected(lambda z, b: np.tanh((z + b) / 3) * 3, values, 1)
    for name, right in {"loss": losses[:, 1::2], "d_x": d_x, "d_w": d_w}.items():
        assert_allclose(found[name], right, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("width", [64, 576, 4096])
def test_a_frozen_head_takes_two_products_in_one_pass(width):
    graph = head("cross_entropy(linear(x, w), labels)", width, classes=50000)
    forward, backward = graph.differentiate_split(["x"])
    assert (products(forward), products(backward)) == ([("chain", 2)], [])
    assert "local.previous" in forward.dump("tile")  # so it saves no whole rows


def test_ignored_rows_are_never_multiplied():
    graph, values = head("cross_entropy(linear(x, w), labels)"), inputs()
    counted = values["labels"] >= 0
    losses, d_x, d_w = expected(HEADS["plain"][1], values, 1 / counted.sum())
    values["x"][~counted] = np.nan
    found = run(graph.differentiate(["x", "w"]).compile(), values | {"d_loss": 1})
    assert_allclose(found["loss"], losses.sum() / counted.sum(), rtol=1e-6)
    assert_allclose(found["d_x"], d_x, atol=1e-7)
    assert_allclose(found["d_w"], d_w, atol=1e-6)


def test_a_mean_of_no_rows_has_zero_gradients():
    graph = head("cross_entropy(linear(x, w, b), labels)")
    found = run(graph.differentiate().compile(), inputs(rows=(2, 3), ignored=1) | {"d_loss": 1})
    assert np.isnan(found.pop("loss"))
    assert not any(np.any(value) for value in found.values())


@pytest.mark.parametrize(
    ("rules", "output"),
    [
        ("", "gradients(loss, z)"),
        ("", "gradients(loss, [w, product])[1]"),
        ("", "gradients(sum(square(gradients(loss * loss, x))), x)"),
        ("", "gradients(sum(square(gradients(loss, w))), x)"),
        ("", "gradients(sum(square(gradients(loss, x))), w)"),
        ("grad y = linear(x, w) surrogate: dx = x", "gradients(loss, x)"),
        ("rule r approx: linear(x, w) => matmul(sin(x), transpose(w))", "gradients(loss, x)"),
        ("rule r approx: linear(x, w) => sin(matmul(x, transpose(w)))", "gradients(loss, x)"),
    ],
)
def test_the_layers_shortcut_changes_no_gradient(rules, output):
    def found(logits):
        text = f"""gradfuse 1
            input x: f64[9, 8]; input w: f64[{CLASSES}, 8]; input labels: s64[9]
            product = linear(x, w); z = tanh(product) * 2
            loss = cross_entropy({logits}, labels, label_smoothing=0.1)
            output y = {output}"""
        graph = Graph.parse(text, Rules().parse(f"gradfuse 1\n{rules}"))
        return run(graph.compile(engine="reference"), inputs(8, (9,)))["y"]

    plain = found("clamp(z, -9, 9)")  # which hides the layer
    assert plain.any()
    assert_allclose(found("z"), plain, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("rows", [(2, 0), (2, 3)])
def test_with_no_counted_row_the_sum_and_the_gradients_are_zero(rows):
    graph = head('cross_entropy(linear(x, w), labels, reduction="sum")')
    found = run(graph.differentiate().compile(), inputs(rows=rows, ignored=1) | {"d_loss": 1})
    assert not any(np.any(value) for value in found.values())


def test_a_tied_embedding_gets_both_gradients():
    graph = parse(f"""
        input w: f32[{CLASSES}, 24]; input ids: s64[40]; input labels: s64[40]
        loss = cross_entropy(linear(embedding(w, ids), w), labels)
        output d_w = gradients(loss, w)""")
    values = inputs(24, (40,))
    ids = np.arange(40) * 7 % 30
    values["x"] = values["w"][ids]
    _, d_x, d_w = expected(HEADS["plain"][1], values, 1 / (values["labels"] >= 0).sum())
    np.add.at(d_w, ids, d_x)
    assert_allclose(run(graph.compile(), values | {"ids": ids})["d_w"], d_w, atol=1e-6)


@pytest.mark.parametrize(
    "loss",
    [
        "-sum(take_along(log_softmax(linear(x, w)), unsqueeze(labels, -1), -1))",
        "sum(logsumexp(linear(x, w)) - sum(linear(x, w) * one_hot(labels, 700), -1))",
    ],
)
def test_a_loss_that_is_spelled_out_stores_no_logits(loss):
    graph, values = head(loss, 640), inputs(640, ignored=0) | {"d_loss": 1}
    step = graph.differentiate(["x", "w"])
    for each in (step, *graph.differentiate_split(["x", "w"])):
        assert not re.search(rf"stores .*T, {CLASSES}\]", each.dump("plan"))
    losses, d_x, d_w = expected(HEADS["plain"][1], values, 1)
    found = run(step.compile(), values)
    assert_allclose(found["loss"], losses.sum(), rtol=1e-6)
    assert_allclose(found["d_x"], d_x, atol=1e-5)
    assert_allclose(found["d_w"], d_w, atol=3e-5)


@pytest.mark.parametrize("cut", ["1, 0, T - 1", "1, 2, T - 3", f"2, 0, {CLASSES - 9}"])
def test_a_spelled_out_loss_may_slice_its_logits(cut):
    graph = head(f"sum(logsumexp(slice(tanh(linear(x, w, b)), {cut}) * 2))", 640)
    for each in (graph.differentiate(), *graph.differentiate_split()):
        assert not re.search(r"stores .*T.*, (700|691)\]", each.dump("plan"))
    step, values = graph.differentiate(), inputs(640, (2, 11)) | {"d_loss": 1}
    found, wanted = (run(step.compile(engine=name), values) for name in ("jit", "reference"))
    for name, right in wanted.items():
        assert_allclose(found[name], right, atol=1e-5, rtol=1e-5, err_msg=name)


def test_logits_that_are_an_output_are_multiplied_once():
    graph = head("sum(logsumexp(linear(x, w))); output logits = linear(x, w)")
    forward, backward = graph.differentiate_split(["x"])
    assert (products(forward), products(backward)) == ([("matmul", 1)], [("matmul", 1)])
