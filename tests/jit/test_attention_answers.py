"""Attention on inputs whose right answers are known by calculation.

Unless a test says otherwise, the depth is 1, Q = K = 0, V[j] = j and dO = 1.
"""

import mmap

import numpy as np
import pytest
from gradient_check import parse, run, run_pair
from numpy.testing import assert_allclose, assert_array_equal

INF = np.inf


@pytest.fixture(params=["jit", "eval", "reference"])
def engine(request):
    return request.param


def attention(queries, keys, p="softmax(s)", inputs="", depth=1, batch="", dtype="f32"):
    return parse(f"""
        input q: {dtype}[{batch}{queries}, {depth}]; input k: {dtype}[{batch}{keys}, {depth}]
        input v: {dtype}[{batch}{keys}, {depth}]
        {inputs}
        s = matmul(q, k, transpose_b=true)
        output o = matmul({p}, v)""")


def usual(queries, keys, depth=1, batch=(), **others):
    rows = np.arange(keys, dtype=np.float32)[:, None]
    return {
        "q": np.zeros((*batch, queries, depth), np.float32),
        "k": np.zeros((*batch, keys, depth), np.float32),
        "v": np.broadcast_to(rows, (*batch, keys, depth)).copy(),
        "d_o": np.ones((*batch, queries, depth), np.float32),
    } | others


def forward(graph, values, engine):
    return run(graph.compile(engine=engine), values)["o"]


def steps(graph, values, engine, inputs=None):
    """The results of the joint graph, and then those of the pair."""
    yield run(graph.differentiate(inputs).compile(engine=engine), values)
    yield run_pair(graph, values, engine, inputs)


@pytest.mark.parametrize("scaled", ["s / 4", "s * 0.25", "s / c"])
def test_an_unusual_scale(scaled, engine):
    graph = attention(1, 2, f"softmax({scaled})", "input c: f32[]", depth=4)
    values = usual(1, 2, 4, q=[[1, 0, 0, 0]], k=[[0, 0, 0, 0], [4, 0, 0, 0]], c=4)
    assert_allclose(forward(graph, values, engine), 0.731059, rtol=1e-6)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_softmax_over_any_axis_with_an_inner_output(axis, engine):
    rng = np.random.default_rng(0)
    q, k, v = rng.normal(size=(3, 6, 6, 6))
    graph = parse(f"""
        input q: f32[6, 6, 6]; input k: f32[6, 6, 6]; input v: f32[6, 6, 6]
        output s = matmul(q, k, transpose_b=true)
        output p = softmax(s, {axis})
        output totals = sum(p, {(axis + 1) % 3})
        output o = matmul(p, v)""")
    s = q @ k.swapaxes(1, 2)
    p = np.exp(s) / np.exp(s).sum(axis, keepdims=True)
    results = run(graph.compile(engine=engine), {"q": q, "k": k, "v": v})
    for name, expected in {"s": s, "p": p, "totals": p.sum((axis + 1) % 3), "o": p @ v}.items():
        assert_allclose(results[name], expected, atol=1e-5)


