"""What kind of thing an FX node is."""

import math
import operator
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

aten = torch.ops.aten

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def traced(node: Node) -> Any:
    """The fake tensor, symbolic number or tuple of them that `node` gave in tracing."""
    return node.meta.get("val")


def place_of(node: Node) -> str:
    """The file and line of the model that `node` comes from, if that is known."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    return ":".join(frames[-1]) if frames else ""


def op_name(node: Node) -> str:
    """Such as "add" for any overload of aten.add, and "" for what is not an op."""
    return getattr(getattr(node.target, "overloadpacket", None), "__name__", "")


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
    """Whether `node`, or a graph that it calls, may draw from PyTorch's generator."""
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return True
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def has_effect(node: Node) -> bool:
    """Whether `node` is an op with an ordered effect, or a collective."""
    is_collective = getattr(node.target, "namespace", None) == "_c10d_functional"
    return is_collective or node.target is torch.ops.higher_order.with_effects


def mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def element_count(node: Node) -> int:
    """With symbolic sizes as they were in tracing. It adds no guard."""
    value = traced(node)
    if not isinstance(value, torch.Tensor):
        return 0
    return math.prod(size if isinstance(size, int) else size.node.hint or 1 for size in value.shape)


def is_backward(node: Node) -> bool:
    """Whether a node of the joint graph was traced in the backward pass."""
    return node.meta.get("partitioner_tag") in ("is_backward", "must_be_in_backward")


def _add(graph: Any, value: Any, target: Any, *arguments: Any, **options: Any) -> Node:
    node = graph.call_function(target, arguments, options)
    node.meta["val"] = value
    return node


def add_op(graph: Any, target: Any, *arguments: Any) -> Node:
    """Traces an op at the graph's insertion point."""
    with traced(arguments[0]).fake_mode, torch._dispatch.python.enable_python_dispatcher():
        value = target(*map_arg(arguments, traced))
    return _add(graph, value, target, *arguments)


def _numbers(node: Node, query: Any, values: Any) -> list[Any]:
    return [
        value if isinstance(value, int) else _add(node.graph, value, query, node, axis)
        for axis, value in enumerate(values)
    ]


def _sizes_of(node: Node) -> list[Any]:
    """Adds a node for each symbolic size, at the graph's insertion point."""
    return _numbers(node, aten.sym_size.int, traced(node).shape)


def blank_like(node: Node) -> Node:
    """Adds a tensor with the layout of `node` but not its data."""
    like = traced(node)
    layout = _sizes_of(node), _numbers(node, aten.sym_stride.int, like.stride())
    options = {"dtype": like.dtype, "device": like.device}
    return _add(node.graph, like, aten.empty_strided.default, *layout, **options)


def retarget_calls(
    module: GraphModule, old: Any, new: Any, when: Callable[[Node], bool] = lambda _: True
) -> None:
    """Calls `new` in the place of `old`, with the same arguments, in subgraphs too."""
    for part in (part for part in module.modules() if isinstance(part, GraphModule)):
        for node in filter(when, part.graph.find_nodes(op="call_function", target=old)):
            with part.graph.inserting_before(node):
                call = part.graph.call_function(new, node.args, node.kwargs)
            call.meta = node.meta
            node.replace_all_uses_with(call)
            part.graph.erase_node(node)
            part.recompile()
