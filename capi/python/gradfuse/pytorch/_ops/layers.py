"""Products, activations, softmaxes and norms, under the names that rules know them by."""

from typing import Any

from .._nodes import aten, is_backward
from .._text import (
    FLOATS,
    UntranslatableError,
    Value,
    accumulator_type,
    builtin,
    call,
    cast,
    convert,
)
from .scalars import switches_off
from .table import Result, Translation, translates

_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}


def _require_floats(x: Value) -> None:
    if x.dtype not in FLOATS:
        raise UntranslatableError("it multiplies matrices of integers")


def _contraction(a: Value, b: Value) -> str:
    return call("contract", '"mk,kn->mn"' if a.rank == 2 else '"bmk,bkn->bmn"', a, b)


def _weight(out: Result, b: Value) -> Value | None:
    """The matrix whose transpose is `b`, as `linear` is traced."""
    operand = out.node.args[1 + (out.node.target is aten.addmm.default)]
    return out.read(operand.args[0]) if operand.target is aten.t.default and b.rank == 2 else None


@translates("mm bmm")
def matmul(out: Result, a: Value, b: Value) -> str:
    _require_floats(a)
    if is_backward(out.node):  # as the library spells a gradient
        return convert(_contraction(a, b), accumulator_type(a.dtype), out.dtype)
    weight = _weight(out, b)
    return builtin("linear", a, weight) if weight else builtin("matmul", a, b)


@translates("linear")
def linear(out: Result, x: Value, weight: Value, bias: Value | None = None) -> str:
    """Only an export keeps this op whole."""
    _require_floats(x)
    return builtin("linear", x, weight, *([bias] if bias else []))


@translates("addmm baddbmm")
def matmul_add(
    out: Result, bias: Value, a: Value, b: Value, *, beta: Any = 1, alpha: Any = 1
) -> str:
    _require_floats(a)
    if switches_off(alpha, beta):
        raise UntranslatableError("a factor of 0 may switch a term off")
    if alpha == beta == 1 and a.rank == 2 and bias.rank == 1:
        return builtin("linear", a, _weight(out, b) or builtin("transpose", b), bias)
    dtype, text = accumulator_type(a.dtype), _contraction(a, b)
    if alpha != 1 and a.shape[-1] != 0:
        text += f" * {cast(alpha, dtype)}"
    if beta != 0:  # or else even a NaN in the bias is ignored
        text += f" + {cast(bias, dtype)}" + ("" if beta == 1 else f" * {cast(beta, dtype)}")
    return convert(text, dtype, out.dtype)


def _activation(name: str) -> Translation:
    return lambda out, x: call(name, cast(x, out.dtype))


for _name in ("relu", "sigmoid", "silu", "tanh"):
    translates(_name)(_activation(_name))


@translates("gelu")
def gelu(out: Result, x: Value, *, approximate: str = "none") -> str:
    return call(_GELUS[approximate], x)


def _through(out: Result, activation: str, gradient: Value, x: Value) -> str:
    """The activation's own `grad`, which may be the user's."""
    x_text, dy = (cast(item, out.dtype) for item in (x, gradient))
    if x.shape != gradient.shape:
        x_text, dy = (call("broadcast", text, out.shape) for text in (x_text, dy))
    return builtin("operand_gradients", builtin(activation, x_text), dy) + "[0]"


@translates("gelu_backward")
def gelu_backward(out: Result, gradient: Value, x: Value, *, approximate: str = "none") -> str:
    return _through(out, _GELUS[approximate], gradient, x)


@translates("silu_backward")
def silu_backward(out: Result, gradient: Value, x: Value) -> str:
    return _through(out, "silu", gradient, x)


def _along_axis(out: Result, name: str, x: Value, dim: int) -> str:
    if out.dtype not in FLOATS:
        raise UntranslatableError("it is not of floats")
    if x.rank:
        return builtin(name, cast(x, out.dtype), dim)
    return call("reshape", builtin(name, call("reshape", cast(x, out.dtype), [1]), 0), [])


def _softmax(name: str) -> Translation:
    def translate(out: Result, x: Value, dim: int, half_to_float: bool) -> str:
        if half_to_float:
            raise UntranslatableError("PyTorch refuses `half_to_float` on a CPU")
        return _along_axis(out, name, x, dim)

    return translate


translates("_softmax")(_softmax("softmax"))
translates("_log_softmax")(_softmax("log_softmax"))


@translates("_safe_softmax")
def safe_softmax(out: Result, x: Value, dim: int, dtype: Any = None) -> str:
    return _along_axis(out, "safe_softmax", x, dim)


@translates("_softmax_backward_data")
def softmax_backward(out: Result, gradient: Value, y: Value, dim: int, _: Any) -> str:
    dtype = accumulator_type(y.dtype)
    p, g = cast(y, dtype), cast(gradient, dtype)
    rows = builtin("sum", f"{p} * {g}", dim, True) if y.rank else f"{p} * {g}"
    return convert(f"{p} * ({g} - {rows})", dtype, out.dtype)


@translates("logsumexp")
def logsumexp(out: Result, x: Value, dim: list[int], keepdim: bool = False) -> str:
    if x.rank == 0:
        return cast(x, out.dtype)
    return builtin("logsumexp", cast(x, out.dtype), dim or range(x.rank), keepdim)


@translates("native_layer_norm")
def layer_norm(
    out: Result, x: Value, shape: Any, weight: Value | None, bias: Value | None, eps: float
) -> list[str]:
    """The statistics are spelled as in the body of `layer_norm`, so they are found only once."""
    if 0 in x.shape or x.dtype not in FLOATS:
        raise UntranslatableError("it has no floats to normalise")
    axes, dtype = range(x.rank - len(shape), x.rank), accumulator_type(x.dtype)

    def wide_mean(text: str) -> str:
        return builtin("mean", text, axes, True)

    mean = convert(wide_mean(convert(cast(x, dtype), dtype, "f64")), "f64", dtype)
    centred = convert(f"({cast(x, dtype)} - {mean})", dtype, "f64")
    scale = builtin("rsqrt", f"{wide_mean(f'{centred} * {centred}')} + {cast(eps, 'f64')}")
    statistics = zip((mean, convert(scale, "f64", dtype)), out.values[1:], strict=True)
    given = (item or "none" for item in (weight, bias))
    return [
        builtin("layer_norm", x, *given, -1 if len(axes) == 1 else axes, eps),
        *(convert(text, dtype, value.dtype) for text, value in statistics),
    ]
