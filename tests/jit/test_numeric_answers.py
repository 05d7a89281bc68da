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
