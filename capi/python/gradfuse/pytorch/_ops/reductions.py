"""Reductions and matrix products."""

import math
from typing import Any

from .._text import FLOATS, UntranslatableError, Value, accumulator_type, call, cast, convert
from .creation import converted
from .scalars import switches_off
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


translates("sum sum.dim_IntList", cheap=False)(_reduction("add"))
translates("prod prod.dim_int", cheap=False)(_reduction("mul"))
translates("amax max", cheap=False)(_reduction("max"))
translates("amin min", cheap=False)(_reduction("min"))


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
    translates(f"arg{_op}", cheap=False)(_extreme(_op, with_value=False))
    translates(f"{_op}.dim", cheap=False)(_extreme(_op, with_value=True))


def _quantifier(name: str) -> Translation:
    def translate(out: Result, x: Value, dim: Any = None, keepdim: bool = False) -> str:
        axes = [] if dim == [] else _axes(x, dim)
        return _finish(out, call(name, cast(x, "bool"), axes) if axes else cast(x, "bool"), "bool")

    return translate


translates("any any.dim any.dims", cheap=False)(_quantifier("any"))
translates("all all.dim all.dims", cheap=False)(_quantifier("all"))


def _mean(x: Value, dims: Any, dtype: str) -> str:
    return f"{_reduce('add', cast(x, dtype), x, dims)} / {cast(_count(x, dims), dtype)}"


@translates("mean mean.dim", cheap=False)
def mean(out: Result, x: Value, dim: Any = None, keepdim: bool = False, **_: Any) -> str:
    dtype = accumulator_type(out.dtype)
    return _finish(out, _mean(x, dim, dtype), dtype)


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


translates("var.correction var_mean.correction", cheap=False)(_spread("{}"))
translates("std.correction std_mean.correction", cheap=False)(_spread("sqrt({})"))


def _product(a: Value, b: Value) -> str:
    if a.dtype not in FLOATS:
        raise UntranslatableError("it multiplies matrices of integers")
    return call("contract", '"mk,kn->mn"' if a.rank == 2 else '"bmk,bkn->bmn"', a, b)


@translates("mm bmm", cheap=False)
def matmul(out: Result, a: Value, b: Value) -> str:
    return convert(_product(a, b), accumulator_type(a.dtype), out.dtype)


@translates("addmm baddbmm", cheap=False)
def matmul_add(
    out: Result, bias: Value, a: Value, b: Value, *, beta: Any = 1, alpha: Any = 1
) -> str:
    if switches_off(alpha, beta):
        raise UntranslatableError("a factor of 0 may switch a term off")
    dtype = accumulator_type(a.dtype)
    text = _product(a, b) + ("" if alpha == 1 or a.shape[-1] == 0 else f" * {cast(alpha, dtype)}")
    if beta != 0:  # or else even a NaN in the bias is ignored
        text += f" + {cast(bias, dtype)}" + ("" if beta == 1 else f" * {cast(beta, dtype)}")
    return convert(text, dtype, out.dtype)
