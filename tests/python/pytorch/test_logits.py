"""The output layer's lazy result: fused with its loss, and otherwise like any tensor."""

import copy
import io
import re

import pytest
import torch
import torch.nn.functional as F
from support import compiled, saved_shapes
from torch import nn

import gradfuse
from gradfuse.pytorch import Explanation

CLASSES, WIDTH = 515, 12


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(2, 2)) for _ in range(2))
        self.head = nn.Linear(WIDTH, CLASSES)


@pytest.fixture
def heads():
    """A compiled output layer, its twin, and the record."""
    eager, record = Model(), Explanation()
    return gradfuse.compile(copy.deepcopy(eager), record=record).head, eager.head, record


def problem():
    torch.manual_seed(1)
    targets = torch.randint(CLASSES, (3, 7))
    return torch.randn(3, 7, WIDTH, requires_grad=True), targets.masked_fill(targets % 3 == 0, -100)


def results(head, use):
    x, targets = problem()
    loss = use(head(x), targets)
    loss.sin().sum().backward()
    return loss, x.grad, head.weight.grad, head.bias.grad


def flat(z, targets, **settings):
    return F.cross_entropy(z.reshape(-1, CLASSES), targets.flatten(), **settings)


FUSED = {
    "plain": flat,
    "shifted": lambda z, t: flat(z[..., :-1, :].contiguous().float(), t[:, 1:], reduction="sum"),
    "capped": lambda z, t: flat(torch.tanh(z / 3) * 3, t, label_smoothing=0.1),
    "transposed": lambda z, t: nn.CrossEntropyLoss(reduction="none")(z.transpose(1, 2), t),
    "last": lambda z, t: F.cross_entropy(z[:, -1], t[:, 0].abs()),
    "read later": lambda z, t: flat(z, t) + z.logsumexp(-1).square().mean(),
}


@pytest.mark.parametrize("name", FUSED)
def test_the_loss_is_fused(heads, name):
    ours, theirs, record = heads
    torch.testing.assert_close(results(ours, FUSED[name]), results(theirs, FUSED[name]))
    assert [graph.kind for graph in record.graphs] == ["forward", "backward"]
    assert "fuse_attention" in record.programs[0].program.info().rewrites


def edited(z, targets):
    half, rows = z / 2, z.view(-1, CLASSES)
    z[:, :, 5] = -4.0
    rows.mul_(1.5)
    return flat(z, targets) + (half * rows.view_as(z)).mean()


def reshaped(z, targets):
    first = z[0].detach()
    return flat(z.unsqueeze_(0), targets) + first.sum() + z.ndim


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda _, z: z)
    backward = staticmethod(lambda _, gradient: -gradient)


class ReversedWithGrad(Reversed):
    forward = staticmethod(torch.enable_grad()(lambda _, z: z * 2))


def hooked(z, targets):
    z.register_hook(lambda gradient: 2 * gradient)
    return flat(z, targets)


def replaced(z, targets):
    z.data = z.data * 3
    return flat(z, targets)


UNFUSED = {
    "replaced": replaced,
    "edited": edited,
    "reshaped": reshaped,
    "hooked": hooked,
    "reversed": lambda z, t: flat(Reversed.apply(z), t),
    "reversed with grad": lambda z, t: flat(ReversedWithGrad.apply(z), t),
    "weighted": lambda z, t: flat(z, t, weight=torch.arange(CLASSES) / 9),
    "soft": lambda z, t: F.cross_entropy(z[0], z[1].softmax(-1)),
    "fewer classes": lambda z, t: F.cross_entropy(z[0, :, :9], t[0] % 9),
    "rows as classes": lambda z, t: F.cross_entropy(z, torch.ones(3, CLASSES, dtype=int)),
    "listed": lambda z, t: torch.cat([z, z]).mean(0) + torch.tensor(z.tolist()[0]),
    "compiled": lambda z, t: torch.compile(lambda z: z.sin().mean(), backend="aot_eager")(z),
}


@pytest.mark.parametrize("name", UNFUSED)
def test_other_uses_are_as_in_eager(heads, name):
    ours, theirs, record = heads
    torch.testing.assert_close(results(ours, UNFUSED[name]), results(theirs, UNFUSED[name]))
    assert not record.graphs


def picked(z, targets):
    return z.log_softmax(-1).gather(-1, targets.abs()[..., None])


@pytest.mark.parametrize(
    "loss", [FUSED["shifted"], FUSED["transposed"], lambda z, t: picked(z[:, :-1], t[:, 1:])]
)
def test_plain_torch_compile_stores_no_logits_either(loss):
    layer, targets = nn.Linear(600, CLASSES), problem()[1]

    def function(x):
        return loss(layer(x), targets).sum()

    (fast, record), x = compiled(function), torch.randn(3, 7, 600)
    actual, expected = (
        torch.autograd.grad(run(x.requires_grad_()), [x, *layer.parameters()])
        for run in (fast, function)
    )
    torch.testing.assert_close(actual, expected)
    for program in record.programs:
        assert not re.search(rf"stores .*\[(3, [67]|18|21), {CLASSES}\]", program.plan())
        assert ": chain" in program.plan()


