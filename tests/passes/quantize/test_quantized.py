"""Quantised operands give NumPy's values in every layout, and are never stored dequantised."""

import itertools
import json
import re

import numpy as np
import pytest

RANGES = {"s8": (-128, 128), "u8": (0, 256), "s4": (-8, 8), "u4": (0, 16), "s32": (-300, 300)}
ENGINES = ["jit", "eval", "reference"]


def codes(random, dtype, shape):
    storage = {"s8": "i1", "s4": "i1", "s32": "i4"}.get(dtype, "u1")
    return random.integers(*RANGES[dtype], shape).astype(storage)


def quantized(name, dtype, zero_dtype, shape, block, seed=0, layout=""):
    """Graph text that defines `name`, its inputs, and its values. Every group differs."""
    random = np.random.default_rng(seed)
    counts = [-(-n // size) for n, size in zip(shape, block, strict=True)]
    q, zeros = codes(random, dtype, shape), codes(random, zero_dtype, counts)
    scales = (random.uniform(0.5, 2, counts) / RANGES[dtype][1]).astype(np.float32)
    groups = np.ix_(*[np.arange(n) // size for n, size in zip(shape, block, strict=True)])
    text = f"""input {name}_q: {dtype}{shape}
        input {name}_s: f32{counts} {layout}
        input {name}_z: {zero_dtype}{counts} {layout}
        {name} = dequantize({name}_q, {name}_s, {name}_z, {block})
        """
    values = (q.astype(np.float64) - zeros[groups]) * scales[groups]
    return text, {f"{name}_q": q, f"{name}_s": scales, f"{name}_z": zeros}, values


def run(gradfuse, text, inputs, **options):
    return gradfuse.run("gradfuse 1\n" + text + "\n", inputs, "--check", **options)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, 0, 1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("order", [list(order) for order in itertools.permutations(range(3))][1:])
@pytest.mark.parametrize(("dtype", "zero_dtype"), [("s8", "s32"), ("u4", "s4")])
def test_a_permute_takes_the_groups_with_it(gradfuse, order, dtype, zero_dtype):
    # Equal extents and group counts, so that a missed permute would still be well typed.
    layout = "strides [1, 11, 3]"
    text, inputs, x = quantized("x", dtype, zero_dtype, [11, 11, 11], [4, 5, 4], layout=layout)
    result = run(gradfuse, text + f"output y = permute(-x * 2, {order})", inputs)
    assert_close(result.outputs["y"], -2 * x.transpose(order))
    assert result.report["rewrites"]["permute_dequantize"] == 1
    assert result.report["kernels"] == 1


@pytest.mark.parametrize(
    ("view", "numpy_view", "moves"),
    [
        ("reshape(x, [3, 2, 24])", lambda x: x.reshape(3, 2, 24), True),
        ("reshape(x, [6, 3, 8])", lambda x: x.reshape(6, 3, 8), True),
        ("reshape(x, [6, 12, 1, 2])", lambda x: x.reshape(6, 12, 1, 2), True),
        ("reshape(x, [9, 16])", lambda x: x.reshape(9, 16), True),
        ("reshape(x, [6, 4, 6])", lambda x: x.reshape(6, 4, 6), False),
        ("reshape(x, [24, 6])", lambda x: x.reshape(24, 6), False),
        ("slice(x, 1, 8, 13)", lambda x: x[:, 8:21], True),
        ("slice(x, 0, 5, 3, -2)", lambda x: x[5::-2], True),
        ("slice(x, 1, 2, 8)", lambda x: x[:, 2:10], False),
        ("slice(x, 1, 0, 12, 2)", lambda x: x[:, ::2], False),
        ("broadcast(x, [6, 5, 24], [0, 2])", lambda x: x[:, None].repeat(5, 1), True),
    ],
)
def test_a_view_moves_only_where_it_respects_the_groups(gradfuse, view, numpy_view, moves):
    text, inputs, x = quantized("x", "s4", "u8", [6, 24], [1, 4])
    result = run(gradfuse, text + f"output y = {view}", inputs)
    assert_close(result.outputs["y"], numpy_view(x))
    assert (view.split("(")[0] + "_dequantize" in result.report["rewrites"]) == moves


@pytest.mark.parametrize("rows", [1, 37])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("block", [[32, 1], [1, 32], [7, 5], [1000, 1]])
@pytest.mark.parametrize("dtype", ["s8", "u4"])
def test_a_matmul_dequantises_in_its_loads(gradfuse, rows, transposed, block, dtype):
    text, inputs, w = quantized("w", dtype, dtype, [101, 101], block)
    x = np.random.default_rng(1).normal(size=(rows, 101)).astype(np.float32)
    text += f"input x: f32[{rows}, 101]\noutput y = matmul(x, w, false, {json.dumps(transposed)})"
    result = run(gradfuse, text, inputs | {"x": x})
    assert_close(result.outputs["y"], x @ (w.T if transposed else w))
    assert result.report["kernels"] == 1


@pytest.mark.parametrize("target", ["sse2", "avx2", "avx512"])
@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("dtype", ["s4", "u4", "s8"])
def test_one_row_is_scaled_once_for_each_group(gradfuse, target, rows, dtype):
    text, inputs, w = quantized("w", dtype, dtype, [67, 300], [1, 128])
    x = np.random.default_rng(1).normal(size=(rows, 67)).astype(np.float32)
    text = f"gradfuse 1\n{text}input x: f32[{rows}, 67]\noutput y = matmul(x, w)\n"
    tile = gradfuse("dump", "-", "--stage", "tile", "--target", target, stdin=text).stdout
    scales_the_row = re.search(r"mul\(arg\d\[[^]]*\]:f32, arg\d\[[^]]*\]:f32\)", tile)
    assert bool(scales_the_row) == (rows == 1)
    result = gradfuse.run(text, inputs | {"x": x}, "--check", "--target", target)
    assert_close(result.outputs["y"], x @ w)


@pytest.mark.parametrize("queries", [1, 19])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", ["s8", "s4"])
def test_attention_over_a_compressed_cache(gradfuse, queries, transposed, dtype):
    """Three groups deep, over an odd count of keys, shared by four heads."""
    shape, block = (
        ([2, 1, 45, 96], [1, 1, 1, 32]) if transposed else ([2, 1, 96, 45], [1, 1, 32, 1])
    )
    k_text, k_inputs, k = quantized("k", dtype, dtype, shape, block)
    v_text, v_inputs, v = quantized("v", dtype, "u8", [2, 1, 45, 40], [1, 1, 1, 16], seed=1)
    q = np.random.default_rng(2).normal(size=(2, 4, queries, 96)).astype(np.float32) / 16
    text = f"""input q: f32{list(q.shape)}
        output o = matmul(softmax(matmul(q, k, transpose_b={json.dumps(transposed)})), v)"""
    result = run(gradfuse, k_text + v_text + text, k_inputs | v_inputs | {"q": q})
    p = np.exp(q @ (k.swapaxes(-1, -2) if transposed else k))
    assert_close(result.outputs["o"], p / p.sum(-1, keepdims=True) @ v)
    assert result.report["rewrites"]["fuse_attention"] == 1


def test_a_cache_that_grows_needs_no_new_compile(gradfuse, root, tmp_path):
    graph = root / "examples/decode_int8.gf"
    arguments = ["run", graph, "--cache-dir", tmp_path / "cache", "--check", "--json", "--dim"]
    reports = [json.loads(gradfuse(*arguments, f"S={keys}").stdout) for keys in (1, 33, 70)]
    assert [report["cache"] for report in reports] == ["miss", "disk", "disk"]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("left", "right"), list(itertools.product(["u8", "s8"], repeat=2)))
def test_an_int8_matmul_is_summed_in_integers(gradfuse, left, right, transposed):
    a_text, a_inputs, a = quantized("a", left, "u8", [2, 19, 67], [2, 1, 67])
    shape, block = ([35, 67], [1, 67]) if transposed else ([67, 35], [67, 1])
    b_text, b_inputs, b = quantized("b", right, "s8", shape, block, seed=1)
    text = f"output y = relu({'linear' if transposed else 'matmul'}(a, b))"
    result = run(gradfuse, a_text + b_text + text, a_inputs | b_inputs)
    assert_close(result.outputs["y"], (a @ (b.T if transposed else b)).clip(0))
    assert result.report["rewrites"]["multiply_in_integers"] == 1


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("depth", [64, 80_000])
def test_int8_sums_neither_saturate_nor_wrap(gradfuse, engine, depth):
    text = f"""input a: u8[9, {depth}]; input b: s8[{depth}, 2]
        output y = matmul(dequantize(a, 1.0), dequantize(b, 1.0))"""
    inputs = {"a": np.full((9, depth), 250, "u1"), "b": np.full((depth, 2), 120, "i1")}
    y = run(gradfuse, text, inputs, engine=engine).outputs["y"]
    np.testing.assert_allclose(y, 30000.0 * depth, 0 if depth == 64 else 1e-4)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_short_last_group_of_packed_codes(gradfuse, engine):
    text = """input q: u4[2, 40]; input z: u4[2, 3]
        output sums = sum(dequantize(q, 0.5, z, [1, 16]), 1)
        output unsigned = s32(constant(u4, [2], "f1"))
        output signed = s32(constant(s4, [2], "f1"))"""
    inputs = {"q": np.full((2, 40), 9, "u1"), "z": np.uint8([[1, 2, 3], [4, 5, 6]])}
    outputs = run(gradfuse, text, inputs, engine=engine).outputs
    assert {name: values.tolist() for name, values in outputs.items()} == {
        "sums": [144, 84],
        "unsigned": [1, 15],
        "signed": [1, -1],
    }


@pytest.mark.parametrize("engine", ENGINES)
def test_rounding(gradfuse, engine):
    text = """input x: f32[7]
        output b = bf16(x); output h = f16(x); output e = quantize(x, 1.0, dtype=f8_e4m3)
        output s = quantize(x, 1.0, 1, dtype=s4); output u = quantize(x, 0.5, 3, dtype=u8)"""
    x = np.float32([1.00390625, 1.01171875, 65520, 0.5, 1.5, -300, 0.25])
    outputs = run(gradfuse, text, {"x": x}, engine=engine).outputs
    assert outputs["b"][:2].tolist() == [1, 1.015625]
    assert outputs["h"][2] == np.inf
    np.testing.assert_array_equal(outputs["e"], [1, 1, np.nan, 0.5, 1.5, -288, 0.25])
    assert outputs["s"].tolist() == [2, 2, 7, 2, 2, -8, 1]
    assert outputs["u"].tolist() == [5, 5, 255, 4, 6, 0, 4]


@pytest.mark.parametrize("dtype", ["s8", "u4"])
def test_quantize_undoes_dequantize(gradfuse, dtype):
    text, inputs, _ = quantized("x", dtype, dtype, [7, 33], [2, 8])
    text += f"output q = quantize(x, x_s, x_z, [2, 8], {dtype})"
    np.testing.assert_array_equal(run(gradfuse, text, inputs).outputs["q"], inputs["x_q"])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("dequantize(q, s, block=[1, 16])", ["scale f32[4, 2]", "s8[4, 64]", "[4, 4]"]),
        ("dequantize(q, s)", ["f32[4, 2]", "s8[4, 64]"]),
        ("dequantize(q, flatten(s), block=[1, 32])", ["f32[8]", "s8[4, 64]"]),
        ("dequantize(q, s, transpose(z), [1, 32])", ["zero point u4[2, 4]", "s8[4, 64]"]),
        ("dequantize(q, s, z, [32])", ["s8[4, 64]", "[32]"]),
        ("dequantize(q, s, s, [1, 32])", ["integer zero point"]),
        ("dequantize(q, 1.0, 0.5)", ["integer zero point", "0.5"]),
        ("quantize(f32(q), 1.0, 0.5)", ["integer zero point", "0.5"]),
        ("dequantize(q, z, z, [1, 32])", ["float scale"]),
        ("dequantize(s, 1.0)", ["integers or 8-bit floats"]),
        ("quantize(f32(q), s, z, [2, 32])", ["f32[4, 2]", "f32[4, 64]"]),
    ],
)
def test_groups_that_do_not_fit(gradfuse, call, words):
    inputs = "input q: s8[4, 64]; input s: f32[4, 2]; input z: u4[4, 2]"
    text = f"gradfuse 1\n{inputs}\noutput y = {call}\n"
    message = gradfuse("opt", "-", stdin=text, status=1).stderr
    assert all(word in message for word in [":3:", *words]), message
