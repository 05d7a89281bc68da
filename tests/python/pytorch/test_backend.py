"""Falling back, PyTorch's contracts, and the options."""

import copy
import mmap
import os
import re
import subprocess
import sys
from pathlib import Path

import data_parallel
import families
import pytest
import torch
import torch.nn.functional as F
from support import assert_same_step, compiled, step
from torch import nn

import gradfuse
from gradfuse._library import jit
from gradfuse.pytorch._memory import Layout, allocate


def test_independent_fallbacks_cost_one_split():
    def function(x):
        y = (x * 2).median(1, True).values.exp()
        z = x.cos().atan() * 3
        return y + z + (x + 1).kthvalue(2, 0).values

    fast, record = compiled(function)
    x = torch.randn(4, 9)
    torch.testing.assert_close(fast(x), function(x))
    assert (len(record.fallbacks), len(record.programs)) == (3, 2)


def test_explain_names_the_op_the_reason_and_the_place():
    def function(x):
        return (x.exp() * 2).atan().sum()

    x = torch.randn(8, requires_grad=True)
    explanation = gradfuse.explain(function, x)
    assert [graph.kind for graph in explanation.graphs] == ["forward", "backward"]
    assert "2 ops fused into" in str(explanation)
    line = r"aten.atan.default runs in PyTorch: it has no translation \(.*test_backend.py:\d+\)"
    assert re.search(line, str(explanation))
    assert explanation.programs[0].plan()
    assert x.grad is None


def test_other_types_and_sizes_that_depend_on_data():
    def function(x):
        spectrum = torch.fft.rfft(x * 2).abs()
        return spectrum[spectrum > 1].sum() + (x.to(torch.int16) + 1).float().sum() * x[0].item()

    x = torch.randn(16)
    with torch._dynamo.config.patch(
        capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True
    ):
        torch.testing.assert_close(compiled(function)[0](x), function(x))


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 4, 3, bias=False),
            nn.BatchNorm2d(4),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
        )

    def forward(self, x):
        return {"loss": self.layers(x).square().mean()}


def test_running_statistics_are_updated():
    model = Convolutional()
    twin = copy.deepcopy(model)
    batch = {"x": torch.randn(2, 3, 8, 8).contiguous(memory_format=torch.channels_last)}
    assert_same_step(step(model, compiled(model)[0], batch), step(twin, twin, batch))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def test_a_mutated_input_is_not_recomputed_from():
    def function(x, counter):
        y = x * (counter + 1)
        counter.add_(1)
        return y

    x, counter = torch.ones(3, requires_grad=True), torch.ones(3)
    compiled(function)[0](x, counter).sum().backward()
    assert x.grad.tolist() == counter.tolist() == [2, 2, 2]


def test_outputs_alias_as_in_eager():
    def function(x):
        y = x * 2
        return x[1], y, y.t(), x * 2

    x = torch.randn(3, 4)
    row, y, transposed, twin = compiled(function)[0](x)
    assert row.data_ptr() == x[1].data_ptr()
    assert y.data_ptr() == transposed.data_ptr() != twin.data_ptr()


def test_gradients_share_no_memory():
    a, b = (torch.randn(3, 4, requires_grad=True) for _ in range(2))
    fast, _ = compiled(lambda a, b: (a * 2 + b * 2).sum())
    for _ in range(2):
        fast(a, b).backward()
    assert a.grad.unique().tolist() == b.grad.unique().tolist() == [4]


def test_threads_are_pytorchs_up_to_what_the_machine_allows(monkeypatch):
    seen, run = [], jit.program_run

    def spy(*arguments):
        seen.append(arguments[-1]._obj.threads)
        run(*arguments)

    monkeypatch.setattr(jit, "program_run", spy)
    fast, _ = compiled(lambda x: x @ x)
    x, before = torch.randn(96, 96), torch.get_num_threads()
    cpus = len(os.sched_getaffinity(0))
    try:
        for threads in (1, cpus + 1):
            torch.set_num_threads(threads)
            torch.testing.assert_close(fast(x), x @ x, rtol=1e-4, atol=1e-4)
        assert seen == [1, gradfuse.host_info().threads]
        assert seen[1] <= cpus
    finally:
        torch.set_num_threads(before)


def test_dumped_graphs_load(tmp_path):
    fast, _ = compiled(lambda x: F.gelu(x).sum(), dump=tmp_path / "graphs")
    fast(torch.randn(5, requires_grad=True)).backward()
    files = sorted((tmp_path / "graphs").iterdir())
    assert sorted(file.name.split("_")[1] for file in files) == ["backward.gf", "forward.gf"]
    for file in files:
        assert gradfuse.Graph.load(file).compile().outputs


