"""Scans, sorting and shifts against NumPy."""

import numpy as np
import pytest
from gradient_check import check_gradients, parse, run
from numpy.testing import assert_allclose, assert_array_equal

from gradfuse import InvalidError

DTYPES = {"f64": "f8", "f32": "f4", "f16": "f2", "s64": "i8", "u64": "u8", "s32": "i4"}
DTYPES |= {"u8": "u1", "s8": "i1", "bool": "?"}
SCANS = {
    "cumsum": np.add,
    "cumprod": np.multiply,
    "cummax": np.maximum,
    "cummin": np.minimum,
    "logcumsumexp": np.logaddexp,
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def recurrence(a, b, h=0):
    totals = np.empty_like(b)
    for t in range(len(b)):
        totals[t] = h = a[t] * h + b[t]
    return totals


@pytest.mark.parametrize("axis", [0, 1])
def test_scans_of_any_size_on_any_threads(axis, rng):
    outputs = "\n".join(f"output {name} = {name}(x, {axis})" for name in SCANS)
    program = parse(f"input x: f32[M, N]\n{outputs}").compile()
    for shape in [(3, 5), (1, 70001), (70001, 2), (37, 1100), (0, 4), (4, 0), (1, 1)]:
        x = np.exp(rng.normal(size=shape) / 100).astype(np.float32)
        for threads in (1, 5):
            results = run(program, {"x": x}, threads=threads)
            for name, function in SCANS.items():
                expected = function.accumulate(x.astype(np.float64), axis)
                assert_allclose(results[name], expected, rtol=1e-7, err_msg=f"{name} {shape}")


@pytest.mark.parametrize("engine", ["jit", "reference"])
def test_scans_of_infinities_and_nan(engine):
    x = np.array([[-np.inf, -np.inf, 1, 1e30, -1e30, np.inf, np.inf, 0, np.nan, 2]], np.float32)
    outputs = "\n".join(f"output {name} = {name}(x)" for name in SCANS)
    results = run(parse(f"input x: f32[1, 10]\n{outputs}").compile(engine=engine), {"x": x})
    for name, function in SCANS.items():
        with np.errstate(all="ignore"):
            assert_allclose(results[name], function.accumulate(x, 1), rtol=1e-6, err_msg=name)


def test_a_sum_of_a_mask_has_64_bits(rng):
    mask = rng.random((2, 3000)) < 0.9
    y = run(parse("input m: bool[B, S]; output y = cumsum(m)").compile(), {"m": mask})["y"]
    assert y.dtype == np.int64
    assert_array_equal(y, mask.cumsum(-1))


def test_factors_that_would_overflow_together_leave_zeros_alone():
    text = "input a: f32[N]; input b: f32[N]\noutput h = linear_scan(a, b); output p = cumprod(a)"
    a, b = np.full(100_000, 1e30, np.float32), np.zeros(100_000, np.float32)
    a[0], b[-1] = 0, 3
    results = run(parse(text).compile(), {"a": a, "b": b}, threads=4)
    assert_array_equal(results["h"], b)
    assert not results["p"].any()


@pytest.mark.parametrize("axis", [0, 1])
def test_a_recurrence_starts_from_its_initial_state(axis, rng):
    text = f"""
        input a: f32[M, N]; input b: f32[M, N]; input start: f32[{"NM"[axis]}]
        output h = linear_scan(a, b, {axis}, initial=start)
        output decayed = linear_scan(0.5, b, {axis})
    """
    a, b = rng.random((2, 45, 131), np.float32)
    start = rng.random(b.shape[1 - axis], np.float32)
    results = run(parse(text).compile(), {"a": a, "b": b, "start": start})
    a, b, h, decayed = (np.moveaxis(x, axis, 0) for x in (a, b, *results.values()))
    assert_allclose(h, recurrence(a, b, start), rtol=1e-5)
    assert_allclose(decayed, recurrence(np.full_like(a, 0.5), b), rtol=1e-5)


def test_the_checker_allows_for_rounding_before_a_scan_or_a_sort(rng):
    text = """
        input x: f32[3, 3000]
        y = exp(x) - 1
        output sums = scan(add, [y], 1); output states = linear_scan(sigmoid(x), y)
        output order = argsort(cumsum(y)); output best = top_k(y, 9)[0]
    """
    parse(text).compile().bind([rng.normal(size=(3, 3000)).astype(np.float32)]).check()


def test_a_scan_takes_in_the_work_around_it():
    plan = parse("input x: f32[4, 99]; output y = tanh(cumsum(exp(x))) + x").dump("plan")
    assert plan.count("kernel") == 1


@pytest.mark.parametrize(
    "expression",
    [
        *(f"{name}(x, 0)" for name in SCANS),
        "linear_scan(x, sin(x), initial=sum(x, 1))",
        "sort(x, 0, descending=true)",
        "top_k(x, 2)[0]",
    ],
)
def test_gradients(expression):
    check_gradients(parse(f"input x: f64[M, 4]; output y = {expression}"), dims={"M": 5})


def test_gradients_at_zeros_and_ties():
    x = np.array([2.0, 0, 3, 3, 0, 1])
    check_gradients(parse("input x: f64[6]; output y = cumprod(x)"), {"x": x})
    joint = parse("input x: f64[6]; output y = cummax(x)").differentiate().compile()
    assert_array_equal(run(joint, {"x": x, "d_y": np.ones(6)})["d_x"], [2, 0, 1, 3, 0, 0])


def awkward_values(rng, dtype, shape):
    """Many ties, both ends of the range, and for floats both zeros and NaNs of both signs."""
    kind = np.dtype(DTYPES[dtype])
    x = rng.integers(0, 256, (*shape, kind.itemsize), np.uint8).view(kind).reshape(shape)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if kind.kind == "f":
        special = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1], kind)
    else:
        special = np.array([0, 1, np.iinfo(kind).min, np.iinfo(kind).max], kind)
    return np.where(rng.random(shape) < 0.02 + 3 / max(shape[-1], 1), rng.choice(special, shape), x)


