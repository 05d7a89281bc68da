"""Numbers among an op's arguments that only PyTorch can be trusted with.

Eager wraps, clamps or refuses a number that the tensor's type cannot hold. Which it does depends on
the op and on the release, so such an op is left to it.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .._text import Value

_SCALAR_TYPES = ("number", "Optional[number]")
# An operand of arithmetic is cast as a tensor would be, and the others are not cast at all.
_UNCHECKED = ("other", "correction", "ord", "p")


def named_arguments(
    op: Any, arguments: Sequence[Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    names = (argument.name for argument in op._schema.arguments)
    return {**dict(zip(names, arguments, strict=False)), **options}


def limits(dtype: Any) -> tuple[Any, Any]:
    info = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return info.min, info.max


def holds(dtype: Any, number: Any) -> bool:
    """Whether `number`, or every value of a symbolic one, is in the range of `dtype`."""
    if dtype == torch.bool or dtype.is_complex:
        return True
    low, high = limits(dtype)
    if isinstance(number, int | float):
        return bool(
            low <= number <= high or (dtype.is_floating_point and not math.isfinite(number))
        )
    if isinstance(number.fake if isinstance(number, Value) else number, torch.SymFloat):
        return bool(dtype == torch.float64)
    return bool(high >= torch.iinfo(torch.int64).max)


def overflowing_argument(op: Any, given: Mapping[str, Any], dtype: Any) -> str | None:
    """The name of a number among the arguments that `dtype` may not hold."""
    if op.overloadpacket is torch.ops.aten.arange:
        # Its bounds are most often sizes, which are taken to fit the type that counts them.
        given = {name: item for name, item in given.items() if isinstance(item, int | float)}
    for argument in op._schema.arguments:
        is_checked = str(argument.type) in _SCALAR_TYPES and argument.name not in _UNCHECKED
        number = given.get(argument.name)
        if is_checked and number is not None and not holds(dtype, number):
            return str(argument.name)
    return None


def switches_off(alpha: Any, beta: Any) -> bool:
    """Whether a product's factors may hide a NaN, other than by a plain `beta=0`.

    Whether `alpha=0` does depends on the kernel that eager picks for the type and the sizes.
    """
    return not all(isinstance(factor, int | float) for factor in (alpha, beta)) or alpha == 0
