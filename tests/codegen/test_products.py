"""The product engine against NumPy: each format, forced plans, and many threads."""

import random
import re

import numpy as np
import pytest
from gradient_check import parse, run
from numpy.testing import assert_allclose, assert_array_equal

from gradfuse import InvalidError, as_tensor, host_info

TARGETS = [None, "sse2", "avx2", "avx2-vnni", "avx512", "neon"]
NF4 = np.float32(np.sinh(np.linspace(-1, 1.1, 16)))
RANGES = {"s8": (-128, 128), "u8": (0, 256), "s4": (-8, 8), "u4": (0, 16)}


def rounded(values, dtype):
    return np.asarray(as_tensor(np.float32(values)).astype(dtype).astype("f32"), np.float64)


def random_values(rng, dtype, shape):
    if dtype in RANGES:
        return rng.integers(*RANGES[dtype], shape)
    return rounded(rng.normal(size=shape), dtype)


def fake_quantize(x, group):
    x = np.float32(x)
    padded = np.pad(abs(x), [(0, 0), (0, -x.shape[1] % group)])
    scale = padded.reshape(len(x), -1, group).max(-1, initial=0) / np.float32(127)
    scale = scale.repeat(group, 1)[:, : x.shape[1]]
    with np.errstate(invalid="ignore"):
        return np.float64(np.nan_to_num(np.rint(x / scale)) * scale)


