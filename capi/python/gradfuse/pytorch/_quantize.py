"""Rounds a weight to integers, in groups whose scales leave the least squared error."""

import functools
from typing import Any

import torch
import torch.nn.functional as F

from ..graph import Graph
from ..program import Program

GROUP = 32
_GROUPS_AT_ONCE = 1 << 15

# Each trial takes a group's peak to some level near the end of the codes, and then fits the scale to
# the codes that result. A scale has either sign, so that the peak can have the lowest code.
_SEARCH = """gradfuse 1
input w: f32[N, {group}]
input levels: f32[{trials}]

def codes(x) = clamp(round(x), {low}, {high})
def inverse(x) = select(x == 0, 0, 1 / x)

high, low = [amax(w, 1, true), amin(w, 1, true)]
tried = codes(unsqueeze(w, 1) * unsqueeze(levels * inverse(select(high > -low, high, low)), 2))
overlap = sum(tried * unsqueeze(w, 1), 2)
fitted = overlap * inverse(sum(tried * tried, 2))
output scales = f16(take_along(fitted, argmax(fitted * overlap, 1, true), 1))
output codes = {dtype}(codes(w * inverse(f32(scales))) + {zero})
"""
_FORMATS = {
    "int8": {"low": -128, "high": 127, "dtype": "s8", "zero": 0},
    "int4": {"low": -8, "high": 7, "dtype": "u8", "zero": 8},
}
_LEVELS = {
    "int8": [-128 + 0.5 * step for step in range(16)],
    "int4": [-8.75 + 0.125 * step for step in range(14)] + [6.75, 7],
}


@functools.cache
def _search(kind: str) -> Program:
    text = _SEARCH.format(group=GROUP, trials=len(_LEVELS[kind]), **_FORMATS[kind])
    return Graph.parse(text).compile()


def quantize(weight: Any, kind: str) -> tuple[Any, Any]:
    """The codes of a matrix, and an f16 scale for each group along its rows.

    Codes of "int4" have 8 added, and are two to a byte, with the even one in the low half.
    """
    rows, depth = weight.shape
    groups = F.pad(weight.detach(), (0, -depth % GROUP)).reshape(-1, GROUP)
    codes = torch.empty(groups.shape, dtype=torch.int8 if kind == "int8" else torch.uint8)
    scales = torch.empty((len(groups), 1), dtype=torch.float16)
    levels = torch.tensor(_LEVELS[kind], dtype=torch.float32)
    for part, *out in zip(*(x.split(_GROUPS_AT_ONCE) for x in (groups, scales, codes)), strict=True):
        _search(kind).run([part.float().contiguous(), levels], out)
    codes = codes.view(rows, -1)[:, :depth]
    return codes if kind == "int8" else codes[:, ::2] | codes[:, 1::2] << 4, scales.view(rows, -1)
