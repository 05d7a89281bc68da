"""Building, reading, differentiating and rewriting graphs."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from . import _structs
from ._library import Handle, Text, choose, decode, encode, encode_names, jit
from .errors import InvalidError
from .program import Program, compile_options
from .tensor import DTYPES, as_tensor

if TYPE_CHECKING:
    from .rules import Rules

STAGES = ("graph", "optimized", "plan", "dot", "tile", "llvm", "assembly")


class Value:
    """A node of a graph."""

    def __init__(self, graph: Graph, pointer: int | None) -> None:
        self.graph = graph
        self._as_parameter_ = ctypes.c_void_p(pointer)

    @property
    def op(self) -> str:
        return decode(jit.value_op(self))

    @property
    def operands(self) -> list[Value]:
        operands: list[Value] = []
        while pointer := jit.value_operand(self, len(operands)):
            operands.append(Value(self.graph, pointer))
        return operands

    @property
    def dtype(self) -> str:
        return DTYPES[int(jit.value_dtype(self))]

    @property
    def shape(self) -> tuple[int | None, ...]:
        """None where an extent is symbolic."""
        extents = (jit.value_extent(self, axis) for axis in range(jit.value_rank(self)))
        return tuple(None if extent < 0 else extent for extent in extents)

    def attribute(self, name: str) -> str:
        """An attribute as graph text spells it."""
        text = Text()
        jit.value_attribute(self.graph.handle, self, encode(name), text.receiver)
        return str(text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self._as_parameter_.value == other._as_parameter_.value

    def __hash__(self) -> int:
        return hash(self._as_parameter_.value)

    def __repr__(self) -> str:
        return f"<gradfuse.Value {self.op}: {self.dtype}{self.attribute('shape')}>"


class Graph:
    """An SSA graph of tensor ops. `str()` gives its text."""

    def __init__(self, rules: Rules | None = None) -> None:
        self.handle = Handle(jit.graph_release)
        jit.graph_create(rules and rules.handle, self.handle.receiver)

    @staticmethod
    def _unfilled(*, owned: bool = True) -> Graph:
        graph = Graph.__new__(Graph)
        graph.handle = Handle(jit.graph_release if owned else None)
        return graph

    @staticmethod
    def borrowed(pointer: int) -> Graph:
        """Wraps a `jit_graph *` that someone else releases."""
        graph = Graph._unfilled(owned=False)
        graph.handle._as_parameter_.value = pointer
        return graph

    @staticmethod
    def parse(text: str, rules: Rules | None = None, name: str = "<graph>") -> Graph:
        """Reads graph text or oneDNN Graph JSON. `name` stands for the file in messages."""
        graph, data = Graph._unfilled(), text.encode()
        jit.graph_parse(
            rules and rules.handle, data, len(data), encode(name), graph.handle.receiver
        )
        return graph

    @staticmethod
    def load(path: str | os.PathLike[str], rules: Rules | None = None) -> Graph:
        graph = Graph._unfilled()
        jit.graph_load(rules and rules.handle, encode(path), graph.handle.receiver)
        return graph

    def _new_value(self, function: Any, *arguments: object) -> Value:
        value = Value(self, None)
        function(self.handle, *arguments, ctypes.byref(value._as_parameter_))
        return value

    def pointer_to(self, value: Value) -> ctypes.c_void_p:
        """The `jit_value *` of one of this graph's values."""
        if not isinstance(value, Value) or value.graph is not self:
            raise InvalidError(f"expected a value of this graph, not {value!r}")
        return value._as_parameter_

    def input(self, name: str, type: str) -> Value:
        """Adds an input of a type such as "f32[B, 64]"."""
        return self._new_value(jit.graph_input, encode(name), encode(type))

    def apply(self, expression: str, *operands: Value) -> Value:
        """Adds an expression, in which $0, $1, ... stand for `operands`."""
        pointers = (ctypes.c_void_p * len(operands))(*map(self.pointer_to, operands))
        return self._new_value(jit.graph_apply, encode(expression), pointers, len(operands))

    def constant(self, values: Any) -> Value:
        """Copies a tensor into the graph."""
        tensor = as_tensor(values)
        return self._new_value(jit.graph_constant, ctypes.byref(tensor.raw))

    def output(self, name: str, value: Value, strides: str | None = None) -> None:
        jit.graph_output(self.handle, encode(name), self.pointer_to(value), encode(strides))

    def values(self) -> list[Value]:
        """The values that the outputs depend on, operands first."""
        pointers, count = ctypes.POINTER(ctypes.c_void_p)(), ctypes.c_int()
        jit.graph_values(self.handle, ctypes.byref(pointers), ctypes.byref(count))
        return [Value(self, pointer) for pointer in pointers[: count.value]]

    def replace(self, value: Value, replacement: Value) -> None:
        jit.graph_replace(self.handle, self.pointer_to(value), self.pointer_to(replacement))

    def differentiate(
        self, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None
    ) -> Graph:
        """The joint graph of outputs and gradients. The gradient of X is named d_X."""
        joint = Graph._unfilled()
        options = ctypes.byref(_gradient_options(inputs, outputs))
        jit.graph_differentiate(self.handle, options, joint.handle.receiver, None)
        return joint

    def differentiate_split(
        self, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None
    ) -> tuple[Graph, Graph]:
        """A forward graph that also gives what is saved, and the backward graph that takes it."""
        forward, backward = Graph._unfilled(), Graph._unfilled()
        options = ctypes.byref(_gradient_options(inputs, outputs))
        jit.graph_differentiate(
            self.handle, options, forward.handle.receiver, backward.handle.receiver
        )
        return forward, backward

    def optimize(
        self,
        passes: str | Iterable[str] | None = None,
        *,
        disable: str | Iterable[str] | None = None,
        print_each: bool = False,
        explain: str | None = None,
    ) -> tuple[Graph, str]:
        """Runs the rewrite passes alone. Returns the new graph and the log."""
        options = _structs.OptimizeOptions(
            passes=encode_names(passes),
            disable=encode_names(disable),
            print_each=print_each,
            explain=encode(explain),
        )
        graph, log = Graph._unfilled(), Text()
        jit.graph_optimize(self.handle, ctypes.byref(options), graph.handle.receiver, log.receiver)
        return graph, str(log)

    def dump(self, stage: str = "graph", **options: Any) -> str:
        """Shows one of STAGES. The options are those of compile()."""
        text, raw = Text(), compile_options(**options)
        jit.graph_dump(
            self.handle, choose("stage", stage, STAGES), ctypes.byref(raw), text.receiver
        )
        return str(text)

    def compile(self, **options: Any) -> Program:
        """Calls jit_compile_graph(). See gradfuse.program.compile_options for the options."""
        return Program(self, compile_options(**options))

    def __str__(self) -> str:
        return self.dump()


def _gradient_options(
    inputs: Sequence[str] | None, outputs: Sequence[str] | None
) -> _structs.GradientOptions:
    options = _structs.GradientOptions()
    for kind, given in (("input", inputs), ("output", outputs)):
        if given is not None:
            names = [given] if isinstance(given, str) else given
            setattr(options, kind + "s", (ctypes.c_char_p * len(names))(*map(encode, names)))
            setattr(options, kind + "_count", len(names))
    return options
