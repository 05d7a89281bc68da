"""Writes to inputs, which programs make in place: optimisers and static caches."""

import copy
import inspect

import pytest
import torch
import transformers
from support import compiled
from torch.testing import assert_close


def updates_in(record):
    return sum(
        port.updates is not None for each in record.programs for port in each.program.outputs
    )


def kernels_in(record):
    return "".join(each.program.graph.dump("tile") for each in record.programs)


def write(x, i, u):
    x[:, i] = u
    return x.sum()


def write_layers(x, i, u):
    total = 0
    for layer in x:
        layer.index_copy_(0, i, u[0] + total)
        total = layer.sum()
    return total


WRITES = {
    "index_put_": write,
    "layers": write_layers,
    "index_copy_": lambda x, i, u: x.index_copy_(1, i, u)[0],
    "index_fill_": lambda x, i, u: x.index_fill_(-1, i - 4, 3) * 2,
    "scatter_": lambda x, i, u: x.scatter_(1, i[:1].expand(4, 1, 6), u[:, :1]).scatter_(
        0, i[None, None], 2
    ),
    "slice": lambda x, i, u: x[:, :, 2:3].copy_(u[:, :1, :1]) + 1,
    "view": lambda x, i, u: x.view(-1).mul_(2).sum(),
    "old value": lambda x, i, u: (x.sum(0), x.add_(1))[0],
}


def arguments():
    torch.manual_seed(0)
    return torch.randn(4, 5, 6), torch.tensor([3, 1]), torch.randn(4, 2, 6)


@pytest.mark.parametrize("name", WRITES)
def test_a_write_is_made_in_place(name):
    ours, theirs = arguments(), arguments()
    function, record = compiled(WRITES[name], check=True)
    assert_close(function(*ours), WRITES[name](*theirs))
    assert_close(ours, theirs)
    assert ours[0]._version > 0
    assert not record.fallbacks
    assert updates_in(record) == 1
    assert ": copy(" not in kernels_in(record)


def test_an_old_value_that_pytorch_still_needs_is_kept():
    def function(x):
        old = x.clone()
        x.mul_(2)
        return torch.fft.fft(x).real + old

    ours, theirs = arguments()[0], arguments()[0]
    assert_close(compiled(function)[0](ours), function(theirs))
    assert_close(ours, theirs)


def test_a_bad_index_raises_and_changes_nothing():
    x, i, u = arguments()
    with pytest.raises(IndexError, match="index_put"):
        compiled(write)[0](x, i + 2, u)
    assert_close(x, arguments()[0], rtol=0, atol=0)


def test_a_lazy_copy_does_not_see_the_write():
    x, i, u = arguments()
    other = torch._lazy_clone(x)
    compiled(write)[0](x, i, u)
    assert_close(other, arguments()[0], rtol=0, atol=0)


@pytest.mark.parametrize("foreach", [False, True])
def test_clipping_and_adamw_update_in_place(foreach):
    def stepper(model):
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, foreach=foreach)

        def step():
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=foreach)
            optimizer.step()
            return norm

        return step

    ours = torch.nn.Linear(20, 30)
    theirs = copy.deepcopy(ours)
    (step, record), reference = compiled(stepper(ours)), stepper(theirs)
    for _ in range(3):
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        assert_close(step(), reference())
    assert_close(ours.state_dict(), theirs.state_dict())
    assert_close(ours.weight.grad, theirs.weight.grad)
    assert not record.fallbacks
    assert updates_in(record) == 2 * 5  # a gradient, a parameter, two moments and a step
    assert ": copy(" not in kernels_in(record)


def test_foreach_ops_agree_with_eager():
    def function(a, b, scale):
        torch._foreach_addcdiv_(a, b, torch._foreach_exp(b), [0.5, 2])
        torch._foreach_sub_(a, b, alpha=3)
        torch._foreach_copy_(b, torch._foreach_maximum(torch._foreach_mul(a, scale), 0.25))
        return torch._foreach_norm(a, 1), torch._foreach_pow(2, b)

    ours = [[torch.randn(3, 4).T, torch.randn(5).double()] for _ in range(2)] + [torch.tensor(0.5)]
    theirs = copy.deepcopy(ours)
    run, record = compiled(function)
    assert_close(run(*ours), function(*theirs))
    assert_close(ours, theirs)
    assert not record.fallbacks


@torch.no_grad()
def test_a_static_cache_is_written_in_place():
    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 50}
    config = transformers.LlamaConfig(
        num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2, **sizes
    )
    model, tokens = transformers.LlamaForCausalLM(config).eval(), torch.randint(50, (1, 7))
    cache = transformers.StaticCache(config, max_cache_len=40)
    renamed = "cache" in inspect.signature(model.forward).parameters
    given = {"cache" if renamed else "past_key_values": cache}
    model(tokens[:, :4], **given)
    step, record = compiled(model)
    logits = [step(tokens[:, [at]], **given).logits for at in (4, 5, 6)]
    assert_close(torch.cat(logits, 1), model(tokens).logits[:, 4:])
    assert not record.fallbacks
    assert updates_in(record) >= 4
    assert ": copy(" not in kernels_in(record)


def test_inputs_that_come_to_overlap_see_each_others_writes():
    def function(a, b):
        a.mul_(2)
        return b + 1

    fast, _ = compiled(function)
    fast(torch.ones(4), torch.ones(4))
    x = torch.arange(6.0)
    assert fast(x[:4], x[2:]).tolist() == [5, 7, 5, 6]
    assert x.tolist() == [0, 2, 4, 6, 4, 5]
