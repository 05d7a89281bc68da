"""Takes the row term of attention's backward pass from attention's output.

The softmax's gradient needs sum(dP * P) over the keys, which would take a sweep of its own. With
O = P V and dP = dO V', dropout or not, that equals sum(dO * O) over the depth. The library never
sees O and dP in one graph, so this is done before the two passes are parted.
"""

import math
from typing import Any

from torch.fx import GraphModule, Node

from ._nodes import add_op, aten, is_backward, sizes_of, traced

_RESHAPES = (aten.view.default, aten._unsafe_view.default)
_SAME_ELEMENTS = (
    *_RESHAPES,
    aten.expand.default,
    aten.clone.default,
    aten.detach.default,
    aten.alias.default,
    aten._to_copy.default,
)


def _shape(node: Node) -> list[Any]:
    return [size if isinstance(size, int) else size.node.expr for size in traced(node).shape]


def _source(node: Node) -> Node:
    """The earliest float value with the same rows in the same order."""
    while node.target in _SAME_ELEMENTS and traced(node.args[0]).is_floating_point():
        before, after = _shape(node.args[0]), _shape(node)
        if before[-1:] != after[-1:] or math.prod(before) != math.prod(after):
            break
        node = node.args[0]
    return node


def _before_dropout(node: Node) -> tuple[Node, Any]:
    node = _source(node)
    if node.target is aten.native_dropout_backward.default:
        return _source(node.args[0]), node.args[1:]
    return node, None


def _find_products(total: Node) -> tuple[Node, Node] | None:
    """The products that give O and dP, if `total` is sum(dP * P)."""
    terms = total.args[0]
    last = len(_shape(terms)) - 1
    if terms.target is not aten.mul.Tensor or total.args[1:] not in (([-1], True), ([last], True)):
        return None
    if not all(isinstance(x, Node) and _shape(x) == _shape(terms) for x in terms.args):
        return None
    d_weights, dropout = _before_dropout(terms.args[0])
    if d_weights.target is not aten.bmm.default:
        return None
    transposed = d_weights.args[1]
    if transposed.target is not aten.transpose.int or transposed.args[1:] != (1, 2):
        return None
    value, weights = transposed.args[0], (_source(terms.args[1]), dropout)
    for output in value.users:
        is_product = output.target is aten.bmm.default and output.args[1] is value
        if is_product and _before_dropout(output.args[0]) == weights:
            return output, d_weights
    return None


def _forward_user(node: Node | None, targets: tuple[Any, ...]) -> Node | None:
    users = node.users if node else ()
    return next((user for user in users if user.target in targets and not is_backward(user)), None)


def _as_saved(output: Node, d_output: Node) -> tuple[Node, Node]:
    """Reads O from its copy with the heads side by side, which the next layer saves."""
    heads = _forward_user(output, _RESHAPES)
    swapped = _forward_user(heads, (aten.transpose.int,))
    copied = _forward_user(swapped, (aten.clone.default,))
    if not (heads and swapped and copied) or _shape(heads)[-2:] != _shape(output)[-2:]:
        return output, d_output
    return (
        add_op(output.graph, aten.transpose.int, copied, *swapped.args[1:]),
        add_op(output.graph, aten.view.default, d_output, heads.args[1]),
    )


def take_row_terms_from_outputs(joint: GraphModule) -> None:
    graph = joint.graph
    for total in graph.find_nodes(op="call_function", target=aten.sum.dim_IntList):
        found = _find_products(total) if is_backward(total) else None
        if found is None:
            continue
        with graph.inserting_before(total):
            pair = _as_saved(found[0], found[1].args[0])
            wide = (
                add_op(graph, aten._to_copy.default, x, dtype=traced(total).dtype) for x in pair
            )
            terms = add_op(graph, aten.mul.Tensor, *wide)
            rows = add_op(graph, aten.sum.dim_IntList, terms, [-1], True)
            shape = sizes_of(total.args[0].args[1])
            total.replace_all_uses_with(add_op(graph, aten.view.default, rows, [*shape[:-1], 1]))
    graph.eliminate_dead_code()
