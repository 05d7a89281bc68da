"""Sums, roundings and packed types on inputs whose right answers are known by calculation."""

import numpy as np
import pytest
from gradient_check import parse, run
from numpy.testing import assert_array_equal

from gradfuse import Tensor

SETTINGS = [
    {"engine": "jit"},
    {"engine": "jit", "target": "sse2"},
    {"engine": "eval"},
    {"engine": "reference"},
]


@pytest.fixture(params=SETTINGS, ids=lambda settings: "-".join(settings.values()))
def settings(request):
    return request.param


@pytest.mark.parametrize(("batch", "rows"), [(2, 3), (2, 0)])
def test_linear_gradients_above_rank_2(batch, rows, settings):
    graph = parse(f"""
        input x: f32[{batch}, {rows}, 4]; input w: f32[5, 4]; input b: f32[5]
        output y = linear(x, w, b)""")
    program = graph.differentiate().compile(**settings)
    results = run(program, {port.name: np.ones(port.shape) for port in program.inputs})
    assert_array_equal(results["d_b"], np.full(5, batch * rows, np.float32), strict=True)
    assert_array_equal(results["d_w"], batch * rows)
    assert_array_equal(results["d_x"], 5)


def test_bf16_sums_in_f32(settings):
    graph = parse("input x: bf16[4096]\noutput total = sum(x)\noutput dot = matmul(x, x)")
    assert run(graph.compile(**settings), {"x": np.ones(4096)}) == {"total": 4096, "dot": 4096}


@pytest.mark.parametrize("rows", [1, 20])
def test_int8_products_do_not_saturate(rows, settings):
    graph = parse(f"input a: u8[{rows}, 64]\ninput b: s8[64, {rows}]\noutput y = matmul(a, b)")
    values = {"a": np.full((rows, 64), 250), "b": np.full((64, rows), 120)}
    assert_array_equal(run(graph.compile(**settings), values)["y"], 1920000)


@pytest.mark.parametrize(("dtype", "expected"), [("u4", [1, 15]), ("s4", [1, -1])])
def test_the_even_element_is_the_low_half(dtype, expected, settings):
    byte = np.uint8([0xF1])
    program = parse(f"input x: {dtype}[2]\noutput y = s32(x)").compile(**settings)
    assert program(Tensor(byte.ctypes.data, dtype, [2], owner=byte)).tolist() == expected


def test_a_short_last_group(settings):
    graph = parse("""
        input q: u4[2, 40]; input scale: f32[2, 3]; input zero: u4[2, 3]
        output y = sum(dequantize(q, scale, zero, block=[1, 16]), 1)""")
    values = {
        "q": np.full((2, 40), 9),
        "scale": np.full((2, 3), 0.5),
        "zero": [[1, 2, 3], [4, 5, 6]],
    }
    assert run(graph.compile(**settings), values)["y"].tolist() == [144, 84]


@pytest.mark.parametrize(
    ("dtype", "given", "expected"),
    [("bf16", [1.00390625, 1.01171875], [1, 1.015625]), ("f16", [65519, 65520], [65504, np.inf])],
)
def test_rounding_ties_go_to_even(dtype, given, expected, settings):
    graph = parse(f"input x: f32[34]\noutput y = {dtype}(x)\noutput back = f32(y) * 2")
    results = run(graph.compile(**settings), {"x": given * 17})
    assert results["y"].tolist() == expected * 17
    assert (results["back"] / 2).tolist() == expected * 17


def compute(expression, settings, **inputs):
    names = {"float64": "f64", "float32": "f32", "int8": "s8", "uint8": "u8", "int32": "s32"}
    ports = [f"input {name}: {names[x.dtype.name]}{list(x.shape)}\n" for name, x in inputs.items()]
    return run(parse("".join(ports) + f"output y = {expression}").compile(**settings), inputs)["y"]


