"""Kernels' names, gradfuse.profile, and progress."""

import re
from collections import OrderedDict

import pytest
import torch
from support import compiled

import gradfuse


class Mixer(torch.nn.Module):
    def forward(self, x):
        return torch.fft.rfft(torch.nn.functional.scaled_dot_product_attention(x, x, x)).abs()


def test_a_step_is_told_by_kernel_and_module(capfd):
    model = torch.nn.Sequential(OrderedDict(up=torch.nn.Linear(16, 32), mixer=Mixer()))
    fast, _ = compiled(model, progress=True)
    x = torch.randn(2, 2, 40, 16)

    def step(scale):
        loss = fast(x).sum() * scale
        loss.backward()
        return loss

    expected = step(2)
    assert re.search(r"compiling the backward graph of \d+ nodes took", capfd.readouterr().err)
    report = gradfuse.profile(step, scale=2)
    assert capfd.readouterr() == ("", "")
    assert report.result == expected

    rows = {row.name: row for row in report.rows}
    kernels = ["matmul in up", "attention in mixer", "attention in mixer, backward"]
    assert all(rows[name].calls == 1 and rows[name].milliseconds > 0 for name in kernels)
    assert rows["matmul in up"].flops == pytest.approx(2 * 160 * 16 * 32, rel=0.1)
    assert rows["aten::_fft_r2c"].in_pytorch
    assert sum(row.milliseconds for row in report.rows) <= report.milliseconds
    assert re.search(r"^matmul in up +1 .* \d+% ", str(report), re.M)
    assert "Fell back: aten._fft_r2c.default x1" in str(report)

    with torch.profiler.profile() as traced:
        step(2)
    assert {f"gradfuse: {name}" for name in kernels} <= {event.name for event in traced.events()}
