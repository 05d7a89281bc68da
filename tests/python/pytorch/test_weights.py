"""gradfuse.compile(weights=...), and products of integers."""

import copy
import io

import pytest
import torch
from support import compiled
from torch import nn
from transformers.pytorch_utils import Conv1D

import gradfuse
from gradfuse.pytorch import Explanation
from gradfuse.pytorch._quantized.formats import NF4

LEVELS = {
    "int8": torch.arange(-127, 128) / 127,
    "int4": torch.arange(-7, 8) / 7,
    "nf4": torch.tensor(NF4),
}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(64, 45).requires_grad_(False), Conv1D(64, 45)
        self.down.requires_grad_(False)
        self.adapter = nn.Linear(64, 64)

    def forward(self, x):
        return self.down(self.up(x).tanh()) + self.adapter(x)


def quantized(format):
    """A model, a plain one with the same values, and the record."""
    eager, record = nn.Sequential(Block(), Block()), Explanation()
    model = gradfuse.compile(copy.deepcopy(eager), weights=format, record=record)
    eager.load_state_dict(model.state_dict())
    return model, eager, record


def results(model, x):
    y = model(x)
    return y, torch.autograd.grad(y.sin().sum(), x)


def formats(model):
    return {getattr(parameter, "format", None) for parameter in model.parameters()} - {None}


@pytest.mark.parametrize("format", LEVELS)
def test_gradients_flow_through_codes(format):
    model, eager, record = quantized(format)
    x = torch.randn(2, 5, 64, requires_grad=True)
    torch.testing.assert_close(results(model, x), results(eager, x))
    assert len(record.programs) == 2
    assert not record.fallbacks
    assert type(model[0].adapter.weight) is nn.Parameter
    code_bytes = model[0].up.weight.codes.untyped_storage().nbytes()
    assert code_bytes == 45 * 64 // (1 if format == "int8" else 2)
    for program in record.programs:  # no weight is handed over as floats
        ports = [port for port in program.program.outputs if port.dtype == "f32"]
        assert not {(45, 64), (64, 45)} & {port.shape for port in ports}

    # Outside any block, and after a move, as a trainer makes.
    torch.testing.assert_close(results(model.to("cpu")[0].up, x), results(eager[0].up, x))
    with torch.inference_mode():
        torch.testing.assert_close(model[1].down(x[..., :45]), eager[1].down(x[..., :45]))
        torch.testing.assert_close(model[1].up(x), eager[1].up(x))


@pytest.mark.parametrize("format", LEVELS)
@pytest.mark.parametrize("size", [1e-9, 0.02, 1e7])
def test_scales_beat_the_largest_magnitude(format, size):
    layer = nn.Linear(96, 200, bias=False)
    weight = layer.weight.data.normal_(0, size).view(-1, 32)
    weight[0] = 0
    scales = weight.abs().amax(1, keepdim=True).clamp(min=1e-30)
    nearest = ((weight / scales).unsqueeze(-1) - LEVELS[format]).abs().argmin(-1)
    ours = gradfuse.compile(layer, weights=format).weight.dequantize().view(-1, 32)
    assert (ours - weight).norm() < 0.95 * (LEVELS[format][nearest] * scales - weight).norm()
    assert not ours[0].any()
    assert not layer.weight.requires_grad


@torch.no_grad()
def test_a_write_is_kept_exactly():
    model, eager, _ = quantized("int4")
    x, twin = torch.randn(2, 5, 64), copy.deepcopy(model)
    before = model(x)
    for each in model, eager:
        each[0].up.weight.data += 1e-3
        each[0].down.weight.data[3].zero_()
        each[1].up.weight.data = each[1].up.weight * 1.01
    torch.testing.assert_close(model(x), eager(x))
    assert formats(model) == {"int4", "plain"}
    torch.testing.assert_close(twin(x), before)
    assert formats(gradfuse.compile(model, weights="int4")) == formats(twin) == {"int4"}


def test_autocast():
    model, eager, record = quantized("int4")
    x = torch.randn(2, 5, 64, requires_grad=True)
    with torch.autocast("cpu"):
        torch.testing.assert_close(results(model, x), results(eager, x), rtol=0.02, atol=0.02)
    assert not record.fallbacks


def test_a_checkpoint_is_plain_and_loads_back():
    (model, eager, _), file = quantized("nf4"), io.BytesIO()
    torch.save(model.state_dict(), file)
    file.seek(0)
    state = torch.load(file)
    torch.testing.assert_close(state, eager.state_dict(), rtol=0, atol=0)
    model.load_state_dict(state)
    assert formats(model.bfloat16()) == {"nf4"}


def test_shared_weights_and_the_output_layer_stay():
    model = nn.Sequential(nn.Embedding(9, 8), *(nn.Linear(8, n) for n in (8, 8, 8, 9)))
    model[2].weight = model[1].weight
    gradfuse.compile(model, weights="int8")
    assert [name for name, p in model.named_parameters() if not p.requires_grad] == ["3.weight"]


def test_what_cannot_be_quantised_is_named():
    with pytest.raises(gradfuse.InvalidError, match="no frozen linear layer"):
        gradfuse.compile(nn.LayerNorm(4), weights="int8")
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
    model[1].weight.data[2, 2] = torch.nan
    with pytest.raises(gradfuse.InvalidError, match=r"1\.weight must be finite"):
        gradfuse.compile(model, weights="int8")
    assert not formats(model)


def test_a_product_of_integers():
    a, b = torch.randint(-128, 128, (2, 21, 70), dtype=torch.int8)
    fast, record = compiled(lambda a, b: torch._int_mm(a, b.t()))
    assert torch.equal(fast(a, b), a.int() @ b.int().t())
    assert not record.fallbacks
