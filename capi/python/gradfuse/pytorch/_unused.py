"""Spares the backward pass the gradients of outputs that the loss does not use.

A language model returns its logits beside its loss. Autograd would fill a gradient that large with
zeros on every step, for the backward pass to read and add.
"""

import copy
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from ._nodes import aten, blank_like, traced


def can_skip_gradients(module: GraphModule) -> bool:
    """Whether every tensor of Dynamo's graph is a plain one, with sizes that are known ahead."""
    examples = [node.meta.get("example_value") for node in module.graph.nodes]
    return not torch._dynamo.config.compiled_autograd and all(
        type(example) is torch._subclasses.FakeTensor and not free_unbacked_symbols(example)
        for example in torch.utils._pytree.tree_leaves(examples)
        if isinstance(example, torch.Tensor)
    )


def skip_gradients(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Has autograd pass None for the gradient of an output of `forward` that was not used."""

    def run(*inputs: Any) -> Any:
        outputs = forward(*inputs)
        for output in outputs:
            context = getattr(output, "grad_fn", None)
            is_compiled = hasattr(getattr(context, "_forward_cls", None), "compiled_bw")
            if is_compiled and all(getattr(x, "grad_fn", None) is not context for x in inputs):
                context.set_materialize_grads(False)  # type: ignore[union-attr]
                break
        return outputs

    return run


def _with_zeros(module: GraphModule, positions: tuple[int, ...]) -> GraphModule:
    graph = copy.deepcopy(module.graph)
    inputs = graph.find_nodes(op="placeholder")
    for node in (inputs[position] for position in positions):
        if isinstance(traced(node), torch.Tensor):
            users = list(node.users)
            with graph.inserting_before(inputs[-1].next):
                zeros = graph.call_function(aten.zeros_like.default, (blank_like(node),))
            zeros.meta["val"] = node.meta.pop("val")
            for user in users:
                user.replace_input_with(node, zeros)
    return torch.fx._lazy_graph_module._LazyGraphModule(module, graph)


def backward_variants(module: GraphModule, lower: Callable[[GraphModule], Any]) -> Any:
    """Compiles the backward pass for each set of missing gradients, when that is first met."""

    @functools.cache
    def variant(missing: tuple[int, ...]) -> Any:
        return lower(_with_zeros(module, missing) if missing else module)

    if torch._functorch.config.force_non_lazy_backward_lowering:
        variant(())

    def run(inputs: list[Any]) -> Any:
        return variant(tuple(index for index, item in enumerate(inputs) if item is None))(inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
