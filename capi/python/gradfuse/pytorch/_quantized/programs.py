"""The programs that make and read quantised weights outside a trace."""

import functools
from typing import Any

import torch

from ...graph import Graph
from .._runner import Runner
from .._text import DTYPES
from .formats import (
    DEQUANTIZE_NAME,
    FAKE_QUANTIZE_NAME,
    FORMATS,
    GROUP,
    padded_width,
    table,
    weight_text,
)

_GROUPS_AT_ONCE = 1 << 14  # bounds the workspace of the search


@functools.lru_cache(maxsize=256)
def _runner(*lines: str) -> Runner:
    program = Graph.parse("\n".join(("gradfuse 1", *lines))).compile()
    return Runner(program, ["M"], [True] * len(program.outputs), [])


def _search(format: str, scale_type: str) -> Runner:
    """Rounds each group in several ways, fits a scale to each, and keeps that of least error."""
    kind = FORMATS[format]
    return _runner(
        f"input w: f32[M, {GROUP}]",
        "high = amax(w, -1, true); low = amin(w, -1, true)",
        "peak = select(high > -low, high, low)",
        "unit = unsqueeze(select(peak == 0, 0, w / peak), 1)",
        f"trial = unit * unsqueeze({table(kind.peaks)}, -1)",
        f"level = {kind.level('trial')}",
        "overlap = sum(unit * level, -1)",
        "fit = overlap / max(sum(level * level, -1), 1e-30)",
        "best = argmax(overlap * fit, -1, true)",
        f"output scales = {scale_type}(peak * take_along(fit, best, -1, fill=0))",
        "scaled = select(f32(scales) == 0, 0, w / f32(scales))",
        f"codes = reshape(s32({kind.code('scaled')}), [M, {GROUP // 2}, 2])",
        "output bytes = u8(slice(codes, 2, 0, 1) + 16 * slice(codes, 2, 1, 1))"
        if kind.codes == "u4"
        else "output bytes = s8(codes)",
    )


def quantize(format: str, weight: Any) -> tuple[Any, Any]:
    """The codes and scales of a finite matrix."""
    rows, width = weight.shape
    low, high = torch.aminmax(weight)
    typical_scale = max(-float(low), float(high)) / abs(FORMATS[format].peaks[0])
    scale_type = torch.float16 if 2**-14 <= typical_scale <= 2**14 else torch.float32
    is_4_bit = FORMATS[format].codes == "u4"
    code_type, padded = torch.uint8 if is_4_bit else torch.int8, padded_width(width)
    codes = weight.new_empty((rows, padded // (1 + is_4_bit)), dtype=code_type)
    scales = weight.new_empty((rows, padded // GROUP), dtype=scale_type)
    search, step = _search(format, DTYPES[scale_type]), max(_GROUPS_AT_ONCE * GROUP // padded, 1)
    for part, *results in zip(*(x.split(step) for x in (weight, scales, codes)), strict=True):
        groups = torch.nn.functional.pad(part.float(), (0, padded - width)).contiguous()
        found = search((groups.numel() // GROUP,), [groups.view(-1, GROUP)])
        for result, values in zip(results, found, strict=True):
            result.copy_(values.view_as(result))
    return codes.view(torch.bits4x2) if is_4_bit else codes, scales


def _declare(format: str, scales: Any, width: int, dtype: Any) -> list[str]:
    rows, groups = scales.shape
    return [
        f"input codes: {FORMATS[format].codes}[{rows}, {groups * GROUP}]",
        f"input scales: {DTYPES[scales.dtype]}[{rows}, {groups}]",
        f"w = {weight_text(format, 'codes', 'scales', width, DTYPES[dtype])}",
    ]


def _dequantize(codes: Any, scales: Any, format: str, width: int, dtype: Any) -> Any:
    return _runner(*_declare(format, scales, width, dtype), "output w")((0,), [codes, scales])[0]


def multiply(x: Any, codes: Any, scales: Any, format: str, width: int, *, by_rows: bool) -> Any:
    """`x` times the matrix, or `by_rows` its transpose, which is never stored."""
    runner = _runner(
        *_declare(format, scales, width, x.dtype),
        f"input x: {DTYPES[x.dtype]}[M, {x.shape[1]}]",
        f"output y = {'linear' if by_rows else 'matmul'}(x, w)",
    )
    return runner((len(x),), [codes, scales, x.contiguous()])[0]


def _fake(codes: Any, scales: Any, format: str, width: int, dtype: Any) -> Any:
    return scales.new_empty((scales.shape[0], width), dtype=dtype)


def _fake_quantize(x: Any) -> Any:
    runner = _runner(f"input x: {DTYPES[x.dtype]}[M, {x.shape[1]}]", "output y = fake_quantize(x)")
    return runner((len(x),), [x.contiguous()])[0]


_library = torch.library.Library("gradfuse", "FRAGMENT")
_library.define(
    "dequantize(Tensor codes, Tensor scales, str format, int width, ScalarType dtype) -> Tensor"
)
_library.impl("dequantize", _dequantize, "CPU")
torch.library.register_fake(DEQUANTIZE_NAME, _fake, lib=_library)
_library.define("fake_quantize(Tensor matrix) -> Tensor")
_library.impl("fake_quantize", _fake_quantize, "CPU")
torch.library.register_fake(FAKE_QUANTIZE_NAME, lambda x: x.new_empty(x.shape), lib=_library)
