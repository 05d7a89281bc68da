"""Chooses what the forward pass saves and what the backward pass computes again.

It is the cut of the joint graph with the fewest bytes. Elementwise work is free to repeat, and so
are the products that give attention's scores, whose operands the backward pass needs in any case.
So no cut ever passes through a score, a probability or a mask. _decisions then adds what must not
be computed twice, and _editable copies what the user could change.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import networkx as nx
import torch
from torch._functorch import partitioners
from torch.fx import Graph, GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from ._check import check_gradients
from ._decisions import decisions_to_save, find_maxima_again
from ._editable import Editable
from ._nodes import (
    SYMBOLIC,
    aten,
    base,
    blank_like,
    element_count,
    is_backward,
    is_item,
    is_random,
    is_view,
    mutates,
    traced,
)
from ._ops import CHEAP, TRANSLATIONS
from ._row_terms import take_row_terms_from_outputs

_BATCHED_PRODUCTS = (aten.bmm.default, aten.baddbmm.default)
_PRODUCTS = (*_BATCHED_PRODUCTS, aten.mm.default, aten.addmm.default)
_UNREAD_OPERANDS = {aten.nll_loss_backward: 1} | dict.fromkeys(
    (aten.zeros_like, aten.ones_like, aten.full_like, aten.new_zeros, aten.new_ones, aten.new_full),
    0,
)
# A value is not recomputed from more saved tensors of its own size than this. Otherwise a residual
# stream would be rebuilt from the first layer on.
_MOST_SOURCES = 2
_LAST_RESORT = 1000  # multiplies the cost of what should not be saved


def partition(
    joint: GraphModule,
    inputs: Any,
    *,
    check: bool,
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
            passes = _cut(joint, editable, parameters, count, check)
        except Exception as error:
            explain(error)
    forward, backward = passes or _cut_as_in_eager(joint, inputs, options)
    editable.save_copies(forward, backward)
    return forward, backward


def _cut(
    joint: GraphModule, editable: Editable, parameter_indices: list[int], count: int, check: bool
) -> tuple[GraphModule, GraphModule]:
    graph = joint.graph
    take_row_terms_from_outputs(joint)
    _merge_repeats(joint)
    if partitioners.has_recomputable_ops(joint):
        partitioners.cleanup_recompute_tags(joint, is_default_partition=False)
    forward, placeholders = _forward_nodes(graph), graph.find_nodes(op="placeholder")
    parameters = {placeholders[index] for index in parameter_indices}
    products, scores = _scores(forward, parameters)
    editable.exempt(_large_inputs(forward, _frozen(graph, parameters), scores))
    find_maxima_again(graph, scores)

    gradients = _gradients(graph, count)
    rates = _surcharges(forward, graph.output_node(), editable)
    saved = _cheapest_cut(forward, _repeatable(forward, products), rates, set(gradients))
    saved += decisions_to_save(graph, saved, gradients, set(filter(_is_cheap, graph.nodes)))
    if check:
        saved += check_gradients(joint, forward, count)
    saved = list(dict.fromkeys(saved))
    passes = partitioners._extract_fwd_bwd_modules(
        joint,
        [node for node in saved if not isinstance(traced(node), SYMBOLIC)],
        [node for node in saved if isinstance(traced(node), SYMBOLIC)],
        num_fwd_outputs=count,
    )
    # Recomputing as late as possible is what makes checkpointing save memory.
    return passes[0], partitioners.reordering_to_mimic_autograd_engine(passes[1])


def _cut_as_in_eager(joint: GraphModule, inputs: Any, options: dict[str, Any]) -> Any:
    """PyTorch's partition, which computes again only what is in a checkpoint."""
    graph, forward = joint.graph, set(_forward_nodes(joint.graph))
    saved = [node for node in forward if not partitioners.must_recompute(node)]
    kept = set(
        decisions_to_save(graph, saved, _gradients(graph, options["num_fwd_outputs"]), set())
    )
    for node in reversed(graph.nodes):
        if node in kept and node in forward and not is_view(node):
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
        elif node in kept:
            kept.update(node.all_input_nodes)
    return partitioners.default_partition(joint, inputs, **options)


def _gradients(graph: Graph, count: int) -> list[Node]:
    return [node for node in graph.output_node().args[0][count:] if isinstance(node, Node)]


