"""Turns an ATen graph into a function that calls compiled programs, and PyTorch for the rest."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._functorch._aot_autograd.descriptors import SavedForBackwardsAOTOutput
from torch.fx import GraphModule, Node, Proxy
from torch.fx.node import map_arg
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from ..errors import InternalError, LimitError
from ..program import Program
from ._check import checked
from ._dropout import draws_seed
from ._eager import Eager, for_any_strides
from ._kernels import Kernels, reporting
from ._nodes import base, is_item, is_view, place_of, traced
from ._options import OptionError, Options
from ._programs import Compiled, Compiler
from ._report import Fallback, Fused, GraphReport, describe
from ._respelled import respelled, statistic
from ._runner import IndexOutOfRangeError, Runner, Step
from ._text import negative_part, symbol_name
from ._translate import Formula, Translator, read_symbol
from ._updates import mark_updates

_CONTROL_FLOW = (torch.ops.higher_order.cond, torch.ops.higher_order.while_loop)
_KEPT_SIZES = 32

_numbers = itertools.count()


def lower(module: GraphModule, options: Options, report: GraphReport) -> Any:
    """A function that empties its list of inputs, so that each is freed after its last use."""
    try:
        function = _Lowering(module, options, report).module().forward
    except OptionError:
        raise
    except Exception as error:
        reason = f"gradfuse could not compile its graph: {describe(error)}"
        report.programs, report.fallbacks = [], _fallbacks(module.graph.nodes, reason)
        function = torch.fx.Interpreter(module).boxed_run

    run = reporting(function, report)
    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _is_body(item: Any) -> bool:
    """A loop's condition gives a lone value, and is too small to gain."""
    return isinstance(item, GraphModule) and not isinstance(item.graph.output_node().args[0], Node)


def _unboxed(function: Any) -> Any:
    return lambda *inputs: tuple(function(list(inputs)))


def dump_program(options: Options, kind: str, text: str) -> str:
    """Gives a program its name, and writes it out if the options say to."""
    name = f"{next(_numbers)}_{kind}"
    if options.dump is not None:
        try:
            options.dump.mkdir(parents=True, exist_ok=True)
            (options.dump / f"{name}.gf").write_text(text, encoding="utf-8")
        except OSError as error:
            raise OptionError from error
    return name


def _is_op(node: Node) -> bool:
    is_added = node.target in (respelled, statistic)
    return node.op == "call_function" and not is_item(node) and not is_added


def _fallbacks(nodes: Iterable[Node], reason: str) -> list[Fallback]:
    return [
        Fallback(str(node.target), reason, place_of(node))
        for node in nodes
        if _is_op(node) and not is_view(node)
    ]


def _or_else(step: Step, eager: Eager, report: GraphReport) -> Step:
    """Has PyTorch make each run that `step` cannot, as for an operand that is not as traced."""
    reasons: set[str] = set()
    hopeless: set[Any] = set()  # so that a variant that does not compile is tried only once

    def run(symbols: tuple[int, ...], inputs: list[Any]) -> list[Any]:
        if hopeless and _signature(symbols, inputs) in hopeless:
            return eager(symbols, inputs)
        try:
            return step(symbols, inputs)
        except IndexOutOfRangeError as error:
            raise IndexError(*error.args) from None
        except Exception as error:
            reason = f"its program could not run: {describe(error)}"
            if isinstance(error, InternalError | LimitError):
                hopeless.add(_signature(symbols, inputs))
        results = eager(symbols, inputs)  # which raises if the fault is the model's
        if reason not in reasons:
            reasons.add(reason)
            report.fallbacks += _fallbacks(eager.segment.nodes, reason)
        return results

    return run


def _by_sizes(make: Callable[[tuple[int, ...]], Step]) -> Step:
    step_for = functools.lru_cache(_KEPT_SIZES)(make)
    return lambda symbols, inputs: step_for(symbols)(symbols, inputs)


def _signature(symbols: tuple[int, ...], inputs: list[Any]) -> Any:
    return symbols, *(item.stride() for item in inputs if isinstance(item, torch.Tensor))


def _seen_by_user(output: Node) -> set[Node]:
    roles = itertools.chain(output.meta.get("desc", ()), itertools.repeat(None))
    return {
        base(node)
        for node, role in zip(output.args[0], roles, strict=False)
        if isinstance(node, Node) and not isinstance(role, SavedForBackwardsAOTOutput)
    }


