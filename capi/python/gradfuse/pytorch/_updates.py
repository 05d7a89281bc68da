"""Finds the writes to inputs that a program can make in place.

Tracing turns such a write into an output, which PyTorch copies to the input after the call. A
program that updates the input returns that very tensor, and the copy then does nothing.
"""

import torch
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch.fx import Graph, Node

from ._nodes import aten, base, is_view, traced


def _only_values_change() -> bool:
    context = torch._guards.TracingContext.try_get()
    if context is None or context.fw_metadata is None:
        return False
    inputs = context.fw_metadata.input_info
    return not any(each.mutates_metadata or each.mutates_storage_metadata for each in inputs)


def mark_updates(graph: Graph) -> None:
    """Notes on each new value the input that it replaces. The graph has no backward pass."""
    if not _only_values_change():
        return
    output = graph.output_node()
    inputs = {node.meta.get("desc"): node for node in graph.find_nodes(op="placeholder")}
    results = list(output.args[0])
    for index, role in enumerate(output.meta.get("desc", ())):
        if not isinstance(role, InputMutationAOTOutput) or role.mutated_input not in inputs:
            continue
        old, new = inputs[role.mutated_input], results[index]
        if is_view(new) or new.op != "call_function" or "updates" in new.meta:
            with graph.inserting_before(output):
                new = results[index] = graph.call_function(aten.copy.default, (old, new))
            new.meta["val"] = traced(old)
        new.meta["updates"] = old
    output.args = (results,)


def safe_updates(inputs: list[Node], outputs: list[Node], later: set[Node]) -> dict[Node, Node]:
    """The input that each output of a program may overwrite. What runs after it reads `later`."""
    # A view that PyTorch makes reaches the program as a second input on the same memory.
    kept = later | {base(node) for node in inputs if is_view(node)}
    free = set(inputs) - kept
    return {
        node: old
        for node in outputs
        if (old := node.meta.get("updates")) in free and traced(node).dtype == traced(old).dtype
    }
