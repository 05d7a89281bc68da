"""How fused attention skips tiles and shares out its work.

A skipped tile's values are never read, so NaN among them shows which tiles were skipped.
"""

import re

import numpy as np
import pytest
from gradient_check import parse
from numpy.testing import assert_allclose, assert_array_equal

from gradfuse import InvalidError

SMALL_BLOCKS = "chain: tile=2x1 block=8x16x32"
LOWEST = np.finfo(np.float32).min


def attention(queries, keys, scores="s", inputs="", heads="2", key_heads=None, depth=8, **options):
    softmax, dtype = options.get("softmax", "softmax"), options.get("dtype", "f32")
    shared = f"[{key_heads or heads}, {keys}, {depth}]"
    return parse(f"""
        input q: {dtype}[{heads}, {queries}, {depth}]
        input k: {dtype}{shared}; input v: {dtype}{shared}
        {inputs}
        s = matmul(q, k, transpose_b=true)
        i = positions(shape(s), -2); j = positions(shape(s), -1)
        output o = matmul({softmax}({scores}), v)""")


def random_inputs(program, dims=None, **given):
    rng = np.random.default_rng(0)
    ports, _ = program.ports(dims or {})
    types = {"f32": np.float32, "f16": np.float16}
    return {
        port.name: given[port.name]
        if port.name in given
        else rng.normal(size=port.shape).astype(types[port.dtype])
        for port in ports
    }


def assert_agree(graph, program, values, poisoned=None, tolerance=2e-5, **options):
    expected = graph.compile(engine="reference").run(values)
    found = program.run(values | (poisoned or {}), **options)
    for name in expected:
        assert_allclose(found[name], expected[name], tolerance, tolerance, err_msg=name)
    return found


def with_nan(values, keys):
    poisoned = values["v"].copy()
    poisoned[..., keys, :] = np.nan
    return {"v": poisoned}


def costs(graph, threads):
    lines = re.findall(r"chain \d+: .*\n  cost: (.*)", graph.dump("plan", threads=threads))
    return [{name: int(n) for name, n in re.findall(r"(\w+)=(\d+)", line)} for line in lines]


OPEN = np.tril(np.ones((100, 640), bool), 20)  # no query sees a key from 128 on
DOCUMENTS = np.arange(640) // 60 * -(2**40)

MASKS = {
    "window": ("select(abs(i - j) < 20, s, -inf)", "", None),
    "chunks": ("select(i // 40 == j // 40, s, -inf)", "", None),
    "strides": ("select((j % 1000 < 128) & ((i - j) % 3 != 1), s, -inf)", "", None),
    "offset": ("select(s32(j) <= s32(i) + m, s, -inf)", "s32[]", np.int32(20)),
    "documents": ("select(take(m, i) == take(m, j), s, -inf)", "s64[640]", DOCUMENTS),
    "bool": ("select(m, s, -inf)", "bool[100, 640]", OPEN),
    "infinite": ("s + m", "f32[100, 640]", np.where(OPEN, 0, -np.inf).astype(np.float32)),
    "lowest": ("s + m", "f32[100, 640]", np.where(OPEN, 0.5, LOWEST).astype(np.float32)),
    "f16": ("s + f32(m)", "f16[100, 640]", np.where(OPEN, 0, -65504).astype(np.float16)),
    "padding": ("s + (1 - m) * -3e38", "f32[640]", OPEN[-1].astype(np.float32)),
    "with_a_bias": ("s + m + f32(j)", "f32[100, 640]", np.where(OPEN, 0, LOWEST).astype("f4")),
}


@pytest.mark.parametrize("name", MASKS)
def test_closed_tiles_are_skipped_in_both_passes(name):
    scores, declared, mask = MASKS[name]
    graph = attention(100, 640, scores, f"input m: {declared}" if declared else "")
    step = graph.differentiate(["q", "k", "v"])
    program = step.compile(plan=SMALL_BLOCKS)
    values = random_inputs(program, m=mask)
    assert_agree(step, program, values, with_nan(values, slice(128, None)), 2e-4, threads=7)


@pytest.mark.parametrize("softmax", ["softmax", "safe_softmax"])
@pytest.mark.parametrize("fill", [-np.inf, LOWEST])
def test_rows_and_blocks_that_are_wholly_closed(softmax, fill):
    graph = attention(100, 640, "s + m", "input m: f32[100, 640]", softmax=softmax)
    mask = np.where(OPEN, 0, fill).astype(np.float32)
    mask[3] = mask[40:70] = fill
    step = graph.differentiate(["q", "k", "v"])
    program = step.compile(plan=SMALL_BLOCKS)
    values = random_inputs(program, m=mask)
    found = assert_agree(step, program, values, threads=3)["o"][:, 50]
    empty = np.nan if softmax == "softmax" else 0
    assert_allclose(found, values["v"].mean(1) if fill == LOWEST else empty, atol=1e-6)


@pytest.mark.parametrize("shift", [2**63 - 50, -(2**63) + 50, 2**31 - 50])
def test_positions_that_wrap_round_are_not_bounded(shift):
    mask = "(j - i + m > 0) ^ (m < 0)" if abs(shift) > 2**32 else "s32(j - i) + s32(m) > 0"
    graph = attention(100, 640, f"select(({mask}) | (j == 0), s, -inf)", "input m: s64[]")
    program = graph.compile(plan=SMALL_BLOCKS)
    assert_agree(graph, program, random_inputs(program, m=np.int64(shift)))


