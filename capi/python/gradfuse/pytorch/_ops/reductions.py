"""Reductions and matrix products."""

import math
from typing import Any

from .._text import Value, accumulator_type, builtin, call, cast, convert
from .creation import converted
from .table import Result, Translation, translates


def _axes(x: Value, dims: int | list[int] | None) -> list[int]:
    dims = [dims] if isinstance(dims, int) else dims or list(range(x.rank))
    return sorted(axis % x.rank for axis in dims) if x.rank else []


def _count(x: Value, dims: int | list[int] | None) -> Any:
    return math.prod(x.shape[axis] for axis in _axes(x, dims))


def _reduce(op: str, text: str, x: Value, dims: int | list[int] | None) -> str:
    return call("reduce", op, text, _axes(x, dims)) if x.rank else text


def _finish(out: Result, text: str, dtype: str) -> str:
    return call("reshape", convert(text, dtype, out.dtype), out.shape)


def _reduction(op: str) -> Translation:
    def translate(out: Result, x: Value, dim: Any = None, keepdim: bool = False, **_: Any) -> str:
        dtype = accumulator_type(out.dtype)
        operand = convert(converted(x, out.dtype), out.dtype, dtype)
        return _finish(out, _reduce(op, operand, x, dim), dtype)

    return translate


translates("sum sum.dim_IntList")(_reduction("add"))
translates("prod prod.dim_int")(_reduction("mul"))
translates("amax max")(_reduction("max"))
translates("amin min")(_reduction("min"))


def _extreme(op: str, *, with_value: bool) -> Translation:
    """The first position of the largest or smallest element, or else of a NaN."""

    def translate(out: Result, x: Value, dim: Any = None, keepdim: bool = False) -> str | list[str]:
        shape = [math.prod(x.shape)] if dim is None or x.rank == 0 else x.shape
        axis, dtype = (dim or 0) % len(shape), accumulator_type(x.dtype)
        values = call("reshape", cast(x, dtype), shape)
        best = call("reduce", op, values, [axis])
        found = f"({values} == {call('unsqueeze', best, axis)}) | ({values} != {values})"
        places = call("select", found, call("positions", shape, axis), shape[axis])
        place = call("reshape", call("reduce", "min", places, [axis]), out.shape)
        return [_finish(out, best, dtype), place] if with_value else place

    return translate


for _op in ("max", "min"):
    translates(f"arg{_op}")(_extreme(_op, with_value=False))
    translates(f"{_op}.dim")(_extreme(_op, with_value=True))


def _quantifier(name: str) -> Translation:
    def translate(out: Result, x: Value, dim: Any = None, keepdim: bool = False) -> str:
        axes = [] if dim == [] else _axes(x, dim)
        return _finish(out, call(name, cast(x, "bool"), axes) if axes else cast(x, "bool"), "bool")

    return translate


translates("any any.dim any.dims")(_quantifier("any"))
translates("all all.dim all.dims")(_quantifier("all"))


def _mean(x: Value, dims: Any, dtype: str) -> str:
    return f"{_reduce('add', cast(x, dtype), x, dims)} / {cast(_count(x, dims), dtype)}"


@translates("mean mean.dim")
def mean(out: Result, x: Value, dim: Any = None, keepdim: bool = False, **_: Any) -> str:
    dtype = accumulator_type(out.dtype)
    if x.rank == 0:
        return cast(x, out.dtype)
    return convert(builtin("mean", cast(x, dtype), _axes(x, dim), keepdim), dtype, out.dtype)


def _spread(formula: str) -> Translation:
    """`formula` of the variance, and then the mean if the op gives it.

    In f64, a constant row has itself as its mean, and the square of any f32 is in range.
    """

    def translate(
        out: Result, x: Value, dim: Any = None, *, correction: Any = None, keepdim: bool = False
    ) -> list[str]:
        axes, centre = _axes(x, dim), _mean(x, dim, "f64")
        kept = [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]
        centred = f"{cast(x, 'f64')} - {call('reshape', centre, kept)}"
        correction = 1 if correction is None else correction
        freedom = f"max({cast(_count(x, dim), 'f64')} - {cast(correction, 'f64')}, 0)"
        variance = f"{_reduce('add', call('square', centred), x, dim)} / {freedom}"
        results = [formula.format(variance), centre][: len(out.values)]
        return [_finish(out, text, "f64") for text in results]

    return translate


translates("var.correction var_mean.correction")(_spread("{}"))
translates("std.correction std_mean.correction")(_spread("sqrt({})"))
