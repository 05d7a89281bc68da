"""The built-in definitions against NumPy, both as they are written and after the passes."""

import math

import numpy as np
import pytest

TYPES = {"float32": "f32", "int32": "s32", "int64": "s64", "bool": "bool"}

random = np.random.default_rng(1)
x = random.normal(size=(2, 3, 5)).astype(np.float32) * 3
w = random.normal(size=(7, 5)).astype(np.float32)
u = random.normal(size=(4, 1, 5, 2)).astype(np.float32)
v = random.normal(size=5).astype(np.float32)
i = np.array([[2, 0], [1, 1], [0, 2]], np.int32)
closed = np.array([[0, -np.inf, 1], [-np.inf] * 3], np.float32)
wide = np.array([-100, -20, -1e-3, 0, 1e-10, 20, 100], np.float32)
INPUTS = {"x": x, "w": w, "u": u, "v": v, "i": i, "closed": closed, "wide": wide}


def softmax(a, axis=-1):
    e = np.exp(a - a.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def standardised(a, axes, epsilon):
    return (a - a.mean(axes, keepdims=True)) / np.sqrt(a.var(axes, keepdims=True) + epsilon)


# The draws of Philox4x32-10 for seed 42 and offset 7.
DRAWS = np.array(
    [0x5BBD83B1, 0x68784C85, 0x172067AA, 0x2E6B75B7, 0xA29385A7, 0x73C40AC3, 0x0535E529, 0x1776ECB0]
).reshape(2, 1, 4)

EXPECTED = {
    "matmul(x, u)": x @ u,
    "matmul(v, u)": v @ u,
    "matmul(x, v)": x @ v,
    "matmul(v, v)": v @ v,
    "matmul(u, x, transpose_a=true, transpose_b=true)": u.swapaxes(2, 3) @ x.swapaxes(1, 2),
    "matmul(s8(i * 60), s8(i * 60), transpose_a=true)": (i * 60).T @ (i * 60),
    "linear(x, w, take(w, 0, 1))": x @ w.T + w[:, 0],
    "transpose(x, 0, -1)": x.swapaxes(0, 2),
    "unsqueeze(v, [0, -1])": v[None, :, None],
    "squeeze(u, 1)": u[:, 0],
    "flatten(u, 1, 2)": u.reshape(4, 5, 2),
    "flip(x, 1)": x[:, ::-1],
    "pad(x, -2, 2, 1, 9)": np.pad(x, [(0, 0), (2, 1), (0, 0)], constant_values=9),
    "split(x, [2, 3])[1]": x[..., 2:],
    "split(u, 2, 0)[1]": u[2:],
    "take(x, i, 1)": x[:, i],
    "embedding(w, i)": w[i],
    "take_along(x, unsqueeze(i, 0), 2)": np.take_along_axis(x, i[None], 2),
    "one_hot(i, 4)": np.eye(4)[i],
    "sum(x, [2, 0], keep_dims=true)": x.sum((0, 2), keepdims=True),
    "sum(x > 0)": (x > 0).sum(),
    "sum(bf16(full([4096], 1)))": np.array(4096),
    "mean(x, 1)": x.mean(1),
    "prod(x, 0)": x.prod(0),
    "amax(x, -1)": x.max(-1),
    "amin(x)": x.min(),
    "any(x > 3, 1)": (x > 3).any(1),
    "all(x > -3, 1)": (x > -3).all(1),
    "variance(x, 2, correction=1)": x.var(2, ddof=1),
    "argmax(x, 1)": x.argmax(1),
    "argmax(closed)": closed.argmax(-1),
    "sum_to(x, [3, 1])": x.sum((0, 2))[:, None],
    "clamp(x, -1, v)": np.minimum(np.maximum(x, -1), v),
    "x % -2": x % -2,
    "f32(i * 41) // 41": i,
    "(i - 2) % 3": (i - 2) % 3,
    "sign(wide)": np.sign(wide),
    "ceil(x)": np.ceil(x),
    "rsqrt(abs(x))": abs(x) ** -0.5,
    "relu(x)": np.maximum(x, 0),
    "sigmoid(wide)": np.exp(-np.logaddexp(0, -wide)),
    "silu(x)": x / (1 + np.exp(-x)),
    "gelu(x)": x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "gelu_tanh(x)": x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "softplus(wide, 0.5) / softplus(wide * 0.5)": np.full(7, 2),
    "log(softplus(wide * 0.5))": np.log(np.logaddexp(0, wide * 0.5)),
    "softmax(x, 1)": softmax(x, 1),
    "softmax(closed)": np.stack([softmax(closed[0]), np.full(3, np.nan)]),
    "safe_softmax(closed)": np.stack([softmax(closed[0]), np.zeros(3)]),
    "log_softmax(x, 0)": np.log(softmax(x, 0)),
    "logsumexp(closed)": np.logaddexp.reduce(closed, -1),
    "layer_norm(x, v, v * 2)": standardised(x, -1, 1e-5) * v + v * 2,
    "layer_norm(x, axes=[1, 2], epsilon=0.5)": standardised(x, (1, 2), 0.5),
    "rms_norm(x, v)": x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * v,
    "dropout(full([2, 1, 4], 3), 42, 7, 0.25)": np.where(DRAWS > 0.25 * (2**32 - 1), 4, 0),
    "dropout(wide, 42, 7, 1)": np.zeros(7),
    "causal(x, fill=0)": np.tril(x),
    "causal_mask(2, 5, 5 - 2)": np.tril(np.ones((2, 5), bool), 3),
}


@pytest.mark.parametrize("engine", ["reference", "eval"])
def test_definitions_match_numpy(gradfuse, engine):
    lines = ["gradfuse 1"]
    lines += [f"input {name}: {TYPES[a.dtype.name]}{list(a.shape)}" for name, a in INPUTS.items()]
    lines += [f"output o{index} = {expression}" for index, expression in enumerate(EXPECTED)]
    outputs = gradfuse.run("\n".join(lines), INPUTS, engine=engine).outputs
    for index, (expression, expected) in enumerate(EXPECTED.items()):
        actual = outputs[f"o{index}"]
        assert actual.shape == np.shape(expected), expression
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, err_msg=expression)
