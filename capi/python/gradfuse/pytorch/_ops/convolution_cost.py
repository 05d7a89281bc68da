"""Estimates whether PyTorch's own kernel would be much quicker at a convolution.

Times count multiply-adds at the peak rate, and were fitted on Zen 5. oneDNN, which PyTorch calls,
reuses each load for several taps. We gather every tap anew, which shows where few filters share it.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch

from .._text import UntranslatableError, Value

LEAST_SPEED = 0.8  # as a share of PyTorch's
_LANES = 16
_CALL = 3e6  # what PyTorch spends before its kernel starts
_UNROLLED_TAPS = 64


def _hints(x: Value) -> list[int]:
    return [size if isinstance(size, int) else int(size.node.hint) for size in x.fake.shape]


@dataclass(frozen=True)
class _Sums:
    """One of a convolution's three products, with the channels and filters of a group."""

    channels: int
    filters: int
    sizes: list[int]
    groups: int
    channels_last: bool

    def times(self, *, for_filters: bool = False) -> tuple[float, float]:
        """Ours and PyTorch's, for each multiply-add."""
        taps = math.prod(self.sizes)
        if self.groups > 1 and self.channels == 1:
            ours = 3.6 + taps / 25 if taps <= _UNROLLED_TAPS else 44 if self.channels_last else 20
            if for_filters and (self.sizes[-1] > 3 or not self.channels_last):
                return ours, 20 if self.channels_last else 80
            return ours, 2 + (20 if self.channels_last else 60) / taps
        idle = max(_LANES / self.filters, 1)
        is_short = self.channels * self.sizes[-1] < _LANES
        if not self.channels_last:
            return 1.1 + (22 if is_short else 14) / self.filters, idle * (1.15 + 16 / self.filters)
        if self.groups == 1 and self.filters <= 4:  # these take dot products
            return 1, 1
        gathering = 18 if is_short or self.groups > 1 else 10
        return idle * (1.1 + gathering / self.filters), idle * (1.05 + 5 / self.filters)


def _uses_onednn(x: Value) -> bool:
    is_on = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return bool(is_on) and x.dtype in ("f32", "bf16")


def require_speed(
    x: Value, w: Value, y: Value, options: Any, *, channels_last: bool, wanted: Any = None
) -> None:
    """Refuses a convolution, or with `wanted` its backward op, that PyTorch should run."""
    stride, _, _, transposed, _, groups = options
    filters, channels, *sizes = _hints(w)
    # Along one axis, and for windows that do not overlap, ours is never far behind.
    overlaps = any(not isinstance(s, int) or s < size for size in sizes for s in stride)
    if not _uses_onednn(x) or len(sizes) == 1 or not overlaps or not isinstance(groups, int):
        return
    ahead = _Sums(channels, filters // groups, sizes, groups, channels_last)
    back = _Sums(filters // groups, channels, sizes, groups, channels_last)
    forward, backward = (back, ahead) if transposed else (ahead, back)
    parts = [forward.times()]
    if wanted is not None:
        parts = [backward.times()] * wanted[0] + [ahead.times(for_filters=True)] * wanted[1]
    work = math.prod(_hints(x if transposed else y)) * channels * math.prod(sizes)
    ours = work * sum(time for time, _ in parts)
    theirs = sum(_CALL + work * time for _, time in parts)
    if theirs < LEAST_SPEED * ours:
        raise UntranslatableError(
            f"for this shape PyTorch's kernel is estimated to be {ours / theirs:.1f} times as fast"
        )