def test_rules_fire_and_check_catches_a_wrong_one(tmp_path):
    def function(x):
        return x.sin().square() + x.cos().square()

    def with_rule(result):
        torch.compiler.reset()
        path = tmp_path / f"{result}.rules"
        path.write_text(
            "gradfuse 1\nrule pythagoras approx:\n"
            f"  sin(x) * sin(x) + cos(x) * cos(x) => full_like(x, {result})\n"
        )
        fast, record = compiled(function, rules=path, check=True)
        fast(torch.randn(9))
        return record

    assert "pythagoras" in str(with_rule(1))
    with pytest.raises(gradfuse.MismatchError, match="differs from PyTorch's result by 1,"):
        with_rule(2)


def test_check_accepts_a_real_step():
    model, batch = families.build("multihead", "sdpa", dropout=0.2)
    assert step(model, compiled(model, check=True)[0], batch)[0].isfinite()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dmup": "x"}, "unknown gradfuse option 'dmup'; expected one of rules"),
        ({"cache": False}, "the option cache must be a Cache, not False"),
        ({"disable": "fsue"}, "fsue"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(Exception, match=message):
        compiled(torch.sin, **options)[0](torch.ones(1))


def test_check_knows_a_size_that_the_program_does_not_use():
    fast, _ = compiled(lambda x, end: x[:end] * 2, dynamic=True, check=True)
    assert fast(torch.ones(3), 8).tolist() == [2, 2, 2]


@pytest.mark.long
def test_two_ranks_match_one_process(tmp_path):
    script = Path(__file__).with_name("data_parallel.py")
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", *loopback, "--nproc-per-node=2"]
    subprocess.run([*command, script, tmp_path], check=True, timeout=200)

    model, batch = data_parallel.problem()
    expected = step(model, model, batch)[1]
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), expected)
    assert gradfuse.Cache(tmp_path / "cache").entries()


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_unused_output_costs_no_gradient(dynamic):
    fast, record = compiled(lambda x: ((x * 2).sum(), x * 3), dynamic=dynamic)
    x = torch.ones(5, 7, requires_grad=True)
    fast(x)[0].backward()
    assert [port.shape for port in record.programs[-1].program.inputs] == [()]
    sum(y.sum() for y in fast(x)).backward()
    assert x.grad.unique().tolist() == [2 + 5]


def test_a_later_step_may_retain_its_graph():
    fast, _ = compiled(lambda x: (x @ x).sin().sum())
    x = torch.randn(3, 3, requires_grad=True)
    (expected,), loss = torch.autograd.grad(fast(x), x), fast(x)
    for _ in range(2):
        assert torch.equal(torch.autograd.grad(loss, x, retain_graph=True)[0], expected)


def test_memory_is_reused_only_when_nothing_holds_it():
    fast, _ = compiled(lambda x: x + 1)
    x = torch.zeros(100_000)
    holders = [fast(x)[5:], fast(x).numpy(), fast(x).untyped_storage()]
    address = fast(x + 1).data_ptr()
    assert fast(x + 2).data_ptr() == address
    gradfuse.pytorch.empty_cache()
    assert holders[0].max() == holders[1].max() == torch.empty(0).set_(holders[2]).max() == 1


def test_a_gradient_may_be_zero_or_negated_by_a_flag():
    x = torch.ones(1, requires_grad=True)
    fast, _ = compiled(lambda x: x * 3)
    assert torch.autograd.grad(fast(x).sgn(), x)[0] == 0
    assert torch.autograd.grad(fast(x), x, torch.tensor([2j]).conj().imag)[0] == -6


def test_a_forward_value_may_be_a_gradient():
    class Preset(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x.cos())
            return x.sin().sum()

        @staticmethod
        def backward(context, _):
            return context.saved_tensors[0]

    x = torch.randn(4, requires_grad=True)
    compiled(lambda x: Preset.apply(x))[0](x).backward()
    torch.testing.assert_close(x.grad, x.cos())


def test_a_jagged_tensor():
    x = torch.nested.nested_tensor([torch.randn(2, 4), torch.randn(3, 4)], layout=torch.jagged)
    inputs = x.requires_grad_(), torch.randn(4, 4, requires_grad=True)

    def function(x, weight):
        return F.linear(x, weight).sin().values().sum()

    actual, expected = (
        torch.autograd.grad(run(*inputs), inputs) for run in (compiled(function)[0], function)
    )
    torch.testing.assert_close(actual[0].values(), expected[0].values())
    torch.testing.assert_close(actual[1], expected[1])


def test_a_small_tensor_takes_only_its_size_from_the_pool():
    def take(size):
        return allocate([Layout((size,), (1,), torch.uint8, seen=True)], 0)[0][0]

    gradfuse.pytorch.empty_cache()
    take(2**22).fill_(1)
    take(2**18)
    # A page that went back to the system reads as zeros.
    assert 0 <= take(2**22).sum() - (2**22 - 2**18) <= mmap.PAGESIZE
