"""Keeps what the backward pass reads from changing when the user edits an input or an output.

In eager, only an edit of what autograd saved is an error. We save other tensors than it does, so
one of ours that the user can reach is saved as a copy.
"""

from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput, PlainAOTOutput
from torch._functorch.partitioners import must_recompute
from torch.fx import Graph, GraphModule, Node

from ._memory import snapshot
from ._nodes import SYMBOLIC, add_op, aten, base, element_count, is_backward, is_view, traced
from ._ops import TRANSLATIONS

_PRODUCTS = (aten.mm.default, aten.addmm.default, aten.bmm.default, aten.baddbmm.default)


def _saved_in_eager(joint: Graph) -> set[Node]:
    """What the backward pass reads as autograd wrote it, and what a checkpoint starts from."""
    readers = (node for node in joint.nodes if is_backward(node) or must_recompute(node))
    return {
        base(operand)
        for node in readers
        if not is_view(node) and not isinstance(traced(node), SYMBOLIC)
        for operand in node.all_input_nodes
    }


def _is_users_copy(node: Node) -> bool:
    """PyTorch's own copies, as in `reshape`, name a memory format."""
    return node.target is aten.clone.default and not node.kwargs


def _is_matrix(node: Node) -> bool:
    sizes = traced(node).shape[-2:] if element_count(node) else ()
    return sum(not isinstance(size, int) or size > 1 for size in sizes) == 2


def _made_of(graph: Graph, inputs: set[Node]) -> set[Node]:
    """The inputs, and what translated ops other than products make of them alone."""
    found = set(inputs)
    for node in graph.nodes:
        operands = [operand for operand in node.all_input_nodes if element_count(operand)]
        passes = node.target in TRANSLATIONS and node.target not in _PRODUCTS
        if passes and operands and found.issuperset(operands):
            found.add(node)
    return found


class Editable:
    """The inputs and outputs that must not be saved as they are. Both passes keep their names."""

    def __init__(self, joint: Graph, output_count: int) -> None:
        self._output_count = output_count
        output, saved = joint.output_node(), _saved_in_eager(joint)
        results = list(zip(output.args[0][:output_count], output.meta["desc"], strict=False))
        written = [r.mutated_input for _, r in results if isinstance(r, InputMutationAOTOutput)]
        inputs = [node for node in joint.find_nodes(op="placeholder") if element_count(node)]
        self._written = {node.name for node in inputs if node.meta.get("desc") in written}
        self._names = {node.name for node in inputs if node not in saved} | self._written
        # Only these are copied lazily. No one has their address yet, and autograd resizes none.
        self._differentiable: set[str] = set()
        tangents = [getattr(node.meta.get("desc"), "output", None) for node in inputs]
        for node, role in results:
            if not isinstance(node, Node) or isinstance(role, InputMutationAOTOutput):
                continue
            # Autograd sees an edit only of the very tensor that was saved, not of a view of it.
            is_watched = node in saved and isinstance(role, PlainAOTOutput)
            if element_count(node) and base(node).op != "placeholder" and not is_watched:
                self._names.add(base(node).name)
                self._differentiable |= {base(node).name} if role in tangents else set()
        # A jagged gradient must have the very offsets of its tensor.
        self._exempt({node for node in output.args[0][output_count:] if isinstance(node, Node)})

    def _exempt(self, nodes: set[Node]) -> None:
        """Lets these be saved as they are. Autograd raises if one is then edited."""
        self._names -= {node.name for node in nodes} - self._written

    def exempt_frozen_weights(self, joint: Graph, parameters: set[Node]) -> None:
        """The frozen weights of products, such as quantised ones, are too large to copy."""
        roles = joint.output_node().meta["desc"]
        trained = {role.grad_of for role in roles if hasattr(role, "grad_of")}
        frozen = {node for node in parameters if node.meta.get("desc") not in trained}
        products = (n for n in joint.nodes if n.target in _PRODUCTS and not is_backward(n))
        found = {x for node in products for x in node.args[-2:]} & _made_of(joint, frozen)
        for node in reversed(joint.nodes):
            if node in found and not _is_users_copy(node):
                found.update(filter(_is_matrix, node.all_input_nodes))
        self._exempt(set(filter(_is_matrix, found & frozen)))

    def exempt_masks(self, joint: Graph, masks: set[Node]) -> None:
        """The library finds them. One that the model copies for itself is copied here too."""
        copies = filter(_is_users_copy, joint.nodes)
        self._exempt(masks - {base(node.args[0]) for node in copies})

    def needs_copy(self, node: Node) -> bool:
        return base(node).name in self._names

    def save_copies(self, forward: GraphModule, backward: GraphModule) -> None:
        output = forward.graph.output_node()
        results = list(output.args[0])
        readers = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
        for index, node in enumerate(results[self._output_count :], self._output_count):
            if self.needs_copy(node):
                with forward.graph.inserting_before(output):
                    copy = results[index] = add_op(forward.graph, aten.clone.default, node)
                copy.meta = node.meta | {"val": traced(copy)}
                if node.name in self._differentiable:
                    copy.target, copy.meta["is_bookkeeping"] = snapshot, True
                readers[node.name].meta = readers[node.name].meta | {"val": traced(copy)}
        output.args = (tuple(results),)
        forward.recompile()
