"""XLA, through JAX. It uses every core that the process may run on."""

import time

import jax
import numpy as np
from jax import numpy as jnp
from workloads import Attention, AttentionBackward, Decode, Layer, Matmul, Mlp

from . import Job


def version():
    return "JAX " + jax.__version__


def product(spec, a, b):
    return jnp.einsum(spec, a, b, preferred_element_type=jnp.float32)


def attend(q, k, v, mask=None, *, dropout=0.0, causal=False, key=None):
    batch, heads, queries, depth = q.shape
    grouped = q.reshape(batch, k.shape[1], -1, depth)
    scores = product("bhqd,bhkd->bhqk", grouped, k).reshape(batch, heads, queries, -1) * depth**-0.5
    if mask is not None:
        scores += mask
    if causal:
        scores = jnp.where(jnp.tri(queries, dtype=bool), scores, -jnp.inf)
    weights = jax.nn.softmax(scores)
    if dropout:
        weights *= jax.random.bernoulli(key, 1 - dropout, weights.shape) / (1 - dropout)
    weights = weights.astype(v.dtype).reshape(*grouped.shape[:3], -1)
    return product("bhqk,bhkd->bhqd", weights, v).reshape(q.shape).astype(q.dtype)


# Each of these gives a function of the arrays, and the names of those that are trained.


def matmul(work):
    flip_a, flip_b = (letter == "t" for letter in work.form)
    return lambda a, b: (a.T if flip_a else a) @ (b.T if flip_b else b), []


def mlp(_):
    def function(x, w1, b1, w2, b2):
        return jax.nn.gelu(x @ w1.T + b1, approximate=False) @ w2.T + b2

    return function, ["x", "w1", "b1", "w2", "b2"]


def attention(work):
    def function(**arrays):
        return attend(**arrays, dropout=work.dropout, causal=work.mask == "causal")

    return function, work.trained if work.step else []


def attention_backward(work):
    def function(q, k, v, y, d_y, mask, statistics):
        scale = work.depth**-0.5
        weights = jnp.exp(product("bhqd,bhkd->bhqk", q, k) * scale + mask - statistics)
        rows = (y.astype(jnp.float32) * d_y).sum(-1, keepdims=True)
        d_mask = weights * (product("bhqd,bhkd->bhqk", d_y, v) - rows)
        d_scores = (d_mask * scale).astype(q.dtype)
        d_q, d_k = product("bhqk,bhkd->bhqd", d_scores, k), product("bhqk,bhqd->bhkd", d_scores, q)
        d_v = product("bhqk,bhqd->bhkd", weights.astype(q.dtype), d_y)
        return [gradient.astype(q.dtype) for gradient in (d_q, d_k, d_v, d_mask)]

    return function, []


def layer(work):
    def function(x, weights, key=None):
        e = work.width
        matrices, biases = weights[: 4 * e * e].reshape(4, e, e), weights[4 * e * e :].reshape(4, e)
        q, k, v = (
            (x @ matrices[i] + biases[i]).reshape(*x.shape[:2], work.heads, -1).swapaxes(1, 2)
            for i in range(3)
        )
        heads = attend(q, k, v, dropout=work.dropout, key=key)
        return heads.swapaxes(1, 2).reshape(x.shape) @ matrices[3] + biases[3]

    return function, ["x", "weights"]


BUILDERS = {
    Matmul: matmul,
    Mlp: mlp,
    Attention: attention,
    AttentionBackward: attention_backward,
    Layer: layer,
    Decode: lambda _: (attend, []),
}


class Function(Job):
    def __init__(self, work, inputs):
        narrow = getattr(work, "dtype", "") == "bf16" or isinstance(work, AttentionBackward)
        dtype = jnp.bfloat16 if narrow else jnp.float32
        self.arrays = {name: jnp.asarray(array, dtype) for name, array in inputs.items()}
        if getattr(work, "dropout", 0):
            self.arrays["key"] = jax.random.key(0)
        self.function, self.names = BUILDERS[type(work)](work)
        self.first_compile_ms = self.compile_ms()

    def step(self, arrays):
        if not self.names:
            return {"y": self.function(**arrays)}
        fixed = {name: array for name, array in arrays.items() if name != "d_y"}
        trained = {name: fixed.pop(name) for name in self.names}
        y, backward = jax.vjp(lambda trained: self.function(**trained, **fixed), trained)
        return {"y": y} | {f"d_{name}": g for name, g in backward(arrays["d_y"])[0].items()}

    def compile_ms(self):
        jax.clear_caches()
        lowered = jax.jit(self.step).lower(self.arrays)
        start = time.perf_counter()
        self.executable = lowered.compile()
        return 1e3 * (time.perf_counter() - start)

    def run(self):
        return jax.block_until_ready(self.executable(self.arrays))

    def outputs(self):
        return {name: np.asarray(array, np.float32) for name, array in self.run().items()}

    def facts(self):
        return {"compile_ms": self.first_compile_ms}


def prepare(entry, inputs, _):
    return Function(entry.workload, inputs)
