"""Parts the joint graph into a forward and a backward pass, where the library says to.

_joint asks it, and this module edits the graph to match. _editable then copies what the user could
change between the passes.
"""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch._functorch import partitioners
from torch.fx import Graph, GraphModule, Node

from .._structs import Trait
from ._check import check_gradients
from ._editable import Editable
from ._joint import Joint
from ._nodes import (
    SYMBOLIC,
    aten,
    blank_like,
    has_effect,
    is_backward,
    is_item,
    is_view,
    mutates,
    traced,
)
from ._options import Options
from ._respelled import respelled, statistic
from ._text import TORCH_DTYPES

_SECOND_IS_UNREAD = """
    nll_loss_backward max_pool2d_with_indices_backward max_pool3d_with_indices_backward
    avg_pool2d_backward avg_pool3d_backward _adaptive_avg_pool2d_backward
    _adaptive_avg_pool3d_backward adaptive_max_pool2d_backward adaptive_max_pool3d_backward
"""
_UNREAD_OPERANDS = {getattr(aten, name): 1 for name in _SECOND_IS_UNREAD.split()} | dict.fromkeys(
    (aten.zeros_like, aten.ones_like, aten.full_like, aten.new_zeros, aten.new_ones, aten.new_full),
    0,
)
_NUMBER = re.compile(r"\$(\d+)")


def partition(
    joint: GraphModule,
    inputs: Any,
    *,
    settings: Options,
    explain: Callable[[Exception], None],
    **options: Any,
) -> tuple[GraphModule, GraphModule]:
    """The forward and backward passes. `explain` hears why PyTorch had to part them, if it did."""
    joint.graph.eliminate_dead_code()
    count = options["num_fwd_outputs"]
    _forget_unread_operands(joint)
    editable = Editable(joint.graph, count)
    passes = None
    if all(map(_is_plain, joint.graph.nodes)):
        try:
            parameters = options.get("static_lifetime_input_indices") or []
            passes = _cut(joint, editable, parameters, count, settings)
        except Exception as error:
            explain(error)
    forward, backward = passes or _cut_as_in_eager(joint, inputs, options)
    editable.save_copies(forward, backward)
    return forward, backward


def _cut(
    module: GraphModule, editable: Editable, indices: list[int], count: int, settings: Options
) -> tuple[GraphModule, GraphModule]:
    graph = module.graph
    has_checkpoints = partitioners.has_recomputable_ops(module)
    if has_checkpoints:
        partitioners.cleanup_recompute_tags(module, is_default_partition=False)
    placeholders = graph.find_nodes(op="placeholder")
    parameters = {placeholders[index] for index in indices}
    editable.exempt_frozen_weights(graph, parameters)
    joint = Joint(module, parameters, settings.rules)
    joint.choose(count, editable)
    borrowed = {node for node in placeholders if not joint.traits.get(node, 0) & Trait.EDITABLE}
    editable.exempt_masks(graph, borrowed)

    chosen = {node for node, traits in joint.traits.items() if traits & Trait.SAVED}
    for node in chosen:
        node.meta["is_unchecked"] = bool(joint.traits[node] & Trait.DECIDES)
    chosen |= _apply_changes(graph, joint)
    _hold_effects(graph, joint)
    if settings.check:
        chosen |= set(check_gradients(module, count))
    saved = _read_by_backward(graph, count, chosen, joint)
    forward, backward = partitioners._extract_fwd_bwd_modules(
        module,
        [node for node in saved if not isinstance(traced(node), SYMBOLIC)],
        [node for node in saved if isinstance(traced(node), SYMBOLIC)],
        num_fwd_outputs=count,
    )
    _spell_as_traced(forward)
    if has_checkpoints:  # they save memory only if they are computed again as late as possible
        backward = partitioners.reordering_to_mimic_autograd_engine(backward)
    return forward, backward


def _cut_as_in_eager(joint: GraphModule, inputs: Any, options: dict[str, Any]) -> Any:
    """PyTorch's partition. It repeats nothing, so the passes cannot round a value in two ways."""
    _spell_as_traced(joint)
    joint.graph.eliminate_dead_code()
    for node in joint.graph.nodes:
        node.meta.pop("recompute", None)
    return partitioners.default_partition(joint, inputs, **options)


def _is_plain(node: Node) -> bool:
    """Whether `node` has no state of a kind that only PyTorch's partitioner can place."""
    return (is_backward(node) or not mutates(node)) and not partitioners._is_backward_state(node)


def _forget_unread_operands(joint: GraphModule) -> None:
    """Keeps a tensor from being saved for its shape alone."""
    for node in list(joint.graph.nodes):
        position = _UNREAD_OPERANDS.get(getattr(node.target, "overloadpacket", None))
        if position is not None and is_backward(node):
            with joint.graph.inserting_before(node):
                node.update_arg(position, blank_like(node.args[position]))


