"""Programs with higher-order ops, and with sizes that take some working out."""

import math

import pytest
import torch
import torch.nn.functional as F
from support import compiled, results, saved_shapes
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.distributed import _functional_collectives as collectives
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint


@torch.compiler.nested_compile_region
def region(x, w):
    return (x @ w).relu().softmax(-1) + x


@torch.compiler.nested_compile_region
def outer_region(x, w):
    return region(region(x, w), w).sin()


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        context.scale = x.cos()
        return x.round()

    @staticmethod
    def backward(context, gradient):
        return gradient * (context.saved_tensors[0].abs() < 1) * context.scale


@torch.library.custom_op("tests::accumulate", mutates_args=["total"])
def accumulate(total: torch.Tensor, x: torch.Tensor) -> None:
    total.add_(x)


def mutating(x, w):
    total = x.detach() * 2
    before = total.sin()
    accumulate(total[1:], w.detach()[1:])
    return (x @ w) * total + before


@torch.library.custom_op("tests::note", mutates_args=())
def note(x: torch.Tensor) -> None:
    pass


note.register_fake(lambda x: None)
note.register_effect(torch._library.effects.EffectType.ORDERED)


def with_effect(x, w):
    note(x.detach())
    return checkpoint(lambda x: ((x @ w) * 2).relu().amax(1), x, use_reentrant=False)


def branching(x, w):
    return torch.cond(x.sum() > 0, lambda y: (y @ w).sin(), lambda y: y.cos() * w, (x * 2,)).exp()


def looping(x, w):
    start = torch.tensor(0), x * 2
    return torch.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, (y @ w).tanh()), start)[1] * 2


HIGHER_ORDER = {
    "regions": lambda x, w: region(region(x, w), w),
    "nested regions": lambda x, w: outer_region(outer_region(x, w), w),
    "checkpointed regions": lambda x, w: checkpoint(
        lambda x: region(region(x, w), w), x, use_reentrant=False
    ),
    "a reentrant checkpoint": lambda x, w: checkpoint(torch.mm, x, w, use_reentrant=True).sin(),
    "autograd.Function": lambda x, w: Rounded.apply(x * 2) @ w,
    "cond": branching,
    "while_loop": looping,
    "map": lambda x, w: map_rows(lambda row, w: (row @ w).sin(), x * 2, w) + 1,
    "scan": lambda x, w: scan(lambda c, row: ((c + row).sin(), c * row), w[0] * 2, x * 2),
    "a mutating op": mutating,
    "an effect": with_effect,
}


@pytest.mark.parametrize("case", HIGHER_ORDER)
@torch._dynamo.config.patch(capture_scalar_outputs=True)  # to trace a loop's backward pass
def test_training_through_a_higher_order_op(case):
    function, inputs = HIGHER_ORDER[case], (torch.randn(4, 4), torch.randn(4, 4))
    fast, record = compiled(function)
    torch.testing.assert_close(results(fast, *inputs), results(function, *inputs))
    assert {graph.kind for graph in record.graphs if graph.programs} == {"forward", "backward"}
    assert "could not" not in str(record)
    assert "region" not in case or not record.fallbacks


@pytest.fixture
def process_group():
    torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    yield
    torch.distributed.destroy_process_group()


def gathering(x, w):
    return collectives.all_reduce(x.detach() * 2, "sum", torch.distributed.group.WORLD) * (x @ w)


BESIDE_ATTENTION = {
    "a fallback": lambda x, w: (x @ w).atan(),
    "a collective": gathering,
    **{case: HIGHER_ORDER[case] for case in ("cond", "a mutating op", "an effect")},
}


@pytest.mark.parametrize("case", BESIDE_ATTENTION)
def test_attention_saves_no_scores_beside(case, process_group):
    def function(q, x, w):
        q = q * BESIDE_ATTENTION[case](x, w).mean()
        return F.scaled_dot_product_attention(q, q, q) + (q @ q.mT).softmax(-1) @ q

    inputs = torch.randn(1, 2, 37, 4), torch.randn(4, 4), torch.randn(4, 4)
    fast, record = compiled(function, dynamic=case == "a fallback")
    actual, expected = results(fast, *inputs), results(function, *inputs)
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)
    shapes = saved_shapes(lambda: fast(*(x.requires_grad_() for x in inputs)))
    assert max(map(math.prod, shapes)) < 37 * 37
    assert "could not" not in str(record)
    # An op that only PyTorch can run, such as a collective, is not run again in the backward pass.
    passes = record.graphs[:2] if case == "cond" else record.graphs  # the others are its branches
    forward, backward = ({item.op for item in graph.fallbacks} for graph in passes)
    assert case == "cond" or not forward & backward


