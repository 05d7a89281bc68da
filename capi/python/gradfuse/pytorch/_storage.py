"""Finds the ops that PyTorch must run because the place of elements in memory can be seen.

A program's output has its traced strides, in a storage that holds nothing else. Eager's layout may
differ in three ways: a scatter keeps the whole storage and the offset of its operand, an input's
offset may change with no new trace, and tracing itself loses some layouts, as when it opens an op
or replaces a write to an input.
"""

import math
from collections.abc import Iterator

import torch
from torch._functorch._aot_autograd.descriptors import (
    InputMutationAOTOutput,
    IntermediateBaseAOTOutput,
    PlainAOTOutput,
)
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ._nodes import aten, base, traced

_ADDRESSING = """
    as_strided as_strided_copy as_strided_scatter _reshape_alias _reshape_alias_copy
    resize resize_as set
""".split()
# Each of these gives a changed copy of the whole storage of its first operand.
_COPYING = (
    aten.select_scatter.default,
    aten.slice_scatter.default,
    aten.diagonal_scatter.default,
    aten.as_strided_scatter.default,
    aten.copy.default,
)


def _addresses_storage(node: Node) -> bool:
    """Whether `node`, a method, a function or an ATen op, finds elements by their place."""
    if node.op not in ("call_function", "call_method"):
        return False
    if getattr(node.target, "__module__", None) not in (None, "torch", "torch._ops.aten"):
        return False  # a custom op may have any name
    name = getattr(node.target, "__name__", str(node.target))
    return name.partition(".")[0].removesuffix("_") in _ADDRESSING


def addressing_calls(module: GraphModule) -> list[Node]:
    """The model's own calls in Dynamo's graph that only an untraced run is sure to get right."""
    graphs = (part.graph for part in module.modules() if isinstance(part, GraphModule))
    return [node for graph in graphs for node in graph.nodes if _addresses_storage(node)]


def _fills_storage(node: Node) -> bool:
    """Whether the storage of `node` was no larger than it in tracing."""
    value = traced(node)
    if value is None or value.layout != torch.strided:
        return False
    size = math.prod(value.shape) * value.element_size()
    return bool(statically_known_true(value.untyped_storage().nbytes() == size))


def _copies_behind(node: Node) -> Iterator[Node]:
    """The ops that hand a storage's layout down to `node`."""
    while (node := base(node)).target in _COPYING:
        yield node
        node = node.args[0]


def _returned(graph: Graph) -> list[Node]:
    """What the caller receives, unless it is a view of an input that was written to."""
    output = graph.output_node()
    roles = list(zip(output.args[0], output.meta.get("desc", ()), strict=False))
    written = {base(node) for node, role in roles if isinstance(role, InputMutationAOTOutput)}
    return [
        node
        for node, role in roles
        if isinstance(role, PlainAOTOutput | IntermediateBaseAOTOutput)
        and isinstance(node, Node)
        and base(node) not in written
    ]


def _sees_beside(chain: list[Node]) -> bool:
    """Whether the first op of `chain` can see more than the elements that the last one is given."""
    if not all(_fills_storage(link.args[0]) for link in chain):
        return True
    # A later call's input may start anywhere in its storage. With no offset, so does as_strided.
    first = chain[0]
    is_relative = first.target is aten.as_strided.default and first.args[3:] in ((), (None,))
    return base(chain[-1].args[0]).op == "placeholder" and not is_relative


def needing_whole_storage(graph: Graph) -> set[Node]:
    """The ops of an ATen graph that read, or must pass on, memory beside their operand's."""
    chains = [[n, *_copies_behind(n.args[0])] for n in graph.nodes if _addresses_storage(n)]
    chains += [list(_copies_behind(node)) for node in _returned(graph)]
    return {node for chain in chains if chain and _sees_beside(chain) for node in chain}
