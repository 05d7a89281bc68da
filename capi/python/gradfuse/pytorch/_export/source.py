"""An exported program as the ports and statements of graph text, with values such as $12."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from ...errors import InvalidError, UnsupportedError
from .._nodes import aten, is_item, op_name, place_of, traced
from .._quantized.formats import FORMATS
from .._quantized.tensor import QuantizedTensor
from .._text import BUILTIN, DTYPES, UntranslatableError, Value, call, cast, convert, spell
from .._translate import Formula, Translator
from .trace import requirements, user_inputs, without_promises
from .weights import DEFINITIONS, Formats, Layer, Stored, quantized

VALUE = re.compile(r"\$\w+")
_STORED = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


@dataclass
class Statement:
    value: str
    expression: str
    modules: tuple[
        tuple[str, str], ...
    ]  # the path and class of each that it is in, outermost first


@dataclass
class Input:
    name: str
    type: str


@dataclass
class Output:
    name: str
    value: str
    updates: str | None = None


def _modules(node: Node) -> tuple[tuple[str, str], ...]:
    stack = (node.meta.get("nn_module_stack") or {}).values()
    return tuple((path, str(kind).rpartition(".")[2]) for path, kind in stack)


class Source:
    """`hints` suggests a name for each value, and `tensors` is what the weights' file holds."""

    def __init__(self, program: Any, formats: Formats, model: Any) -> None:
        self.inputs: dict[str, Input] = {}
        self.statements: list[Statement] = []
        self.outputs: list[Output] = []
        self.tensors: dict[str, Stored] = {}
        self.definitions = dict(DEFINITIONS)
        self.hints: dict[str, str] = {}
        self.program, self.formats = program, formats
        self.own = dict(model.named_parameters(remove_duplicate=False))
        self.own |= dict(model.named_buffers(remove_duplicate=False))
        self._spellings: dict[str, str] = {}  # of the values that have no input or statement
        self._matrices: dict[Node, tuple[str, str]] = {}  # how layers read one, and in what type
        self._with_int8_inputs: set[Node] = set()
        self._nodes = _needed_nodes(without_promises(program).graph)
        for number, node in enumerate(program.graph.nodes):
            node.name = f"${number}"
        self._translator = Translator(program.graph_module, stands_alone=True)
        self.requirements = requirements(program)

    def _state(self, target: str) -> Any:
        """The model's own tensor, where the program may have a stand-in."""
        own = self.own.get(self.stored_name(target))
        found = (self.program.constants[target] if own is None else own).detach()
        is_plain_again = isinstance(found, QuantizedTensor) and found.format not in FORMATS
        return found.plain() if is_plain_again else found

    def stored_name(self, target: str) -> str:
        return target

    def new_input(self, name: str, kind: str) -> str:
        value = f"$input{len(self.inputs)}"
        self.inputs[value] = Input(name, kind)
        return value

    def add(self, node: Node, value: str, expression: str) -> None:
        """A statement that belongs to `node`."""
        spelled = VALUE.sub(lambda match: self._spellings.get(match[0], match[0]), expression)
        self.hints.setdefault(value, op_name(node).strip("_") or "item")
        self.statements.append(Statement(value, spelled.replace(BUILTIN, ""), _modules(node)))

    def add_statements(self) -> None:
        self.add_user_inputs()
        self._add_weights()
        refused = defaultdict(list)
        for node in self._nodes:
            if reason := self.add_op(node):
                refused[node.target, reason].append(node)
        if refused:
            raise UnsupportedError(_refusal(refused))

    def add_user_inputs(self) -> None:
        for node, name in user_inputs(self.program):
            if isinstance(traced(node), torch.Tensor):
                self.inputs[node.name] = Input(name, _value(node, name).type)

    def add_op(self, node: Node) -> str | None:
        """Gives the reason if it cannot."""
        layer = Layer.of(node)
        if layer and layer.weight in self._matrices:
            self.add(node, node.name, self._layer(node, layer))
            return None
        if _changes_nothing(node):
            self._spellings[node.name] = self._spellings.get(node.args[0].name, node.args[0].name)
            return None
        statements = self._translator.statements.get(node)
        if statements is None:
            return self._translator.reasons.get(node)
        for line in statements.lines:
            heading, _, expression = line.partition(" = ")
            if any(
                isinstance(self._translator.symbols.get(word), Formula) for word in _words(line)
            ):
                return "graph text cannot spell one of its sizes"
            self.add(node, heading.partition(":")[0], expression)
        return None

    def add_outputs(self, names: list[str]) -> None:
        signature, results = self.program.graph_signature, iter(names)
        placeholders = self.program.graph.find_nodes(op="placeholder")
        pairs = zip(signature.input_specs, placeholders, strict=True)
        by_name = {spec.target or spec.arg.name: node.name for spec, node in pairs}
        output = self.program.graph.output_node()
        for spec, node in zip(signature.output_specs, output.args[0], strict=True):
            value = f"$output{len(self.outputs)}"
            self.add(output, value, node.name)
            self.hints[value] = "result"
            if spec.kind == OutputKind.USER_OUTPUT:
                self.outputs.append(Output(next(results), value))
            else:
                old = self._spellings.get(by_name[spec.target], by_name[spec.target])
                self.outputs.append(Output(self.inputs[old].name, value, old))

    # ---- Weights ---------------------------------------------------------------------------------

    def _add_weights(self) -> None:
        """Tied weights are one input, under the name that was first used."""
        signature, needed = self.program.graph_signature, set(self._nodes)
        written = {spec.target for spec in signature.output_specs}
        placeholders = self.program.graph.find_nodes(op="placeholder")
        tied: dict[Any, list[tuple[str, Node]]] = defaultdict(list)
        for spec, node in zip(signature.input_specs, placeholders, strict=True):
            is_used = not needed.isdisjoint(node.users) or any(u.op == "output" for u in node.users)
            if spec.kind in _STORED and (is_used or spec.target in written):
                x = self._state(spec.target)
                address = (x.codes if isinstance(x, QuantizedTensor) else x).data_ptr()
                tied[address, x.dtype, x.shape, x.stride()].append((spec.target, node))
        layers = defaultdict(list)
        for layer in filter(None, map(Layer.of, self._nodes)):
            layers[layer.weight].append(layer)
        for twins in tied.values():
            nodes = [node for _, node in twins]
            is_written = any(name in written for name, _ in twins)
            readers = [] if is_written else [layer for node in nodes for layer in layers[node]]
            self._add_weight(twins[0][0], nodes, readers, is_written=is_written)
        if self.formats.activations and not self._with_int8_inputs:
            raise InvalidError("activations are quantised only with weights; give weights= too")

    def _add_weight(
        self, target: str, nodes: list[Node], layers: list[Layer], *, is_written: bool
    ) -> None:
        name = self.stored_name(target)
        values, dtype = self._state(target), _value(nodes[0], name).dtype
        if layers and self.formats.weights:
            format = "int8" if self.is_sensitive(nodes) else self.formats.weights
            values = quantized(name, values, format, is_transposed=layers[0].is_transposed)
        if isinstance(values, QuantizedTensor):
            text, stored = self._store_quantized(name, values), "f32"
            self._matrices |= dict.fromkeys(nodes, (text, "quantized"))
            if self.formats.activations or values.activations:
                self._with_int8_inputs.update(nodes)
        elif values.ndim == 0 and not is_written:  # a literal, so that a mask's fill is known
            text, stored = cast(values.item(), dtype), dtype
        else:
            stored = DTYPES[values.dtype]
            text = self._store(name, values, is_written=is_written)
            if layers and stored == "bf16" != dtype:
                self._matrices |= dict.fromkeys(nodes, (text, stored))
        self._spellings |= dict.fromkeys((n.name for n in nodes), convert(text, stored, dtype))

    def is_sensitive(self, nodes: list[Node]) -> bool:
        """Whether a weight loses too much in 4 bits, as an embedding does."""
        return any(user.target is aten.embedding.default for node in nodes for user in node.users)

    def _store_quantized(self, name: str, weight: Any) -> str:
        codes = self._store(f"{name}.codes", weight.codes)
        text = call(f"{weight.format}_weight", codes, self._store(f"{name}.scales", weight.scales))
        width = weight.shape[0 if weight.is_transposed else 1]
        if width != self.tensors[f"{name}.codes"].shape[1]:
            text = call("slice", text, 1, 0, width)
        return call("transpose", text) if weight.is_transposed else text

    def is_constant(self, name: str) -> bool:
        return True

    def _store(self, name: str, values: Any, *, is_written: bool = False) -> str:
        tensor = self.tensors[name] = Stored.of(values)
        is_constant = not is_written and self.is_constant(name)
        return self.new_input(name, tensor.dtype + spell(tensor.shape) + " constant" * is_constant)

    def _layer(self, node: Node, layer: Layer) -> str:
        """A layer whose weight is stored in another type than it was traced in."""
        weight, kind = self._matrices[layer.weight]
        if layer.is_transposed:
            is_undone = weight.startswith("transpose(")
            weight = weight[len("transpose(") : -1] if is_undone else call("transpose", weight)
        x = cast(Value.like(traced(layer.x), layer.x.name), "bf16" if kind == "bf16" else "f32")
        if layer.weight in self._with_int8_inputs:
            x = call("fake_quantize", x)
        dtype = DTYPES[traced(node).dtype]
        options = [] if dtype == "f32" and kind == "quantized" else [f"dtype={dtype}"]
        return call("linear", x, weight, *([layer.bias.name] if layer.bias else []), *options)


