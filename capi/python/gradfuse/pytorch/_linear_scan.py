"""The first-order recurrence as an op of PyTorch's, which has none of its own."""

import functools
import math
from typing import Any

import torch

from ..graph import Graph
from ..program import Program
from ._text import DTYPES

LINEAR_SCAN_NAME = "gradfuse::linear_scan"

_library = torch.library.Library("gradfuse", "FRAGMENT")
_library.define("linear_scan(Tensor a, Tensor b, int dim) -> Tensor")


@functools.cache
def _program(dtype: str, is_last: bool) -> Program:
    type = f"{dtype}[M, T{'' if is_last else ', N'}]"
    text = f"gradfuse 1; input a: {type}; input b: {type}; output h = linear_scan(a, b, 1)"
    return Graph.parse(text).compile()


def _run(a: Any, b: Any, dim: int) -> Any:
    inner = math.prod(b.shape[dim + 1 :])
    shape = [math.prod(b.shape[:dim]), b.shape[dim], *([] if inner == 1 else [inner])]
    h = b.new_empty(b.shape)
    operands = (x.detach().resolve_neg().contiguous().view(shape) for x in (a, b))
    _program(DTYPES[b.dtype], inner == 1)(
        *operands, out=h.view(shape), threads=torch.get_num_threads()
    )
    return h


def _delayed(x: Any, dim: int) -> Any:
    """x[t - 1], with 0 first."""
    padding = (0, 0) * (x.ndim - 1 - dim) + (1, -1)
    return torch.nn.functional.pad(x, padding) if x.shape[dim] else x


def _save(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.save_for_backward(inputs[0], output)
    ctx.dim = inputs[2]


def _backward(context: Any, gradient: Any) -> tuple[Any, Any, None]:
    (a, h), dim = context.saved_tensors, context.dim
    factors = _delayed(a.flip(dim), dim)
    total = torch.ops.gradfuse.linear_scan(factors, gradient.flip(dim), dim).flip(dim)
    return total * _delayed(h, dim), total, None


_library.impl("linear_scan", _run, "CPU")
torch.library.register_fake(LINEAR_SCAN_NAME, lambda a, b, dim: b.new_empty(b.shape), lib=_library)
torch.library.register_autograd(LINEAR_SCAN_NAME, _backward, setup_context=_save, lib=_library)


def linear_scan(a: Any, b: Any, dim: int = -1, *, initial: Any = None) -> Any:
    """h[t] = a[t] * h[t - 1] + b[t] along `dim`, from `initial` or else from 0.

    `a` and `b` broadcast together, and `initial` lacks the axis. Narrow floats are computed in f32.
    """
    dtype = torch.promote_types(a.dtype, b.dtype)
    if not dtype.is_floating_point:
        raise TypeError(f"linear_scan expects floats, not {dtype}")
    a, b = torch.broadcast_tensors(
        *(x.to(torch.promote_types(dtype, torch.float32)) for x in (a, b))
    )
    if not -b.ndim <= dim < b.ndim:
        raise IndexError(f"linear_scan: dim {dim} is out of range for {b.ndim} axes")
    dim %= b.ndim
    if initial is not None:
        is_first = (torch.arange(b.shape[dim]) == 0).view(-1, *[1] * (b.ndim - 1 - dim))
        start = initial.to(b.dtype).expand(b.shape[:dim] + b.shape[dim + 1 :]).unsqueeze(dim)
        b = torch.where(is_first, torch.addcmul(b, a, start), b)
    return torch.ops.gradfuse.linear_scan(a, b, dim).to(dtype)
