"""Spells PyTorch's types, sizes and numbers as graph text."""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

Dim = Any  # an int or a SymPy expression
Shape = list[Dim]

DTYPES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.int64: "s64",
    torch.int32: "s32",
    torch.int8: "s8",
    torch.uint8: "u8",
    torch.bool: "bool",
}
TORCH_DTYPES = {name: dtype for dtype, name in DTYPES.items()} | {"u4": torch.bits4x2}
FLOATS = ("f64", "f32", "bf16", "f16")
BUILTIN = "builtin."

_SYMBOL = re.compile(r"\bdim_\w+")
_INFIX = {"Add": " + ", "Mul": "*", "FloorDiv": " // ", "CleanDiv": " // "}
_INFIX |= {"Mod": " % ", "PythonMod": " % "}

# The sizes that graph text cannot spell, such as int(n * 0.75), by the symbols that stand for them.
FORMULAS: dict[Any, Any] = {}


class UntranslatableError(Exception):
    """Why an op must run in PyTorch."""


@dataclass
class Value:
    """A tensor in graph text, and the fake tensor or number that PyTorch traced for it."""

    text: str
    dtype: str
    shape: Shape
    fake: Any
    is_input: bool = False  # of the graph, or a view of one

    @staticmethod
    def like(fake: Any, text: str) -> Value:
        if not isinstance(fake, torch.Tensor):
            kind = {torch.SymFloat: "f64", torch.SymInt: "s64", torch.SymBool: "bool"}
            if type(fake) not in kind:
                raise UntranslatableError(f"it uses a {type(fake).__name__}")
            return Value(text, kind[type(fake)], [], fake)
        if fake.device.type != "cpu" or fake.layout != torch.strided:
            raise UntranslatableError("it uses a tensor that is sparse or not on the CPU")
        if fake.dtype == torch.bits4x2 and fake.ndim == 2 and fake.is_contiguous():
            return Value(text, "u4", [to_dim(fake.shape[0]), 2 * to_dim(fake.shape[1])], fake)
        if fake.dtype not in DTYPES:
            raise UntranslatableError(f"gradfuse has no type for {fake.dtype}")
        return Value(text, DTYPES[fake.dtype], [to_dim(size) for size in fake.shape], fake)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def strides(self) -> Shape:
        if self.dtype == "u4":
            return [self.shape[1], 1]
        return [to_dim(stride) for stride in self.fake.stride()]

    @property
    def type(self) -> str:
        return self.dtype + spell(self.shape)

    def __str__(self) -> str:
        return self.text


def to_dim(size: Any) -> Dim:
    if not isinstance(size, torch.SymInt):
        return size
    if free_unbacked_symbols(size):
        raise UntranslatableError("a size depends on the data")
    expression, ranges = size.node.expr, size.node.shape_env.var_to_range
    if not all(symbol in ranges for symbol in expression.free_symbols):
        raise UntranslatableError("a size is jagged")
    expression = _name_formulas(expression)
    # An int argument may be below 0, as none of the library's symbols may: it becomes two.
    bounds = size.node.shape_env.bound_sympy
    signed = (s for s in expression.free_symbols if bounds(FORMULAS.get(s, s)).lower < 0)
    expression = expression.xreplace({symbol: symbol - negative_part(symbol) for symbol in signed})
    return int(expression) if expression.is_number else expression


def _name_formulas(size: Any) -> Any:
    """`size` with a symbol for each part that only Python can work out."""
    if size.is_Integer or size.is_Symbol:
        return size
    kind = type(size).__name__
    is_power = kind in ("Pow", "PowByNatural") and size.args[1].is_Integer and size.args[1] > 0
    is_known = is_power or kind in (*_INFIX, "Min", "Max")
    if is_known and all(part.is_integer for part in size.args):
        parts = tuple(map(_name_formulas, size.args))
        return size if parts == size.args else size.func(*parts)
    digest = hashlib.sha256(sympy.srepr(size).encode()).hexdigest()[:12]
    symbol = sympy.Symbol(f"f{digest}", integer=True, nonnegative=size.is_nonnegative)
    FORMULAS[symbol] = size
    return symbol


def negative_part(symbol: Any) -> Any:
    """Stands for max(-symbol, 0). In a dim, `symbol` itself stands for max(symbol, 0)."""
    return sympy.Symbol(f"{symbol}_negative", integer=True, nonnegative=True)


def symbol_name(symbol: Any) -> str:
    # PyTorch's own names, such as s32, may be dtypes in graph text.
    return f"dim_{symbol}"


def symbols_in(text: str) -> list[str]:
    return list(dict.fromkeys(_SYMBOL.findall(text)))


def with_sizes(text: str, sizes: Mapping[str, int]) -> str:
    """A graph with numbers in place of its symbols."""
    return _SYMBOL.sub(lambda name: str(sizes[name[0]]), re.sub(r"(?m)^symbol .*", "", text))


def _spell_dim(dim: Any) -> str:
    kind = type(dim).__name__
    if dim.is_Integer:
        return str(dim)
    if dim.is_Symbol:
        return symbol_name(dim)
    parts = [_spell_dim(part) for part in dim.args]
    if kind in _INFIX:
        return f"({_INFIX[kind].join(parts)})"
    if kind in ("Pow", "PowByNatural") and dim.args[1].is_Integer and dim.args[1] > 0:
        return f"({'*'.join([parts[0]] * int(dim.args[1]))})"
    if kind in ("Min", "Max"):
        opened = "".join(f"{kind.lower()}({part}, " for part in parts[:-1])
        return opened + parts[-1] + ")" * (len(parts) - 1)
    raise UntranslatableError(f"graph text cannot spell the size {dim}")


def spell(item: Any) -> str:
    """A value, a number, a dim, or a list of them. Text stands for itself."""
    if isinstance(item, list | tuple | range):
        return f"[{', '.join(map(spell, item))}]"
    if isinstance(item, bool):
        return str(item).lower()
    if isinstance(item, sympy.Basic):
        return _spell_dim(item)
    if isinstance(item, Value | str | int | float):
        return str(item)
    raise UntranslatableError(f"graph text cannot spell {item!r}")


def call(function: str, *arguments: Any) -> str:
    return f"{function}({', '.join(map(spell, arguments))})"


def builtin(function: str, *arguments: Any) -> str:
    """A call that keeps its meaning where the user's rules define something else of that name."""
    return call(BUILTIN + function, *arguments)


def cast(item: Any, dtype: str) -> str:
    """A tensor or a number, as a tensor of `dtype`."""
    if isinstance(item, Value):
        return item.text if item.dtype == dtype else call(dtype, item)
    if isinstance(item, sympy.Basic):
        return convert(call("dim", item), "s64", dtype)
    if not isinstance(item, int | float):
        raise UntranslatableError(f"graph text cannot spell {item!r}")
    if dtype == "bool":
        return call(dtype, bool(item))
    if dtype in FLOATS or not math.isfinite(item):
        return call(dtype, float(item))
    # The lowest integer is not a literal, since its magnitude overflows.
    literal = f"{item + 1} - 1" if item == -(2**63) else int(item)
    return convert(call("s64", literal), "s64", dtype)


def convert(text: str, source: str, dtype: str) -> str:
    return text if source == dtype else call(dtype, text)


def working_type(dtype: str) -> str:
    """What PyTorch computes a result of `dtype` in."""
    return {"bf16": "f32", "f16": "f32", "bool": "s32"}.get(dtype, dtype)


def accumulator_type(dtype: str) -> str:
    return {"s8": "s32", "u8": "s32"}.get(dtype, working_type(dtype))
