"""What the forward pass saves is safe from the user's edits, and from a second rounding."""

import random

import pytest
import torch
import torch.nn.functional as F
from support import compiled, results, saved_shapes
from torch.utils.checkpoint import checkpoint

import gradfuse
from gradfuse.pytorch import _partition
from gradfuse.pytorch._ops import TRANSLATIONS

aten = torch.ops.aten


def classified(x, w):
    logits = F.linear(x, w.repeat(8, 1), w[0].repeat(8))
    return F.cross_entropy(logits.flatten(0, 1), torch.arange(6) % 4), logits


def beside(make, use):
    return lambda x, w: (use(y := make(x, w)).sum(), y)


EDITED = {
    "logits": classified,
    "a product": beside(lambda x, w: x[0] @ w, lambda y: (y + 1).sin()),
    "a part": lambda x, w: (((y := x @ w) * 2).sin().sum(), y[1:], y.mT),
    "what eager saves": beside(lambda x, w: (x[0] @ w).tanh(), torch.square),
    "a view of what eager saves": beside(lambda x, w: x @ w, torch.sin),
    "a norm": beside(lambda x, w: F.group_norm(x + w[0], 3), lambda y: y * 2),
    "a fallback's result": beside(lambda x, w: (x @ w).cummax(1)[0], lambda y: (y + 1).sin()),
    "a cast weight": lambda x, w: ((x.double() @ w.double()).sin().sum(),),
    "a sum of inputs": lambda x, w: ((x + w[0]).sin().sum(),),
    "a copy of an input": lambda x, w: ((x.clone() @ w.clone()).sin().sum(),),
    "a slice of an input": lambda x, w: ((x[:, ::2].clone() * w.t().clone()[:2]).sum(),),
}


def gradients_after_edit(function, place):
    torch.manual_seed(0)
    inputs = [torch.randn(2, 3, 4, requires_grad=True), torch.nn.Parameter(torch.randn(4, 4))]
    loss, *outputs = function(*inputs)
    with torch.no_grad():
        for tensor in outputs if place == "outputs" else inputs[place : place + 1]:
            tensor.mul_(0.5)
    return torch.autograd.grad(loss, inputs)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("case", EDITED)
def test_an_edit_before_the_backward_pass(case, dynamic):
    fast, _ = compiled(EDITED[case], dynamic=dynamic)
    unedited = gradients_after_edit(EDITED[case], 2)
    for place in ("outputs", 0, 1):
        try:
            torch.testing.assert_close(gradients_after_edit(fast, place), unedited)
        except RuntimeError:
            with pytest.raises(RuntimeError, match="inplace"):
                gradients_after_edit(EDITED[case], place)


@pytest.mark.parametrize(
    "edit",
    [
        lambda y: None,
        lambda y: y.div_(0.5),
        lambda y: y.numpy().fill(0),
        pytest.param(
            lambda y: y.resize_(2 * y.numel()).zero_(),
            marks=pytest.mark.skipif(torch.__version__ < "2.16", reason="a fault of PyTorch's"),
        ),
        lambda y: y.share_memory_().zero_(),
    ],
)
def test_a_large_output_is_copied_only_when_it_is_written(edit):
    function, addresses = beside(torch.mm, lambda y: (y + 1).sin()), []
    inputs = torch.randn(200, 2, requires_grad=True), torch.randn(2, 200)
    fast, _ = compiled(function)
    expected = torch.autograd.grad(function(*inputs)[0], inputs[0])

    def pack(tensor):
        addresses.append(tensor.const_data_ptr())
        return tensor

    for _ in range(2):
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            loss, y = fast(*inputs)
        assert y.const_data_ptr() in addresses
        edit(y.detach())
        del y
        fast(inputs[0] * 2, inputs[1])  # which must not be given that memory
        actual = torch.autograd.grad(loss, inputs[0])
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("backward", [False, True])
def test_a_saved_output_is_its_own_once_its_graph_has_gone(backward):
    fast, _ = compiled(beside(torch.mm, lambda y: (y + 1).sin()))
    loss, y = fast(torch.ones(200, 2, requires_grad=True), torch.ones(2, 200))
    address, y = y.const_data_ptr(), y.detach()
    if backward:
        loss.backward()
    else:
        del loss
    assert not torch._C._is_cow_tensor(y)
    assert y.data_ptr() == address
    assert y.resize_(400, 200)[:200].add_(1).unique().tolist() == [3]


@pytest.mark.parametrize(
    "pack",
    [
        lambda x: (x.untyped_storage(), x.to("meta")),
        lambda x: (x.detach(), x.to("meta")),
    ],
)
def test_a_hook_may_keep_only_the_memory_of_a_saved_output(pack):
    def unpack(packed):
        memory, like = packed
        memory = memory.untyped_storage() if isinstance(memory, torch.Tensor) else memory
        return torch.empty(0, dtype=like.dtype).set_(memory, 0, like.shape, like.stride())

    function = beside(torch.mm, lambda y: (y + 1).sin())
    inputs = torch.randn(200, 2, requires_grad=True), torch.randn(2, 200)
    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        losses = [run(*inputs)[0] for run in (compiled(function)[0], function)]
    actual, expected = (torch.autograd.grad(loss, inputs[0]) for loss in losses)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_frozen_weights_and_masks_are_not_copied():
    def function(x, w, mask):
        q = x @ w.to(x.dtype)
        return ((q @ q.mT + mask).softmax(-1) @ x).sum()

    w = torch.nn.Parameter(torch.ones(4, 4, dtype=torch.int8), requires_grad=False)
    x, mask, addresses = torch.randn(2, 9, 4, requires_grad=True), torch.randn(9, 9), set()
    fast, _ = compiled(function)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: addresses.add(t.data_ptr()), id):
        fast(x, w, mask)
    assert {w.data_ptr(), mask.data_ptr()} <= addresses


