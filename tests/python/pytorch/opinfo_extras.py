"""Entries in OpInfo's form for the overloads that PyTorch's own samples do not reach."""

import copy

import torch
from opinfo_samples import TABLES, edges
from torch.testing import make_tensor
from torch.testing._internal.common_dtype import all_types_and
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import OpInfo, SampleInput

aten, prims = torch.ops.aten, torch.ops.prims
NUMBERS = (2, -3, 0.5, 127, -128, 1e10)


def _rows():
    return torch.tensor([2, 0, 2])


def _written_through_a_view(x, y):
    z = x * 2
    z.t().mul_(y.t())
    z[1:].add_(y[1:])
    return z


@torch.compiler.allow_in_graph
def _addressed(x, y):
    """Hidden from Dynamo, or else the whole graph would be left to PyTorch."""
    z = x.detach() * 2
    turned = torch.as_strided_scatter(z, y.detach().t(), (3, 4), (1, 3)) * 2
    return z.as_strided((3, 4), (1, 3)) * 2, z.as_strided((2, 2), (3, 2), 1) * 2, turned


# x and y are [4, 3].
FUNCTIONS = {
    "copy": lambda x, y: x.clone().copy_(y[0]),
    "write": _written_through_a_view,
    "as_strided": lambda x, y: _addressed(x.contiguous(), y),
    "hann_window": lambda x, y: x + torch.hann_window(3),
    "iota": lambda x, y: (
        x + prims.iota(3, start=2, step=-3, dtype=torch.int32, device=x.device, requires_grad=False)
    ),
    "masked_fill.Tensor": lambda x, y: x.masked_fill(y > 0, y[0, 0].double()),
    "weight_norm": lambda x, y: torch._weight_norm(x, y[:, :1].clone(), 0),
    "affine_grid": lambda x, y: torch.affine_grid_generator(x.view(2, 2, 3), (2, 1, 3, 4), False),
    "batch_norm": lambda x, y: torch.nn.functional.batch_norm(
        x, y[0].detach(), y[1].detach().abs()
    ),
    "zero": lambda x, y: x.clone().zero_(),
    "fill.Tensor": lambda x, y: x.clone().fill_(y[0, 0]),
    "constant": lambda x, y: x + torch.tensor([1, 2, 3]),
    "floor_divide": lambda x, y: x.detach() // 3,
    "pow.Scalar": lambda x, y: 2**x,
    "true_divide": aten.true_divide.Tensor,
    "div.Scalar_mode": lambda x, y: aten.div.Scalar_mode(x, -3, rounding_mode="trunc"),
    "fma": lambda x, y: prims.fma(x.detach(), y.detach(), x.detach()),
    "select_scatter": lambda x, y: x.select_scatter(y[0], 0, 1) * 2,
    "slice_scatter": lambda x, y: x.slice_scatter(y[:2], 0, 1, None, 2) * 2,
    "scatter.src": lambda x, y: x.scatter(0, _rows()[None], y[:1]),
    "histc": lambda x, y: x.detach().histc(5, -4, 6),
    "shifts": lambda x, y: (x << y, x >> y, x << 2, x >> 2),
    "shifts of a number": lambda x, y: (
        torch.bitwise_left_shift(3, x),
        torch.bitwise_right_shift(-99, x),
    ),
    "_unsafe_index": lambda x, y: aten._unsafe_index(x, [_rows()]),
    "_unsafe_index_put": lambda x, y: aten._unsafe_index_put(x, [_rows()], y[:3], True),
}


def _entry(name, op, samples):
    dtypes = all_types_and(torch.bool, torch.float16, torch.bfloat16)
    return OpInfo(f"extra.{name}", op=op, dtypes=dtypes, sample_inputs_func=samples)


def _pair(info, device, dtype, requires_grad):
    options = {"device": device, "dtype": dtype, "requires_grad": requires_grad}
    yield SampleInput(make_tensor(4, 3, **options), make_tensor(4, 3, **options))


def _with_numbers(info, device, dtype, requires_grad):
    options = {"device": device, "dtype": dtype, "requires_grad": requires_grad}
    for number in NUMBERS:
        yield SampleInput(make_tensor(len(edges(dtype)), **options), number)


def _takes_a_number(op):
    needed = (item for item in op._schema.arguments if not item.has_default_value())
    return [str(item.type) for item in needed] == ["Tensor", "number"] and not op._schema.is_mutable


def _filled(info):
    """What `empty` gives can be compared once it is written."""
    filled = copy.copy(info)
    filled.op = lambda *arguments, **options: info.op(*arguments, **options).fill_(1)
    return filled


def _without_ties(info):
    """Eager's `topk` picks any of several equal values, so each gets a rank of its own."""

    def op(x, *arguments, **options):
        values = info.op(x.detach(), *arguments, **options).values
        ranks = x.detach().flatten().argsort(stable=True).argsort().view(x.shape)
        return values, *info.op(
            ranks + x.double().nan_to_num().clamp(0, 0.5), *arguments, **options
        )

    untied = copy.copy(info)
    untied.op = op
    return untied


def _comparable(info):
    if info.name == "topk":
        return _without_ties(info)
    return _filled(info) if "empty" in info.name else info


def entries():
    return [
        *map(_comparable, op_db),
        *(_entry(name, function, _pair) for name, function in FUNCTIONS.items()),
        *(
            _entry(op.__name__, op, _with_numbers)
            for op in sorted(TABLES, key=str)
            if _takes_a_number(op)
        ),
    ]