def _is_plain(node: Node) -> bool:
    """Whether `node` has no effect or state, which only PyTorch's partitioner can place."""
    if node.op == "output":
        return True
    if mutates(node) or node.target is torch.ops.higher_order.with_effects:
        return False
    if getattr(node.target, "namespace", None) == "_c10d_functional":
        return False
    if node.op == "get_attr":
        constant = attrgetter(node.target)(node.graph.owning_module)
        return isinstance(constant, torch.Tensor | GraphModule)
    return node.op == "call_function" or isinstance(traced(node), (torch.Tensor, *SYMBOLIC))


def _forward_nodes(graph: Graph) -> list[Node]:
    backward = {graph.output_node()}
    for node in graph.nodes:
        follows = not backward.isdisjoint(node.all_input_nodes)
        if partitioners._is_tangent(node) or follows or is_backward(node):
            backward.add(node)
    return [node for node in graph.nodes if node not in backward]


def _forget_unread_operands(joint: GraphModule) -> None:
    """Keeps a tensor from being saved for its shape alone."""
    for node in list(joint.graph.nodes):
        position = _UNREAD_OPERANDS.get(getattr(node.target, "overloadpacket", None))
        if position is not None and is_backward(node):
            with joint.graph.inserting_before(node):
                node.update_arg(position, blank_like(node.args[position]))


def _merge_repeats(joint: GraphModule) -> None:
    """Lets the backward pass use forward values that it spells again."""
    returned = {base(node) for node in joint.graph.output_node().all_input_nodes}
    seen: dict[str, Node] = {}
    for node in list(joint.graph.nodes):
        if node.target not in TRANSLATIONS or base(node) in returned:
            continue
        first = seen.setdefault(f"{node.target}{node.args}{node.kwargs}", node)
        same_region = first.meta.get("ac_graph_id") == node.meta.get("ac_graph_id")
        if first is not node and (same_region or is_backward(node)):
            node.replace_all_uses_with(first)
            joint.graph.erase_node(node)


def _is_cheap(node: Node) -> bool:
    return node.target in CHEAP or node.op == "get_attr" or is_view(node)


def _feeding(forward: list[Node], goals: set[Node]) -> set[Node]:
    """The values that reach one of `goals` by cheap ops that keep their size."""
    found: set[Node] = set()
    for node in reversed(forward):
        passing = (user for user in node.users if user in found and _is_cheap(user))
        if not goals.isdisjoint(node.users) or any(
            element_count(user) * 2 > element_count(node) for user in passing
        ):
            found.add(node)
    return found


def _weights(forward: list[Node], parameters: set[Node]) -> set[Node]:
    """The parameters, and what cheap ops make of them alone."""
    weights = set(parameters)
    for node in forward:
        operands = [operand for operand in node.all_input_nodes if element_count(operand)]
        if _is_cheap(node) and operands and weights.issuperset(operands):
            weights.add(node)
    return weights


def _scores(forward: list[Node], parameters: set[Node]) -> tuple[set[Node], set[Node]]:
    """The products of two activations whose result goes on to another such product.

    With them comes all that cheap ops make of them at the same size.
    """
    weights = _weights(forward, parameters)
    products = {n for n in forward if n.target in _PRODUCTS and weights.isdisjoint(n.args[-2:])}
    batched = {node for node in products if node.target in _BATCHED_PRODUCTS}
    # Weights may come as plain inputs, so with no batch only a softmax tells attention from an MLP.
    maxima = {node for node in forward if node.target is aten.amax.default}
    candidates = batched & _feeding(forward, batched)
    candidates |= products & _feeding(forward, products) & _feeding(forward, maxima)

    scores: set[Node] = set()
    derived: set[Node] = set()
    for node in forward:
        operands = [operand for operand in node.all_input_nodes if operand in derived]
        if node in candidates and derived.isdisjoint(node.args[-2:]):
            scores.add(node)
            derived.add(node)
        elif _is_cheap(node) and element_count(node) in map(element_count, operands):
            derived.add(node)
    return scores, derived


def _frozen(graph: Graph, parameters: set[Node]) -> set[Node]:
    roles = graph.output_node().meta["desc"]
    trained = [role.grad_of for role in roles if hasattr(role, "grad_of")]
    return {node for node in parameters if node.meta.get("desc") not in trained}


