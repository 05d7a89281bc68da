"""Elementwise ops, with PyTorch's type promotion made explicit."""

from typing import Any

import sympy
import torch

from .._text import (
    DTYPES,
    FLOATS,
    TORCH_DTYPES,
    UntranslatableError,
    Value,
    call,
    cast,
    convert,
    working_type,
)
from .creation import converted
from .scalars import holds
from .table import Result, Translation, translates

_TRUNCATE = "select({0} < 0, ceil({0}), floor({0}))"
# `%` gives a zero the divisor's sign, and eager the dividend's.
_FLOAT_REMAINDER = "select(fmod({0}, {1}) == 0, fmod({0}, {1}), {0} % {1})"

# {0}, {1}, ... are the op's arguments in the type that it computes in.
_FORMULAS = {
    "abs": "abs({0})",
    "neg": "-{0}",
    "sign sgn": "select({0} > 0, full_like({0}, 1), select({0} < 0, full_like({0}, -1), 0))",
    "mul.Tensor mul.Scalar": "{0} * {1}",
    "div.Tensor div.Scalar true_divide.Tensor": "{0} / {1}",
    "minimum clamp_max clamp_max.Tensor": "min({0}, {1})",
    "maximum clamp_min clamp_min.Tensor": "max({0}, {1})",
    "prims::fma": "fma({0}, {1}, {2})",
    # From the nearer end, so that both ends are exact.
    "lerp.Scalar lerp.Tensor": "select(abs({2}) < 0.5, fma({2}, {1} - {0}, {0}), "
    "fma({2} - 1, {1} - {0}, {1}))",
    "reciprocal": "1 / {0}",
    "sqrt": "sqrt({0})",
    "rsqrt": "rsqrt({0})",
    "exp": "exp({0})",
    "exp2": "pow(2, {0})",
    "log": "log({0})",
    "log2": "log2({0})",
    "log10": "log10({0})",
    "sin": "sin({0})",
    "cos": "cos({0})",
    "erf": "erf({0})",
    "log1p": "log1p({0})",
    # The first two forms keep their precision near 0, where halving a subnormal would round.
    "expm1": "select(abs({0}) < 1e-20, {0}, "
    "select(abs({0}) < 1, 2 * tanh({0} / 2) / (1 - tanh({0} / 2)), exp({0}) - 1))",
    "tanh_backward": "{0} * (1 - {1} * {1})",
    "sigmoid_backward": "{0} * ((1 - {1}) * {1})",
}
_ROUNDINGS = {"floor": "floor({0})", "ceil": "ceil({0})", "round": "round({0})", "trunc": _TRUNCATE}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_LOGIC = {"and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}", "not": "~{0}"}
_POWERS: dict[float, str] = {0: "full_like({0}, 1)", 1: "{0}", 2: "{0} * {0}", 3: "{0} * {0} * {0}"}
_FLOAT_POWERS = {0.5: "sqrt({0})", -0.5: "rsqrt({0})", -1: "1 / {0}", -2: "1 / ({0} * {0})"}


def compute(out: Result, formula: str, *arguments: Any) -> str:
    dtype = working_type(out.dtype)
    return convert(formula.format(*(cast(item, dtype) for item in arguments)), dtype, out.dtype)


def _arithmetic(formula: str) -> Translation:
    return lambda out, *arguments: compute(out, formula, *arguments)


def _rounding(formula: str) -> Translation:
    return lambda out, x: compute(out, formula, x) if x.dtype in FLOATS else x.text


def _logic(formula: str) -> Translation:
    return lambda out, *arguments: formula.format(*(cast(item, out.dtype) for item in arguments))


def _comparison(operator: str) -> Translation:
    def translate(out: Result, *operands: Any) -> str:
        dtype = DTYPES[torch.result_type(*map(_stand_in, operands))]
        return f" {operator} ".join(cast(operand, dtype) for operand in operands)

    return translate


def _stand_in(operand: Any) -> Any:
    """Something that promotes as `operand` does."""
    if isinstance(operand, Value):
        is_tensor = isinstance(operand.fake, torch.Tensor)
        return operand.fake if is_tensor else operand.fake.node.pytype()
    return 0 if isinstance(operand, sympy.Basic) else operand


for _names, _formula in _FORMULAS.items():
    translates(_names)(_arithmetic(_formula))
for _name, _formula in _ROUNDINGS.items():
    translates(_name)(_rounding(_formula))
for _name, _operator in _COMPARISONS.items():
    translates(f"{_name}.Tensor {_name}.Scalar")(_comparison(_operator))
for _name, _formula in _LOGIC.items():
    _bitwise = "bitwise_not" if _name == "not" else f"bitwise_{_name}.Tensor bitwise_{_name}.Scalar"
    translates(f"logical_{_name} {_bitwise}")(_logic(_formula))
for _name, _operator in (("left", "<<"), ("right", ">>")):
    _overloads = f"bitwise_{_name}_shift.Tensor bitwise_{_name}_shift.Tensor_Scalar "
    _overloads += f"bitwise_{_name}_shift.Scalar_Tensor "
    _overloads += f"__{_name[0]}shift__.Tensor __{_name[0]}shift__.Scalar"
    translates(_overloads)(_logic(f"{{0}} {_operator} {{1}}"))


