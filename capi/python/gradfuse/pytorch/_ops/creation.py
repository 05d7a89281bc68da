"""Ops that make a tensor from numbers."""

import platform
from typing import Any

from .._dropout import MASK_NAME
from .._text import FLOATS, Value, call, cast, convert, working_type
from .table import Result, translates

# The width that a float is converted to, before it wraps into each type.
_CONVERTED_BITS = {"s64": 64, "s32": 32, "s8": 32, "u8": 64}


def converted(item: Any, dtype: str) -> str:
    """As `cast`, but a float becomes an integer as in eager, which uses the CPU's instruction."""
    if not (isinstance(item, Value) and item.dtype in FLOATS and dtype in _CONVERTED_BITS):
        return cast(item, dtype)
    bits = _CONVERTED_BITS[dtype]
    wide, limit = f"s{bits}", 2 ** (bits - 1)
    text = cast(item, wide)
    if platform.machine() == "x86_64":  # too large a value and NaN give the lowest integer
        fits = f"{cast(item, working_type(item.dtype))} < {float(limit)}"
        text = call("select", fits, text, cast(-limit, wide))
    return convert(text, wide, dtype)


def filled(out: Result, value: Any) -> str:
    return call("broadcast", converted(value, out.dtype), out.shape)


@translates("zeros zeros_like new_zeros zero")
@translates("empty.memory_format empty_like empty_strided empty_permuted")
@translates("new_empty new_empty_strided")
def zeros(out: Result, *_: Any, **__: Any) -> str:
    return filled(out, 0)


@translates("ones ones_like new_ones")
def ones(out: Result, *_: Any, **__: Any) -> str:
    return filled(out, 1)


@translates("full full_like new_full fill.Scalar fill.Tensor scalar_tensor")
def full(out: Result, *arguments: Any, **_: Any) -> str:
    return filled(out, arguments[-1])


@translates("copy")
def copy(out: Result, _: Value, source: Value, non_blocking: bool = False) -> str:
    return filled(out, source)


@translates("arange")
def count_from_zero(out: Result, end: Any, **_: Any) -> str:
    return count(out, 0, end)


@translates("prims::iota")
def iota(out: Result, length: Any, *, start: Any, step: Any, **_: Any) -> str:
    return count(out, start, length, step)


@translates("arange.start arange.start_step")
def count(out: Result, start: Any, end: Any, step: Any = 1, **_: Any) -> str:
    fractional = any(isinstance(number, float | Value) for number in (start, step))
    dtype = "f64" if fractional and out.dtype in FLOATS else "s64"
    text = convert(call("iota", out.shape[0]), "s64", dtype)
    if step != 1:
        text = f"{text} * {cast(step, dtype)}"
    if start != 0:
        text = f"{text} + {cast(start, dtype)}"
    return convert(text, dtype, out.dtype)


@translates(MASK_NAME)
def dropout_mask(out: Result, seed: Value, shape: Any, p: float) -> str:
    return call("dropout_mask", out.shape, seed, cast(0, "s64"), float(p))
