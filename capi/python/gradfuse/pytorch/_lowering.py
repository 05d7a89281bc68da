"""Turns an ATen graph into a function that calls compiled programs, and PyTorch for the rest."""

from __future__ import annotations

import itertools
import operator
import re
import warnings
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node, Proxy
from torch.fx.node import map_arg
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from ..errors import Error, InvalidError
from ..graph import Graph
from ._check import checked
from ._dropout import draws_seed
from ._eager import Eager
from ._listing import Listing
from ._nodes import is_item, is_view, place_of, traced
from ._options import Options
from ._report import Fallback, Fused, GraphReport
from ._runner import Runner, Step
from ._segments import Segment, split
from ._text import symbol_name
from ._translate import Translator, read_symbol

_numbers = itertools.count()


class _Parsed(NamedTuple):
    segment: Segment
    listing: Listing
    graph: Graph | Error


class Lowering:
    """Builds the host graph, in which each segment is one call and each other op is itself."""

    def __init__(self, module: GraphModule, options: Options, report: GraphReport) -> None:
        self._translator = Translator(module)
        self._options = options
        self._report = report
        self._host = torch.fx.Graph()
        self._values: dict[Any, Any] = {}  # what a node or a dim is in the host graph

    def function(self) -> Any:
        """Takes a list of inputs and empties it, so that each is freed after its last use."""
        module = self._translator.module
        for node in module.graph.find_nodes(op="placeholder"):
            self._values[node] = self._host.placeholder(node.name)
        for step in self._accepted_steps():
            if isinstance(step, _Parsed):
                self._add_segment(step)
            else:
                self._add_fallback(step)
        self._host.output(map_arg(module.graph.output_node().args[0], self._value))
        self._host.set_codegen(torch.fx.graph._BoxedCodeGen())
        host = GraphModule(module, self._host)

        def run(inputs: list[Any]) -> Any:
            return host.forward(inputs)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run

    def _accepted_steps(self) -> list[_Parsed | Node]:
        """Splits the graph again for as long as the library refuses one op's text."""
        while True:
            refused = len(self._translator.reasons)
            steps = split(self._translator)
            parsed = [self._parse(step) if isinstance(step, Segment) else step for step in steps]
            if len(self._translator.reasons) == refused:
                return parsed

    def _parse(self, segment: Segment) -> _Parsed:
        listing = Listing(segment, self._translator)
        try:
            return _Parsed(segment, listing, Graph.parse(listing.text, self._options.rules, "aten"))
        except Error as error:
            place = re.match(r"aten:(\d+):(?:\d+:)? *(.*)", str(error))
            if place and (node := listing.origins[int(place[1]) - 1]):
                self._translator.refuse(node, f"gradfuse refused it: {place[2]}")
            return _Parsed(segment, listing, error)

    def _value(self, node: Node) -> Any:
        """Views, sizes and constants are made in the host graph where they are first needed."""
        if node not in self._values:
            dim = self._translator.dim_of(node)
            copied = self._host.node_copy(node, self._value) if dim is None else self._dim(dim)
            self._values[node] = copied
        return self._values[node]

    def _dim(self, dim: Any) -> Any:
        if isinstance(dim, int):
            return dim
        tracer = torch.fx.proxy.GraphAppendingTracer(self._host)
        symbols = {
            symbol: Proxy(self._symbol(symbol_name(symbol)), tracer) for symbol in dim.free_symbols
        }
        return sympy_interp(PythonReferenceAnalysis, symbols, dim).node

    def _symbol(self, name: str) -> Any:
        if name not in self._values:
            source = self._translator.symbols[name]
            arguments = (self._values[source.node], source.method, source.axis, source.sign)
            self._values[name] = self._host.call_function(read_symbol, arguments)
        return self._values[name]

    def _add_fallback(self, node: Node) -> None:
        self._value(node)
        results = torch.utils._pytree.tree_leaves(traced(node))
        gives_tensor = any(isinstance(result, torch.Tensor) for result in results)
        if gives_tensor and not is_item(node) and not draws_seed(node):
            reason = self._translator.reasons[node]
            self._report.fallbacks.append(Fallback(str(node.target), reason, place_of(node)))

    def _add_segment(self, parsed: _Parsed) -> None:
        segment, name = parsed.segment, f"{next(_numbers)}_{self._report.kind}"
        if self._options.dump is not None:
            self._options.dump.mkdir(parents=True, exist_ok=True)
            (self._options.dump / f"{name}.gf").write_text(parsed.listing.text, encoding="utf-8")
        eager = Eager(segment, self._translator, parsed.listing.symbols)
        try:
            step = self._compile(parsed)
            step = checked(step, eager, name) if self._options.check else step
        except Error as error:
            self._give_up(segment, name, error)
            step = eager

        def program(symbols: tuple[int, ...], inputs: list[Any]) -> list[Any]:
            return step(symbols, inputs)  # FX calls only what has a name

        symbols = tuple(map(self._symbol, parsed.listing.symbols))
        inputs = list(map(self._value, segment.inputs))
        results = self._host.call_function(program, (symbols, inputs))
        for index, node in enumerate(segment.outputs):
            self._values[node] = self._host.call_function(operator.getitem, (results, index))

    def _compile(self, parsed: _Parsed) -> Step:
        segment, listing, graph = parsed
        if isinstance(graph, Error):
            raise graph
        options = self._options.for_compile()
        program = graph.compile(**options)
        ops = [str(node.target) for node in segment.nodes if not is_item(node)]
        self._report.programs.append(Fused(ops, listing.text, program, options))
        errors = [f"{place_of(n)}: index out of range in {n.target}" for n in listing.guarded]
        return Runner(program, listing.symbols, errors)

    def _give_up(self, segment: Segment, name: str, error: Error) -> None:
        # With the user's own rules or names, the fault may be theirs to mend.
        if isinstance(error, InvalidError) and (self._options.rules or self._options.disable):
            raise error
        if self._options.check:
            raise error
        warnings.warn(f"gradfuse leaves graph {name} to PyTorch: {error}", stacklevel=1)
        self._report.fallbacks += [
            Fallback(str(node.target), f"its program did not compile: {error}", place_of(node))
            for node in segment.nodes
            if not is_item(node) and not is_view(node)
        ]
