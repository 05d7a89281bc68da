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


@pytest.mark.parametrize(("rows", "depth"), [(70, 1501), (1, 3), (5, 0)])
@pytest.mark.parametrize("left", ["u8", "s8"])
def test_int8_sums_are_exact(gradfuse, left, rows, depth):
    text = graph(f"{left}[M, K]", "s8[K, 65]", 'contract("mk,kn->mn", a, b)')
    assert "oneDNN" in plan(gradfuse, text)
    random = np.random.default_rng(0)
    a = random.integers(200, 256, (rows, depth), dtype=np.uint8)
    a = a.view(np.int8) if left == "s8" else a
    b = random.integers(100, 128, (depth, 65), dtype=np.int8)
    result = gradfuse.run(text, {"a": a, "b": b}, *TARGET)
    np.testing.assert_array_equal(result.outputs["y"], a.astype(np.int32) @ b.astype(np.int32))


def test_short_products_keep_our_kernel(gradfuse):
    assert "oneDNN" not in plan(gradfuse, graph("bf16[8, 128]", "bf16[128, 128]", "matmul(a, b)"))
