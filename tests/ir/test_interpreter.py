"""The reference interpreter is everyone else's oracle, so NumPy is its own."""

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(3, 67, 70)), RANDOM.normal(size=(70, 3, 131))
INDEX = RANDOM.integers(-2, 72, (5, 9))
CODES = RANDOM.integers(-128, 128, (67, 70)).astype(np.int8)
INSIDE = (INDEX >= 0) & (INDEX < 70)
HEADER = """gradfuse 1
input a: f64[3, 67, N] strides [1, 3, 300]
input b: f64[N, 3, 131]
input index: s64[5, 9]
input codes: s8[67, N]
"""
EXPECTED = {
    'contract("bmk,kbn->nbm", a, b)': np.einsum("bmk,kbn->nbm", A, B),
    'contract("bmk,kbn->mn", a, b)': np.einsum("bmk,kbn->mn", A, B),
    'contract("bmk,bmk->", a, a)': (A * A).sum(),
    'contract("mk,nk->mn", codes, codes)': CODES.astype(int) @ CODES.T,
    'contract("bmk,kbn->mn", slice(a, 2, 0, 0), slice(b, 0, 0, 0))': np.zeros((67, 131)),
    "reduce(add, a, [0, 2])": A.sum((0, 2)),
    "reduce(max, b, [0, 1, 2])": B.max(),
    "reduce(mul, b, [1])": B.prod(1),
    "reduce(min, slice(a, 1, 0, 0), [1])": np.full((3, 70), np.inf),
    "reshape(permute(a, [1, 2, 0]), [201, N])": A.transpose(1, 2, 0).reshape(201, 70),
    "slice(slice(b, 2, 129, 40, -3), 1, 1, 2)": B[:, 1:, 129:9:-3],
    "broadcast(slice(codes, 0, 4, 1), [2, 5, N, 3], [1, 2])": np.tile(
        CODES[4, :, None], (2, 5, 1, 3)
    ),
    "repeat(a, 1, 3, 200)": A.repeat(3, 1)[:, :200],
    "repeat(b, 2, 4, 521)": B.repeat(4, 2)[..., :521],
    "concat([a, -a, slice(a, 1, 2, 1)], 1)": np.concatenate([A, -A, A[:, 2:3]], 1),
    "gather(codes, [2, index], fill=0)": np.where(INSIDE, CODES[2, INDEX % 70], 0),
    "scatter_add(f64(index), [index], [N], drop=true)": np.bincount(
        INDEX[INSIDE], INDEX[INSIDE], 70
    ),
    "select(a < 0, exp(a), fma(a, a, tanh(a)))": np.where(A < 0, np.exp(A), A * A + np.tanh(A)),
    "iota(N) * dim(N - 1)": np.arange(70) * 69,
}


@pytest.mark.parametrize("threads", ["1", "2"])
def test_primitives_match_numpy(gradfuse, threads):
    text = HEADER + "".join(f"output y{i} = {code}\n" for i, code in enumerate(EXPECTED))
    inputs = {"a": A, "b": B, "index": INDEX, "codes": CODES}
    outputs = gradfuse.run(text, inputs, "--threads", threads, engine="reference").outputs
    for i, (code, expected) in enumerate(EXPECTED.items()):
        assert outputs[f"y{i}"].shape == np.shape(expected), code
        np.testing.assert_allclose(outputs[f"y{i}"], expected, 1e-12, 1e-12, err_msg=code)


def test_sums_are_taken_in_f64(gradfuse):
    text = "gradfuse 1\ninput x: f32[3]\noutput total = sum(x)\noutput dot = matmul(x, x * 0 + 1)\n"
    outputs = gradfuse.run(text, {"x": np.float32([1e8, 1, -1e8])}, engine="reference").outputs
    assert outputs["total"] == outputs["dot"] == 1