@pytest.mark.parametrize(
    ("scores", "declared", "mask"),
    [
        ("select(j <= m, s, -1e9)", "s64[]", np.int64(400)),
        ("s + m", "f32[S]", np.where(np.arange(40000) <= 400, 0, LOWEST).astype(np.float32)),
    ],
)
def test_decoding_shares_out_the_open_tiles(scores, declared, mask):
    graph = attention(1, "S", scores, f"input m: {declared}", heads="1")
    program = graph.compile()
    values = random_inputs(program, {"S": 40000}, m=mask)
    for threads in (1, 2, 16):
        assert_agree(graph, program, values, with_nan(values, slice(512, None)), threads=threads)
    values["m"] = np.int64(-1) if mask.ndim == 0 else np.full_like(mask, LOWEST)
    found = assert_agree(graph, program, values, threads=16)["o"]
    assert_allclose(found[:, 0], values["v"].mean(1), atol=1e-6)


@pytest.mark.parametrize("plan", ["block=8x16x32", "split=columns block=8x16x32"])
def test_an_online_softmax_at_the_edges_of_its_range(plan):
    graph = attention(6, 320, "s + m", "input m: f32[6, 320]", heads="1")
    program = graph.compile(plan=f"chain: {plan}")
    assert "local.previous" in graph.dump("tile", plan=f"chain: {plan}")
    mask = np.zeros((6, 320), np.float32)
    mask[0, :200] = mask[1, 100:] = mask[2] = -np.inf
    mask[3], mask[4] = np.arange(320) * 3, np.arange(320) * -3
    values = random_inputs(program, m=mask)
    assert_agree(graph, program, values, tolerance=2e-4, threads=4)
    values["v"] = np.full_like(values["v"], 3e38)  # only divided sums stay finite
    assert_agree(graph, program, values, threads=4)


def test_equal_layers_share_one_summary_and_one_kernel():
    graph = parse("""
        input x: f32[4, 512, 16]; input m: f32[512, 512]
        def layer(x, m) = matmul(softmax(matmul(x, x, transpose_b=true) + m), x)
        output y = layer(layer(layer(x, m), m), m)""")
    first, second, third = (cost["tasks"] for cost in costs(graph, 1))
    assert first > second == third
    assert graph.dump("tile").count("with the code of step 0") == 2


STEPS = {
    "learned bias": {"heads": "4, 12", "length": 1024, "bias": "1, 12"},
    "long": {"heads": "1, 8", "length": 32768, "depth": 128},
    "one key head": {"heads": "1, 32", "key_heads": "1, 1", "length": 2048},
    "few heads": {"heads": "1, 2", "length": 8192},
    "bf16": {"heads": "1, 8", "length": 8192, "dtype": "bf16"},
}


def training_graph(length, bias=None, depth=64, **options):
    inputs = f"input m: f32[{bias}, {length}, {length}]" if bias else ""
    scores = "s + m" if bias else "causal(s)"
    return attention(length, length, scores, inputs, depth=depth, **options)


@pytest.mark.parametrize("name", STEPS)
def test_scratch_on_64_threads_is_less_than_the_inputs_and_outputs(name):
    graph = training_graph(**STEPS[name])
    step = graph.differentiate().compile(engine="reference")
    ports = (*step.inputs, *step.outputs)
    size = sum(np.prod(port.shape) * (2 if port.dtype == "bf16" else 4) for port in ports)
    joint = [] if name == "bf16" else [graph.differentiate()]  # which keeps O * dO in f32
    for each in (*joint, *graph.differentiate_split()):
        assert each.compile().workspace_bytes(threads=64) <= size
        assert all(cost["tasks"] >= 64 for cost in costs(each, 64))


@pytest.mark.parametrize(
    "shape", [{"heads": "2, 1", "bias": "1, 1"}, {"heads": "1, 6", "key_heads": "1, 1"}]
)
def test_blocks_that_pass_between_threads_give_the_same_bits_each_time(shape):
    step = training_graph(530, depth=8, **shape).differentiate()
    program = step.compile(plan="chain: block=12x32x64")
    values = random_inputs(program)
    for threads in (5, 32):
        first = assert_agree(step, program, values, tolerance=2e-4, threads=threads)
        for name, again in program.run(values, threads=threads).items():
            assert_array_equal(again, first[name])


def test_a_printed_plan_can_be_forced_and_changed():
    graph = attention(200, 2000)
    (line,) = re.findall(r"chain 0: .*", graph.dump("plan", target="avx2"))
    assert line.startswith("chain 0: algorithm=gemm instruction=fma.f32 tile=6x2 split=rows")
    assert graph.dump("tile", target="avx2", plan=line) == graph.dump("tile", target="avx2")
    assert "mma fma.f32 4x3" in graph.dump("tile", target="avx2", plan="chain: tile=4x3")
    for plan, cause in [("0: a=packed", "its fields are"), ("0: split=depth", "rows or columns")]:
        with pytest.raises(InvalidError, match=f"chain 0 cannot have .*{cause}"):
            graph.compile(plan=plan)
