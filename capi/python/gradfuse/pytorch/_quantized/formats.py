"""The formats of quantised weights, as graph text.

A matrix has a row for each output. Its rows are padded to whole groups, and each group has a scale.
PyTorch holds 4-bit codes two to a byte, in its type `bits4x2`.
"""

import itertools
from dataclasses import dataclass
from typing import Any

from .._text import call, convert

GROUP = 32
DEQUANTIZE_NAME = "gradfuse::dequantize"
FAKE_QUANTIZE_NAME = "gradfuse::fake_quantize"

# The quantiles of a normal distribution that QLoRA's authors chose.
NF4 = (
    *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453),
    *(-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0.0),
    *(0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224),
    *(0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
)


def table(levels: Any) -> str:
    return call("constant", "f32", [len(levels)], levels)


@dataclass(frozen=True)
class _Integers:
    """Levels from `lowest` to `-lowest - 1`. `peaks` are those to try for a group's largest."""

    codes: str
    lowest: int
    zero: int
    peaks: tuple[float, ...]

    def level(self, x: str) -> str:
        return f"clamp(round({x}), {self.lowest}, {-self.lowest - 1})"

    def code(self, x: str) -> str:
        return f"{self.codes}({self.level(x)} + {self.zero})"

    def values(self, codes: Any, scales: Any, _: Any) -> str:
        return call("dequantize", codes, call("f32", scales), self.zero or "none", [1, GROUP])


@dataclass(frozen=True)
class _Table:
    levels: tuple[float, ...]
    peaks: tuple[float, ...]
    codes: str = "u4"

    def _nearest(self, x: str, choices: Any) -> str:
        text = f"f32({choices[0]})"
        for choice, pair in zip(choices[1:], itertools.pairwise(self.levels), strict=True):
            text = f"select({x} > {sum(pair) / 2}, {choice}, {text})"
        return text

    def level(self, x: str) -> str:
        return self._nearest(x, self.levels)

    def code(self, x: str) -> str:
        return f"u4({self._nearest(x, range(len(self.levels)))})"

    def values(self, codes: Any, scales: Any, width: Any) -> str:
        spread = call("repeat", call("f32", scales), 1, GROUP, width)
        return f"take({table(self.levels)}, {codes}) * {spread}"


FORMATS: dict[str, _Integers | _Table] = {
    "int8": _Integers("s8", -128, 0, tuple(range(-128, -120))),
    "int4": _Integers("u4", -8, 8, (-9, -8.6, -8.3, -8, -7.7, -7.4, -7, -6.6, 6.7, 7, 7.3, 7.7)),
    "nf4": _Table(NF4, (-1.2, -1.1, -1, -0.92, -0.85, -0.72, 0.72, 0.85, 0.92, 1, 1.1, 1.2)),
}


def padded_width(width: int) -> int:
    return width + -width % GROUP


def weight_text(format: str, codes: Any, scales: Any, width: int, dtype: str) -> str:
    text = FORMATS[format].values(codes, scales, padded_width(width))
    return convert(call("slice", text, 1, 0, width) if width % GROUP else text, "f32", dtype)