def _large_inputs(forward: list[Node], frozen: set[Node], scores: set[Node]) -> set[Node]:
    """The inputs that are too large to copy: frozen weights of products, and masks of scores."""
    found = {x for node in forward if node.target in _PRODUCTS for x in node.args[-2:]}
    found &= _weights(forward, frozen)
    for node in scores:
        operands = node.args[:-2] if node.target in _PRODUCTS else node.all_input_nodes
        found.update(operand for operand in operands if operand not in scores)
    for node in reversed(forward):
        if node in found and _is_cheap(node) and not _is_users_copy(node):
            found.update(x for x in node.all_input_nodes if _is_matrix(x))
    return {node for node in found if node.op == "placeholder" and _is_matrix(node)}


def _is_matrix(node: Node) -> bool:
    return (
        element_count(node) > 0
        and sum(not isinstance(size, int) or size > 1 for size in traced(node).shape[-2:]) == 2
    )


def _is_users_copy(node: Node) -> bool:
    """PyTorch's own copies, as in `reshape`, name a memory format."""
    return node.target is aten.clone.default and not node.kwargs


def _generated(forward: list[Node]) -> set[Node]:
    """The values that cheap ops make from inputs alone, such as masks and position biases."""
    found: set[Node] = set()
    for node in forward:
        operands = (operand for operand in node.all_input_nodes if element_count(operand))
        if node.op == "placeholder" or (_is_cheap(node) and found.issuperset(operands)):
            found.add(node)
    return found


def _repeatable(forward: list[Node], scores: set[Node]) -> set[Node]:
    repeatable: set[Node] = set()
    sources: dict[Node, set[Node]] = {}
    for node in forward:
        size = element_count(node)
        inherited = {
            source
            for operand in node.all_input_nodes
            for source in sources[operand]
            if element_count(source) >= size
        }
        if node in scores:
            inherited = set()
        chosen = node in scores or (_is_cheap(node) and len(inherited) <= _MOST_SOURCES)
        if partitioners.must_recompute(node):
            chosen = node.op == "call_function" and not is_random(node)
        if chosen or is_view(node) or (is_item(node) and node.args[0] in repeatable):
            repeatable.add(node)
        is_source = node not in repeatable and node.op != "placeholder"
        sources[node] = {node} if is_source else inherited
    # What passes from one checkpoint to the next is kept, unless it is like a bias that they share.
    kept = (node for node in forward if node.meta.get("recompute") == CheckpointPolicy.MUST_SAVE)
    return repeatable - ({base(node) for node in kept if element_count(node)} - _generated(forward))


def _surcharges(forward: list[Node], output: Node, editable: Editable) -> dict[Node, float]:
    """What saving costs for each byte, where that is not 1."""
    # PyTorch copies the operands of a batched product, which we can read in any layout.
    operands = _feeding(forward, {node for node in forward if node.target in _BATCHED_PRODUCTS})
    rates = {node: 2.0 for node in operands if node.target is aten.clone.default}
    rates |= dict.fromkeys(filter(partitioners.must_recompute, forward), _LAST_RESORT)
    # What the user receives is written in any case: logits, say, but not log-probabilities.
    rates |= dict.fromkeys(map(base, output.all_input_nodes), 0.5)
    for node in forward:
        if node.op == "placeholder":
            rates[node] = 1 if editable.needs_copy(node) else 0
    return rates


def _saving_cost(node: Node, rate: float) -> int | None:
    """None where `node` cannot be saved. A view's base is saved in its place."""
    value = traced(node)
    if isinstance(value, SYMBOLIC):
        return 1
    if not isinstance(value, torch.Tensor) or is_view(node):
        return None
    return int((2 + element_count(node) * value.element_size()) * rate)


def _cheapest_cut(
    forward: list[Node], repeatable: set[Node], rates: dict[Node, float], gradients: set[Node]
) -> list[Node]:
    # Each value is an edge from 2i to 2i + 1. An edge with no capacity cannot be cut.
    source, sink = -1, -2
    number = {node: 2 * index for index, node in enumerate(forward)}
    network = nx.DiGraph()
    network.add_nodes_from((source, sink))
    for node, start in number.items():
        cost = _saving_cost(node, rates.get(node, 1))
        network.add_edge(start, start + 1, **({} if cost is None else {"capacity": cost}))
        if node not in repeatable:
            network.add_edge(source, start)
        for user in node.users:
            if user.op != "output" or node in gradients:
                network.add_edge(start + 1, number.get(user, sink))
    _, (before, after) = nx.minimum_cut(network, source, sink)
    return [node for node, start in number.items() if start in before and start + 1 in after]
