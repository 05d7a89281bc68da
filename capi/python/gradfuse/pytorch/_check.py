"""The option `check`, which holds each run of a program against PyTorch."""

from typing import Any

import torch

from ..errors import MismatchError
from ._eager import Eager
from ._runner import Step

_TOLERANCE = 1e-4
_NARROW_TOLERANCE = 3e-2
# How many times PyTorch's own rounding error ours may be, in a value that is mostly that.
_NOISE_RATIO = 16


def _distance(actual: Any, expected: Any) -> float:
    """The largest difference. Equal infinities and NaNs count as equal."""
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    gaps = (actual.double() - expected.double()).abs().nan_to_num(torch.inf, torch.inf)
    return float(gaps.masked_fill(same, 0).max()) if gaps.numel() else 0.0


def _scale(tensor: Any) -> float:
    """The largest magnitude, leaving out what masks fill with."""
    if not tensor.is_floating_point() or not tensor.numel():
        return 0.0
    return float(tensor.abs().where(tensor.abs() < torch.finfo(tensor.dtype).max / 2, 0).max())


def checked(step: Step, eager: Eager, name: str) -> Step:
    """Holds each run of `step` against PyTorch."""
    values = [node.meta.get("val") for node in (*eager.segment.inputs, *eager.segment.nodes)]
    narrow = any(getattr(v, "dtype", None) in (torch.bfloat16, torch.float16) for v in values)
    tolerance = _NARROW_TOLERANCE if narrow else _TOLERANCE

    def run(symbols: tuple[int, ...], inputs: list[Any]) -> list[Any]:
        results, references = step(symbols, inputs), eager(symbols, inputs)
        exact: list[Any] = []
        for index, (actual, expected) in enumerate(zip(results, references, strict=True)):
            error, allowed = _distance(actual, expected), tolerance * _scale(expected)
            if error > allowed:
                exact = exact or eager(symbols, inputs, wide=True)
                allowed += _NOISE_RATIO * _distance(expected, exact[index])
            if error > allowed:
                raise MismatchError(
                    f"{name}: {eager.segment.outputs[index].name} differs from PyTorch's result "
                    f"by {error:.3g}, where at most {allowed:.3g} was expected"
                )
        return results

    return run