class Layer:
    """x · wᵀ, with the weights spelled in graph text and worked out by NumPy."""

    def __init__(self, seed, m, n, k, left="f32", rows=None):
        self.rng, self.shape, self.lines, self.values = np.random.default_rng(seed), (n, k), [], {}
        self.values["x"] = self.x = random_values(self.rng, left, (m, k))
        self.lines.append(f"input x: {left}[{rows or m}, {k}]")
        self.left, self.rows, self.u = "x", rows or m, None

    def constant(self, name, dtype, shape, transposed=False, values=None):
        strides = f" strides [1, {shape[0]}]" if transposed else ""
        self.lines.append(f"input {name}: {dtype}{list(shape)}{strides} constant")
        self.values[name] = random_values(self.rng, dtype, shape) if values is None else values
        return self.values[name]

    def plain(self, dtype, transposed=False):
        self.right, self.w = "w", self.constant("w", dtype, self.shape, transposed)
        return self

    def grouped(self, codes, group, scale="f32", zero=None, transposed=False, table=False):
        n, k = self.shape
        groups = (n, -(-k // group))
        q = self.constant("q", codes, self.shape, transposed)
        s = self.constant("s", scale, groups, transposed).repeat(group, 1)[:, :k]
        if table:
            self.constant("t", "f32", (16,), values=NF4)
            self.right, self.w = f"take(t, q) * repeat(f32(s), 1, {group}, {k})", NF4[q] * s
            return self
        z = self.constant("z", zero, groups).repeat(group, 1)[:, :k] if zero in RANGES else zero
        self.right = (
            f"dequantize(q, f32(s), {'z' if zero in RANGES else zero or 'none'}, [1, {group}])"
        )
        self.w = (q - (0 if z is None else z)) * s
        return self

    def quantizing(self, group=32):
        self.left, self.x = f"fake_quantize(f32(x), {group})", fake_quantize(self.x, group)
        return self

    def adapted(self, rank, dtype):
        self.u = random_values(self.rng, dtype, (len(self.x), rank))
        self.b = self.constant("b", dtype, (self.shape[0], rank), self.rng.random() < 0.5)
        self.values["u"] = self.u
        self.lines.append(f"input u: {dtype}[{self.rows}, {rank}]")
        return self

    def check(self, swapped=False, epilogue=False, threads=0, **options):
        """Gives the plan's line."""
        a, b = (self.right, self.left) if swapped else (self.left, self.right)
        y = f"matmul({a}, {b}, transpose_b=true, dtype=accumulator(x))"
        expected, size = self.x @ self.w.T, abs(self.x) @ abs(self.w).T
        if self.u is not None:
            y += f" + matmul({'b, u' if swapped else 'u, b'}, transpose_b=true, dtype=f32)"
            expected, size = expected + self.u @ self.b.T, size + abs(self.u) @ abs(self.b).T
        if epilogue:
            y, expected = f"max({y}, -3) + 1", np.maximum(expected, -3) + 1
        graph = parse("\n".join([*self.lines, f"output y = {y}"]))
        options.setdefault("pack_constants", True)
        program = graph.compile(**options)
        for _ in range(2):
            actual = run(program, self.values, threads=threads)["y"]
            actual = actual.T if swapped else actual
            if actual.dtype.kind == "i":
                assert_array_equal(actual, expected)
            else:
                assert (abs(actual - expected) <= 2e-6 * (size + 1)).all()
        plans = re.findall(r"product \d+: (.*)", graph.dump("plan", **options))
        assert self.u is None or len(plans) == 1
        return plans[0]


WEIGHTS = {
    "f32": lambda layer, t: layer.plain("f32", t),
    "bf16": lambda layer, t: layer.plain("bf16", t),
    "f16": lambda layer, t: layer.plain("f16", t),
    "fp8": lambda layer, t: layer.plain("f8_e4m3", t),
    "fp8 groups": lambda layer, t: layer.grouped("f8_e5m2", 128, "bf16", None, t),
    "s8 channels": lambda layer, t: layer.grouped("s8", layer.shape[1], "f32", None, t),
    "s8 groups": lambda layer, t: layer.grouped("s8", 32, "f16", None, t),
    "u8 zeros": lambda layer, t: layer.grouped("u8", 64, "f32", "u8", t),
    "s4": lambda layer, t: layer.grouped("s4", 32, "f16", None, t),
    "u4 less 8": lambda layer, t: layer.grouped("u4", 128, "bf16", 8, t),
    "u4 zeros": lambda layer, t: layer.grouped("u4", 32, "f16", "u4", t),
    "s4 zeros": lambda layer, t: layer.grouped("s4", 16, "f32", "s8", t),
    "nf4": lambda layer, t: layer.grouped("u4", 64, "f32", None, t, table=True),
}


def random_layer(seed, weights, left=None):
    rng = random.Random(f"{seed} {weights}")
    m, n = rng.choice([1, 2, 5, 8, 13, 40, 150]), rng.choice([1, 7, 40, 64, 130, 258])
    k = rng.choice([8, 33, 96, 160, 200, 544, 1152])
    layer = Layer(
        seed, m, n, k, left or rng.choice(["f32", "f32", "bf16"]), rng.choice([m, m, "M"])
    )
    options = {"target": rng.choice(TARGETS), "threads": rng.choice([1, 2, 3, 7])}
    options |= {"swapped": rng.random() < 0.3, "epilogue": rng.random() < 0.5}
    return WEIGHTS[weights](layer, rng.random() < 0.3), options


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("seed", range(4))
def test_exact_activations(weights, seed):
    layer, options = random_layer(seed, weights)
    layer.check(**options)


@pytest.mark.parametrize("weights", ["f32", "bf16", "s8 groups", "u4 zeros", "nf4"])
@pytest.mark.parametrize("seed", range(20, 28))
def test_low_rank_updates(weights, seed):
    layer, options = random_layer(seed, weights)
    rank = min([1, 7, 16, 40][seed % 4], layer.shape[1] // 4)
    options |= {"pack_constants": seed % 3 == 0, "plan": "split=depth" if seed % 5 == 0 else None}
    layer.adapted(rank, "bf16" if seed > 24 else "f32").check(**options)


@pytest.mark.parametrize("weights", [name for name in WEIGHTS if name[1] in "48"])
@pytest.mark.parametrize("seed", range(10, 15))
def test_quantised_activations(weights, seed):
    layer, options = random_layer(seed, weights)
    layer.quantizing(64 if seed == 10 else 32).check(pack_constants=seed != 11, **options)


@pytest.mark.parametrize("left", ["u8", "s8"])
@pytest.mark.parametrize("right", ["u8", "s8", "s4"])
@pytest.mark.parametrize("seed", range(3))
def test_integers(left, right, seed):
    layer, options = random_layer(seed * 100 + sum((left + 2 * right).encode()), "f32", left)
    layer.lines.pop()
    layer.plain(right, seed == 1).check(pack_constants=seed > 0, **options)


@pytest.mark.parametrize("rows", [1, 8, 200, "M"])
@pytest.mark.parametrize(
    ("weights", "format"),
    [
        ("f16", "words.f16"),
        ("u4 zeros", "groups.u4.32.f16.less_u8"),
        ("s8 channels", "groups.s8.256.f32"),
        ("nf4", "groups.u4.table.64.f32"),
    ],
)
def test_constant_weights_stay_narrow(weights, format, rows):
    layer = WEIGHTS[weights](Layer(0, 3 if rows == "M" else rows, 96, 512, rows=rows), False)
    for swapped in (False, True):
        plan = layer.check(swapped)
        assert f"format={format} " in plan and "b=prepared" in plan


@pytest.mark.parametrize("target", ["avx2", "avx512-vnni"])
@pytest.mark.parametrize("weights", ["s8 groups", "s8 channels", "u4 zeros", "s4"])
def test_quantised_activations_are_multiplied_in_integers(weights, target):
    layer = WEIGHTS[weights](Layer(0, 5, 96, 256), False).quantizing()
    assert "format=scaled" in layer.check(target=target)


def test_the_ends_of_the_codes_do_not_saturate():
    for target in TARGETS:
        for code in (-128, 127):
            layer = Layer(0, 4, 64, 128).grouped("s8", 128)
            layer.values["x"][:] = -1
            layer.values["q"][:] = code
            layer.w = code * layer.values["s"].repeat(128, 1)
            layer.quantizing(128).check(target=target)


def test_joined_weights_are_packed_as_one():
    layer = Layer(0, 3, 40, 64).grouped("u4", 32, "f16", "u4")
    layer.right = f"concat([{layer.right}, dequantize(q, f32(s), 15 - z, [1, 32])], 0)"
    q, s, z = (layer.values[name].repeat(64 // layer.values[name].shape[1], 1) for name in "qsz")
    layer.w = np.concatenate([layer.w, (q - (15 - z)) * s])
    assert "format=groups.u4" in layer.check()


def test_joined_weights_may_share_a_table():
    layer = Layer(0, 3, 40, 64).grouped("u4", 32, table=True)
    other = layer.constant("r", "u4", (24, 64))
    layer.right = f"concat([{layer.right}, take(t, r) * repeat(u, 1, 32, 64)], 0)"
    scales = layer.constant("u", "f32", (24, 2)).repeat(32, 1)
    layer.w = np.concatenate([layer.w, NF4[other] * scales])
    assert "format=groups.u4.table" in layer.check()


@pytest.mark.parametrize("rows", [2, 40])
@pytest.mark.parametrize(
    ("codes", "left", "formula", "weights"),
    [
        ("u4", "f32", "f32(s32(q) - s32(Z)) * f32(S)", lambda q, z, s: (q - z) * s),
        ("s8", "f32", "f32(s32(q) - 3) * f32(S)", lambda q, z, s: (q - 3) * s),
        ("s8", "bf16", "bf16(q) * S", lambda q, z, s: rounded(q * s, "bf16")),
        ("u4", "bf16", "(bf16(q) - 8) * S", lambda q, z, s: rounded((q - 8) * s, "bf16")),
        ("s4", "f32", "f32(bf16(f32(q) * f32(S)))", lambda q, z, s: rounded(q * s, "bf16")),
    ],
)
def test_formulas_in_other_types_stay_narrow(codes, left, formula, weights, rows):
    layer = Layer(0, rows, 70, 96, left).grouped(codes, 32, "bf16", "u4")
    layer.lines += ["S = repeat(s, 1, 32, 96)", "Z = repeat(z, 1, 32, 96)"]
    z, s = (layer.values[name].repeat(32, 1) for name in "zs")
    layer.right, layer.w = formula, weights(layer.values["q"], z, s)
    assert f"format=groups.{codes}" in layer.check()


@pytest.mark.parametrize("rows", [1, 5, "M"])
def test_activations_quantised_by_the_row_are_multiplied_in_integers(rows):
    layer = Layer(0, 20 if rows == "M" else rows, 96, 256, rows=rows).grouped("s8", 256)
    assert "format=scaled" in layer.quantizing(256).check(target="avx2")


def test_a_written_rounding_of_the_weights_is_kept():
    for rows in (2, 40):
        layer = Layer(0, rows, 70, 96, "bf16").grouped("u4", 32, "f32", 8)
        layer.right, layer.w = f"bf16({layer.right})", rounded(layer.w, "bf16")
        assert ".to_bf16" in layer.check()


def test_fake_quantize_and_its_gradient():
    x = np.random.default_rng(0).normal(size=(3, 70)).astype(np.float32)
    x[1, :32] = 0
    graph = parse("input x: f32[R, C]\noutput y = fake_quantize(x)").differentiate()
    for engine in ("jit", "reference"):
        results = run(graph.compile(engine=engine), {"x": x, "d_y": x * 2})
        assert_allclose(results["y"], fake_quantize(x, 32), rtol=1e-7)
        assert_array_equal(results["d_x"], x * 2)


def random_plan(rng, prepared):
    fields = [
        f"tile={rng.randint(1, 8)}x{rng.randint(1, 4)}",
        f"block={rng.choice([5, 24, 99])}x{rng.choice([1, 64, 100])}x{rng.choice([1, 40, 128])}",
        f"split={rng.choice(['rows', 'columns', 'depth'])}",
        f"strip={rng.choice([1, 7, 48])}",
        f"panel_rows={rng.choice([0, 1000])}",
        f"decoded_rows={rng.choice([0, 1000])}",
        f"prefetch={rng.choice([0, 64])}",
        "a=packed",
        "sums=scratch",
    ]
    return " ".join(rng.sample(fields, 5) + ([] if prepared else ["b=packed"]))


def is_native(target):
    """Whether the host has all of its instructions, and so can follow a plan printed for it."""
    host = host_info().target
    if target == "neon" or host.startswith("neon"):
        return target == "neon" and host.startswith("neon")
    wide = host.startswith(("avx512", "amx"))
    return {"sse2": True, "avx2": wide or host.startswith("avx2"), "avx512": wide}.get(target)


@pytest.mark.parametrize("seed", range(60))
def test_any_forced_plan_gives_the_same_values(seed):
    rng = random.Random(seed)
    layer, options = random_layer(seed, rng.choice(list(WEIGHTS)))
    if seed % 3 == 0:
        layer.quantizing()
    if not is_native(options["target"]):
        options["target"] = None
    plan = random_plan(rng, seed % 2)
    printed = layer.check(plan=plan, **options)
    assert layer.check(plan=printed, **options) == printed


@pytest.mark.parametrize("threads", [3, 7, 64, 128])
@pytest.mark.parametrize("shape", [(700, 520, 96), (3, 200, 4096), (40, 40, 9000), (20, 2100, 320)])
def test_many_threads(shape, threads):
    Layer(0, *shape, "bf16").plain("f16").check(threads=threads, pack_constants=False)
    Layer(0, *shape).plain("f32", True).check(True, threads=threads, pack_constants=False)
    Layer(0, *shape).grouped("u4", 32, "f16", "u4").check(threads=threads)
    Layer(0, *shape).grouped("s8", 32).quantizing().check(epilogue=True, threads=threads)


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ("tiles=6x4", "`tiles=6x4` is not FIELD=VALUE for one of algorithm, right"),
        ("tile=9x4", "product 0 cannot have tile=9x4: a tile has at most 8 rows"),
        ("block=64x64", "cannot have block=64x64: expected 3 numbers"),
        ("strip=-1", "cannot have strip=-1: expected a number"),
        ("split=batch", "expected rows or columns or depth"),
        ("b=prepared", "not constant, or constants are not packed"),
        ("algorithm=gemv", "at most 4"),
        ("instruction=fma.f64", "its types can use: fma.f32"),
        ("format=scaled", "do not allow that"),
        ("product 3: tile=2x2", "the graph has no product, chain or rows kernel 3"),
    ],
)
def test_a_plan_that_cannot_be_followed_is_refused(plan, message):
    with pytest.raises(InvalidError, match=re.escape(message)):
        Layer(0, 20, 30, 40).plain("f32").check(plan=plan, pack_constants=False)


def test_a_plan_for_one_product(gradfuse):
    text = "gradfuse 1\ninput x: f32[40, 40]\noutput y = matmul(tanh(matmul(x, x)), x)"
    plans = gradfuse("dump", "-", "--plan", "strip=12; 1: tile=2x1", stdin=text).stdout
    first, second = re.findall(r"product \d+:.*", plans)
    assert "strip=12" in first and "strip=12" in second
    assert "tile=2x1" in second and "tile=2x1" not in first
    gradfuse("run", "-", "--check", "--plan", f"{first}\n{second}", stdin=text)


@pytest.mark.parametrize("target", ["sse2", "avx2", None])
def test_a_group_that_is_not_finite_reaches_its_row_alone(target):
    layer = Layer(0, 4, 64, 96).grouped("u4", 32, "f16", "u4")
    x = layer.values["x"]
    x[0, 5], x[1, 40], x[2] = np.inf, np.nan, 0
    product = f"matmul(fake_quantize(x), {layer.right}, transpose_b=true)"
    graph = parse("\n".join([*layer.lines, f"output y = {product}"]))
    y = run(graph.compile(pack_constants=True, target=target), layer.values)["y"]
    assert np.isnan(y[:2]).all() and (y[2] == 0).all()
    assert_allclose(y[3:], fake_quantize(x[3:], 32) @ layer.w.T, atol=1e-3)


def test_a_file_may_have_a_fake_quantize_of_its_own():
    graph = parse("def fake_quantize(x) = x * 2\ninput x: f32[3]\noutput y = fake_quantize(x)")
    results = run(graph.differentiate().compile(), {"x": np.ones(3, "f"), "d_y": np.ones(3, "f")})
    assert results["y"].tolist() == results["d_x"].tolist() == [2, 2, 2]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("n", "k"), [(48, 128), (5, 70)])
def test_codes_in_bytes_serve_both_passes(target, n, k):
    rng = np.random.default_rng(0)
    values = {"c": rng.integers(0, 256, (n, k // 2, 1)), "t": rng.integers(-9, 9, 16)}
    values |= {"x": rng.integers(-3, 4, (9, k)), "g": rng.integers(-3, 4, (9, n))}
    graph = parse(f"""
        input c: u8[{n}, {k // 2}, 1]; input t: f32[16]
        input x: f32[9, {k}]; input g: f32[9, {n}]
        w = take(t, reshape((c >> constant(u8, [2], [4, 0])) & 15, [{n}, {k}]))
        output y = linear(x, w)
        output dx = matmul(g, w)""")
    program = graph.compile(target=target)
    outputs = run(program, values)
    w = values["t"][(values["c"] >> [4, 0] & 15).reshape(n, k)]
    assert_array_equal(outputs["y"], values["x"] @ w.T)
    assert_array_equal(outputs["dx"], values["g"] @ w)
    assert program.info().kernels == 2
    assert n == 5 or "masked.gather" not in graph.dump("llvm", target="avx2")


def test_a_rotated_operand_is_stored_once_as_products_read_it():
    rng = np.random.default_rng(0)
    values = {"q": rng.integers(-3, 4, (3, 40, 8)), "v": rng.integers(-3, 4, (3, 8, 20))}
    values["w"] = rng.integers(-3, 4, (3, 8, 30))
    graph = parse("""
        input q: f32[3, 40, 8]; input v: f32[3, 8, 20]; input w: f32[3, 8, 30]
        sums = cumsum(q, 2)
        rotated = sums + concat([-slice(sums, 2, 4, 4), slice(sums, 2, 0, 4)], 2)
        output y = contract("hsd,hdn->sn", rotated, v)
        output z = contract("hsd,hdn->sn", rotated, w)""")
    sums = values["q"].cumsum(2)
    rotated = sums + np.concatenate([-sums[..., 4:], sums[..., :4]], 2)
    outputs = run(graph.compile(), values)
    assert_array_equal(outputs["y"], np.einsum("hsd,hdn->sn", rotated, values["v"]))
    assert_array_equal(outputs["z"], np.einsum("hsd,hdn->sn", rotated, values["w"]))
    assert graph.dump("plan", plan="right=1").count("a=in_place") == 2


def test_a_deep_product_fetches_what_its_epilogue_uses():
    graph = parse("""
        input x: f32[M, 256]; input w: f32[96, 256]; input gate: bf16[M, 96]
        output y = linear(x, w) * f32(gate)""")
    assert sorted(re.findall(r"upcoming bytes (\d)", graph.dump("tile"))) == ["2", "4"]
