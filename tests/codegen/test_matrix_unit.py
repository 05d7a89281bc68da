"""Plain bf16 and int8 products go through oneDNN on the amx target."""

import numpy as np
import pytest

TARGET = ("--target", "amx")


def graph(a, b, product):
    return f"gradfuse 1\ninput a: {a}\ninput b: {b}\noutput y = {product}\n"


def plan(gradfuse, text):
    return gradfuse("dump", "-", *TARGET, stdin=text).stdout


@pytest.mark.parametrize(
    ("a", "b", "product"),
    [
        ("bf16[67, 131]", "bf16[131, 531]", "matmul(a, b)"),
        ("bf16[2, 131, 67]", "bf16[2, 65, 131]", "tanh(matmul(transpose(a), transpose(b)))"),
    ],
)
def test_bf16(gradfuse, a, b, product):
    text = graph(a, b, product)
    assert "oneDNN" in plan(gradfuse, text)
    gradfuse.run(text, {}, "--check", *TARGET)


@pytest.mark.parametrize(("rows", "depth"), [(70, 4501), (64, 1024), (3, 1025), (1, 3), (5, 0)])
@pytest.mark.parametrize(
    ("left", "low", "dtype"), [("u8", 240, np.uint8), ("s8", 112, np.int8), ("s8", -128, np.int8)]
)
def test_int8_sums_are_exact(gradfuse, left, low, dtype, rows, depth):
    """The longest are past 2^24, where a passage through f32 would show."""
    text = graph(f"{left}[M, K]", "s8[K, 65]", 'contract("mk,kn->mn", a, b)')
    assert "oneDNN" in plan(gradfuse, text)
    random = np.random.default_rng(0)
    a = random.integers(low, low + 16, (rows, depth), dtype=dtype)
    b = random.integers(100, 128, (depth, 65), dtype=np.int8)
    result = gradfuse.run(text, {"a": a, "b": b}, *TARGET)
    np.testing.assert_array_equal(result.outputs["y"], a.astype(np.int32) @ b.astype(np.int32))


@pytest.mark.parametrize(
    ("shape", "labels"), [("64, 4099", "mk,nk->mn"), ("4099, 67", "km,kn->mn")]
)
def test_a_deep_signed_product_in_either_layout(gradfuse, shape, labels):
    text = graph(f"s8[{shape}]", "s8[]", f'contract("{labels}", a, a)')
    assert "oneDNN" in plan(gradfuse, text)
    gradfuse.run(text, {}, "--check", *TARGET)


@pytest.mark.parametrize("limit", ["AVX2", "AVX512_CORE"])
@pytest.mark.parametrize(("left", "dtype"), [("u8", np.uint8), ("s8", np.int8)])
def test_sums_do_not_saturate_when_onednn_is_denied_vnni(gradfuse, monkeypatch, limit, left, dtype):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit)
    top = np.iinfo(dtype).max
    inputs = {"a": np.full((64, 64), top, dtype), "b": np.full((64, 64), 127, np.int8)}
    result = gradfuse.run(graph(f"{left}[64, 64]", "s8[64, 64]", "matmul(a, b)"), inputs, *TARGET)
    np.testing.assert_array_equal(result.outputs["y"], np.full((64, 64), 64 * top * 127))


def test_short_products_keep_our_kernel(gradfuse):
    assert "oneDNN" not in plan(gradfuse, graph("bf16[8, 128]", "bf16[128, 128]", "matmul(a, b)"))
