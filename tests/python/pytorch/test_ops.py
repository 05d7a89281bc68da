"""Each translation against eager PyTorch: values, types, strides and gradients."""

import math

import pytest
import torch
import torch.nn.functional as F
from support import compiled, results
from transformers.models.t5.modeling_t5 import T5Attention

from gradfuse.pytorch import linear_scan

EDGES = [0.0, -0.0, 1e-9, -1e-9, 0.5, -2.5, 3.5, 90.0, -90.0, math.inf, -math.inf, math.nan]


def assign(x, index, value):
    y = x.clone()
    y[index] = value
    return y


# x and y are f32[5, 7], and i is s64[5, 7] with values in [0, 5).
CASES = {
    "arithmetic": lambda x, y, i: [
        torch.add(x, y, alpha=3), torch.sub(x, y[0], alpha=0.5), 2 - x, x / (y * y + 1), 3 / x,
        -x.abs(), x.minimum(y), x.maximum(y), x.clamp(-0.5, 0), x.clamp(max=y), x.sign(),
    ],
    "powers": lambda x, y, i: [
        *(x.abs() ** p for p in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.7)), 2**x, x.abs() ** y, i**2,
    ],
    "functions": lambda x, y, i: [
        x.exp(), x.exp2(), x.expm1(), x.sin(), x.cos(), x.tanh(), x.erf(), x.sigmoid(), i.sqrt(),
        *(f(y.abs()) for f in (torch.log, torch.log2, torch.log10, torch.log1p, torch.rsqrt)),
    ],
    "activations": lambda x, y, i: [
        F.relu(x), F.silu(x), F.gelu(x), F.gelu(x, approximate="tanh"), F.elu(x), F.softplus(x),
        F.leaky_relu(x), F.hardtanh(x), F.mish(x), F.logsigmoid(x), F.glu(x[:, :6]),
    ],
    "promotion": lambda x, y, i: [
        i * 0.5, i / 2, i + x, x.double() + y, i.int() + i, i > 1.5, i.to(torch.uint8) * 100,
        (i > 2) + (x > 0), (i > 2) * (x > 0), (x * 9).long(), (x * 300).long().to(torch.int8),
        x.bool(), x.detach().bfloat16() * 0.1, x.detach().half() + 1, x == y.maximum(x),
    ],
    "integers": lambda x, y, i: [
        *(f(i - 2, d) for f in (torch.floor_divide, torch.remainder, torch.fmod) for d in (2, -3)),
        (i - 2).div(2, rounding_mode="trunc"), i & 3, i | 8, i ^ i[0], ~i, ~(i > 1), i.floor(),
        i << i * 20 - 1, -i >> i * 20 - 1, 1 << i, i.to(torch.uint8) << 7, i.int() >> 1,
        torch.logical_and(i, x), torch.logical_not(i), torch.logical_xor(i > 1, x > 0),
    ],
    "choices": lambda x, y, i: [
        torch.where(i > 2, x, y[0]), torch.where(x > 0, 1, 2.5), x.masked_fill(i[0] == 0, -7),
        x.tril(), x.triu(2), x.tril(-1),
    ],
    "creation": lambda x, y, i: [
        x + torch.arange(7), torch.arange(2, 11, 3), torch.arange(0, 1, 0.125),
        torch.ones_like(x.t()),
        x.new_full((2, 3), 1.5), torch.zeros(3, dtype=torch.bool), x * torch.tensor(2.5),
        torch.full((2,), -(2**63)), i.maximum(torch.tensor(-(2**63))),
        x[:, :2] * torch.tensor([1.0, 2.0]), torch.eye(3),
    ],
    "views": lambda x, y, i: [
        x.t() * 2, x.t().reshape(-1), x[1:-1, ::2] * 2, x[-2:, -9:99] * 2, x[:, -1] * 2, x[3:3] * 2,
        x[None, :, None].expand(2, -1, 3, -1) * y[0], x.flip(0, 1), x.repeat(2, 1, 3),
        x.roll((2, -3), (0, 1)), x.roll(4), (x * 2).t().contiguous(), x.t().sin(),
        *(part * 2 for part in (*x.split(3, 1), *x.split([1, 4]), *y[:2].unbind())),
    ],
    "joins": lambda x, y, i: [
        torch.cat([x, i, y[:, :0], torch.empty(0)], 1), torch.stack([x, y], -1),
        F.pad(x, (1, 2, 0, 1), value=3), F.pad(x, (-1, 2, 1, -2)), assign(x, (slice(1, 3),), y[:2]),
        assign(x, (slice(None), slice(1, None, 3)), y[:, :1]), assign(x, -1, 4),
    ],
    "reductions": lambda x, y, i: [
        x.sum(), x.sum(0), x.mean((0, 1), keepdim=True), x.mean(-1), x.amax(1), x.amin(0), i.max(),
        (i > 0).sum(1), (i > 0).all(1), (i > 3).any(), i.prod(0), x.var(1), x.std(0, correction=0),
        x.logsumexp(1), x.norm(dim=1), x[:0].sum(0),
    ],
    "scans": lambda x, y, i: [
        x.cumsum(1), i.cumsum(0), (i > 1).cumsum(-1), x.cumprod(1), *x.cummax(1), *i.cummin(0),
        y.logcumsumexp(0), *x.detach().log().cummax(0),
    ],
    "sorting": lambda x, y, i: [
        *x.sort(), *i.sort(dim=0, descending=True, stable=True), *x.topk(3),
        *y.topk(2, 0, largest=False), *x.detach().log().sort(descending=True, stable=True),
        x.detach().histc(4, -1, 1), i.float().histc(5, 0, 4),
    ],
    "writes": lambda x, y, i: [
        x.scatter(1, i.argsort(stable=True)[:3, :4], y[:3, :4]),
        x.index_copy(0, i[:, 0].argsort(), y),
        assign(x, i[:, 1].argsort()[:2], y[:1]),
    ],
    "extremes": lambda x, y, i: [
        *x.max(1), *y.min(0, keepdim=True), x.max(), x.argmax(), i.argmax(1), i.argmin(0),
        x.detach().log().argmax(-1), assign(x, i > 2, 5), assign(x, i[:, 0] > 2, 5),
    ],
    "products": lambda x, y, i: [
        x @ y.t(), x.t() @ y, torch.addmm(y[0, :5], x, y.t(), beta=0.5, alpha=2), x @ y[0],
        torch.baddbmm(y[:, None, :1], x[:, :, None], y[:, None]), torch.einsum("ij,kj->ki", x, y),
    ],
    "norms": lambda x, y, i: [
        F.layer_norm(x, [7], y[0], y[1]), F.rms_norm(x, [7], y[0]), F.group_norm(x[None], 1),
        x.softmax(0), x.t().softmax(1), x.log_softmax(1), F.normalize(x),
    ],
    "indexing": lambda x, y, i: [
        F.embedding(i, x), F.embedding(i, x, padding_idx=2), x[i - 5], x[:, i[0]], x[i, i[0]],
        x[None].expand(5, 5, 7)[i[0], :, i[1]], x.gather(1, i[:3]), x.index_select(1, i[0]),
        x.scatter_add(0, i, y), x.scatter(1, i[:, :2], 3.0), x.index_put((i[0],), y[0], True),
    ],
    "losses": lambda x, y, i: [
        *(F.cross_entropy(x, i[:, 0], reduction=kind) for kind in ("mean", "sum", "none")),
        F.cross_entropy(x, i[:, 0], y[0].detach().abs(), ignore_index=3),
        F.cross_entropy(x, i[:, 1], label_smoothing=0.1), F.nll_loss(x[0], i[0, 0]),
        F.mse_loss(x, y), F.binary_cross_entropy_with_logits(x, y.detach().sigmoid()),
    ],
}  # fmt: skip