@pytest.mark.parametrize(("offset", "expected"), [(0, [0, 0.5]), (3, [1.5, 2])])
def test_causal_anchors(offset, expected, engine):
    graph = attention(2, 5, f"softmax(causal(s, {offset}))")
    assert_allclose(forward(graph, usual(2, 5), engine)[:, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("depth", [1, 8])
def test_a_closed_row(depth, engine):
    values = usual(2, 4, depth, mask=[[0] * 4, [-INF] * 4])
    safe = attention(2, 4, "safe_softmax(s + mask)", "input mask: f32[2, 4]", depth)
    for results in steps(safe, values, engine):
        assert_array_equal(results["o"][:, 0], [1.5, 0])
        assert_array_equal(results["d_v"], 0.25)
        assert all(np.isfinite(results[f"d_{name}"]).all() for name in ("q", "k", "mask"))
    plain = attention(2, 4, "softmax(s + mask)", "input mask: f32[2, 4]", depth)
    assert_array_equal(forward(plain, values, engine)[:, 0], [1.5, np.nan])


@pytest.mark.parametrize(
    "closed", ["s + mask", "select(positions(shape(s), 1) // 100 == 7, s, -inf)"]
)
@pytest.mark.parametrize("depth", [1, 8])
def test_whole_tiles_of_closed_keys(closed, depth, engine):
    mask = np.where(np.arange(1500) // 100 == 7, 0, -INF)
    graph = attention(3, 1500, f"softmax({closed} - 200)", "input mask: f32[1500]", depth)
    for results in steps(graph, usual(3, 1500, depth, mask=mask), engine):
        assert_allclose(results["o"], 749.5, rtol=1e-5)
        assert_allclose(results["d_v"][:, 0], np.where(mask == 0, 0.03, 0), rtol=1e-5)


@pytest.mark.parametrize("p", ["softmax(s)", "safe_softmax(s)", "safe_softmax(causal(s, 9))"])
@pytest.mark.parametrize("depth", [1, 8])
def test_nan_stays_in_its_row(p, depth, engine):
    values = usual(3, 4, depth)
    values["q"][1, 0] = np.nan
    assert_array_equal(
        forward(attention(3, 4, p, depth=depth), values, engine)[:, 0], [1.5, np.nan, 1.5]
    )


@pytest.mark.parametrize("depth", [1, 8])
def test_nan_beyond_the_length_of_a_cache(depth, engine):
    program, values = attention(1, "S", depth=depth).compile(engine=engine), usual(1, 64, depth)
    for length in (33, 17, 5, 1):
        values["k"][length:] = values["v"][length:] = np.nan
        views = {name: values[name][:length] for name in "kv"}
        assert_allclose(run(program, values | views)["o"], (length - 1) / 2, rtol=1e-6)


@pytest.mark.parametrize("p", ["softmax(s + mask)", "exp(log_softmax(s + mask))"])
def test_a_large_mask_does_not_round_the_normaliser_away(p, engine):
    graph = attention(1, 4, p, "input mask: f32[4]")
    for results in steps(graph, usual(1, 4, mask=[-1e9] * 4), engine):
        assert_allclose(results["d_v"], 0.25, rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "row"),
    [
        ([1, 1, 1, 2], [-7.5, 7.5]),
        ([2, 1, 1, 2], [-3.75, 3.75]),
        ([5, 2], [-1.5, 1.5]),
        ([2, 3, 5, 1], [0]),
    ],
)
def test_the_gradient_of_a_broadcast_mask(shape, row, engine):
    graph = attention(5, 2, "softmax(s + mask)", f"input mask: f32{shape}", batch="2, 3, ")
    for results in steps(graph, usual(5, 2, batch=(2, 3), mask=np.zeros(shape)), engine, ["mask"]):
        assert_array_equal(results["d_mask"], np.broadcast_to(row, shape), strict=False)
        assert results["d_mask"].shape == tuple(shape)


@pytest.mark.parametrize("depth", [1, 3])
def test_tails_under_a_soft_cap(depth, engine):
    program = attention("L", "S", "softmax(tanh(s) * 5)", depth=depth).compile(engine=engine)
    for size in range(1, 131):
        for queries, keys in ((size, 17), (17, size)):
            values = usual(queries, keys, depth, v=np.ones((keys, depth)))
            assert_allclose(run(program, values)["o"], 1, rtol=1e-5)


@pytest.mark.parametrize("depth", [1, 8])
def test_f16_attention_sums_in_f32(depth, engine):
    values = usual(1, 4096, depth, v=np.full((4096, depth), 1000))
    assert_array_equal(forward(attention(1, 4096, depth=depth, dtype="f16"), values, engine), 1000)


@pytest.mark.parametrize("fill", [-95, -1e30])
def test_tiny_weights_leave_the_floating_point_mode_alone(fill, engine):
    graph = attention(4, 64, "softmax(s + mask)", "input mask: f32[64]", depth=8)
    values = usual(4, 64, 8, mask=[0] * 32 + [fill] * 32)
    assert_allclose(forward(graph, values, engine), 15.5, rtol=1e-6)
    assert (np.float32([1e-38]) * np.float32(0.25)).view(np.uint32) != 0
    assert (np.uint32([3]).view(np.float32) * np.float32(2)).view(np.uint32) == 6


def test_strided_values_and_a_repeated_gradient(engine):
    buffer = np.arange(16, dtype=np.float32).reshape(4, 4)
    values = usual(1, 4, 2, v=buffer[:, ::2], d_o=np.broadcast_to(np.float32(1), (1, 2)))
    for results in steps(attention(1, 4, depth=2), values, engine):
        assert_array_equal(results["o"], [[6, 8]])
        assert_array_equal(results["d_v"], 0.25)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(0, 4), (4, 0)])
def test_no_queries_or_no_keys(queries, keys, symbolic, engine):
    graph = attention(*(("L", "S") if symbolic else (queries, keys)), depth=3)
    for results in steps(graph, usual(queries, keys, 3), engine):
        for name, rows in {"o": queries, "d_q": queries, "d_k": keys, "d_v": keys}.items():
            assert_array_equal(results[name], np.zeros((rows, 3), np.float32), strict=True)


@pytest.mark.parametrize("depth", [1, 8])
def test_offsets_beyond_32_bits(depth, engine):
    no_reserve = getattr(mmap, "MAP_NORESERVE", 0x4000)
    memory = mmap.mmap(-1, (2**31 + depth) * 4, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | no_reserve)
    v = np.ndarray((3, depth), np.float32, memory, strides=(2**32, 4))
    v[:] = [[0], [1], [2]]
    assert_allclose(
        forward(attention(1, 3, depth=depth), usual(1, 3, depth, v=v), engine), 1, rtol=1e-6
    )