class _Lowering:
    """Builds the host graph, in which each segment is one call and each other op is itself."""

    def __init__(self, module: GraphModule, options: Options, report: GraphReport) -> None:
        if report.kind == "inference":
            mark_updates(module.graph)
        self._translator = Translator(module)
        self._options = options
        self._report = report
        self._seen = _seen_by_user(module.graph.output_node())
        self._host = torch.fx.Graph()
        self._values: dict[Any, Any] = {}  # what a node or a dim is in the host graph

    def module(self) -> GraphModule:
        module = self._translator.module
        for node in module.graph.find_nodes(op="placeholder"):
            self._values[node] = self._host.placeholder(node.name)
        for step in Compiler(self._translator, self._options).steps():
            if isinstance(step, Compiled):
                self._add_program(step)
            else:
                self._add_fallback(step)
        self._host.output(map_arg(module.graph.output_node().args[0], self._result))
        self._host.set_codegen(torch.fx.graph._BoxedCodeGen())
        return GraphModule(module, self._host)

    def _value(self, node: Node) -> Any:
        """Views, sizes and constants are made in the host graph where they are first needed."""
        if node not in self._values:
            dim = self._translator.dim_of(node)
            self._values[node] = self._copy(node) if dim is None else self._dim(dim)
        return self._values[node]

    def _copy(self, node: Node) -> Node:
        copy = self._host.node_copy(node, self._value)
        copy.target = for_any_strides(node.target)
        return copy

    def _result(self, node: Node) -> Any:
        """Autograd forbids editing a view that a pass made, though eager's result may be none."""
        if is_view(node) and base(node).op != "placeholder" and self._report.kind == "forward":
            return self._host.call_method("detach", (self._value(node),))
        return self._value(node)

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
            found: tuple[Any, str | None, int]
            if isinstance(source, Formula):
                found = (self._formula(source.expression), None, 0)
            else:
                found = (self._values[source.node], source.method, source.axis)
            self._values[name] = self._host.call_function(read_symbol, (*found, source.sign))
        return self._values[name]

    def _formula(self, expression: Any) -> Node:
        symbols = list(expression.free_symbols)

        def formula(*values: int) -> int:
            bound = dict(zip(symbols, values, strict=True))
            return int(sympy_interp(PythonReferenceAnalysis, bound, expression))

        values = tuple(self._dim(symbol - negative_part(symbol)) for symbol in symbols)
        return self._host.call_function(formula, values)

    def _add_bodies(self, node: Node) -> None:
        """PyTorch chooses a branch or repeats a body, but those are compiled too."""
        for operand in node.all_input_nodes:
            body = self._translator.example(operand)
            if _is_body(body) and operand not in self._values:
                report = GraphReport(self._report.kind)
                if self._options.record is not None:
                    self._options.record.graphs.append(report)
                name = f"compiled_{operand.name}"
                setattr(self._translator.module, name, _unboxed(lower(body, self._options, report)))
                self._values[operand] = self._host.get_attr(name)

    def _add_fallback(self, node: Node) -> None:
        if node.target in _CONTROL_FLOW:
            self._add_bodies(node)
        self._value(node)
        results = torch.utils._pytree.tree_leaves(traced(node))
        gives_tensor = any(isinstance(result, torch.Tensor) for result in results)
        is_ours = draws_seed(node) or node.meta.get("is_bookkeeping")
        if gives_tensor and _is_op(node) and not is_ours:
            reason = self._translator.reasons[node]
            self._report.fallbacks.append(Fallback(str(node.target), reason, place_of(node)))

    def _add_program(self, compiled: Compiled) -> None:
        step = self._step(compiled)

        def program(symbols: tuple[int, ...], inputs: list[Any]) -> list[Any]:
            return step(symbols, inputs)  # FX calls only what has a name

        symbols = tuple(map(self._symbol, compiled.listing.symbols))
        inputs = list(map(self._value, compiled.segment.inputs))
        results = self._host.call_function(program, (symbols, inputs))
        for index, node in enumerate(compiled.segment.outputs):
            self._values[node] = self._host.call_function(operator.getitem, (results, index))

    def _step(self, compiled: Compiled) -> Step:
        segment, listing, program = compiled.segment, compiled.listing, compiled.program
        name = dump_program(self._options, self._report.kind, listing.text)
        ops = [str(node.target) for node in segment.nodes if _is_op(node)]
        self._report.programs.append(Fused(ops, listing.text, program, self._options.for_compile()))
        errors = [f"{place_of(n)}: index out of range in {n.target}" for n in listing.guarded]
        seen = [node in self._seen for node in segment.outputs]
        eager = Eager(segment, self._translator, listing.symbols)
        suffix = ", backward" * (self._report.kind == "backward")

        def runner(program: Program) -> Step:
            kernels = Kernels(program, segment.nodes, suffix)
            return Runner(program, listing.symbols, seen, errors, kernels)

        specialize = compiled.specialize
        step = _by_sizes(lambda sizes: runner(specialize(sizes))) if specialize else runner(program)
        step = _or_else(step, eager, self._report)
        return checked(step, eager, name) if self._options.check else step
