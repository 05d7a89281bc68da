"""Indices outside a table, and negative ones, on every engine."""

import numpy as np
import pytest
from gradient_check import check_gradients, parse, run
from numpy.testing import assert_array_equal

from gradfuse import Graph, InvalidError

TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)
INPUTS = "input t: f32[N, 3]; input i: s32[K]\n"
# Each with the lowest index that it accepts.
USES = {
    "take": ("take(t, i)", -4),
    "take_along": ("take_along(t, unsqueeze(i, 1), 0)", -4),
    "gather": ("gather(t, [i, 1])", -4),
    "scatter_add": ("scatter_add(f32(i), [i], [N])", -4),
    "embedding": ("embedding(t, i)", 0),
    "one_hot": ("one_hot(i, N)", 0),
}


@pytest.fixture(params=["jit", "eval", "reference"])
def engine(request):
    return request.param


def compute(expression, indices, engine, inputs=INPUTS):
    program = parse(f"{inputs}output y = {expression}").compile(engine=engine)
    return run(program, {"t": TABLE, "i": np.array(indices, np.int64)})["y"]


@pytest.mark.parametrize("op", ["take(t, i, fill=-0.0)", "gather(t, [i, 1], fill=-0.0)"])
def test_a_fill_keeps_the_sign_of_its_zero(op, engine):
    assert np.signbit(compute(op, [9], engine)).all()


@pytest.mark.parametrize("op", USES)
def test_an_index_outside_fails_the_run_and_is_named(op, engine):
    expression, lowest = USES[op]
    program = parse(f"{INPUTS}output y = {expression}").compile(engine=engine)
    for index in (4, 99, lowest - 1, -(2**31)):
        indices = np.zeros(3000, np.int32)
        indices[2500] = index
        message = rf":3:\d+: {op}: index {index} is out of range; expected {lowest} to 3"
        with pytest.raises(InvalidError, match=message):
            run(program, {"t": TABLE, "i": indices})
    for indices in ([lowest, 3], []):
        run(program, {"t": TABLE, "i": np.array(indices, np.int32)})


def test_a_negative_index_counts_from_the_end(engine):
    i = np.array([-1, 0, -4, 2, -1])
    assert_array_equal(compute("take(t, -1, 1)", i, engine), TABLE[:, -1])
    assert_array_equal(compute("take(t, i)", i, engine), TABLE[i])
    assert_array_equal(compute("take_along(t, unsqueeze(i, 1), 0)", i, engine), TABLE[i])
    assert_array_equal(compute("gather(t, [i, -2])", i, engine), TABLE[i, -2])
    assert compute("scatter_add(f32(i), [i], [N])", i, engine).tolist() == [-4, 0, 2, -2]


def test_a_narrow_index_reaches_the_end_of_a_long_table(engine):
    assert compute("take(iota(1000), s8(i))", [-1, -128, 5], engine).tolist() == [999, 872, 5]
    with pytest.raises(InvalidError, match="take: index"):
        compute("take(t, u64(s64(i)))", [-1], engine)


def test_a_fill_is_given_where_it_is_asked_for(engine):
    i, inside = [-1, 1, 4], np.array([[False], [True], [False]])
    for use in ("take(t, i, fill={})", "embedding(t, i, fill={})"):
        for fill in (0, -7.5, np.nan):
            expected = np.where(inside, TABLE[1], fill)
            assert_array_equal(compute(use.format(fill), i, engine), expected)
    assert compute("take_along(t, unsqueeze(i, 1), 0, fill=9)", i, engine)[:, 0].tolist() == [
        9,
        3,
        9,
    ]
    assert compute("gather(t, [i, 2], fill=-1)", i, engine).tolist() == [-1, 5, -1]
    assert compute("sum(one_hot(i, N, fill=0), 1)", i, engine).tolist() == [0, 1, 0]
    assert compute("scatter_add(f32(i), [i], [N], drop=true)", i, engine).tolist() == [0, 1, 0, 0]


def test_a_fill_may_be_a_tensor(engine):
    assert compute("take(take(t, 0), i, fill=amax(t))", [1, 3], engine).tolist() == [1, 11]
    assert compute("one_hot(i, 2, fill=amax(t))", [1, 3], engine).tolist() == [[0, 1], [11, 11]]


def test_the_check_survives_rewriting_and_differentiation(gradfuse):
    graph = parse(f"{INPUTS}output y = embedding(t, i)")
    rewritten = Graph.parse(gradfuse("opt", "-", stdin=str(graph)).stdout)
    values = {"t": TABLE, "i": [7], "d_y": np.ones((1, 3))}
    for each in (rewritten, graph.differentiate(), graph.differentiate_split()[0]):
        with pytest.raises(InvalidError, match="embedding: index 7"):
            run(each.compile(), values)


def test_gradients_follow_negative_indices():
    graph = parse("input t: f64[4, 3]; input i: s64[3]\noutput y = take(t, i) * take(t, -1)")
    check_gradients(graph, {"i": np.array([-1, 0, -3])})


@pytest.mark.parametrize("rows", [1, 2, 300])
def test_made_up_indices_fit_their_table(gradfuse, rows):
    text = f"gradfuse 1\n{INPUTS}output y = embedding(t, i)\noutput j = i"
    made = gradfuse.run(text, None, "--check", dims={"N": rows, "K": 2000}).outputs["j"]
    assert (made.min(), made.max()) == (0, rows - 1)
