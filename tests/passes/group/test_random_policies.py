"""Whatever a policy asks for, the values stay right."""

import os
import random

import numpy as np
import pytest

import gradfuse as library

SEEDS = range(int(os.getenv("GRADFUSE_TEST_COUNT", "2")))
GRAPHS = {
    "gated": """input x: f32[M, 20]; input u: f32[36, 20] constant; input v: f32[36, 20] constant
input w: f32[20, 36]
n = rms_norm(x)
output y = x + linear(silu(linear(n, u)) * linear(n, v), w)""",
    "narrow": """input x: f32[2, M, 64]; input codes: s8[32, 64] constant; input w: f32[32, 64]
h = linear(bf16(x), bf16(f32(codes) * 0.25)) * tanh(linear(bf16(x), bf16(w)))
output y = f32(matmul(h, bf16(w)))""",
    "attention": """input q: f32[2, M, 8]; input k: f32[2, M, 8]; input bias: f32[M, M]
output y = matmul(softmax(causal(matmul(q, k, transpose_b=true) + bias)), k)""",
    "rows": """input x: f32[M, 20]; input z: f32[M, 20]; input w: f32[20, 20]
output a = softmax(x) * layer_norm(matmul(z, w)); output b = cumsum(exp(z)) - mean(x, 0)""",
}


def random_policy(rng):
    def run(graph):
        values = [each for each in graph.values() if each.shape]
        products = [each for each in values if each.is_op("contract")]
        chosen = dict.fromkeys(rng.choices(values, k=3) + rng.choices(products, k=2))
        for value in chosen:
            other = rng.choice(
                values[: values.index(value) + 1] if rng.random() < 0.5 else products
            )
            is_earlier = values.index(other) < values.index(value)
            ask = "beside($0, $1)" if is_earlier and rng.random() < 0.8 else "barrier($0)"
            graph.replace(value, graph.apply(ask, value, other))

    return run


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", GRAPHS)
def test_any_policy_gives_the_right_values(name, seed):
    rng = random.Random(seed)
    rules = library.Rules().add_pass("policy", random_policy(rng), version=f"{seed}", after="fuse")
    text = GRAPHS[name].replace("M", rng.choice(["1", "3", "50", "M"]))
    graph = library.Graph.parse(f"gradfuse 1\n{text}", rules)
    program = (graph.differentiate() if seed % 2 else graph).compile(pack_constants=seed % 3 == 0)
    values = np.random.default_rng(seed)
    inputs = [
        values.uniform(-1, 1, port.shape).astype(np.float32)
        if port.dtype == "f32"
        else values.integers(-8, 8, port.shape, np.int8)
        for port in program.ports({"M": 19} if "M" in text else {})[0]
    ]
    assert program.bind(inputs).check()