@pytest.mark.parametrize("dynamic", [False, True])
def test_attention_inside_a_branch_is_fused(dynamic):
    def function(q):
        return torch.cond(q.mean() > 0, lambda q: (q @ q.mT).softmax(-1) @ q, torch.sin, (q,))

    fast, record = compiled(function, dynamic=dynamic)
    for q in (torch.rand(3, 37, 4), -torch.rand(3, 37, 4), torch.rand(3, 20, 4)):
        torch.testing.assert_close(results(fast, q), results(function, q))
    fused = {g.kind for g in record.graphs for each in g.programs if ": chain" in each.plan()}
    assert fused == {"forward", "backward"}
    assert {item.op for item in record.fallbacks} == {"cond"}


def test_a_backward_pass_may_write_to_an_input():
    class Counted(torch.autograd.Function):
        @staticmethod
        def forward(context, x, counter):
            context.save_for_backward(counter)
            return x * (counter + 1)

        @staticmethod
        def backward(context, gradient):
            scaled = gradient * (context.saved_tensors[0] + 1)
            context.saved_tensors[0].add_(1)
            return scaled, None

    def function(q, counter):
        return Counted.apply((q @ q.mT).softmax(-1) @ q, counter).square().sum()

    q, steps = torch.randn(2, 37, 4, requires_grad=True), []
    fast, _ = compiled(function)
    for run in (fast, function):
        counter = torch.ones(4)
        steps.append((torch.autograd.grad(run(q, counter), q), counter))
    torch.testing.assert_close(*steps, rtol=1e-4, atol=1e-4)
    assert max(map(math.prod, saved_shapes(lambda: fast(q, counter)))) < 37 * 37


SIZED = {
    "a fraction": lambda x: x[..., : int(x.shape[-1] * 0.75)] * 2,
    "from the end": lambda x: x[..., int(x.shape[-1] * -0.4) :].sin(),
    "ceil": lambda x: F.pad(x, (0, math.ceil(x.shape[-1] / 4) * 4 - x.shape[-1])).cos(),
    "round": lambda x: x.sum() * torch.arange(round(x.shape[-1] / 3)),
    "a root": lambda x: x[:, : int(math.sqrt(x.shape[-1]))].exp(),
    "a power": lambda x: x.sum() * torch.ones(2 ** (x.shape[-1] // 8)),
    "a factor": lambda x: x * int(x.shape[-1] * 0.3) / x.shape[-1] ** 0.5,
    "a scale": lambda x: F.interpolate(x[None], scale_factor=1.5) + 1,
}


@pytest.mark.parametrize("case", SIZED)
def test_a_size_that_passes_through_a_float(case):
    fast, record = compiled(SIZED[case], check=True)
    for length in (11, 18, 29):
        x = torch.randn(2, length)
        torch.testing.assert_close(results(fast, x), results(SIZED[case], x), rtol=1e-4, atol=1e-5)
    assert not record.fallbacks


def test_a_product_with_every_size_symbolic():
    fast, record = compiled(torch.matmul, dynamic=True)
    for batch, rows, depth, columns in ((2, 3, 4, 5), (3, 9, 7, 6)):
        inputs = torch.randn(batch, rows, depth), torch.randn(depth, columns)
        torch.testing.assert_close(results(fast, *inputs), results(torch.matmul, *inputs))
    assert (len(record.programs), record.fallbacks) == (2, [])


def test_a_rounding_that_the_model_wrote_is_kept():
    def function(codes, scale, w):
        return (codes * scale).to(torch.bfloat16).float() @ w

    inputs = torch.randint(-127, 128, (8, 64), dtype=torch.int8), torch.rand(8, 1), torch.eye(64)
    assert torch.equal(compiled(function)[0](*inputs), function(*inputs))
