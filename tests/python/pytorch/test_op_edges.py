"""Ops on values at the edges of their types and domains, against eager."""

import math

import pytest
import torch
import torch.nn.functional as F
from support import compiled

INF, NAN = math.inf, math.nan
EXACTLY = {"rtol": 0, "atol": 0, "equal_nan": True}


def fused(function, *inputs, **options):
    fast, record = compiled(function, **options)
    results = fast(*inputs)
    assert record.programs
    assert not record.fallbacks, record
    return results


def assert_exact(function, *inputs):
    torch.testing.assert_close(fused(function, *inputs), function(*inputs), **EXACTLY)


def assert_same_outcome(fast, function, *inputs):
    try:
        expected = function(*inputs)
    except RuntimeError:
        with pytest.raises(RuntimeError):
            fast(*inputs)
    else:
        torch.testing.assert_close(fast(*inputs), expected, **EXACTLY)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_functions_keep_their_exact_points(dtype):
    whole = torch.arange(-120, 120, dtype=dtype)
    twos, tens = 2**whole, torch.tensor([10.0**n for n in range(11)], dtype=dtype)
    least = torch.tensor([0, 1, -1], dtype=dtype) * torch.finfo(dtype).tiny * torch.finfo(dtype).eps

    def function(whole, twos, tens, least):
        sums = torch.logaddexp2(whole, whole)
        return twos.log2(), whole.exp2(), tens.log10(), least.expm1(), least.log1p(), sums

    expected = whole, twos, torch.arange(11, dtype=dtype), least, least, whole + 1
    torch.testing.assert_close(fused(function, whole, twos, tens, least), expected, **EXACTLY)


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.int64])
def test_integers_at_the_ends_of_their_type(dtype):
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    divisors = (3, high, -3, low) if low else (3, high)

    def function(x):
        quotients = [x.div(d, rounding_mode=way) for d in divisors for way in ("trunc", "floor")]
        rests = [f(x, d) for d in divisors for f in (torch.fmod, torch.remainder)]
        sums = x.sum(), x.prod(), x.cumsum(0), x.sum(dtype=torch.int8)
        return *quotients, *rests, *sums, x.abs(), -x, x**3, x.add(x, alpha=high), x + 300, x < -1

    assert_exact(function, torch.tensor([low, low + 1, 1, 7, high - 1, high], dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_remainders_of_floats_are_exact(dtype):
    x = torch.tensor([1e8, -1e8, 5.5, -6, 0, INF, NAN], dtype=dtype)
    y = torch.tensor([7, -3, INF, 0], dtype=dtype)[:, None]
    assert_exact(lambda x, y: (x % y, x.fmod(y), x % 0.3, x.fmod(0.3)), x, y)


def test_a_float_becomes_an_integer_as_in_eager():
    def function(x):
        dtypes = (torch.int64, torch.int32, torch.int8, torch.uint8)
        copies = [torch.empty_like(x, dtype=dtype).copy_(x) for dtype in dtypes]
        return *map(x.to, dtypes), *copies, x[:3].cumsum(0, dtype=torch.uint8)

    assert_exact(function, torch.tensor([-1.5, 300, 200.7, 3e9, -1e30, 1e30, INF, -INF, NAN]))


def test_a_scaled_term_does_not_overflow_alone():
    def function(x, y):
        return x.add(y, alpha=-2), x.sub(y, alpha=2), x.addcmul(y, y / y * -2), x.lerp(y * 0, 1.5)

    x = torch.full((3,), 2.0**127)
    expected = [y.float() for y in function(x.double(), x.double())]
    torch.testing.assert_close(list(fused(function, x, x.clone())), expected, **EXACTLY)


def test_a_step_and_a_number_of_channels_may_be_symbolic():
    def function(x, w, step):
        return x.slice_scatter(x[:, :4] * 2, 1, step=step) + 1, F.group_norm(x, 2, w, w)

    inputs = torch.randn(3, 8, 5), torch.randn(8), 2
    torch.testing.assert_close(fused(function, *inputs, dynamic=True), function(*inputs))


def test_a_large_odd_power_keeps_its_sign():
    assert compiled(lambda x: x ** (2**24 + 1))[0](-torch.ones(3)).tolist() == [-1] * 3


def test_a_running_sum_keeps_what_cancels():
    assert_exact(lambda x: x.cumsum(0), torch.tensor([1e8, 1, -1e8]))


WITH_A_NUMBER = {
    "clamp above": lambda x, n: x.clamp(min=n),
    "clamp below": lambda x, n: x.clamp_max(n),
    "compare": lambda x, n: (x < n, x == n),
    "where": lambda x, n: torch.where(x > 1, x, n),
    "fill": lambda x, n: x.clone().fill_(n),
    "masked_fill": lambda x, n: x.masked_fill(x > 1, n),
    "masked_fill by a tensor": lambda x, n: x.masked_fill(x > 1, (x[0] * 0).long() + n),
    "alpha": lambda x, n: x.add(x, alpha=n),
    "remainder": lambda x, n: x % n,
    "pad": lambda x, n: F.pad(x, (1, 0), value=n),
    "threshold": lambda x, n: F.threshold(x, n, 0),
    "addcmul": lambda x, n: x.addcmul(x, x, value=n),
}


@pytest.mark.parametrize("case", WITH_A_NUMBER)
def test_a_number_that_the_type_cannot_hold(case):
    fast, _ = compiled(WITH_A_NUMBER[case], dynamic=False)
    for dtype, number in [(torch.uint8, -1), (torch.uint8, 256), (torch.float16, 70_000)]:
        assert_same_outcome(fast, WITH_A_NUMBER[case], torch.tensor([1, 100], dtype=dtype), number)


@pytest.mark.parametrize("case", ["clamp above", "compare", "masked_fill", "threshold"])
def test_a_symbolic_number_may_outgrow_the_type(case):
    fast, _ = compiled(WITH_A_NUMBER[case], dynamic=True)
    for number in (5, -1, 300):
        x = torch.tensor([1, 100], dtype=torch.uint8)
        assert_same_outcome(fast, WITH_A_NUMBER[case], x, number)


# Each gives the statistics of the rows of x, which is [4, 768].
NORMS = {
    "layer": lambda x, w: F.layer_norm(x, [768], w, w),
    "group": lambda x, w: F.group_norm(x.view(4, 8, 96), 1, w[:8], w[:8]),
    "batch": lambda x, w: F.batch_norm(x[None], None, None, w[:4], w[:4], training=True),
    "instance": lambda x, w: F.instance_norm(x[None], weight=w[:4]),
    "vector": lambda x, w: torch.stack([x.norm(dim=1), x.norm(3, dim=1)], 1) * w[0],
}


@pytest.mark.parametrize("case", NORMS)
def test_norms_keep_a_constant_row_and_their_range(case):
    x = torch.randn(4, 768) * torch.tensor([[0], [1e25], [1], [1e-25]])
    x[0] = 1000000.1
    inputs = [x.requires_grad_(), (torch.rand(768) + 0.5).requires_grad_()]
    wide = [tensor.detach().double().requires_grad_() for tensor in inputs]
    actual, expected = fused(NORMS[case], *inputs), NORMS[case](*wide)
    seed = torch.randn_like(actual)
    gradient, right = (
        torch.autograd.grad(y, v[0], seed)[0] for y, v in ((actual, inputs), (expected, wide))
    )
    # The gradient of a 3-norm is autograd's own formula, which squares in f32.
    for a, b in [(actual, expected), (gradient, right)][: 1 if case == "vector" else 2]:
        a, b = a.reshape(4, -1), b.reshape(4, -1)
        noise = torch.tensor([1e-6, 0, 0, 0])  # eager's own on the constant row, even in f64
        assert ((a - b).abs().amax(1) <= 1e-5 * b.abs().amax(1) + noise).all()


def test_deviations_keep_a_constant_row_and_their_range():
    def function(x):
        return x.std(1), *torch.std_mean(x, 1), x[0].var(), x[3].var()

    x = torch.randn(4, 768) * torch.tensor([[0], [1e25], [1e-25], [1]]) + torch.tensor(
        [[1000000.1], [0], [0], [1e6]]
    )
    expected = [y.float() for y in function(x.double())]
    torch.testing.assert_close(list(fused(function, x)), expected, rtol=1e-6, atol=0)


def test_batch_norm_updates_its_running_statistics():
    x, eager, ours = torch.randn(6, 3, 5) + 2, torch.nn.BatchNorm1d(3), torch.nn.BatchNorm1d(3)
    torch.testing.assert_close(fused(ours, x), eager(x))
    torch.testing.assert_close(ours.state_dict(), eager.state_dict())


def test_narrow_rows_keep_wide_statistics_beside_wide_weights():
    x = (torch.randn(4, 64) + 100).bfloat16()
    w = torch.ones(64, requires_grad=True)

    def function(x, w):
        return F.layer_norm(x, [64], w, w)

    actual, expected = (
        torch.autograd.grad(y.sum(), w) for y in (fused(function, x, w), function(x.float(), w))
    )
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("alpha", "beta"), [(0, 2), (2, 0), (0, 0)])
def test_a_factor_of_0_hides_a_nan_where_it_does_in_eager(alpha, beta, dtype):
    def function(b, x, w):
        factors = {"alpha": alpha, "beta": beta}
        return [
            torch.addmm(b, x, w, **factors),
            torch.baddbmm(b, x[None], w[None], **factors),
            torch.addbmm(b, x[None], w[None], **factors),
            torch.addmv(b[0], x, w[0], **factors),
            torch.addr(b, x[0], w[0], **factors),
        ]

    b, x, w = (torch.full((16, 16), n, dtype=dtype) for n in (beta or NAN, alpha or NAN, 1))
    assert_same_outcome(compiled(function)[0], function, b, x, w)


def test_a_symbolic_factor_may_become_0():
    def function(b, x, alpha, beta):
        return torch.addmm(b, x, x, alpha=alpha, beta=beta)

    fast, _ = compiled(function, dynamic=True)
    for alpha, beta in [(2, 3), (0, 3), (2, 0)]:
        b, x = (torch.full((3, 3), float(n or NAN)) for n in (beta, alpha))
        assert_same_outcome(fast, function, b, x, alpha, beta)


# A function of probabilities [3, 3] and a vector, a value that it takes, and those that it refuses.
RANGES = {
    "target": (lambda x, v: F.binary_cross_entropy(x[0], v), 0.5, [2.0, -0.1, NAN]),
    "probability": (lambda x, v: F.binary_cross_entropy(v, x[0]), 0.5, [2.0, -0.1, NAN]),
    "one_hot": (lambda x, v: F.one_hot(v, 3) * x, 2, [3, -1]),
    "index_add": (lambda x, v: x.index_add(0, v, x), 2, [3, -1]),
    "take": (lambda x, v: x.take(v), -9, [9, -10]),
    "margin": (lambda x, v: F.multi_margin_loss(x, v), 2, [3, -1]),
    "image classes": (lambda x, v: F.nll_loss(x[None, :, None], v[None, None]), 2, [3, -1]),
}


@pytest.mark.parametrize("case", RANGES)
def test_a_value_out_of_range_raises(case):
    function, good, bad = RANGES[case]
    fast, record = compiled(function)
    x, v = torch.rand(3, 3, requires_grad=True), torch.full((3,), good)
    torch.testing.assert_close(fast(x, v), function(x, v))
    assert not record.fallbacks
    for v[1] in bad:
        for run in (function, fast):
            with pytest.raises((RuntimeError, IndexError)):
                run(x, v)


@pytest.mark.parametrize(
    "function",
    [lambda x: x.index_add(0, torch.arange(3), x[0]), lambda x: torch.mv(x > 0, x[0] > 0)],
)
def test_operands_that_only_a_decomposition_would_take_are_refused(function):
    for run in (function, compiled(function)[0]):
        with pytest.raises(RuntimeError):
            run(torch.ones(3, 3))


def test_a_nan_reaches_the_gradient_of_a_smooth_l1_loss():
    x, target = torch.tensor([NAN, 0.25, -3, INF], requires_grad=True), torch.zeros(4)
    fused(lambda x, target: F.smooth_l1_loss(x, target), x, target).backward()
    torch.testing.assert_close(x.grad, torch.tensor([NAN, 0.25, -1, 1]) / 4, **EXACTLY)


def test_evenly_spaced_integers_are_truncated_as_in_eager():
    def function(x):
        return x + torch.linspace(4.3, 0, 50, dtype=torch.uint8)

    assert_same_outcome(compiled(function)[0], function, torch.zeros(50))