def _changes_nothing(node: Node) -> bool:
    if op_name(node) not in ("view", "_unsafe_view", "expand", "slice", "clone", "alias", "detach"):
        return False
    return str(traced(node).shape) == str(traced(node.args[0]).shape)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text)


def _value(node: Node, name: str) -> Value:
    try:
        return Value.like(traced(node), node.name)
    except UntranslatableError as error:
        raise UnsupportedError(f"{name} cannot be exported: {error}") from None


def _needed_nodes(graph: Any) -> list[Node]:
    """The ops that give the results, and the assertions about values."""
    graph.eliminate_dead_code()
    return [
        node for node in graph.nodes if node.op == "call_function" and not _is_about_sizes(node)
    ]


def _is_about_sizes(node: Node) -> bool:
    """Whether it only asserts what the ranges and guards of the symbols already say."""
    if op_name(node) == "_assert_scalar":
        return not isinstance(node.args[0], Node) or _is_about_sizes(node.args[0])
    value = traced(node)
    is_claim = isinstance(value, bool | torch.SymBool) and not is_item(node)
    return is_claim and all(op_name(user) == "_assert_scalar" for user in node.users)


def _refusal(refused: dict[tuple[Any, str], list[Node]]) -> str:
    lines = ["the model cannot be exported, since these ops would have to run in PyTorch:"]
    for (target, reason), nodes in refused.items():
        times = f" ({len(nodes)} times)" if len(nodes) > 1 else ""
        place = f" at {place_of(nodes[0])}" if place_of(nodes[0]) else ""
        lines.append(f"  {target}{times}{place}: {reason}")
    return "\n".join(lines)
