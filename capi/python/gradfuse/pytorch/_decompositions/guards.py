"""Puts back the checks that eager's kernels make and PyTorch's decompositions do not."""

from collections.abc import Callable
from typing import Any

import torch

from .._ops.scalars import holds, limits, named_arguments, overflowing_argument, switches_off
from .common import aten


def _require(condition: Any, message: str) -> None:
    aten._assert_async.msg(condition.all(), message)


def _check_probabilities(given: dict[str, Any]) -> None:
    for name, x in (("input", given["self"]), ("target", given["target"])):
        _require((x >= 0) & (x <= 1), f"all elements of {name} should be between 0 and 1")


def _check_not_negative(given: dict[str, Any]) -> None:
    # It becomes index_put, which would count back from the end.
    _require(given["index"] >= 0, "index out of range in self")


_CHECKS = {
    aten.binary_cross_entropy.default: _check_probabilities,
    aten.index_add.default: _check_not_negative,
}
_EVENLY_SPACED = (aten.linspace, aten.logspace, aten.affine_grid_generator)


def _agree_beside(a: Any, b: Any, dim: int) -> bool:
    """Whether two shapes are the same on every axis but `dim`."""
    return bool(a.ndim == b.ndim) and all(
        a.shape[axis] == b.shape[axis] for axis in range(a.ndim) if axis != dim % a.ndim
    )


def _is_in_doubt(op: Any, given: dict[str, Any]) -> bool:
    dtypes = (item.dtype for item in given.values() if isinstance(item, torch.Tensor))
    dtype = given.get("dtype") or next(dtypes, torch.get_default_dtype())
    if op.overloadpacket in _EVENLY_SPACED and not dtype.is_floating_point:
        return True  # truncation would show how each step was rounded
    if op.overloadpacket in (aten.addmv, aten.mv, aten.dot, aten.vdot) and dtype == torch.bool:
        return True  # eager has no kernel
    if op is aten.index_add.default and not _agree_beside(
        given["self"], given["source"], given["dim"]
    ):
        return True  # index_put would broadcast
    is_product = op.overloadpacket in (aten.addmv, aten.baddbmm)
    if is_product and switches_off(given.get("alpha", 1), given.get("beta", 1)):
        return True
    return overflowing_argument(op, given, dtype) is not None


def guarded(op: Any, decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """`decomposition` with eager's checks of tensors. Arguments in doubt keep the op whole."""

    def decompose(*arguments: Any, **options: Any) -> Any:
        given = named_arguments(op, arguments, options)
        if _is_in_doubt(op, given):
            return NotImplemented
        if op in _CHECKS:
            _CHECKS[op](given)
        return decomposition(*arguments, **options)

    return decompose


def _masked_fill(x: Any, mask: Any, value: Any) -> Any:
    """Eager reads `value` as a number, and refuses one that `x` cannot hold."""
    if value.dtype == torch.bool or all(holds(x.dtype, end) for end in limits(value.dtype)):
        return NotImplemented
    (low, high), number = limits(x.dtype), value.double()
    if low == 0 and not value.is_floating_point():
        low = -high  # these wrap
    fits = (number >= low) & (number <= high)
    if x.is_floating_point():
        fits = fits | ~number.isfinite()
    _require(fits, f"value cannot be converted to type {x.dtype} without overflow")
    return aten.masked_fill.Tensor(x, mask, value.to(x.dtype))


DECOMPOSITIONS = {aten.masked_fill.Tensor: _masked_fill}
