"""The table of translations from ATen ops to graph text.

A translation takes the Result and then the op's arguments, with tensors as Values and symbolic
sizes as dims. It returns an expression, or a list of them for an op with several results.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch.fx import Node

from .._nodes import op_name
from .._text import TORCH_DTYPES, Dim, Shape, UntranslatableError, Value, call, spell
from .scalars import named_arguments, overflowing_argument

Translation = Callable[..., str | list[str]]
_Function = TypeVar("_Function", bound=Translation)

TRANSLATIONS: dict[Any, Translation] = {}
# By name, since their packages may be imported later or never.
_FOREIGN: dict[str, Translation] = {}


@dataclass
class Result:
    """What an op must give, and the indices that must be in range for it to be right.

    `read` gives the value of any earlier node, and makes it an operand. A graph that `stands_alone`
    has no caller to look at `checks`.
    """

    values: list[Value]
    node: Node
    read: Callable[[Node], Value]
    stands_alone: bool = False
    checks: list[str] = field(default_factory=list)

    @property
    def dtype(self) -> str:
        return self.values[0].dtype

    @property
    def shape(self) -> Shape:
        return self.values[0].shape

    def require_index(self, index: str, extent: Dim) -> str:
        """PyTorch raises for an index outside its axis, where `gather` would give 0."""
        if self.stands_alone:
            return call("check_index", index, 0, extent, f'"{op_name(self.node)}"')
        self.checks.append(call("any", f"({index} < 0) | ({index} >= {spell(extent)})"))
        return index


def _overload(name: str) -> Any:
    namespace, _, name = name.rpartition("::")
    base, _, overload = name.partition(".")
    packet = getattr(getattr(torch.ops, namespace or "aten"), base)
    return getattr(packet, overload or "default")


def _refusing_overflow(op: Any, function: Translation) -> Translation:
    def translate(out: Result, *arguments: Any, **options: Any) -> str | list[str]:
        given = named_arguments(op, arguments, options)
        if out.values and (name := overflowing_argument(op, given, TORCH_DTYPES[out.dtype])):
            raise UntranslatableError(f"{out.dtype} may not hold its argument `{name}`")
        return function(out, *arguments, **options)

    return translate


def translates(names: str) -> Callable[[_Function], _Function]:
    """Registers a translation of the overloads in `names`, such as "add.Tensor prims::iota"."""

    def register(function: _Function) -> _Function:
        for overload in map(_overload, names.split()):
            TRANSLATIONS[overload] = _refusing_overflow(overload, function)
        return function

    return register


def translates_foreign(name: str) -> Callable[[_Function], _Function]:
    """Registers a translation of another package's custom op."""

    def register(function: _Function) -> _Function:
        _FOREIGN[name] = function
        return function

    return register


def translation_of(target: Any) -> Translation | None:
    is_op = isinstance(target, torch._ops.OpOverload)
    return TRANSLATIONS.get(target) or (_FOREIGN.get(target.name()) if is_op else None)