def stable_order(x, descending):
    if not descending:
        return np.argsort(x, kind="stable")
    return x.shape[-1] - 1 - np.argsort(x[:, ::-1], kind="stable")[:, ::-1]


@pytest.mark.parametrize("dtype", DTYPES)
def test_sorting_is_stable_with_nan_highest(dtype, rng):
    text = f"symbol K; input x: {dtype}[M, N]\noutput up = argsort(x); output down = top_k(x, K)[1]"
    programs = [parse(text).compile(engine=engine) for engine in ("jit", "reference")]
    for length, k in [
        (0, 0),
        (1, 1),
        (9, 0),
        (96, 5),
        (97, 6),
        (700, 699),
        (5003, 40),
        (5003, 300),
    ]:
        x = awkward_values(rng, dtype, (3, length))
        for program in programs:
            results = run(program, {"x": x}, dims={"K": k})
            assert_array_equal(results["up"], stable_order(x, False))
            assert_array_equal(results["down"], stable_order(x, True)[:, :k])


def test_sorted_values_along_any_axis(rng):
    text = """
        input x: f32[70000, 2]
        values, indices = top_k(x, 3, axis=0, largest=false)
        output all = sort(x, 0); output values; output indices
    """
    x = rng.normal(size=(70000, 2)).astype(np.float32)
    results = run(parse(text).compile(), {"x": x}, threads=3)
    assert_array_equal(results["all"], np.sort(x, 0))
    assert_array_equal(results["values"], np.sort(x, 0)[:3])
    assert_array_equal(results["indices"], np.argsort(x, 0)[:3])


def test_too_large_a_k_is_refused():
    with pytest.raises(InvalidError, match=r"f32\[4\] does not have 5 elements"):
        parse("input x: f32[4]; output y = top_k(x, 5)[0]")
    program = parse("input x: f32[N]; output y = top_k(x, 5)[0]").compile()
    with pytest.raises(InvalidError, match="N"):
        program(np.zeros(4, np.float32))


@pytest.mark.parametrize("dtype", ["s64", "u64", "s32", "s8", "u8"])
@pytest.mark.parametrize("engine", ["jit", "reference"])
def test_shifts_by_any_count(dtype, engine, rng):
    text = f"input x: {dtype}[N]; input n: {dtype}[N]\noutput l = x << n; output r = x >> n"
    counts = np.arange(-3, 70).astype(DTYPES[dtype])
    x = awkward_values(rng, dtype, counts.shape)
    results = run(parse(text).compile(engine=engine), {"x": x, "n": counts})
    assert_array_equal(results["l"], x << counts)
    assert_array_equal(results["r"], x >> counts)


def test_shifts_bind_as_in_python():
    y = run(parse("output y = iota(1 << 2) << 1 + 1 & 12").compile(engine="reference"), {})["y"]
    assert_array_equal(y, np.arange(4) << 1 + 1 & 12)
