"""Every file of the corpus runs and matches the reference, and its attention is fused."""

import json

import numpy as np
import pytest
from graph_files import attributes_of, corpus_files, inputs_of, shrunk

ATTENTION = "complex_fusion/mha/*.json"


@pytest.mark.parametrize("path", corpus_files())
def test_file_matches_the_reference(gradfuse, path):
    result = gradfuse.run(shrunk(path), {}, "--check")
    # Made-up inputs must suit their roles, or the check would compare NaN with NaN.
    assert all(np.isfinite(values).all() for values in result.outputs.values())
    if path.match(ATTENTION):
        assert result.report["rewrites"].get("fuse_attention", 0) >= 1
        assert all(values.any() for values in result.outputs.values())


def test_files_are_read_as_they_stand(gradfuse, corpus):
    for path in (path for folder in corpus for path in folder.glob("**/*.json")):
        text = gradfuse("dump", path, "--stage", "graph").stdout
        assert all(f"input `{id}`:" in text for id in inputs_of(json.loads(path.read_text()))), path


def softmax(x, axis=1, **_):
    peak = x.max(axis, keepdims=True)
    total = np.exp(x - peak).sum(axis, keepdims=True)
    return np.exp(x - peak) / total, peak + np.log(total)


def matmul(a, b, transpose_a=0, transpose_b=0, **_):
    return (a.swapaxes(-1, -2) if transpose_a else a) @ (b.swapaxes(-1, -2) if transpose_b else b)


def dequantize_groups(q, scales, zero_points, group_shape, **_):
    groups = np.ix_(*[np.arange(n) // size for n, size in zip(q.shape, group_shape, strict=True)])
    return (q - zero_points[groups]) * scales[groups]


def dropout(x, seed, offset, rate):
    """Philox4x32-10, with one counter for each four elements."""
    index = np.arange(x.size, dtype=np.uint64)
    low, shift = np.uint64(2**32 - 1), np.uint64(32)
    c = [np.full_like(index, offset), 0 * index, index - index % np.uint64(4), 0 * index]
    for step in range(10):
        k0, k1 = (int(seed) + step * 0x9E3779B9) % 2**32, step * 0xBB67AE85 % 2**32
        a, b = np.uint64(0xD2511F53) * c[0], np.uint64(0xCD9E8D57) * c[2]
        c = [
            (b >> shift) ^ c[1] ^ np.uint64(k0),
            b & low,
            (a >> shift) ^ c[3] ^ np.uint64(k1),
            a & low,
        ]
    draws = np.choose((index % np.uint64(4)).astype(int), c).reshape(x.shape)
    return np.where(draws > (2**32 - 1) * rate, x / (1 - rate), 0)


NUMPY_OPS = {
    "Add": lambda a, b, **_: a + b,
    "Subtract": lambda a, b, **_: a - b,
    "Multiply": lambda a, b, **_: a * b,
    "Divide": lambda a, b, **_: a / b,
    "GreaterEqual": lambda a, b, **_: a >= b,
    "Select": lambda c, a, b, **_: np.where(c, a, b),
    "Exp": np.exp,
    "Tanh": np.tanh,
    "MatMul": matmul,
    "SoftMax": softmax,
    "Dropout": dropout,
    "DynamicDequantize": dequantize_groups,
    "GenIndex": lambda x, axis: np.indices(x.shape)[axis],
    "ReduceSum": lambda x, axes, keep_dims: x.sum(tuple(axes), keepdims=bool(keep_dims)),
    "StaticReshape": lambda x, shape, **_: x.reshape(shape),
    "StaticTranspose": lambda x, order: x.transpose(order),
    "Reorder": lambda x: x,
    "TypeCast": lambda x: x,
    "End": lambda x: (),
}


def made_up(random, described):
    """Multiples of 1/64 below 2, which every float type holds exactly."""
    dtype, shape = described["dtype"], described["shape"]
    if dtype == "boolean":
        return random.random(shape) < 0.5
    if dtype[0] in "su":
        return random.integers(1, 8, shape).astype("u1" if dtype[0] == "u" else "i1")
    low = 8 if np.prod(shape) == 1 else -32
    return (random.integers(low, 32, shape) / 64).astype(np.float32)


# An inner Quantize may take either side of a tie, so those graphs are held against oneDNN instead.
@pytest.mark.parametrize("path", corpus_files(ATTENTION, without=["Quantize"]))
def test_attention_matches_a_numpy_reading(gradfuse, path):
    description = shrunk(path)
    # With no narrow floats, the two readings must agree closely.
    description = json.loads(
        json.dumps(description).replace('"bf16"', '"f32"').replace('"f16"', '"f32"')
    )
    random = np.random.default_rng(1)
    inputs = {id: np.asarray(made_up(random, t)) for id, t in inputs_of(description).items()}
    values = {id: array.astype(np.float64) for id, array in inputs.items()}
    for op in description["graph"]:
        given = NUMPY_OPS[op["kind"]](*[values[t["id"]] for t in op["inputs"]], **attributes_of(op))
        results = given if isinstance(given, tuple) else (given,)
        values |= {t["id"]: result for t, result in zip(op["outputs"], results, strict=False)}
    outputs = gradfuse.run(description, {str(id): x for id, x in inputs.items()}).outputs
    assert outputs
    for id, actual in outputs.items():
        expected = values[int(id)]
        np.testing.assert_allclose(actual, expected, atol=2e-5 * np.abs(expected).max())
