"""Translates each node of an ATen graph to statements of graph text, or finds why it cannot."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from ._nodes import base, is_item, is_random, traced
from ._ops import Result, translation_of
from ._report import describe
from ._respelled import respelled, statistic
from ._storage import needing_whole_storage
from ._text import (
    FORMULAS,
    UntranslatableError,
    Value,
    cast,
    negative_part,
    symbol_name,
    symbols_in,
    to_dim,
)


@dataclass
class Statements:
    """What a node becomes. `checks` are bool scalars, true where an index is out of range."""

    lines: list[str]
    operands: list[Node]
    checks: list[str] = field(default_factory=list)


@dataclass
class Source:
    """Where a run finds a symbol: an input, and for a tensor the method and axis to ask."""

    node: Node
    method: str | None
    axis: int
    sign: int


@dataclass
class Formula:
    """A symbol that a run works out from others."""

    expression: Any
    sign: int


def read_symbol(given: Any, method: str | None, axis: int, sign: int) -> int:
    number: int = getattr(given, method)(axis) if method else given
    return max(sign * number, 0)


class Translator:
    """A node has `statements`, a reason in `reasons`, or neither if it is an input or a dim."""

    def __init__(self, module: Any, *, stands_alone: bool = False) -> None:
        self.module = module
        self._stands_alone = stands_alone
        self.statements: dict[Node, Statements] = {}
        self.reasons: dict[Node, str] = {}
        self.symbols: dict[str, Source | Formula] = {}
        for node in module.graph.nodes:
            if node.op == "placeholder":
                self._find_symbols(node)
        for node in module.graph.nodes:
            self._find_formulas(node)
            if node.op == "call_function" and self.dim_of(node) is None:
                self._add(node)
        for node in needing_whole_storage(module.graph) & self.statements.keys():
            self.refuse(node, "memory beside its operand's may be seen")

    def _find_symbols(self, node: Node) -> None:
        value = traced(node)
        found: list[tuple[Any, str | None, int]] = [(value, None, 0)]
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            found = [(size, "size", axis) for axis, size in enumerate(value.shape)]
            found += [(stride, "stride", axis) for axis, stride in enumerate(value.stride())]
        for number, method, axis in found:
            if isinstance(number, torch.SymInt) and isinstance(number.node.expr, sympy.Symbol):
                for symbol, sign in ((number.node.expr, 1), (negative_part(number.node.expr), -1)):
                    self.symbols.setdefault(symbol_name(symbol), Source(node, method, axis, sign))

    def _find_formulas(self, node: Node) -> None:
        for value in tree_leaves(traced(node)):
            is_strided = isinstance(value, torch.Tensor) and value.layout == torch.strided
            for number in (*value.shape, *value.stride()) if is_strided else (value,):
                if isinstance(number, torch.SymInt) and not number.node.expr.is_Symbol:
                    with contextlib.suppress(UntranslatableError):
                        self._add_formulas(getattr(to_dim(number), "free_symbols", set()))

    def _add_formulas(self, symbols: set[Any]) -> None:
        for symbol in symbols & FORMULAS.keys():
            expression = FORMULAS[symbol]
            if all(symbol_name(part) in self.symbols for part in expression.free_symbols):
                self.symbols[symbol_name(symbol)] = Formula(expression, 1)
                self.symbols[symbol_name(negative_part(symbol))] = Formula(expression, -1)

    def dim_of(self, node: Node) -> Any:
        """The integer that `node` gives, if the graph's symbols fix it."""
        value = traced(node)
        if not isinstance(value, torch.SymInt | int) or isinstance(value, bool):
            return None
        try:
            dim = to_dim(value)
        except UntranslatableError:
            return None
        symbols = getattr(dim, "free_symbols", ())
        return dim if all(symbol_name(symbol) in self.symbols for symbol in symbols) else None

    def hint(self, symbol: str) -> int:
        """The value that a symbol had in tracing, or 1 if that takes working out."""
        source = self.symbols[symbol]
        if isinstance(source, Formula):
            return 1
        value = traced(source.node)
        number = getattr(value, source.method)(source.axis) if source.method else value
        return read_symbol(int(number.node.hint or 1), None, 0, source.sign)

    def example(self, node: Node) -> Any:
        """What `node` gave in tracing, or the constant that it is."""
        return attrgetter(node.target)(self.module) if node.op == "get_attr" else traced(node)

    def refuse(self, node: Node, reason: str) -> None:
        """Leaves `node` to PyTorch, with its results."""
        node = node.args[0] if is_item(node) else node
        self.reasons[node] = reason
        for part in (node, *filter(is_item, node.users)):
            self.statements.pop(part, None)

    def _add(self, node: Node) -> None:
        if is_item(node):
            whole, index = node.args
            if whole in self.statements:
                self.statements[node] = Statements(
                    [f"{node.name} = {whole.name}__{index}"], [whole]
                )
            return
        try:
            self.statements[node] = self._statements(node)
        except UntranslatableError as error:
            self.reasons[node] = str(error)
        except Exception as error:
            self.reasons[node] = f"its translation failed: {describe(error)}"

    def _translate(self, node: Node) -> Statements:
        translation = translation_of(node.target)
        if translation is None:
            random = "it draws from PyTorch's generator"
            if isinstance(node.target, torch._ops.HigherOrderOperator):
                raise UntranslatableError("it calls other code")
            raise UntranslatableError(random if is_random(node) else "it has no translation")
        fake = traced(node)
        if isinstance(fake, tuple | list):
            parts = ((index, part) for index, part in enumerate(fake) if part is not None)
            results = [Value.like(part, f"{node.name}__{index}") for index, part in parts]
        else:
            results = [Value.like(fake, node.name)]
        operands: list[Node] = []
        arguments, options = map_arg((node.args, node.kwargs), lambda n: self._operand(n, operands))
        out = Result(
            results, node, lambda other: self._operand(other, operands), self._stands_alone
        )
        texts = translation(out, *arguments, **options)
        texts = [texts] if isinstance(texts, str) else texts
        lines = [f"{v}: {v.type} = {text}" for v, text in zip(results, texts, strict=True)]
        return Statements(lines, operands, out.checks)

    def _respell(self, node: Node) -> Statements:
        operands: list[Node] = []
        names = [node.name, *(str(self._operand(x, operands)) for x in node.args[1:])]
        text = re.sub(r"\$(\d+)(_?)", lambda m: names[int(m[1])] + 2 * m[2], node.args[0])
        return Statements(text.split("; "), operands)

    def _has_symbols(self, statements: Statements) -> bool:
        return self.symbols.keys() >= set(symbols_in("\n".join(statements.lines)))

    def _statements(self, node: Node) -> Statements:
        """A pass reuses what was made for the joint graph, whose nodes it has copies of."""
        operands = {operand.name: operand for operand in node.all_input_nodes}
        key = node.name, node.target, *operands
        known_key, lines, names, checks = node.meta.get("statements", (None, [], [], []))
        if known_key == key and operands.keys() >= set(names):
            statements = Statements(lines, [operands[name] for name in names], checks)
            if self._has_symbols(statements):
                return statements
        is_added = node.target in (respelled, statistic)
        statements = self._respell(node) if is_added else self._translate(node)
        if not self._has_symbols(statements):
            raise UntranslatableError("a size is not among the graph's inputs")
        names = [operand.name for operand in statements.operands]
        node.meta["statements"] = key, statements.lines, names, statements.checks
        return statements

    def _operand(self, node: Node, operands: list[Node]) -> Any:
        dim = self.dim_of(node)
        if dim is not None:
            return dim
        if node.op == "get_attr":
            constant = self.example(node)
            value = Value.like(constant, node.name)
            if constant.ndim == 0:  # a literal, so that a mask's fill value is known
                with torch._subclasses.fake_tensor.unset_fake_temporarily():
                    value.text = cast(constant.item(), value.dtype)
                return value
        operands.append(node)
        value = Value.like(traced(node), node.name)
        value.is_input = base(node).op == "placeholder"
        return value
