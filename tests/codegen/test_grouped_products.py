"""Products over groups whose sizes are data."""

import numpy as np
import pytest
from gradient_check import check_gradients, parse, run
from numpy.testing import assert_allclose, assert_array_equal

from gradfuse import InvalidError

# Groups that are empty, of one row, of odd sizes and beyond a block, and rows after the last.
SIZES = [[0, 1, 0, 37, 6, 0], [0, 0, 0, 0, 0, 0], [1300, 3, 0, 0, 2, 101], [5]]
LAYER = """
    input x: {0}[M, 40]; input w: {0}[G, 24, 40]; input offsets: s32[G]
    output y = grouped_matmul(x, transpose(w), offsets, dtype={1})
"""


def integers(rng, *shape):
    """Every type holds these, and sums their products exactly."""
    return rng.integers(-3, 4, shape).astype(np.float32)


def groups(offsets):
    return enumerate(map(slice, [0, *offsets], offsets))


def product_of_rows(a, b, offsets):
    y = np.zeros((len(a), b.shape[-1]), a.dtype)
    for group, rows in groups(offsets):
        y[rows] = a[rows] @ b[group]
    return y


def product_of_depth(a, b, offsets):
    return np.stack([a[:, steps] @ b[steps] for _, steps in groups(offsets)])


@pytest.mark.parametrize("engine", ["jit", "eval", "reference"])
def test_a_layer_and_its_gradients(engine):
    rng = np.random.default_rng(0)
    program = parse(LAYER.format("f32", "f32")).differentiate().compile(engine=engine)
    for sizes, threads in zip(SIZES, [1, 2, 7, 2], strict=True):
        offsets = np.cumsum(sizes)
        rows = offsets[-1] + 3
        x, w, dy = (
            integers(rng, rows, 40),
            integers(rng, len(sizes), 24, 40),
            integers(rng, rows, 24),
        )
        # What belongs to no group is never multiplied.
        x[offsets[-1] :] = dy[offsets[-1] :] = w[np.equal(sizes, 0)] = np.nan
        results = run(program, {"x": x, "w": w, "offsets": offsets, "d_y": dy}, threads=threads)
        assert_array_equal(results["y"], product_of_rows(x, w.transpose(0, 2, 1), offsets))
        assert_array_equal(results["d_x"], product_of_rows(dy, w, offsets))
        assert_array_equal(results["d_w"], product_of_depth(dy.T, x, offsets))


@pytest.mark.parametrize(("dtype", "wide"), [("bf16", "f32"), ("s8", "s32"), ("f64", "f64")])
@pytest.mark.parametrize("plan", [None, "block=12x16x32 sums=scratch"])
def test_groups_begin_anywhere_in_a_word_or_a_block(dtype, wide, plan):
    rng = np.random.default_rng(1)
    text = (
        LAYER.format(dtype, wide) + f"output z = grouped_matmul(transpose(x), x, offsets, {wide})"
    )
    offsets = np.cumsum([3, 0, 70, 1, 5])
    x, w = integers(rng, 80, 40), integers(rng, 5, 24, 40)
    results = run(parse(text).compile(plan=plan), {"x": x, "w": w, "offsets": offsets})
    assert_array_equal(results["y"], product_of_rows(x, w.transpose(0, 2, 1), offsets))
    assert_array_equal(results["z"], product_of_depth(x.T, x, offsets))


@pytest.mark.parametrize("weights", ["w", "transpose(w)"])
def test_a_few_rows_among_many_groups_need_no_packing(weights):
    text = "input x: f32[6, 40]; input w: f32[12, 40, 40]; input offsets: s32[12]\n"
    graph, rng = (
        parse(text + f"output y = grouped_matmul(x, {weights}, offsets)"),
        np.random.default_rng(3),
    )
    assert "algorithm=gemv" in graph.dump("plan")
    x, w = integers(rng, 6, 40), integers(rng, 12, 40, 40)
    offsets = np.cumsum([0, 1, 0, 0, 3, 0, 0, 0, 0, 0, 0, 1])
    y = run(graph.compile(), {"x": x, "w": w, "offsets": offsets})["y"]
    assert_array_equal(
        y, product_of_rows(x, w if weights == "w" else w.transpose(0, 2, 1), offsets)
    )


def test_the_work_around_it_is_fused_and_quantised_weights_are_prepared():
    text = """
        input x: f32[9, 64]; input rows: s64[50]; input offsets: s64[4]; input bias: f32[48]
        input codes: s8[4, 48, 64] constant; input scales: f32[4, 48, 2] constant
        w = dequantize(codes, scales, block=[1, 1, 32])
        output y = relu(grouped_matmul(take(x, rows, fill=0), transpose(w), offsets) + bias)
    """
    graph, rng = parse(text), np.random.default_rng(2)
    plan = graph.dump("plan", pack_constants=True, threads=2)
    assert "b=prepared" in plan
    assert plan.count("stores   y") == plan.count("matmul [50, 48]") == 1
    assert "rows [50" not in plan
    given = {"x": integers(rng, 9, 64), "rows": rng.integers(0, 9, 50), "bias": integers(rng, 48)}
    given |= {"codes": integers(rng, 4, 48, 64), "scales": integers(rng, 4, 48, 2)}
    w = (given["codes"] * given["scales"].repeat(32, -1)).transpose(0, 2, 1)
    program = graph.compile(pack_constants=True)
    for offsets in ([1, 1, 30, 47], [0, 50, 50, 50]):
        expected = product_of_rows(given["x"][given["rows"]], w, offsets) + given["bias"]
        assert_allclose(run(program, given | {"offsets": offsets})["y"], np.maximum(expected, 0))


@pytest.mark.parametrize("shapes", ["[7, 3] [3, 3, 2]", "[3, 7] [7, 2]", "[3, 2, 4] [4, 7]"])
def test_gradients_of_each_form(shapes):
    a, b = shapes.split("] [")
    text = f"input a: f64{a}]; input b: f64[{b}; input offsets: s32[3]\n"
    check_gradients(
        parse(text + "output y = grouped_matmul(a, b, offsets)"), {"offsets": [2, 2, 6]}
    )


@pytest.mark.parametrize("engine", ["jit", "reference"])
def test_bad_offsets_fail_the_run(engine):
    program = parse(LAYER.format("f32", "f32")).differentiate().compile(engine=engine)
    given = {"x": np.ones((10, 40)), "w": np.ones((3, 24, 40)), "d_y": np.ones((10, 24))}
    for offsets, message in [
        ([2, 5, 11], "offsets: index 11 is out of range; expected 0 to 10"),
        ([2, 2**31 - 1, 5], "grouped_matmul's"),
        ([-(2**31), 5, 10], "grouped_matmul's"),
        ([7, 4, 10], "group sizes: index -3 is out of range"),
    ]:
        with pytest.raises(InvalidError, match=message):
            run(program, given | {"offsets": offsets})
