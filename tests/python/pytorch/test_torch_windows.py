"""Convolutions, pools and other windows against eager PyTorch."""

import families
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import compiled, results

import gradfuse
from gradfuse.pytorch import export

# x is [2, 4, 9, 8], and w is [4, 2, 3, 2].
CASES = {
    "convolutions": lambda x, w: [
        F.conv2d(x, w, w[:, 0, 0, 0], stride=(2, 1), padding=1, dilation=(1, 2), groups=2),
        F.conv_transpose2d(x, w, None, stride=2, padding=(1, 0), output_padding=1),
        F.conv1d(x[0], w[:2].flatten(0, 1)[:, :1].repeat(1, 9, 1), padding="same"),
        F.conv1d(x[..., 0], w[:, :1, :, 0], padding=2, groups=4)[..., :9],
        F.conv3d(x[:, None], w[:, None], stride=(2, 3, 1)),
    ],
    "pools": lambda x, w: [
        *F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        F.max_pool1d(x[0], 2, dilation=2), F.max_pool3d(x[None], (2, 7, 3), 1),
        F.avg_pool2d(x, (3, 2), 2, 1, ceil_mode=True), F.avg_pool1d(x[0], 3, 2, 1, False, False),
        F.avg_pool3d(x[None], 2, divisor_override=3),
        F.adaptive_avg_pool2d(x, (4, 11)), F.adaptive_avg_pool2d(x, (3, 2)),
        *F.adaptive_max_pool2d(x, (3, 2), return_indices=True), F.adaptive_max_pool1d(x[0], 1),
        F.adaptive_max_pool3d(x, (2, 1, 4)),
    ],
    "views": lambda x, w: [
        x.unfold(2, 4, 2) * 2, x.unfold(-1, 2, 3) * 2, torch._weight_norm(w, x[0, :, :1, :1, None]),
    ],
}  # fmt: skip


def assert_as_in_eager(function, *inputs, **options):
    fast, record = compiled(function, **options)
    actual, expected = results(fast, *inputs), results(function, *inputs)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    assert not record.fallbacks, record


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_op(case, layout):
    x = torch.randn(2, 4, 9, 8).contiguous(memory_format=layout)
    assert_as_in_eager(CASES[case], x, torch.randn(4, 2, 3, 2))


@pytest.mark.parametrize("dynamic", [False, True])
def test_linear_interpolation_copies_an_axis_that_keeps_its_extent(dynamic):
    layer = torch.nn.Upsample(scale_factor=(1.1, 1.5), mode="bilinear")

    def function(x):
        return layer(x), F.interpolate(x[0], scale_factor=1.1, mode="linear")

    fast, record = compiled(function, dynamic=dynamic)
    for x in (torch.randn(2, 3, 7, 5), torch.randn(2, 3, 12, 5))[: 1 + dynamic]:
        torch.testing.assert_close(results(fast, x), results(function, x), rtol=1e-4, atol=1e-4)
    assert not record.fallbacks, record


@pytest.mark.parametrize(
    ("mode", "scales"), [("linear", (1.1,)), ("bilinear", (1.1, 1.5)), ("nearest", (2, 1.5))]
)
def test_interpolation_is_exported(mode, scales, tmp_path):
    layer = torch.nn.Upsample(scale_factor=scales, mode=mode)
    x = torch.randn(2, 3, *(7, 5)[: len(scales)])
    export(layer, (x,), tmp_path)
    program = gradfuse.Graph.load(tmp_path / "model.gf").compile()
    actual = program.run({program.inputs[0].name: x.numpy()})["output"]
    np.testing.assert_allclose(actual, layer(x), atol=1e-5)


def test_one_trace_serves_other_image_sizes():
    layers = torch.nn.Sequential(
        torch.nn.Conv2d(3, 4, 3, 2, 1), torch.nn.MaxPool2d(3, 2, 1), torch.nn.Conv2d(4, 2, 2)
    )
    fast, record = compiled(layers, dynamic=True)
    for x in (torch.randn(2, 3, 21, 18), torch.randn(4, 3, 16, 43)):
        torch.testing.assert_close(results(fast, x), results(layers, x))
    assert [len(graph.programs) for graph in record.graphs] == [1, 1]
    assert not record.fallbacks


def test_a_shape_that_pytorch_runs_much_faster_is_left_to_it(tmp_path):
    layer = torch.nn.Conv2d(32, 32, 13, padding=6, groups=32).to(memory_format=torch.channels_last)
    x = torch.randn(1, 32, 20, 20).contiguous(memory_format=torch.channels_last)
    fast, record = compiled(layer)
    torch.testing.assert_close(results(fast, x), results(layer, x))
    ops = ["aten.convolution.default", "aten.convolution_backward.default"]
    assert [fallback.op for fallback in record.fallbacks] == ops
    assert "PyTorch's kernel is estimated to be" in str(record)
    export(layer, (x,), tmp_path)  # which has no PyTorch to leave it to


def chunks(x):
    """As Longformer makes its chunks overlap."""
    x = (x * 2).transpose(0, 1).view(3, -1, 4, 5)
    size, stride = list(x.size()), list(x.stride())
    size[1], stride[1] = size[1] * 2 - 1, stride[1] // 2
    return x.as_strided(size=size, stride=stride).sin()


@pytest.mark.parametrize("dynamic", [False, True])
def test_as_strided_that_amounts_to_windows(dynamic):
    assert_as_in_eager(chunks, torch.randn(12, 3, 5), dynamic=dynamic)


@pytest.mark.parametrize("stride", [(1, 1), (2, 1), (3, 1), (1, 3), (0, 1), (5, 4)], ids=str)
def test_a_write_through_as_strided(stride):
    def function(x):
        y = x * 2
        y.as_strided((2, 2), stride).fill_(7)
        return y

    x = torch.randn(12)
    torch.testing.assert_close(compiled(function)[0](x), function(x))


def test_sizes_that_only_guards_make_equal():
    def function(x):
        return torch.stack([x[::2], x[1::2] * 2], 1).flatten() + x

    fast, record = compiled(function, dynamic=True)
    for length in (6, 10, 6):
        x = torch.randn(length)
        torch.testing.assert_close(results(fast, x), results(function, x))
    assert [len(graph.programs) for graph in record.graphs] == [1, 1]
    assert not record.fallbacks


@pytest.mark.parametrize("family", ["vit", "whisper"])
def test_a_model_with_convolutions_is_exported(family, tmp_path):
    model, batch = families.build(family, "sdpa")
    labels = batch.pop("labels")
    batch |= {"decoder_input_ids": labels} if family == "whisper" else {}
    export(model.eval(), batch, tmp_path)
    program = gradfuse.Graph.load(tmp_path / "model.gf").compile()
    inputs = program.load_inputs(tmp_path / "model.safetensors")
    logits = program.run(inputs | {name: x.numpy() for name, x in batch.items()})["logits"]
    np.testing.assert_allclose(logits, model(**batch).logits.detach(), atol=1e-5)
