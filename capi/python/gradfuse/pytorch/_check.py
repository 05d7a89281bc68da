"""The option `check`, which holds each run of a program, and each whole step, against PyTorch."""

import operator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ..errors import MismatchError
from ._eager import Eager
from ._nodes import has_effect, is_backward, is_item, is_random, traced
from ._runner import Step

_TOLERANCE = 1e-4
_NARROW_TOLERANCE = 3e-2
# How many times PyTorch's own rounding error ours may be, in a value that is mostly that.
_NOISE_RATIO = 16


def _distance(actual: Any, expected: Any) -> float:
    """The largest difference. Equal infinities and NaNs count as equal."""
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    gaps = (actual.double() - expected.double()).abs().nan_to_num(torch.inf, torch.inf)
    return float(gaps.masked_fill(same, 0).max()) if gaps.numel() else 0.0


def _scale(tensor: Any) -> float:
    """The largest magnitude, leaving out what masks fill with."""
    if not tensor.is_floating_point() or not tensor.numel():
        return 0.0
    return float(tensor.abs().where(tensor.abs() < torch.finfo(tensor.dtype).max / 2, 0).max())


def checked(step: Step, eager: Eager, name: str) -> Step:
    """Holds each run of `step` against PyTorch."""
    values = [node.meta.get("val") for node in (*eager.segment.inputs, *eager.segment.nodes)]
    narrow = any(getattr(v, "dtype", None) in (torch.bfloat16, torch.float16) for v in values)
    tolerance = _NARROW_TOLERANCE if narrow else _TOLERANCE
    updated = [node in eager.segment.updates.values() for node in eager.segment.inputs]

    def run(symbols: tuple[int, ...], inputs: list[Any]) -> list[Any]:
        given = list(inputs)
        inputs = [
            item.clone() if is_updated else item
            for item, is_updated in zip(given, updated, strict=True)
        ]
        results, references = step(symbols, given), eager(symbols, inputs)
        exact: list[Any] = []
        for index, (actual, expected) in enumerate(zip(results, references, strict=True)):
            if eager.segment.outputs[index].meta.get("is_unchecked"):
                continue  # a decision, which may rightly go either way, or a statistic
            error, allowed = _distance(actual, expected), tolerance * _scale(expected)
            if error > allowed:
                exact = exact or eager(symbols, inputs, wide=True)
                allowed += _NOISE_RATIO * _distance(expected, exact[index])
            if error > allowed:
                raise MismatchError(
                    f"{name}: {eager.segment.outputs[index].name} differs from PyTorch's result "
                    f"by {error:.3g}, where at most {allowed:.3g} was expected"
                )
        return results

    return run


def _whole_step(joint: GraphModule, given: list[Node], gradients: list[Node]) -> GraphModule:
    """The gradients as a function of `given`, with nothing computed twice."""
    graph = Graph()
    copies = {node: graph.placeholder(node.name) for node in given}
    replaced = {node.args[0] for node in given if is_item(node)}
    for node in joint.graph.nodes:
        if node not in copies and node not in replaced and node.op != "output":
            copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output([copies[node] for node in gradients])
    return GraphModule(joint, graph)


def check_gradients(joint: GraphModule, count: int) -> list[Node]:
    """Ends the backward pass with a check of the whole step, and returns what that needs saved.

    Each pass may be right for its own inputs, and yet the second be at odds with the first. Only
    finiteness is compared, since rounding may put two right steps on either side of a kink.
    """
    graph, output = joint.graph, joint.graph.output_node()
    if any(map(has_effect, graph.nodes)):
        return []  # the step cannot be run a second time
    results = list(output.args[0])
    places = [i for i in range(count, len(results)) if isinstance(results[i], Node)]
    gradients = [results[place] for place in places]
    forward = (node for node in graph.nodes if not is_backward(node))
    drawn = [n for n in forward if is_random(n.args[0] if is_item(n) else n)]
    given = graph.find_nodes(op="placeholder")
    given += [node for node in drawn if not isinstance(traced(node), tuple | list)]
    reference = _whole_step(joint, given, gradients)

    def check_step(actual: list[Any], inputs: list[Any]) -> list[Any]:
        if all(
            gradient.layout != torch.strided or gradient.isfinite().all() for gradient in actual
        ):
            return actual
        with torch.random.fork_rng(devices=[]):
            expected = reference(*inputs)
        for node, ours, theirs in zip(gradients, actual, expected, strict=True):
            if ours.layout == torch.strided and theirs.isfinite().all() > ours.isfinite().all():
                raise MismatchError(f"the gradient {node.name} is not finite, and PyTorch's is")
        return actual

    with graph.inserting_before(output):
        call = graph.call_function(check_step, (gradients, given))
        call.meta |= {"val": list(map(traced, gradients)), "is_bookkeeping": True}
        for index, place in enumerate(places):
            results[place] = graph.call_function(operator.getitem, (call, index))
            results[place].meta["val"] = traced(gradients[index])
    output.args = (results,)
    return [node for node in given if not torch._functorch.partitioners._is_tangent(node)]
