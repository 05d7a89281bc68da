"""Decomposes one of several equal blocks, and copies the result for the others.

PyTorch's decomposing is slow, and takes time in proportion to the graph. So each block that repeats
an earlier one is one opaque op meanwhile, whose arguments also tell where the earlier one lies.
"""

from __future__ import annotations

import itertools
import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from .._nodes import SYMBOLIC, mutates, traced

_library = torch.library.Library("gradfuse", "FRAGMENT")
_library.define(
    "repeat(Tensor[] operands, Tensor[] first_operands, Tensor[] first_results, str path,"
    " str first_path) -> Tensor[]"
)


@torch.library.register_fake("gradfuse::repeat", lib=_library)  # type: ignore[untyped-decorator]
def _(operands: Any, first_operands: Any, first_results: Any, path: str, first_path: str) -> Any:
    return [x.new_empty_strided(x.shape, x.stride()) for x in first_results]


def _is_number(node: Node) -> bool:
    return isinstance(traced(node), (*SYMBOLIC, int, float))


def _block_path(node: Node) -> str | None:
    """Of the outermost item of a list of modules that the node is in."""
    paths = (path for path, _ in (node.meta.get("nn_module_stack") or {}).values())
    return next((path for path in paths if path.rpartition(".")[2].isdigit()), None)


def _type(node: Node) -> str:
    x = traced(node)
    return str((x.dtype, x.shape, x.stride()) if isinstance(x, torch.Tensor) else x)


@dataclass
class _Block:
    path: str
    nodes: list[Node]
    operands: list[Node]
    results: list[Node]

    @staticmethod
    def of(path: str, nodes: list[Node]) -> _Block:
        own = set(nodes)
        read = dict.fromkeys(operand for node in nodes for operand in node.all_input_nodes)
        operands = [node for node in read if node not in own and not _is_number(node)]
        return _Block(path, nodes, operands, [n for n in nodes if not own.issuperset(n.users)])

    def can_be_opaque(self) -> bool:
        users = {user for node in self.results for user in node.users}.difference(self.nodes)
        return (
            all(isinstance(traced(node), torch.Tensor) for node in self.operands + self.results)
            and all(user > self.nodes[-1] for user in users)
            and not any(node.is_impure(impure_random=False) for node in self.nodes)
        )

    def form(self) -> str:
        """The same for blocks that differ only in their operands."""
        places = {node: f"%{place}" for place, node in enumerate(self.operands + self.nodes)}
        calls = [(node.target, node.args, dict(node.kwargs)) for node in self.nodes]
        spelled = map_arg((calls, self.results), lambda node: places.get(node) or _type(node))
        return str((spelled, list(map(_type, self.operands))))


def _replace(block: _Block, first: _Block) -> None:
    graph = block.nodes[-1].graph
    with graph.inserting_before(block.nodes[-1].next):
        arguments = block.operands, first.operands, first.results, block.path, first.path
        whole = graph.call_function(torch.ops.gradfuse.repeat.default, arguments)
        whole.meta["val"] = list(map(traced, block.results))
        for index, result in enumerate(block.results):
            item = graph.call_function(operator.getitem, (whole, index))
            item.meta = dict(result.meta)
            result.replace_all_uses_with(item)
    for node in reversed(block.nodes):
        graph.erase_node(node)


def _fold(graph: Any) -> None:
    nodes = [node for node in graph.nodes if node.op == "call_function" and not _is_number(node)]
    firsts: dict[str, _Block] = {}
    for path, run in itertools.groupby(nodes, _block_path):
        if path is None or not (block := _Block.of(path, list(run))).can_be_opaque():
            continue
        first = firsts.setdefault(block.form(), block)
        if first is not block:
            _replace(block, first)


def _between(operands: list[Node], results: list[Node]) -> list[Node]:
    found, pending = set(operands), list(results)
    while pending:
        node = pending.pop()
        if node not in found and node.op == "call_function" and not _is_number(node):
            found.add(node)
            pending += node.all_input_nodes
    return sorted(found.difference(operands))


def _moved(stack: Any, path: str, first_path: str) -> Any:
    def move(inner: str) -> str:
        is_inside = f"{inner}.".startswith(f"{first_path}.")
        return path + inner[len(first_path) :] if is_inside else inner

    return {key: (move(inner), kind) for key, (inner, kind) in (stack or {}).items()}


def _unfold(graph: Any, whole: Node) -> bool:
    """False if decomposing has made two of the first block's operands one."""
    operands, first_operands, first_results, *paths = whole.args
    copies = dict(zip(first_operands, operands, strict=True))
    if len(copies) < len(operands):
        return False
    with graph.inserting_before(whole):
        for node in _between(first_operands, first_results):
            copy = copies[node] = graph.node_copy(node, lambda each: copies.get(each, each))
            copy.meta["nn_module_stack"] = _moved(node.meta.get("nn_module_stack"), *paths)
    for item in list(whole.users):
        item.replace_all_uses_with(copies[first_results[item.args[1]]])
        graph.erase_node(item)
    graph.erase_node(whole)
    return True


def decompose(program: Any, table: dict[Any, Any]) -> Any | None:
    """As `run_decompositions`; or None, with `program` spoilt, if the copies would differ."""
    parts = (part for part in program.graph_module.modules() if hasattr(part, "graph"))
    if not any(mutates(node) for part in parts for node in part.graph.nodes):
        _fold(program.graph)
        program.graph_module.recompile()
    result = program.run_decompositions(table)
    repeats = result.graph.find_nodes(op="call_function", target=torch.ops.gradfuse.repeat.default)
    return result if all(_unfold(result.graph, whole) for whole in repeats) else None
