"""Matrix products over groups whose sizes are data, as a mixture of experts has."""

from typing import Any

from .._text import FLOATS, UntranslatableError, Value, accumulator_type, call, cast, convert
from .layers import matmul
from .table import Result, translates, translates_foreign


def _check_offsets(out: Result, offsets: Value, extent: Any) -> None:
    ends = cast(offsets, "s64")
    starts = call("slice", call("pad", ends, 0, 1, 0), 0, 0, offsets.shape[0])
    out.require_index(ends, extent + 1)
    out.require_index(f"({ends} - {starts})", extent + 1)


def _product(out: Result, a: Any, b: Any, offsets: Value) -> str:
    product = call("grouped_contract", a, b, offsets)
    return convert(product, accumulator_type(out.dtype), out.dtype)


def _transposed(x: Any) -> str:
    return call("transpose", x)


def _require_alike(*operands: Value) -> None:
    if any(x.dtype != operands[0].dtype or x.dtype not in FLOATS for x in operands):
        raise UntranslatableError("its operands are not floats of one type")


@translates("_grouped_mm")
def grouped_matmul(
    out: Result,
    a: Value,
    b: Value,
    offs: Value | None = None,
    bias: Value | None = None,
    out_dtype: Any = None,
) -> str:
    _require_alike(a, b, out.values[0])
    if bias is not None:
        raise UntranslatableError("eager takes no bias")
    if offs is None:
        return matmul(out, a, b)
    if a.rank == 3:
        _check_offsets(out, offs, b.shape[1])
        return _transposed(_product(out, _transposed(b), _transposed(a), offs))
    _check_offsets(out, offs, a.shape[0 if b.rank == 3 else 1])
    return _product(out, a, b, offs)


@translates_foreign("transformers::grouped_mm_fallback")
def experts(out: Result, x: Value, weight: Value, offs: Value) -> str:
    return grouped_matmul(out, x, weight, offs)


@translates_foreign("transformers::grouped_mm_fallback_backward")
def experts_backward(out: Result, x: Value, weight: Value, offs: Value, dy: Value) -> list[str]:
    _require_alike(x, weight, dy)
    _check_offsets(out, offs, x.shape[0])
    return [_product(out, dy, _transposed(weight), offs), _product(out, _transposed(x), dy, offs)]
