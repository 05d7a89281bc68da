"""What kind of thing an FX node is."""

import math
import operator
from typing import Any

import torch
from torch.fx import Node

aten = torch.ops.aten

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def traced(node: Node) -> Any:
    """The fake tensor, symbolic number or tuple of them that `node` gave in tracing."""
    return node.meta.get("val")


def is_item(node: Node) -> bool:
    """Whether `node` is one result of an op that has several."""
    return node.target is operator.getitem


def is_view(node: Node) -> bool:
    """Whether `node` shares memory with its first operand."""
    if is_item(node):
        return is_view(node.args[0])
    return node.target is aten._unsafe_view.default or getattr(node.target, "is_view", False)


def base(node: Node) -> Node:
    """The node that owns the memory of `node`."""
    while is_view(node):
        node = node.args[0]
    return node


def is_random(node: Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def element_count(node: Node) -> int:
    """With symbolic sizes as they were in tracing. It adds no guard."""
    value = traced(node)
    if not isinstance(value, torch.Tensor):
        return 0
    return math.prod(size if isinstance(size, int) else size.node.hint or 1 for size in value.shape)


def blank_like(node: Node) -> Node:
    """Adds, at the graph's insertion point, a tensor with the layout of `node` but not its data."""
    like = traced(node)

    def add(target: Any, arguments: Any, value: Any, **options: Any) -> Node:
        added = node.graph.call_function(target, arguments, options)
        added.meta["val"] = value
        return added

    def numbers(query: Any, values: Any) -> list[Any]:
        return [
            value if isinstance(value, int) else add(query, (node, axis), value)
            for axis, value in enumerate(values)
        ]

    layout = numbers(aten.sym_size.int, like.shape), numbers(aten.sym_stride.int, like.stride())
    return add(aten.empty_strided.default, layout, like, dtype=like.dtype, device=like.device)
