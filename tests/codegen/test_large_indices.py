"""Valid graphs whose index arithmetic would outgrow a dim if it were multiplied out."""

import numpy as np
import pytest


def chain(first, step, count, result):
    steps = [f"y{i + 1} = {step(f'y{i}', i)}" for i in range(count)]
    return "\n".join(["gradfuse 1", first, *steps, f"output o = {result}", ""])


def test_reshapes_between_transposes(gradfuse):
    widths = [2, 3, 7] * 13
    text = chain(
        "input y0: f32[60, 1001]",
        lambda y, i: f"transpose(reshape({y}, [-1, {widths[i]}]))",
        len(widths),
        f"y{len(widths)} * 2",
    )
    x = expected = np.arange(60 * 1001, dtype=np.float32).reshape(60, 1001)
    for width in widths:
        expected = expected.reshape(-1, width).T
    np.testing.assert_array_equal(gradfuse.run(text, {"y0": x}).outputs["o"], expected * 2)


def test_symbolic_reshapes_between_permutes(gradfuse):
    shapes = ["D, C, B, A", "C, A, D, B", "B*D, 1, A, C"]
    text = chain(
        "input y0: f32[A, B, C, D]",
        lambda y, i: f"permute(reshape({y}, [{shapes[i % 3]}]), [1, 3, 0, 2])",
        24,
        "y24 * 2",
    )
    gradfuse.run(text, {}, "--check", dims={"A": 2, "B": 5, "C": 7, "D": 3})


@pytest.mark.parametrize("length", [0, 1, 4096, 4097, 9000])
def test_a_length_that_is_halved_many_times(gradfuse, length):
    text = chain(
        "input y0: f32[S, 3]",
        lambda y, _: f"slice({y}, 0, 0, (shape({y})[0] + 1) // 2, 2)",
        12,
        "matmul(y12, y1, transpose_b=true)",
    )
    x = (np.arange(length * 3, dtype=np.float32) % 11).reshape(length, 3)
    np.testing.assert_array_equal(gradfuse.run(text, {"y0": x}).outputs["o"], x[::4096] @ x[::2].T)


def test_attention_whose_every_extent_is_a_sum(gradfuse):
    text = chain(
        "input y0: f32[A, B, C, S, D]",
        lambda y, axis: f"pad({y}, {axis}, 1, 0)",
        5,
        "matmul(softmax(matmul(y5, y5, transpose_b=true)), y5)",
    )
    run = gradfuse.run(text, {}, "--check", dims={"A": 1, "B": 2, "C": 0, "S": 70, "D": 4})
    assert run.report["kernels"] == 1


def test_a_concat_of_many_parts_is_nested(gradfuse):
    text = "gradfuse 1\ninput x: f32[3, 2]\noutput o = -concat([x + i for i in range(273)], 1)\n"
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    run = gradfuse.run(text, {"x": x})
    assert run.report["rewrites"]["nest_concats"] == 1
    np.testing.assert_array_equal(run.outputs["o"], -np.hstack([x + i for i in range(273)]))
