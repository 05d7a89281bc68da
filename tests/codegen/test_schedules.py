"""The schedules' paths that only larger or special shapes reach, against the interpreter."""

import math
import random
import re

import numpy as np
import pytest

TARGETS = ["avx2", "avx512", "neon"]


def graph(*lines):
    return "\n".join(["gradfuse 1", *lines, ""])


def attention(queries, keys, scores="s", dtype="f32", softmax="softmax", batch="2", backward=True):
    lines = [
        f"input q: {dtype}[{batch}, {queries}, 24]",
        f"input k: {dtype}[{batch}, {keys}, 24]",
        f"input v: {dtype}[{batch}, {keys}, 20]",
        "s = matmul(q, k, transpose_b=true, dtype=f32) * 0.2",
        "i = positions(shape(s), -2); j = positions(shape(s), -1)",
        f"p = {softmax}({scores})",
        f"output o = matmul({dtype}(p), v)",
    ]
    if backward:
        lines += [
            f"input d_o: {dtype}[{batch}, {queries}, 20]",
            "d_p = matmul(d_o, v, transpose_b=true, dtype=f32)",
            f"d_s = {dtype}(p * (d_p - sum(p * d_p, -1, keep_dims=true)))",
            "output d_q = matmul(d_s, k)",
            "output d_k = matmul(d_s, q, transpose_a=true)",
            f"output d_v = matmul({dtype}(p), d_o, transpose_a=true)",
        ]
    return graph(*lines)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("m", "n", "k", "left", "right"),
    [
        (1201, 67, 1103, "f32", "f32"),  # several blocks of rows and of depth
        (67, 2203, 301, "bf16", "bf16"),  # several of columns, and an odd depth
        (13, 21, 9001, "f32", "f16"),  # the depth is cut in parts
        (3, 4203, 4201, "f32", "bf16"),  # streamed
        (1, 333, 777, "bf16", "bf16"),  # streamed as one run
        (37, 133, 1031, "u8", "s8"),
        (37, 133, 131, "f64", "f64"),
    ],
)
def test_matmul_blocks(gradfuse, target, m, n, k, left, right):
    text = graph(
        f"input a: {left}[{m}, {k}]",
        f"input b: {right}[{n}, {k}]",
        f"input c: {right}[{k}, {n}]",
        'output y = contract("mk,nk->mn", a, b) + contract("mk,kn->mn", a, c)',
    )
    assert (
        gradfuse.run(text, {}, "--check", "--target", target, "--threads", 3).report["kernels"] == 2
    )


def product(m, n, k, form, dtype="f32", epilogue="{}"):
    a, b = ("mk", "km")[form[0] == "t"], ("kn", "nk")[form[1] == "t"]
    sizes = {"m": m, "n": n, "k": k}
    return graph(
        f"input a: {dtype}[{sizes[a[0]]}, {sizes[a[1]]}]",
        f"input b: {dtype}[{sizes[b[0]]}, {sizes[b[1]]}]",
        f"input c: {dtype}[{n}]",
        "output y = " + epilogue.format(f'contract("{a},{b}->mn", a, b)'),
    )


@pytest.mark.parametrize("seed", range(60))
def test_matmuls_of_any_shape(gradfuse, seed):
    """The shape decides the operands' sides, their packing and how threads share the result."""
    choose = random.Random(seed)
    sizes = [5000] * 3
    while math.prod(sizes) > 2e7:
        sizes = [int(5000 ** choose.random()) for _ in sizes]
    names = [
        name if choose.random() < 0.2 else size for name, size in zip("MNK", sizes, strict=True)
    ]
    dims = {name: size for name, size in zip(names, sizes, strict=True) if name != size}
    form = choose.choice(["nn", "nt", "tn", "tt"])
    dtype = choose.choice(["f32", "f32", "f32", "bf16", "f64"])
    text = product(
        *names, form, dtype, choose.choice(["{}", "{}", dtype + "({}) + c", "tanh({} * 0.1)"])
    )
    options = ["--target", choose.choice(TARGETS), "--threads", choose.choice([1, 2, 3, 7, 32])]
    assert gradfuse.run(text, {}, "--check", *options, dims=dims).report["kernels"] == 1