def test_the_ties_of_a_maximum_that_is_computed_again():
    def function(x, w, c):
        p = (x @ w).square()
        return p, (p + c).amax(1)

    inputs = torch.randn(33, 20), torch.randn(20, 47) / 4, torch.randn(47)
    actual = results(compiled(function, check=True)[0], *inputs)
    torch.testing.assert_close(actual, results(function, *inputs), rtol=1e-4, atol=1e-4)


@pytest.fixture
def rounding_differs(monkeypatch):
    """Makes the backward pass round far worse than any compiler would."""
    extract = _partition.partitioners._extract_fwd_bwd_modules

    def perturb(*arguments, **options):
        forward, backward = extract(*arguments, **options)
        for node in backward.graph.nodes:
            is_repeated = node.meta.get("partitioner_tag") == "is_forward"
            if is_repeated and node.target in (aten.mul.Tensor, aten.add.Tensor, aten.bmm.default):
                users = list(node.users)
                with backward.graph.inserting_after(node):
                    moved = backward.graph.call_function(aten.add.Scalar, (node, 2**-18))
                moved.meta["val"] = node.meta["val"]
                for user in users:
                    user.replace_input_with(node, moved)
        return forward, backward

    monkeypatch.setattr(_partition.partitioners, "_extract_fwd_bwd_modules", perturb)


DECISIONS = [
    lambda y: y.amax(-1, keepdim=True) + y,
    lambda y: y.amin() * y,
    lambda y: y.max() + y,
    lambda y: y.max(-1, keepdim=True).values * y,
    lambda y: y.relu(),
    lambda y: y.clamp(-1, 1),
    lambda y: y.abs(),
    lambda y: F.leaky_relu(y, 0.5),
    lambda y: torch.maximum(y, y.flip(-1)),
    lambda y: torch.where(y > 1, y, -y),
    lambda y: y.ceil().detach() * y,
    lambda y: (-y).long() * y,
    lambda y: y.sort(stable=True).values,
]
STEPS = [lambda y: y * 2, lambda y: y + 1, lambda y: y * y * 0.25 + y, lambda y: y.mT]


@pytest.mark.parametrize("seed", range(2 * len(DECISIONS)))
def test_both_passes_decide_alike(rounding_differs, seed):
    """Small integers make eager exact, and put many values on a threshold or in a tie."""
    rng = random.Random(seed)
    before, decide = rng.choices(STEPS, k=rng.randint(1, 2)), DECISIONS[seed % len(DECISIONS)]
    is_attention, is_checkpoint = rng.random() < 0.5, seed >= len(DECISIONS)

    def block(q, k, v):
        y = q @ k.mT
        for step in before:
            y = step(y)
        y = decide(y + 0)
        return y @ v if is_attention else y * v[..., :1]

    def function(*inputs):
        return checkpoint(block, *inputs, use_reentrant=False) if is_checkpoint else block(*inputs)

    torch.manual_seed(seed)
    inputs = [torch.randint(-1, 2, (2, 7, 3)).float().requires_grad_() for _ in range(3)]
    actual, expected = (
        torch.autograd.grad(run(*inputs).sum(), inputs) for run in (compiled(function)[0], function)
    )
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize("detached", [False, True])
def test_a_softmax_by_hand_saves_no_scores(rounding_differs, detached):
    def function(q, k, v):
        scores = q @ k.mT * 0.5
        top = scores.amax(-1, keepdim=True)
        weights = (scores - (top.detach() if detached else top)).exp()
        return weights / weights.sum(-1, keepdim=True) @ v

    inputs = [torch.randn(2, 19, 4) for _ in range(3)]
    fast, _ = compiled(function)
    actual, expected = results(fast, *inputs), results(function, *inputs)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    shapes = saved_shapes(lambda: fast(*(x.requires_grad_() for x in inputs)))
    assert [shape for shape in shapes if shape.count(19) > 1] == []


def test_check_finds_passes_that_are_at_odds(monkeypatch):
    exact = TRANSLATIONS[aten.amax.default]
    monkeypatch.setitem(TRANSLATIONS, aten.amax.default, lambda *a: f"{exact(*a)} * 1.000001")
    fast, _ = compiled(lambda x: (F.dropout(x) + 1).amax(1), check=True)
    with pytest.raises(gradfuse.MismatchError, match="is not finite, and PyTorch's is"):
        results(fast, torch.randn(5, 9))


def test_check_accepts_a_nan_that_eager_has():
    fast, _ = compiled(lambda x: F.dropout(x).sqrt(), check=True)
    assert results(fast, -torch.ones(9))[1][0].isnan().any()