def gradients(*arguments):
    return torch.autograd.grad(*arguments, retain_graph=True, materialize_grads=True)


def assert_matches(function, inputs, **options):
    fast, record = compiled(function, **options)
    actual, expected = fast(*inputs), function(*inputs)
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    for index, (a, b) in enumerate(zip(actual, expected, strict=True)):
        torch.testing.assert_close(a, b, equal_nan=True, msg=lambda m, i=index: f"result {i}: {m}")
        assert a.is_contiguous() == b.is_contiguous(), index
        if b.requires_grad:
            seed = torch.randn_like(b)
            # Zeros for the other results let one backward program serve for all.
            others = [y for y in actual if y.requires_grad and y is not a]
            torch.testing.assert_close(
                gradients([a, *others], leaves, [seed, *map(torch.zeros_like, others)]),
                gradients(b, leaves, seed),
                rtol=1e-4,
                atol=1e-5,
                msg=lambda m, i=index: f"gradient {i}: {m}",
            )
    assert not record.fallbacks, record


def operands():
    x, y = (torch.randn(5, 7, requires_grad=True) for _ in range(2))
    return x, y, torch.randint(5, (5, 7))


@pytest.mark.parametrize("case", CASES)
def test_op(case):
    assert_matches(CASES[case], operands())


@pytest.mark.parametrize("case", ["views", "joins", "reductions", "indexing"])
def test_op_with_symbolic_sizes(case):
    assert_matches(CASES[case], operands(), dynamic=True)


def test_one_program_scans_and_sorts_any_length():
    def function(x):
        return (x > 0).cumsum(-1), x.cumsum(-1), *x.topk(3), x.argsort(stable=True)

    fast, record = compiled(function, dynamic=True)
    for length in (5, 131_072):
        x = torch.randn(2, length)
        torch.testing.assert_close(fast(x), function(x))
    assert len(record.graphs) == 1
    assert not record.fallbacks


