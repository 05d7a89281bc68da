"""Splits a graph into as few runs of translated ops as the ops left to PyTorch allow.

Views belong to no run. Only tensors that own their memory pass between runs, and each user makes
the views that it needs, so none is ever copied.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import torch
from torch.fx import Node

from ._nodes import base, is_item, is_random, is_view, mutates, traced
from ._translate import Translator
from ._updates import safe_updates


@dataclass
class Segment:
    """Ops that become one program."""

    inputs: list[Node]
    nodes: list[Node]  # with the views that they use
    outputs: list[Node]
    updates: dict[Node, Node] = field(default_factory=dict)  # the input that an output overwrites


def _owner(node: Node, translator: Translator) -> Node:
    """The node whose memory `node` is a translated view of, or else `node`."""
    while node in translator.statements and is_view(node):
        node = node.args[0]
    return node


def _needs(node: Node, translator: Translator) -> list[Node]:
    statements = translator.statements.get(node)
    operands = statements.operands if statements else node.all_input_nodes
    return [
        _owner(operand, translator) for operand in operands if translator.dim_of(operand) is None
    ]


def _stages(work: list[Node], translator: Translator) -> dict[Node, int]:
    """PyTorch's ops get even stages and ours odd ones, each as early as it can be."""
    stage: dict[Node, int] = {}
    floor = highest = last_random = 0
    for node in work:
        earliest = max([floor, *(stage.get(need, 0) for need in _needs(node, translator))])
        if is_random(node):
            earliest = max(earliest, last_random)
        if mutates(node):
            earliest = highest
        stage[node] = earliest + (earliest % 2 != (node in translator.statements))
        highest = max(highest, stage[node])
        last_random = stage[node] if is_random(node) else last_random
        floor = stage[node] if mutates(node) else floor
    return stage


def _sink(stage: dict[Node, int], translator: Translator) -> None:
    """Moves our ops on to their first user's stage, so that their results need not be stored."""
    latest: dict[Node, int] = {}
    ceiling = max(stage.values(), default=0) + 1
    for node in reversed(stage):
        if mutates(node):
            ceiling = stage[node]
        elif node in translator.statements and node in latest and not is_item(node):
            limit = min(latest[node], ceiling)
            stage[node] = limit - (limit % 2 == 0)
        for need in _needs(node, translator):
            # The results of one op stay together, at the stage of the first that is needed.
            wanted = latest.get(node, stage[node]) if is_item(node) else stage[node]
            latest[need] = min(latest.get(need, wanted), wanted)
    for node in filter(is_item, stage):
        stage[node] = stage.get(node.args[0], stage[node])


def _with_views(nodes: Iterable[Node], translator: Translator) -> Iterator[Node]:
    for node in nodes:
        for operand in translator.statements[node].operands:
            views = []
            while operand is not _owner(operand, translator):
                views.append(operand)
                operand = operand.args[0]
            yield from reversed(views)
        yield node


def first_part(segment: Segment, count: int, translator: Translator) -> Segment:
    """The first `count` nodes of `segment`, as a program that stores what the rest would need."""
    nodes, rest = segment.nodes[:count], segment.nodes[count:]
    needed = {need for node in rest for need in _needs(node, translator)} | {*segment.outputs}
    needed |= {nodes[-1]}
    outputs = [node for node in nodes if node in needed and isinstance(traced(node), torch.Tensor)]
    used = {need for node in nodes for need in _needs(node, translator)}
    return Segment([node for node in segment.inputs if node in used], nodes, outputs)


def _last_reads(output: Node, stage: dict[Node, int], translator: Translator) -> dict[Node, float]:
    """The last stage that reads the memory of each node."""
    last: dict[Node, float] = {}
    for node, number in (*stage.items(), (output, math.inf)):
        for owner in map(base, _needs(node, translator)):
            last[owner] = max(last.get(owner, 0), number)
    return last


def split(translator: Translator) -> list[Segment | Node]:
    """The steps of a run, in order: segments, and single ops for PyTorch."""
    graph = translator.module.graph
    work = [
        node
        for node in graph.nodes
        if node.op == "call_function"
        and _owner(node, translator) is node
        and translator.dim_of(node) is None
    ]
    stage = _stages(work, translator)
    _sink(stage, translator)
    members: dict[int, list[Node]] = defaultdict(list)
    exported = set(_needs(graph.output_node(), translator))
    for node in work:
        members[stage[node]].append(node)
        exported.update(n for n in _needs(node, translator) if stage.get(n) != stage[node])

    last_read = _last_reads(graph.output_node(), stage, translator)
    steps: list[Segment | Node] = []
    for number, nodes in sorted(members.items()):
        if number % 2 == 0:
            steps += nodes
            continue
        needs = (need for node in nodes for need in _needs(node, translator))
        inputs = dict.fromkeys(need for need in needs if stage.get(need) != number)
        body = dict.fromkeys(_with_views(nodes, translator))
        outputs = [node for node in nodes if node in exported]
        later = {need for need in inputs if last_read.get(need, 0) > number}
        updates = safe_updates(list(inputs), outputs, later)
        steps.append(Segment(list(inputs), list(body), outputs, updates))
    return steps
