"""Products on more threads than this machine has, judged by the costs that `dump` works out."""

import re

import numpy as np
import pytest
from gradient_check import parse, run

from gradfuse import InvalidError

QUANTISED = "input q: u4[{n}, {k}] constant\ninput s: f16[{n}, {groups}] constant"
DEQUANTISED = "dequantize(q, f32(s), 8, [1, 32])"


def product(m, n, k, kind="f32", transposes="NT", batch=""):
    """A graph of one product. `kind` is its operands' type, or int4 or scaled."""
    flip_a, flip_b = (letter == "T" for letter in transposes)
    a = f"[{batch}{k}, {m}]" if flip_a else f"[{batch}{m}, {k}]"
    b = f"[{batch}{n}, {k}]" if flip_b else f"[{batch}{k}, {n}]"
    inputs, left, right = f"input x: {kind}{a}\ninput w: {kind}{b} constant", "x", "w"
    if kind in ("int4", "scaled"):
        inputs = f"input x: f32{a}\n" + QUANTISED.format(n=n, k=k, groups=k // 32)
        left, right = "fake_quantize(x)" if kind == "scaled" else "x", DEQUANTISED
    flags = f"transpose_a={flip_a}, transpose_b={flip_b}".lower()
    return parse(f"{inputs}\noutput y = matmul({left}, {right}, {flags})")


def cost(graph, threads, **options):
    (line,) = re.findall(r"cost: (.*)", graph.dump("plan", threads=threads, **options))
    return {name: float(value) for name, value in re.findall(r"(\w+)=(\S+)", line)}


def test_costs_of_a_plan_worked_out_by_hand():
    graph = product(96, 128, 256, transposes="NN")
    plan = "right=1 tile=6x2 a=packed b=packed sums=result split=rows block=48x64x128 strip=48"
    left, right = 96 * 256 * 4, 256 * 128 * 4
    alone, four = (cost(graph, threads, target="avx2", plan=plan) for threads in (1, 4))
    # Four blocks, each of which packs half of either operand.
    assert (alone["tasks"], alone["barriers"], alone["longest_thread"]) == (4, 0, 1)
    assert (four["tasks"], four["barriers"], four["longest_thread"]) == (4, 1, 1)
    assert alone["packed_bytes"] == four["packed_bytes"] == 2 * (left + right)
    assert alone["scratch_bytes"] == (48 + 64) * 128 * 4 == four["scratch_bytes"] / 4


def test_a_product_of_one_task_leaves_the_other_threads_idle():
    tiny = cost(product(8, 8, 8), 64)
    assert (tiny["tasks"], tiny["barriers"], tiny["longest_thread"]) == (1, 0, 64)


def test_prepared_weights_are_decoded_but_not_packed():
    costs = cost(product(256, 512, 1024, "int4"), 1, target="avx2", pack_constants=True)
    assert (costs["packed_bytes"], costs["decoded_bytes"]) == (0, 512 * 1024 * 4)


def test_sizes_choose_the_variant_that_a_run_would_take(gradfuse):
    text = str(product("M", 1024, 1024))
    for rows, algorithm in ((1, "gemv"), (300, "gemm")):
        plan = gradfuse("dump", "-", "--threads", "8", "--dim", f"M={rows}", stdin=text).stdout
        assert re.search(rf"product 0: algorithm={algorithm} .*\n  cost: threads=8 ", plan)
    assert "cost:" not in gradfuse("dump", "-", stdin=text).stdout


@pytest.mark.parametrize(
    ("threads", "dims", "message"),
    [
        (2, None, "needs a size for the symbolic dimension 'M'"),
        (2, {"N": 1}, "no symbolic dimension 'N'"),
        (2, {"M": -1}, "`M=-1` is not NAME=N"),
        (2000, {"M": 1}, "cannot have 2000 threads"),
    ],
)
def test_a_run_that_cannot_be_is_refused(threads, dims, message):
    with pytest.raises(InvalidError, match=message):
        product("M", 8, 8).dump("plan", threads=threads, dims=dims)


# Products with under about 2^27 multiply-adds and 2^24 weights have too few tiles for 64 threads.
KINDS = ("f32", "bf16", "int4", "scaled")
TRANSPOSES = ("NN", "NT", "TN", "TT")
LAYERS = [(m, n, 4096) for n in (4096, 11008) for m in (1, 4, 8, 32, 128, 512)]
LAYERS += [(512, 576, 1536), (512, 1536, 576)]
SQUARES = [(side, side, side) for side in (1024, 1536, 2000, 4096)]
TALL = [(100000, 64, 64), (65536, 256, 256), (20000, 16, 512)]
DEEP = [(32, 32, 1 << 20), (64, 64, 100000), (128, 128, 65536), (256, 256, 32768), (1, 1, 1 << 25)]
BATCHED = [(512, 512, 64, 12), (1024, 1024, 1024, 3), (256, 256, 256, 100), (1, 4096, 4096, 8)]


def check_packing(graph, **options):
    few, many = (cost(graph, threads, **options) for threads in (2, 64))
    assert many["packed_bytes"] <= 2 * few["packed_bytes"]
    return many


def check_scaling(graph, **options):
    assert check_packing(graph, **options)["longest_thread"] <= 1.2


@pytest.mark.parametrize("target", ["avx2", "avx512-vnni"])
class TestAt64Threads:
    @pytest.mark.parametrize("shape", LAYERS + SQUARES + TALL + DEEP, ids=str)
    def test_each_transpose(self, target, shape):
        for transposes in TRANSPOSES:
            check_scaling(product(*shape, "f32", transposes), target=target)

    @pytest.mark.parametrize("shape", LAYERS + SQUARES[:2], ids=str)
    def test_each_kind_of_weights(self, target, shape):
        for kind in KINDS:
            for prepared in (False, True):
                check_scaling(product(*shape, kind), target=target, pack_constants=prepared)

    @pytest.mark.parametrize("shape", BATCHED, ids=str)
    def test_batches(self, target, shape):
        for transposes in TRANSPOSES:
            check_scaling(product(*shape[:3], "f32", transposes, f"{shape[3]}, "), target=target)

    @pytest.mark.parametrize("rows", [8, 100, 512, 3000])
    def test_rows_that_only_the_run_knows(self, target, rows):
        for kind in KINDS:
            graph = product("M", 4096, 4096, kind)
            check_scaling(graph, target=target, pack_constants=True, dims={"M": rows})

    @pytest.mark.parametrize("rows", [1, 4, 8, 32, 128])
    def test_small_products_do_not_pack_again_for_each_thread(self, target, rows):
        for n, k in ((576, 1536), (1536, 576)):
            for kind in KINDS:
                for prepared in (False, True):
                    graph = product(rows, n, k, kind)
                    check_packing(graph, target=target, pack_constants=prepared)


@pytest.mark.parametrize("threads", [128, 256])
@pytest.mark.parametrize("shape", [(1, 4096, 4096), (4096, 4096, 4096), *DEEP[:1]], ids=str)
def test_no_split_stops_short_of_the_threads(shape, threads):
    assert cost(product(*shape), threads, target="avx2")["longest_thread"] <= 1.2


@pytest.mark.parametrize("total", ["sum(x)", "sum(x, [0])"])
def test_a_total_has_a_part_for_each_of_many_threads(total):
    program = parse(f"input x: f32[16384, 512]\noutput y = {total}").compile()
    x = np.random.default_rng(0).integers(-3, 4, (16384, 512)).astype(np.float32)
    parts = {}
    for threads in (64, 128):
        calls = []

        def parallel_for(count, work, calls=calls):
            calls.append(count)
            for i in range(count):
                work(i)

        y = run(program, {"x": x}, threads=threads, parallel_for=parallel_for)["y"]
        assert (y == x.sum(0 if y.ndim else None)).all()
        parts[threads] = max(calls)
    assert parts == {64: 64, 128: 128}


def independent_steps(text):
    steps = re.findall(r"^# step .*", parse(text).dump("tile"), re.MULTILINE)
    return [", independent" in step for step in steps]


def test_threads_meet_only_between_steps_that_share_data():
    inputs = (
        "input x: f32[4, 64]; input a: f32[64, 64]; input b: f32[64, 32]; input c: f32[64, 8]\n"
    )
    side_by_side = "output p = matmul(x, a); output q = matmul(x, b); output r = matmul(x, c)"
    assert independent_steps(inputs + side_by_side) == [False, True, True]
    in_turn = "output p = matmul(x, a); output q = matmul(p, b); output r = matmul(p, c)"
    assert independent_steps(inputs + in_turn) == [False, False, True]


@pytest.mark.parametrize("declaration", ["", "updates x"])
def test_a_step_that_may_overwrite_an_input_waits_for_its_readers(declaration):
    inputs = "input x: f32[4, 64]; input a: f32[64, 32]; input b: f32[4, 8]; input c: f32[8, 64]\n"
    outputs = f"output p = matmul(x, a); output q = x + matmul(b, c) {declaration}"
    assert independent_steps(inputs + outputs) == [False, False]
