"""Keeps the backward pass from deciding anything otherwise than the forward pass did.

A decision is a discontinuous function of floats, such as a comparison or `floor`. The two passes
are compiled apart, so a value that both compute may be rounded in two ways. The backward pass may
therefore decide only on bits that it shares with the forward pass. Any other decision is taken in
the forward pass and saved.
"""

import math

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from ._nodes import add_op, aten, is_backward, is_item, is_random, is_view, op_name, traced

# Decisions whose results are floats. The others are known by their types.
_STEPS = (
    "floor ceil round trunc frac sign sgn heaviside copysign remainder fmod floor_divide".split()
)
# These decide on an operand and apply the decision to a gradient, in one op.
_DECIDING_GRADIENTS = """
    threshold_backward hardtanh_backward leaky_relu_backward elu_backward hardshrink_backward
    softshrink_backward hardsigmoid_backward hardswish_backward _prelu_kernel_backward
    grid_sampler_2d_backward grid_sampler_3d_backward _cdist_backward _pdist_backward
    _segment_reduce_backward multi_margin_loss_backward multilabel_margin_loss_backward
""".split()
# These round nothing, or else once and in one way.
_EXACT = """
    clone _to_copy convert_element_type copy cat flip repeat roll constant_pad_nd tril triu where
    masked_fill index index_select gather embedding slice_scatter select_scatter
    neg abs relu minimum maximum clamp clamp_min clamp_max amax amin
    scalar_tensor full full_like zeros zeros_like ones ones_like new_full new_zeros new_ones
""".split()
_READING_NO_VALUE = """
    sym_size sym_stride sym_numel sym_storage_offset empty_like zeros_like ones_like full_like
    new_empty new_zeros new_ones new_full isnan isinf
""".split()


def _has_floats(node: Node) -> bool:
    tensors = (value for value in tree_leaves(traced(node)) if isinstance(value, torch.Tensor))
    return any(tensor.is_floating_point() or tensor.is_complex() for tensor in tensors)


def _is_decision(node: Node) -> bool:
    if op_name(node) in _READING_NO_VALUE or not any(map(_has_floats, node.all_input_nodes)):
        return False
    if op_name(node) in ("eq", "ne") and node.args[1] in (node.args[0], math.inf, -math.inf):
        return False  # no rounding moves a mask's infinity, or a NaN
    if op_name(node) in _STEPS or node.kwargs.get("rounding_mode"):
        return True
    return isinstance(traced(node), torch.Tensor) and not _has_floats(node)


def _is_exact(node: Node) -> bool:
    """Whether `node` has the same bits in any program, if its operands do."""
    return is_item(node) or is_view(node) or node.op == "get_attr" or op_name(node) in _EXACT


def _from_inputs_alone(graph: Graph, cheap: set[Node]) -> set[Node]:
    found: set[Node] = set()
    for node in graph.nodes:
        floats = filter(_has_floats, node.all_input_nodes)
        if node.op == "placeholder" or (node in cheap and found.issuperset(floats)):
            found.add(node)
    return found


def _only_in_backward(graph: Graph) -> set[Node]:
    """The gradients, and what else cannot be moved to the forward pass."""
    found: set[Node] = set()
    for node in graph.nodes:
        is_tangent = torch._functorch.partitioners._is_tangent(node)
        is_bound = is_backward(node) and (is_random(node) or node.is_impure())
        if is_tangent or is_bound or not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found


def _computed(graph: Graph, saved: list[Node], gradients: list[Node]) -> list[Node]:
    """The nodes of the backward pass, in order."""
    needed, given = set(gradients), set(saved)
    for node in reversed(graph.nodes):
        if node in needed and node not in given:
            needed.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in needed and node not in given]


def _open_threshold(node: Node) -> Node:
    """Parts ReLU's mask from its use, since the mask is the smaller thing to save."""
    gradient, operand, threshold = node.args
    with node.graph.inserting_before(node):
        mask = add_op(node.graph, aten.le.Scalar, operand, threshold)
    node.target, node.args = aten.masked_fill.Scalar, (gradient, mask, 0)
    return mask


def _maximum_in(node: Node) -> Node | None:
    """The maximum or minimum whose ties `node` finds, if that is what it does."""
    if node.target is not aten.eq.Tensor or not is_backward(node):
        return None
    for extreme, values in (node.args, node.args[::-1]):
        while is_view(extreme):
            extreme = extreme.args[0]
        while op_name(values) in ("detach", "alias"):
            values = values.args[0]
        if op_name(extreme) in ("amax", "amin") and extreme.args[0] is values:
            return extreme
    return None


def find_maxima_again(graph: Graph, scores: set[Node]) -> None:
    """Has the backward pass compare recomputed `scores` with a maximum of its own.

    A softmax that is written by hand needs these ties, and a mask of them is too large to save.
    """
    for node in list(graph.nodes):
        extreme = _maximum_in(node)
        if extreme is None or extreme.args[0] not in scores:
            continue
        values, axes = extreme.args[0], extreme.args[1] if len(extreme.args) > 1 else []
        with graph.inserting_before(node):
            node.args = values, add_op(graph, extreme.target, values, axes, True)
        node.meta["decides_alone"] = True


def decisions_to_save(
    graph: Graph, saved: list[Node], gradients: list[Node], cheap: set[Node]
) -> list[Node]:
    """What must be saved as well as `saved`. `cheap` has the elementwise ops and the views."""
    bound, generated = _only_in_backward(graph), _from_inputs_alone(graph, cheap)
    inexact: set[Node] = set()
    decisions: list[Node] = []
    operands: list[Node] = []
    for node in _computed(graph, saved, gradients):
        doubtful = [operand for operand in node.all_input_nodes if operand in inexact]
        if node in bound:
            if node.target is aten.threshold_backward.default and node.args[1] in inexact:
                decisions.append(_open_threshold(node))
            elif op_name(node) in _DECIDING_GRADIENTS:
                operands += doubtful
        elif _is_decision(node):
            # The library rounds elementwise work in one way where something is decided on it.
            is_reproduced = node in generated and not is_backward(node)
            if doubtful and not is_reproduced and not node.meta.get("decides_alone"):
                decisions.append(node)
        elif _has_floats(node) and (doubtful or not _is_exact(node)):
            inexact.add(node)
    for node in decisions:
        node.meta["saved_decision"] = True
    return list(dict.fromkeys(decisions + operands))