@translates("_to_copy prims::convert_element_type clone lift_fresh_copy")
def to_copy(out: Result, x: Value, *_: Any, **__: Any) -> str:
    return converted(x, out.dtype)


def _multiply_add(out: Result, a: str, b: str, c: str) -> str:
    """Eager rounds once, so the product alone never overflows."""
    return f"fma({a}, {b}, {c})" if out.dtype in FLOATS else f"{a} * {b} + {c}"


@translates("add.Tensor add.Scalar")
def add(out: Result, a: Any, b: Any, alpha: Any = 1) -> str:
    formula = "{0} + {1}" if alpha == 1 else _multiply_add(out, "{2}", "{1}", "{0}")
    return compute(out, formula, a, b, alpha)


@translates("sub.Tensor sub.Scalar")
def subtract(out: Result, a: Any, b: Any, alpha: Any = 1) -> str:
    formula = "{0} - {1}" if alpha == 1 else _multiply_add(out, "-{2}", "{1}", "{0}")
    return compute(out, formula, a, b, alpha)


@translates("addcmul")
def add_product(out: Result, x: Value, a: Value, b: Value, *, value: Any = 1) -> str:
    return compute(out, _multiply_add(out, "{3} * {1}", "{2}", "{0}"), x, a, b, value)


@translates("rsub.Tensor rsub.Scalar")
def subtract_from(out: Result, a: Any, b: Any, alpha: Any = 1) -> str:
    return subtract(out, b, a, alpha)


def _division(out: Result, formula: str, a: Any, b: Any) -> str:
    if out.dtype not in FLOATS:
        if isinstance(b, Value) or not sympy.sympify(b).is_nonzero:
            raise UntranslatableError("an integer division by 0 must raise")
        if out.dtype != "s64" and not holds(TORCH_DTYPES[out.dtype], b):
            raise UntranslatableError(f"{out.dtype} may not hold its divisor")
    # A remainder shows any rounding of its operands, which eager does first.
    return compute(out, formula, *(Value(cast(x, out.dtype), out.dtype, [], None) for x in (a, b)))


@translates("div.Tensor_mode div.Scalar_mode floor_divide")
def divide(out: Result, a: Any, b: Any, *, rounding_mode: str | None = "floor") -> str:
    if rounding_mode is None:
        return compute(out, "{0} / {1}", a, b)
    if out.dtype in FLOATS:
        raise UntranslatableError("it rounds a quotient of floats")
    dividend = "{0}" if rounding_mode == "floor" else "({0} - fmod({0}, {1}))"
    return _division(out, dividend + " // {1}", a, b)


@translates("remainder.Scalar remainder.Tensor")
def remainder(out: Result, a: Any, b: Any) -> str:
    return _division(out, _FLOAT_REMAINDER if out.dtype in FLOATS else "{0} % {1}", a, b)


@translates("fmod.Scalar fmod.Tensor")
def truncated_remainder(out: Result, a: Any, b: Any) -> str:
    return _division(out, "fmod({0}, {1})", a, b)


@translates("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar")
def power(out: Result, base: Any, exponent: Any) -> str:
    known = _POWERS | _FLOAT_POWERS if out.dtype in FLOATS else _POWERS
    if isinstance(exponent, int | float) and exponent in known:
        return compute(out, known[exponent], base)
    if out.dtype not in FLOATS:
        raise UntranslatableError("gradfuse has no general power of integers")
    if isinstance(exponent, int | float) and abs(exponent) > 2**24:
        raise UntranslatableError("rounding its exponent could make an odd one even")
    return compute(out, "pow({0}, {1})", base, exponent)


@translates("clamp clamp.Tensor")
def clamp(out: Result, x: Value, min: Any = None, max: Any = None) -> str:
    formula = "{0}" if min is None else "max({0}, {1})"
    formula = formula if max is None else f"min({formula}, {{2}})"
    return compute(out, formula, x, *(0 if bound is None else bound for bound in (min, max)))


@translates("where.self")
def where(out: Result, condition: Value, a: Any, b: Any) -> str:
    return call("select", cast(condition, "bool"), cast(a, out.dtype), cast(b, out.dtype))


@translates("masked_fill.Scalar masked_fill.Tensor")
def masked_fill(out: Result, x: Value, mask: Value, value: Any) -> str:
    return where(out, mask, value, x)


@translates("isnan")
def is_nan(out: Result, x: Value) -> str:
    return f"{x} != {x}"


@translates("isinf")
def is_infinite(out: Result, x: Value) -> str:
    return f"abs({x}) == inf" if x.dtype in FLOATS else f"{x} != {x}"


@translates("native_dropout_backward")
def apply_mask(out: Result, x: Value, mask: Value, scale: float) -> str:
    # A product, as in PyTorch, so that a NaN is not dropped.
    return compute(out, f"{{0}} * select({cast(mask, 'bool')}, {{1}}, 0)", x, scale)