def _hold_effects(graph: Graph, joint: Joint) -> None:
    """Keeps each effect and collective in its own pass, unless a checkpoint repeats it."""
    for node in filter(has_effect, graph.nodes):
        results = (node, *filter(is_item, node.users))
        if is_backward(node):
            node.meta["partitioner_tag"] = "must_be_in_backward"
        elif not any(joint.traits.get(result, 0) & Trait.COMPUTED for result in results):
            node.meta["partitioner_tag"] = "must_be_in_forward"


def _apply_changes(graph: Graph, joint: Joint) -> set[Node]:
    """Gives the statistics that it adds, which are all to be saved."""
    nodes = dict(enumerate(joint.values))
    statistics: dict[int, str] = {}

    def add(target: Any, line: str, owner: Node, *first: Node) -> Node:
        own, *others = dict.fromkeys(map(int, _NUMBER.findall(line)))
        for number in (number for number in others if number not in nodes):
            nodes[number] = add(statistic, statistics[number], owner)
        places = {number: i for i, number in enumerate(others, 1 + len(first))} | {own: 0}
        text = _NUMBER.sub(lambda match: f"${places[int(match[1])]}", line)
        with graph.inserting_after(owner) if first else graph.inserting_before(owner):
            node = graph.call_function(target, (text, *first, *map(nodes.get, others)))
        node.meta = dict(owner.meta) if first else _statistic_meta(text, owner)
        return node

    for line in joint.changes:
        number = int(_NUMBER.findall(line)[0])
        if number >= len(joint.values):
            statistics[number] = line
        elif same := re.fullmatch(r"\$\d+ = \$(\d+)", line):
            _merge(nodes[number], nodes[int(same[1])])
        else:
            old = nodes[number]
            new = nodes[number] = add(respelled, line, old, old)
            old.replace_all_uses_with(new, delete_user_cb=lambda user, new=new: user is not new)
    return {nodes[number] for number in statistics if number in nodes}


def _statistic_meta(text: str, owner: Node) -> dict[str, Any]:
    """A statistic has the extents of the value that it serves, or 1."""
    ((dtype, extents),) = re.findall(r"\$0: (\w+)\[(.*?)\]", text)
    while "(" in extents:
        extents = re.sub(r"\([^()]*\)", "_", extents)
    like = traced(owner)
    shape = [1 if e == "1" else n for e, n in zip(extents.split(", "), like.shape, strict=True)]
    with like.fake_mode:
        value = torch.empty(shape, dtype=TORCH_DTYPES[dtype], device=like.device)
    return {"val": value, "is_unchecked": True}


def _merge(node: Node, twin: Node) -> None:
    """The library knows nothing of layouts, which an op may see."""
    layouts = (str(traced(x).stride()) if torch.is_tensor(traced(x)) else "" for x in (node, twin))
    if len(set(layouts)) == 1:
        node.replace_all_uses_with(twin)


def _spell_as_traced(module: GraphModule) -> None:
    for node in module.graph.find_nodes(op="call_function", target=respelled):
        node.replace_all_uses_with(node.args[1])
        module.graph.erase_node(node)


def _read_by_backward(graph: Graph, count: int, chosen: set[Node], joint: Joint) -> list[Node]:
    """What is chosen, and what the library does not see: sizes, and the values of failed merges."""
    results = graph.output_node().args[0][count:]
    needed = {node for node in results if isinstance(node, Node)}
    needed |= {node for node, traits in joint.traits.items() if traits & Trait.GRADIENT}
    saved, computable = [], _computable(graph, joint)
    for node in reversed(graph.nodes):
        if node not in needed or partitioners._is_tangent(node):
            continue
        if node in chosen or node not in computable:
            saved.append(node)
        else:
            needed.update(node.all_input_nodes)
    return saved[::-1]


def _computable(graph: Graph, joint: Joint) -> set[Node]:
    """What the backward pass may compute. It is given a size, in place of a tensor to ask."""
    found: set[Node] = set()
    late: set[Node] = set()
    for node in graph.nodes:
        traits, operands = joint.traits.get(node), node.all_input_nodes
        if (traits or 0) & Trait.BACKWARD or not late.isdisjoint(operands):
            late.add(node)
        if traits is not None:
            computes = traits & Trait.COMPUTED or is_view(node)
        elif isinstance(traced(node), SYMBOLIC):
            computes = is_backward(node) and joint.traits.keys().isdisjoint(operands)
        else:
            computes = node.op != "placeholder"
        if computes or node in late:
            found.add(node)
    return found
