"""Quantised weights: our own, and those of bitsandbytes and torchao."""

import math
from typing import Any

from .._quantized.formats import DEQUANTIZE_NAME, FAKE_QUANTIZE_NAME, NF4, table, weight_text
from .._text import UntranslatableError, Value, builtin, call, cast, convert
from .table import Result, translates, translates_foreign

_FP4 = tuple(sign * x / 12 for sign in (1, -1) for x in (0, 0.0625, 8, 12, 4, 6, 2, 3))
_LEVELS = {"nf4": NF4, "fp4": _FP4}
_NESTED_BLOCK = 256
_TILE_ROWS = 32  # in the layout that bitsandbytes gives weights on CPUs with bf16 products


@translates_foreign(DEQUANTIZE_NAME)
def dequantize(out: Result, codes: Value, scales: Value, format: str, width: int, _: Any) -> str:
    return weight_text(format, codes, scales, width, out.dtype)


@translates_foreign(FAKE_QUANTIZE_NAME)
def fake_quantize(out: Result, x: Value) -> str:
    return builtin("fake_quantize", x)


@translates("_int_mm")
def integer_matmul(out: Result, a: Value, b: Value) -> str:
    return builtin("matmul", a, b)


def _halves(codes: Value, shape: list[Any], axis: int, shifts: list[int]) -> str:
    """The bytes in `shape`, with their two halves along `axis`, whose extent is 1."""
    if codes.dtype != "u8":
        raise UntranslatableError("its codes are not stored as bytes")
    extents = [2 if each == axis else 1 for each in range(len(shape))]
    return f"({call('reshape', codes, shape)} >> {call('constant', 'u8', extents, shifts)}) & 15"


def _scaled(levels: Any, codes: str, scales: str, block: int, shape: list[Any]) -> str:
    """Blocks follow each other in row-major order, and may run on from one row to the next."""
    count, width = math.prod(shape), shape[-1] if shape and shape[-1] % block == 0 else None
    rows = count // width if width else 1
    flat = call("slice", call("reshape", codes, [-1]), 0, 0, count) if count % 2 else codes
    values = builtin("take", levels, call("reshape", flat, [rows, -1]))
    spread = call("repeat", call("reshape", scales, [rows, -1]), 1, block, count // rows)
    return call("reshape", f"{values} * {spread}", shape)


def _four_bit(levels: Any, codes: Value, scales: str, block: int, shape: list[Any]) -> str:
    return _scaled(levels, _halves(codes, [-1, 1], 1, [4, 0]), scales, block, shape)


@translates_foreign("bitsandbytes::dequantize_blockwise")
def dequantize_bytes(
    out: Result, codes: Value, scales: Value, levels: Value, block: int, _: Any
) -> str:
    text = _scaled(cast(levels, "f32"), str(codes), cast(scales, "f32"), block, codes.shape)
    return convert(text, "f32", out.dtype)


@translates_foreign("bitsandbytes::dequantize_4bit")
def dequantize_4bit(
    out: Result, codes: Value, scales: Value, block: int, kind: str, *_: Any
) -> str:
    text = _four_bit(table(_LEVELS[kind]), codes, cast(scales, "f32"), block, out.shape)
    return convert(text, "f32", out.dtype)


@translates_foreign("bitsandbytes::gemm_4bit")
def gemm_4bit(
    out: Result,
    x: Value,
    codes: Value,
    shape: list[int],
    absmax: Value,
    block: int,
    kind: str,
    bias: Value | None = None,
    absmax_8bit: Value | None = None,
    absmax_code: Value | None = None,
    absmax_offset: Value | None = None,
) -> str:
    scales = cast(absmax, "f32")
    if absmax_8bit is not None:  # the scales are quantised in their turn
        levels = cast(absmax_code, "f32")
        scales = _scaled(levels, str(absmax_8bit), scales, _NESTED_BLOCK, absmax_8bit.shape)
        scales = f"({scales} + {cast(absmax_offset, 'f32')})"
    weight = convert(_four_bit(table(_LEVELS[kind]), codes, scales, block, shape), "f32", x.dtype)
    return builtin("linear", x, weight, "none" if bias is None else cast(bias, x.dtype))


@translates_foreign("bitsandbytes::gemv_4bit")
def gemv_4bit(
    out: Result, x: Value, codes: Value, shape: list[int], absmax: Value, levels: Value, block: int
) -> str:
    table, scales = cast(levels, "f32"), cast(absmax, "f32")
    if absmax.rank == 1:
        weight = _four_bit(table, codes, scales, block, shape)
        return builtin("linear", x, convert(weight, "f32", x.dtype))
    # A byte holds one element each of two rows that are half a tile apart. The kernel is in bf16.
    tiles = [shape[0] // _TILE_ROWS, shape[1] // 2, 1, _TILE_ROWS // 2, 2]
    rows = call("permute", _halves(codes, tiles, 2, [0, 4]), [0, 2, 3, 1, 4])
    weight = _scaled(table, rows, builtin("transpose", scales), block, shape)
    return convert(builtin("linear", cast(x, "bf16"), call("bf16", weight)), "bf16", out.dtype)