@pytest.mark.parametrize("name", ["capped", "transposed"])
@pytest.mark.parametrize(
    "watch",
    [
        lambda z, loss: z.register_hook(lambda gradient: 2 * gradient),
        lambda z, loss: z.grad_fn.register_prehook(lambda gradients: (2 * gradients[0],)),
        lambda z, loss: z.grad_fn.register_hook(
            lambda found, _: tuple(x if x is None else 2 * x for x in found)
        ),
        lambda z, loss: loss.add_(torch.autograd.grad(loss.sum(), z, retain_graph=True)[0].norm()),
    ],
)
def test_logits_may_be_watched_after_their_loss_is_fused(heads, name, watch):
    def use(z, targets):
        loss = FUSED[name](z, targets)
        watch(z, loss)
        return loss

    ours, theirs, record = heads
    torch.testing.assert_close(results(ours, use), results(theirs, use))
    assert record.graphs


def test_only_a_hook_on_their_node_makes_logits_be_found(heads):
    """DistributedDataParallel reads `grad_fn` of every output."""
    for is_hooked in False, True:
        x, targets = problem()
        logits, seen = heads[0](x), []
        node = logits.grad_fn
        if is_hooked:
            node.register_prehook(seen.extend)
        with torch.profiler.profile() as profile:
            flat(logits, targets).backward()
        assert any(event.name == "aten::log_softmax" for event in profile.events()) == is_hooked
        assert [gradient.shape for gradient in seen] == [logits.shape] * is_hooked


def test_a_kept_loss_does_not_make_the_weight_move(heads):
    head, (x, targets) = heads[0], problem()
    address, loss = head.weight.const_data_ptr(), FUSED["capped"](head(x), targets)
    loss.backward()
    head.weight.data += 1
    assert head.weight.const_data_ptr() == address


def test_the_profile_names_the_loss(heads):
    names = {row.name for row in gradfuse.profile(results, heads[0], flat).rows}
    assert {f"matmul and loss in the output layer{end}" for end in ("", ", backward")} <= names


def test_no_logits_are_saved(heads):
    head, (x, targets) = heads[0].requires_grad_(False), problem()
    logits = head(x)
    assert (targets.numel(), CLASSES) not in saved_shapes(lambda: flat(logits, targets))


@pytest.mark.parametrize("fused", [False, True])
def test_logits_are_those_of_their_forward_pass(heads, fused):
    head, (x, targets) = heads[0], problem()
    expected, logits = heads[1](x), head(x)
    flat(logits, targets).backward()
    torch.optim.AdamW(head.parameters(), lr=1, fused=fused).step()
    head.weight.data += 1
    x.data.zero_()
    torch.testing.assert_close(logits, expected)


def test_the_weight_is_not_copied_unless_logits_outlive_a_write(heads):
    head, (x, targets) = heads[0], problem()
    address, logits = head.weight.const_data_ptr(), head(x)
    (flat(logits, targets) + F.embedding(targets.abs(), head.weight).sum()).backward()
    assert logits._origin.weight.const_data_ptr() == head.weight.const_data_ptr()
    del logits
    head.weight.data += 1
    assert head.weight.const_data_ptr() == address


def test_a_weight_that_numpy_shares_stays_shared(heads):
    head, x = heads[0], problem()[0]
    array, logits = head.weight.detach().numpy(), head(x)
    array[:] = 0
    torch.testing.assert_close(logits, heads[1](x))
    assert not head.weight.any()


def test_copies_and_files_hold_plain_tensors(heads):
    x, file = problem()[0], io.BytesIO()
    logits, expected = (head(x).detach() for head in heads[:2])
    torch.save(logits, file)
    file.seek(0)
    for each in torch.load(file), copy.deepcopy(logits), torch.from_numpy(logits.numpy()):
        assert type(each) is torch.Tensor
        torch.testing.assert_close(each, expected)
    assert repr(logits) == repr(expected)


def test_autocast(heads):
    x, targets = problem()
    with torch.autocast("cpu"):
        logits = [head(x) for head in heads[:2]]
        losses = [flat(each, targets) for each in logits]
    torch.testing.assert_close(*losses, rtol=1e-3, atol=0)
    torch.testing.assert_close(*(each.float() for each in logits))
    torch.testing.assert_close(*(torch.autograd.grad(y, x) for y in losses), rtol=0, atol=5e-4)
    assert len(heads[2].programs) == 2


def test_inference_mode(heads):
    x, targets = problem()
    made_before = heads[0](x)
    with torch.inference_mode():
        logits = [head(x) for head in heads[:2]]
        torch.testing.assert_close(*(flat(each.double(), targets) for each in logits))
        torch.testing.assert_close(made_before[0], logits[1][0])
    torch.testing.assert_close(*logits)
    assert [graph.kind for graph in heads[2].graphs] == ["inference"]


def test_a_bad_target_raises(heads):
    x, targets = problem()
    with pytest.raises(IndexError, match="out of bounds"):
        flat(heads[0](x), targets + CLASSES)
