"""Writes the joint graph as text, and asks the library what to save."""

from __future__ import annotations

import ctypes
import re
from array import array
from collections.abc import Iterator

import torch
from torch._functorch import partitioners
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import CheckpointPolicy

from .._library import Text, jit
from .._structs import Trait
from ..errors import Error
from ..graph import Graph
from ..rules import Rules
from ._editable import Editable
from ._nodes import (
    base,
    element_count,
    has_effect,
    is_backward,
    is_item,
    is_random,
    is_view,
    op_name,
    traced,
)
from ._report import describe
from ._text import UntranslatableError, Value, symbols_in
from ._translate import Translator

# Ops that are discontinuous in an operand and give floats. The library knows others by their types.
_DECIDING = """
    floor ceil round trunc frac sign sgn heaviside copysign remainder fmod floor_divide
    threshold_backward hardtanh_backward leaky_relu_backward elu_backward hardshrink_backward
    softshrink_backward hardsigmoid_backward hardswish_backward _prelu_kernel_backward
    grid_sampler_2d_backward grid_sampler_3d_backward _cdist_backward _pdist_backward
    _segment_reduce_backward multi_margin_loss_backward multilabel_margin_loss_backward
""".split()


def _is_several(node: Node) -> bool:
    return isinstance(traced(node), tuple | list) and bool(node.users)


def _maker(node: Node) -> Node:
    """The op that `node` is, or is one result of."""
    while is_item(node):
        node = node.args[0]
    return node


def _op_traits(op: Node) -> int:
    traits = Trait.BACKWARD if is_backward(op) else 0
    is_unique = op.op == "call_function" and (is_random(op) or has_effect(op))
    if partitioners._is_tangent(op) or (traits and (is_unique or op.is_impure())):
        traits |= Trait.INCOMING
    if partitioners.must_recompute(op) and op.op == "call_function" and not is_random(op):
        traits |= Trait.CHECKPOINTED
    if op_name(op) in _DECIDING or op.kwargs.get("rounding_mode"):
        traits |= Trait.DECIDES
    return traits


class Joint:
    """The tensors of a joint graph, as the library's values. An op with several results has none.

    `traits` has the library's choices, and `changes` the lines that come with them.
    """

    def __init__(self, module: GraphModule, parameters: set[Node], rules: Rules | None) -> None:
        self._translator = translator = Translator(module)
        self._parameters = parameters
        self.values = [
            node
            for node in module.graph.nodes
            if node.op != "output" and not _is_several(node) and translator.dim_of(node) is None
        ]
        self._numbers = {node: number for number, node in enumerate(self.values)}
        self._graph, self._symbols = self._parse(rules)
        self.traits: dict[Node, int] = {}
        self.changes: list[str] = []

    def choose(self, output_count: int, editable: Editable) -> None:
        traits = array("I", self._known_traits(output_count, editable))
        operands = array("i")
        for node in self.values:
            operands.extend(self._numbers[x] for x in self._operands(node))
            operands.append(-1)
        sizes = (ctypes.c_int64 * len(self._symbols))(*map(self._translator.hint, self._symbols))
        changes = Text()
        jit.graph_partition(
            self._graph.handle,
            *traits.buffer_info(),
            *operands.buffer_info(),
            sizes,
            changes.receiver,
        )
        self.traits = dict(zip(self.values, traits, strict=True))
        self.changes = str(changes).splitlines()

    def _operands(self, node: Node) -> Iterator[Node]:
        op = _maker(node)
        statements = self._translator.statements.get(op)
        for operand in statements.operands if statements else op.all_input_nodes:
            if operand in self._numbers:
                yield operand

    def _known_traits(self, output_count: int, editable: Editable) -> list[int]:
        traits = {node: self._own_traits(node, editable) for node in self.values}
        graph = self._translator.module.graph
        for place, node in enumerate(graph.output_node().args[0]):
            for part in (node, base(node)) if isinstance(node, Node) and node in traits else ():
                traits[part] |= Trait.RESULT if place < output_count else Trait.GRADIENT
        for node in graph.nodes:
            if node.meta.get("recompute") == CheckpointPolicy.MUST_SAVE and element_count(node):
                traits[base(node)] |= Trait.BOUNDARY
        return list(traits.values())

    def _own_traits(self, node: Node, editable: Editable) -> int:
        traits = _op_traits(_maker(node))
        if node.op == "get_attr" or is_view(node):
            traits |= Trait.VIEW
        if node.op == "placeholder":
            traits |= Trait.EDITABLE if editable.needs_copy(node) else 0
        elif node not in self._translator.statements:
            traits |= Trait.OPAQUE
        return traits | (Trait.GRADIENT if traits & Trait.BACKWARD and not node.users else 0)

    def _parse(self, rules: Rules | None) -> tuple[Graph, list[str]]:
        """An op whose line the library refuses is left to PyTorch, as it will be in its pass."""
        while True:
            lines = list(self._lines())
            body = "\n".join(line for line, _ in lines)
            symbols = symbols_in(body)
            text = f"gradfuse 1{'; symbol ' if symbols else ''}{', '.join(symbols)}\n{body}\n"
            try:
                return Graph.parse(text, rules, "joint"), symbols
            except Error as error:
                place = re.match(r"joint:(\d+):", str(error))
                origin = lines[int(place[1]) - 2][1] if place else None
                if origin is None:
                    raise
                self._translator.refuse(origin, describe(error))

    def _lines(self) -> Iterator[tuple[str, Node | None]]:
        for node in self._translator.module.graph.nodes:
            if statements := self._translator.statements.get(node):
                yield from ((line, node) for line in statements.lines)
            elif node in self._numbers:
                marks = " constant" if node in self._parameters else ""
                yield f"input {node.name}: {self._stand_in(node)}{marks}", None
        yield from ((f"output `{i}` = {node.name}", None) for i, node in enumerate(self.values))

    def _stand_in(self, node: Node) -> str:
        """The type of `node`, or where graph text has none, one of about its size and kind."""
        try:
            type_text = Value.like(self._translator.example(node), node.name).type
            if self._translator.symbols.keys() >= set(symbols_in(type_text)):
                return type_text
        except UntranslatableError:
            pass
        tensors = (x for x in tree_leaves(traced(node)) if isinstance(x, torch.Tensor))
        is_integral = any(not (x.is_floating_point() or x.is_complex()) for x in tensors)
        return f"{'s32' if is_integral else 'f32'}[{element_count(node)}]"