def assert_same_values(actual, expected):
    assert_array_equal(actual, expected, strict=True)
    assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logarithms_are_exact_at_powers_of_their_base(dtype, settings):
    exponents = np.arange(-149, 128).astype(dtype)
    assert_array_equal(compute("log2(x)", settings, x=np.exp2(exponents)), exponents)
    tens = np.array([10**k for k in range(11)], dtype)
    assert_array_equal(compute("log10(x)", settings, x=tens), np.arange(11))
    edges = np.array([0, -1, np.inf, np.nan], dtype)
    for name in ("log2", "log10"):
        assert_array_equal(compute(f"{name}(x)", settings, x=edges), [-np.inf, np.nan, *edges[2:]])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_of_floats_are_exact(dtype, settings):
    sizes = [0, 1e-40, 0.1, 1, 5.5, 7, 1e8, 2.0**28, 3e38, np.inf, np.nan]
    sizes += list(np.exp(np.random.default_rng(0).normal(0, 8, 40)))
    values = np.array([*sizes, *(-size for size in sizes)], dtype)
    a, b = (np.ascontiguousarray(each) for each in np.meshgrid(values, values))
    with np.errstate(all="ignore"):
        assert_same_values(compute("fmod(a, b)", settings, a=a, b=b), np.fmod(a, b))
        assert_same_values(compute("a % b", settings, a=a, b=b), a % b)
        moderate = ~(abs(a / b) > 2**20)
        assert_same_values(compute("a // b", settings, a=a, b=b)[moderate], (a // b)[moderate])


def test_slopes_of_remainders_and_floored_quotients(settings):
    a, b = np.float32([6, -6, 0, 6, 7, -7]), np.float32([3, 3, -2, -3, 3, 3])
    ports = "input a: f32[6]; input b: f32[6]\n"
    program = parse(ports + "output y = a % b").differentiate().compile(**settings)
    results = run(program, {"a": a, "b": b, "d_y": np.ones(6)})
    assert_array_equal(results["d_a"], 1)
    assert_array_equal(results["d_b"], -(a // b))
    a[:3], b[:3] = [1, 0, 1e30], [0, 0, 1e-30]
    program = parse(ports + "output y = a // b + a + b").differentiate().compile(**settings)
    results = run(program, {"a": a, "b": b, "d_y": np.ones(6)})
    assert_array_equal([results["d_a"], results["d_b"]], 1)


def test_remainders_of_numbers_and_integers(settings):
    one = np.ones(1, np.float64)
    for numbers, expected in [("1e17 % 7", 1e17 % 7), ("5.5 % inf", 5.5), ("1 // 0.1", 9)]:
        assert compute(f"x * ({numbers})", settings, x=one) == expected
    a, b = np.int8([-128, -128, -7, 7, 5]), np.int8([-1, 3, 2, -2, 0])
    assert compute("fmod(a, b)", settings, a=a, b=b).tolist() == [0, -2, -1, 1, 5]
    assert compute("a % b", settings, a=a, b=b).tolist() == [0, 1, 1, -1, 5]


def test_sums_of_integers_have_64_bits(settings):
    x = np.broadcast_to(np.uint8(255), (3000, 4000))
    assert_array_equal(compute("sum(x)", settings, x=x.copy()), np.uint64(3060000000), strict=True)
    for x in (np.full((3, 9), -128, np.int8), np.full((3, 2), 2**31 - 1, np.int32)):
        assert_array_equal(compute("sum(x, 1)", settings, x=x), x.sum(1), strict=True)
        assert_array_equal(compute("prod(x, 1)", settings, x=x), x.prod(1), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_statistics_of_a_constant_row(dtype, settings):
    x = np.repeat(np.array([[1000000.1], [-0.3], [1e15 / 3], [3e38]], dtype), 768, 1)
    assert_array_equal(compute("layer_norm(x)", settings, x=x), 0)
    assert_array_equal(compute("variance(x, 1)", settings, x=x), 0)


def test_statistics_keep_their_range(settings):
    unit = np.random.default_rng(0).normal(size=(3, 100))
    x = (unit * 1e25).astype(np.float32)
    for name, centred in [("layer_norm", unit - unit.mean(1, keepdims=True)), ("rms_norm", unit)]:
        expected = centred / np.sqrt((centred**2).mean(1, keepdims=True))
        np.testing.assert_allclose(compute(f"{name}(x)", settings, x=x), expected, atol=1e-6)
    variance = compute("variance(x, 1)", settings, x=(unit * 1e19).astype(np.float32))
    np.testing.assert_allclose(variance, unit.var(1) * 1e38, rtol=1e-6)


@pytest.mark.parametrize(("queries", "keys"), [(1, 512), (1, 4096), (100, 512), (20, 3000)])
@pytest.mark.parametrize("mask", ["{}", "causal({}, 400)"])
def test_attention_keeps_the_range_of_its_values(queries, keys, mask, settings):
    q, k = np.zeros((2, queries, 8), np.float32), np.zeros((2, keys, 8), np.float32)
    v = np.tile(np.float32([1e36, -3e38, 1, 1e-30]), (2, keys, 1))
    scores = mask.format("matmul(q, k, transpose_b=true)")
    y = compute(f"matmul(softmax({scores}), v)", settings, q=q, k=k, v=v)
    np.testing.assert_allclose(y, v[:, :queries], rtol=1e-4)
    # With no maximum taken off, the weights themselves may be far from 1.
    for shift in (-80, 70):
        weights = f"exp({scores} + {shift})"
        y = compute(f"matmul({weights} / sum({weights}, -1, true), v)", settings, q=q, k=k, v=v)
        np.testing.assert_allclose(y, v[:, :queries], rtol=1e-4)


@pytest.mark.parametrize(
    "expression",
    [
        "matmul(ones, f32(bf16(f32(q) * 1.001)))",
        "matmul(ones, f32(bf16(dequantize(q, 1.001))))",
        "matmul(bf16(ones), bf16(dequantize(q, 1.001)), dtype=f32)",
        "matmul(bf16(dequantize(u8(ones), 1.0)), bf16(dequantize(q, 1.001)), dtype=f32)",
        "sum(f32(bf16(matmul(broadcast(f32(1.001), [64, M, 1]), unsqueeze(f32(q), 1)))), 0)",
    ],
)
@pytest.mark.parametrize("rows", [1, 20])
def test_a_written_rounding_is_kept(expression, rows, settings):
    text = expression.replace("M", str(rows))
    ones, q = np.ones((rows, 64), np.float32), np.ones((64, 16), np.int8)
    assert_array_equal(compute(text, settings, ones=ones, q=q), 64)