def test_linear_scan():
    def by_steps(a, b, h):
        return torch.stack([h := a[:, t] * h + b[:, t] for t in range(b.shape[1])], 1)

    def by_scan(a, b, h):
        return linear_scan(a, b, 1, initial=h)

    inputs = torch.rand(2, 6, 1), torch.randn(2, 6, 3), torch.randn(3)
    fast, record = compiled(by_scan, dynamic=True)
    for function in (by_scan, fast):
        torch.testing.assert_close(results(function, *inputs), results(by_steps, *inputs))
    assert not record.fallbacks


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_grouped_mm(dtype):
    def function(x, w, offsets):
        return [
            F.grouped_mm(x, w.mT, offs=offsets),
            F.grouped_mm(x.T, x * 2, offs=offsets),
            F.grouped_mm(w, x.T, offs=offsets),
        ]

    def linear(run, x, w):
        leaves = [x.clone().requires_grad_(), w.clone().requires_grad_()]
        outputs = run(*leaves, torch.tensor([8, 8, 24], dtype=torch.int32))
        return outputs, gradients(outputs, leaves, [y.detach().sign() for y in outputs])

    x, w = (torch.randint(-1, 2, shape).to(dtype) for shape in [(24, 16), (3, 8, 16)])
    if dtype == torch.float32 and torch.__version__ < "2.16":
        pytest.skip("PyTorch traces only bf16")
    fast, record = compiled(function)
    torch.testing.assert_close(linear(fast, x, w), linear(function, x, w))
    assert not record.fallbacks
    for bad in ([8, 4, 24], [8, 8, 25], [-1, 8, 24]):
        with pytest.raises(IndexError, match="_grouped_mm"):
            fast(x.requires_grad_(), w.requires_grad_(), torch.tensor(bad, dtype=torch.int32))


def test_a_slice_may_start_past_a_symbolic_end():
    def function(x):
        return [x[9:] * 2, x[x.shape[1] :] * 2, assign(x, slice(9, None), 1), x[-9:] * 2]

    assert_matches(function, operands()[:1], dynamic=True)


def test_an_int_argument_may_be_negative():
    def function(x, k):
        return x + k, x * (k // 2) + k % 3, x.tril(k), torch.arange(k, k + 4)

    fast, record = compiled(function, dynamic=True)
    x = torch.randn(5, 7)
    for k in (3, -3, 0, -8):
        torch.testing.assert_close(fast(x, k), function(x, k))
    assert len(record.graphs) == 1
    assert not record.fallbacks


def test_a_symbolic_divisor_of_0_raises():
    fast, _ = compiled(lambda x, k: x // k, dynamic=True)
    assert fast(torch.arange(4), -2).tolist() == [0, -1, -1, -2]
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        fast(torch.arange(4), 0)


def test_special_values():
    def function(x):
        names = "floor ceil round trunc sign relu sigmoid tanh expm1 log1p isnan isinf".split()
        return [*(getattr(x, name)() for name in names), x.clamp(-1, 1), x.nan_to_num()]

    x = torch.tensor(EDGES)
    fast, record = compiled(function)
    torch.testing.assert_close(fast(x), function(x), equal_nan=True, atol=1e-30, rtol=1e-6)
    assert not record.fallbacks


@pytest.mark.parametrize("variant", ["causal", "closed row", "grouped", "learned bias"])
def test_attention(variant):
    closed = torch.rand(5, 9) > 0.3
    closed[2] = False

    def function(query, key, value, bias):
        options = {
            "causal": {"is_causal": True, "scale": 0.3},
            "closed row": {"attn_mask": closed},
            "grouped": {"enable_gqa": True},
            "learned bias": {"attn_mask": bias.masked_fill(~closed, -math.inf)},
        }
        return [
            F.scaled_dot_product_attention(query.transpose(1, 2), key, value, **options[variant])
        ]

    heads = 2 if variant == "grouped" else 4
    shapes = [(2, 5, 4, 3), (2, heads, 9, 3), (2, heads, 9, 3), (4, 5, 9)]
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    assert_matches(function, inputs)


def test_a_row_of_large_fills_keeps_its_gradient():
    query, key = torch.zeros(1, 1, 1, 1), torch.zeros(1, 1, 4, 1)
    value = torch.arange(4.0).reshape(1, 1, 4, 1).requires_grad_()
    fast, _ = compiled(lambda *inputs: F.scaled_dot_product_attention(*inputs))
    fast(query, key, value, torch.full((1, 4), -1e9)).backward()
    assert value.grad.flatten().tolist() == [0.25] * 4


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: F.embedding(i, x),
        lambda x, i: x[i],
        lambda x, i: x.gather(0, i[:, None]),
        lambda x, i: F.cross_entropy(x, i),
    ],
)
def test_an_index_out_of_range_raises(function):
    fast, _ = compiled(function)
    x = torch.randn(3, 3)
    fast(x, torch.tensor([0, 2, 1]))
    for bad in (3, -4):
        with pytest.raises(IndexError, match=r"test_ops.py:\d+: index out of range in aten"):
            fast(x, torch.tensor([0, bad, 1]))


@pytest.mark.parametrize(
    ("buckets", "limit"), [(32, 128), (32, 256), (64, 512), (320, 800), (16, 64)]
)
def test_buckets_on_a_boundary_round_as_in_eager(buckets, limit):
    def function(distance):
        bucket = T5Attention._relative_position_bucket
        return [bucket(distance, both_ways, buckets, limit) for both_ways in (False, True)]

    assert_matches(function, [torch.arange(-1000, 1000)])