@pytest.mark.parametrize(
    ("m", "n", "k", "form", "expected"),
    [
        (300, 121, 7, "nn", r"mma ragged .*\n.*\n.*\n *c arg2"),  # sums go straight to the result
        (9, 2003, 1201, "nn", r"mma .*ragged prefetching .*\n.*\n *b .* arg1"),  # nothing is packed
        (16, 2003, 1201, "nt", r"mma .*\n *a arg1"),  # the small operand is the one that is turned
        (1201, 5, 2003, "tn", r"mma .*\n.*\n *b .* arg0"),  # lanes run along the long side
    ],
)
def test_a_thin_product_moves_little(gradfuse, m, n, k, form, expected):
    text = product(m, n, k, form).replace(f"input c: f32[{n}]\n", "")
    tile = gradfuse("dump", "-", "--stage", "tile", "--target", "avx2", stdin=text).stdout
    ports = re.search(r"matmul\((.*)\)", tile)[1].split(", ")
    tile = re.sub(r"arg(\d)", lambda found: f"arg{'aby'.index(ports[int(found[1])])}", tile)
    assert re.search(expected, tile)
    gradfuse.run(text, {}, "--check", "--target", "avx2")


@pytest.mark.parametrize(
    ("m", "n", "k", "form", "loop"),
    [
        (200, 128, 256, "nn", "_unrolled_a1_"),
        (200, 128, 259, "nt", "_unrolled_and_rest_a1_"),
        (200, 320, 259, "tn", "_unrolled_and_rest_a96_"),
        (30, 64, 256, "nn", None),  # too little work to repay the compile
    ],
)
def test_a_large_product_is_unrolled(gradfuse, m, n, k, form, loop):
    text = product(m, n, k, form)
    code = gradfuse("dump", "-", "--stage", "llvm", "--target", "avx2", stdin=text).stdout
    assert loop in code if loop else "_unrolled" not in code
    gradfuse.run(text, {}, "--check", "--target", "avx2")


@pytest.mark.parametrize(("length", "is_unrolled"), [(384, True), (96, False)])
def test_the_tiles_of_long_attention_are_unrolled(gradfuse, length, is_unrolled):
    text = graph(
        *(f"input {name}: f32[1, {length}, 64]" for name in "qkv"),
        "output o = matmul(softmax(matmul(q, k, transpose_b=true) * 0.125), v)",
    )
    code = gradfuse("dump", "-", "--stage", "llvm", "--target", "avx2", stdin=text).stdout
    assert ("_unrolled" in code) == is_unrolled
    gradfuse.run(text, {}, "--check", "--target", "avx2")


@pytest.mark.parametrize(
    ("target", "value", "by_pages"),
    [
        ("avx512", "x + x", True),
        ("avx512", "sum(x, -1)", True),
        ("avx512", "exp(x)", False),
        ("avx512-bf16", "x + x", False),
    ],
)
def test_long_runs_are_fetched_by_pages_where_that_helps(gradfuse, target, value, by_pages):
    text = graph("input x: f32[67, 4099]", f"output y = {value}")
    tile = gradfuse("dump", "-", "--stage", "tile", "--target", target, stdin=text).stdout
    assert ("prefetch pages" in tile) == by_pages
    gradfuse.run(text, {}, "--check", "--target", target)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("form", ["w", "transpose(w)"])
def test_a_constant_operand_is_packed_by_a_step_of_its_own(gradfuse, dtype, form):
    shape = "[2, 1301, 150]" if form == "w" else "[2, 150, 1301]"
    text = graph(
        f"input x: {dtype}[2, M, 1301]",
        f"input w: {dtype}{shape} constant",
        f"output y = relu(matmul(x, {form}))",
    )
    gradfuse.run(text, {}, "--check", "--pack-constants", "--repeat", 2, dims={"M": 29})
    tile = gradfuse("dump", "-", "--stage", "tile", "--pack-constants", stdin=text).stdout
    assert "step 0: pack(w" in tile


@pytest.mark.parametrize("rows", [8, 16, 100])
def test_constant_weights_are_packed_for_few_rows_too(gradfuse, rows):
    text = graph(
        f"input x: f32[{rows}, 512]", "input w: f32[512, 512] constant", "output y = linear(x, w)"
    )
    options = ["--stage", "tile", "--pack-constants", "--target", "avx2"]
    assert "step 0: pack(w" in gradfuse("dump", "-", *options, stdin=text).stdout


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_one_head_is_shared_out(gradfuse, threads, dtype):
    run = gradfuse.run(
        attention(501, 333, dtype=dtype, batch="1"), {}, "--check", "--threads", threads
    )
    assert run.report["kernels"] == 1


@pytest.mark.parametrize("queries", [1, 3, 7, 29])
@pytest.mark.parametrize("keys", [0, 1, 65, 2051])
def test_few_queries_share_out_their_keys(gradfuse, queries, keys):
    text = attention(queries, "S", batch="1", backward=False)
    assert (
        gradfuse.run(text, {}, "--check", "--threads", 3, dims={"S": keys}).report["kernels"] == 1
    )


