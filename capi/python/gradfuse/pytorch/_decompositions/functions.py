"""Functions whose stock decompositions lose an exact point or a NaN."""

import math
from typing import Any

import torch

from .common import aten, widen

_MEAN = 1


def _logaddexp2(a: Any, b: Any) -> Any:
    dtype = torch.result_type(a, b)
    a, b = widen(a.to(dtype)), widen(b.to(dtype))
    gap = torch.where(a == b, 0, (a - b).abs())  # equal infinities too
    # A quotient is exactly 1 for equal operands, where a product would fuse with the sum.
    return (torch.maximum(a, b) + (-gap).exp2().log1p() / math.log(2)).to(dtype)


def _smooth_l1_backward(gradient: Any, x: Any, target: Any, reduction: int, beta: float) -> Any:
    if beta == 0:
        return NotImplemented
    slope = ((widen(x) - widen(target)) / beta).clamp(-1, 1)  # `sign` would turn NaN into 0
    return (widen(gradient) * slope / (x.numel() if reduction == _MEAN else 1)).to(x.dtype)


DECOMPOSITIONS = {
    aten.logaddexp2.default: _logaddexp2,
    aten.smooth_l1_loss_backward.default: _smooth_l1_backward,
}