@pytest.mark.parametrize(
    ("declared", "scores", "expected"),
    [
        ("f32[131, 203]", "s + m", ["4"]),
        ("bf16[2, 131, 203]", "s + f32(m)", ["2"]),
        ("bool[131, 203]", "select(m, s, -9)", ["1"]),
        ("f32[203]", "s + m", []),  # one row stays in cache
        ("f32[203, 131]", "s + transpose(m)", []),
    ],
)
def test_the_scores_product_fetches_their_bias(gradfuse, declared, scores, expected):
    text = attention(131, 203, scores, backward=False).replace("s =", f"input m: {declared}\ns =")
    tile = gradfuse("dump", "-", "--stage", "tile", stdin=text).stdout
    assert sorted(set(re.findall(r"upcoming bytes (\d)", tile))) == expected
    assert gradfuse.run(text, {}, "--check").report["kernels"] == 1


MASKS = {
    "causal": "select(j <= i, s, -inf)",
    "window": "select((j <= i) & (i - 70 < j), s, -inf)",
    "window in two steps": "select(j <= i, s, -inf) + select(i - 70 < j, f32(0), -inf)",
    "sinks": "select((j < 4) | ((j <= i) & (i - 70 < j)), s, -inf)",
    "lowest float": "s + select(j <= i, f32(0), -3.4e38)",
    # The first rows see no key, so they are uniform over all keys: their tiles cannot be skipped.
    "closed rows, lowest float": "s + select(j <= i - 130, f32(0), -3.4e38)",
    "a fill that is not low": "select(j <= i, s, -3)",
}


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("mask", MASKS)
def test_skipping_tiles_changes_no_result(gradfuse, mask, backward):
    text = attention(301, 333, MASKS[mask], backward=backward)
    assert gradfuse.run(text, {}, "--check").report["kernels"] == 1
    assert "local.open" in gradfuse("dump", "-", "--stage", "tile", stdin=text).stdout


def test_closed_tiles_are_not_read(gradfuse):
    v = np.ones((2, 600, 20), np.float32)
    v[:, 400:] = np.nan
    run = gradfuse.run(attention(200, 600, MASKS["causal"], backward=False), {"v": v})
    np.testing.assert_allclose(run.outputs["o"], 1, rtol=1e-5)


def test_masking_after_the_softmax_leaves_closed_rows_at_zero(gradfuse):
    text = attention(200, 150, "select(j < i - 20, s, -inf)", backward=False)
    text = text.replace("matmul(f32(p), v)", "matmul(select(j < i - 20, p, 0), v)")
    o = gradfuse.run(text, {}, "--check").outputs["o"]
    assert not o[:, :21].any()
    assert o[:, 21:].all()


def test_scratch_grows_linearly_with_length(gradfuse):
    text = attention("S", "S")
    short, long = (
        gradfuse.run(text, {}, "--threads", 2, dims={"S": s}).report for s in (512, 2048)
    )
    assert long["scratch_bytes"] <= 4 * short["scratch_bytes"]
    assert long["scratch_bytes"] < 2 * 2048 * 2048 * 4 / 4


@pytest.mark.parametrize("shape", [(8, 33), (15, 33), (300, 500), (301, 4099), (11003, 3)])
@pytest.mark.parametrize("symbolic", [False, True])
def test_column_sums_count_each_row_once(gradfuse, shape, symbolic):
    extents = "M, N" if symbolic else f"{shape[0]}, {shape[1]}"
    text = graph(f"input x: s32[{extents}]", "output y = sum(x, 0)")
    x = np.random.default_rng(0).integers(1, 1000, shape, dtype=np.int32)
    np.testing.assert_array_equal(gradfuse.run(text, {"x": x}).outputs["y"], x.sum(0))
    assert "map group" in gradfuse("dump", "-", "--stage", "tile", stdin=text).stdout


def test_a_long_sum_keeps_its_precision(gradfuse):
    text = graph(
        "input x: f32[]", "output y = sum(broadcast(x, [50000000]) + f32(iota(50000000) < 0))"
    )
    y = gradfuse.run(text, {"x": np.float32(0.1)}).outputs["y"]
    assert y == pytest.approx(5e7 * float(np.float32(0.1)), rel=2e-5)


def test_a_long_chain_of_shared_values_is_cut_into_kernels(gradfuse):
    steps = [f"x{i + 1} = max(x{i} * 0.5, x{i} - 1)" for i in range(3000)]
    text = graph("input x0: f32[33]", *steps, "output y = x3000")
    assert gradfuse.run(text, {}, "--check").report["kernels"] < 100


def test_repeated_stencils_do_not_blow_up(gradfuse):
    step = (
        "x{1} = pad(slice(x{0}, 0, 1, 49), 0, 0, 1) * 0.5"
        " + pad(slice(x{0}, 0, 0, 49), 0, 1, 0) * 0.5"
    )
    text = graph("input x0: f32[50]", *(step.format(i, i + 1) for i in range(40)), "output y = x40")
    assert gradfuse.run(text, {}, "--check").report["kernels"] < 40
