"""Building, reading, differentiating and rewriting graphs."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _structs
from ._library import Handle, Text, choose, decode, encode, encode_names, jit
from .errors import InvalidError
from .program import Program, compile_options
from .tensor import DTYPES, as_tensor

if TYPE_CHECKING:
    from .rules import Rules

_STAGES = ("graph", "optimized", "plan", "dot", "tile", "llvm", "asm")


class Value:
    """A node of a graph."""

    def __init__(self, graph: Graph, pointer: int | None) -> None:
        self.graph = graph
        self._address = pointer

    @property
    def _pointer(self) -> ctypes.c_void_p:
        if not self.graph.handle._as_parameter_:
            raise InvalidError("the value's graph was lent to a pass, which has returned")
        return ctypes.c_void_p(self._address)

    @property
    def op(self) -> str:
        """The name of the primitive or definition. A user's definition may share a built-in one."""
        return decode(jit.value_op(self._pointer))

    def is_op(self, op: str) -> bool:
        """Whether this applies what `op` calls in apply(). "builtin.exp" is always the built-in."""
        return bool(jit.value_is_op(self.graph.handle, self._pointer, encode(op)))

    @property
    def operands(self) -> list[Value]:
        operands: list[Value] = []
        while pointer := jit.value_operand(self._pointer, len(operands)):
            operands.append(Value(self.graph, pointer))
        return operands

    @property
    def dtype(self) -> str:
        return DTYPES[int(jit.value_dtype(self._pointer))]

    @property
    def shape(self) -> tuple[int | None, ...]:
        """None where an extent is symbolic."""
        pointer = self._pointer
        extents = (jit.value_extent(pointer, axis) for axis in range(jit.value_rank(pointer)))
        return tuple(None if extent < 0 else extent for extent in extents)

    def attribute(self, name: str) -> str:
        """An attribute as graph text spells it."""
        text = Text()
        jit.value_attribute(self.graph.handle, self._pointer, encode(name), text.receiver)
        return str(text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self._address == other._address

    def __hash__(self) -> int:
        return hash(self._address)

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
    @contextlib.contextmanager
    def _borrow(pointer: int) -> Iterator[Graph]:
        """Wraps a `jit_graph *` that lasts only for the block. A later use is an error."""
        graph = Graph._unfilled(owned=False)
        graph.handle._as_parameter_.value = pointer
        try:
            yield graph
        finally:
            graph.handle._as_parameter_.value = None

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
        pointer = ctypes.c_void_p()
        function(self.handle, *arguments, ctypes.byref(pointer))
        return Value(self, pointer.value)

    def _pointer_to(self, value: Value) -> ctypes.c_void_p:
        """The `jit_value *` of one of this graph's values."""
        if not isinstance(value, Value) or value.graph is not self:
            raise InvalidError(f"expected a value of this graph, not {value!r}")
        return value._pointer

    def input(self, name: str, type: str) -> Value:
        """Adds an input of a type such as "f32[B, 64]"."""
        return self._new_value(jit.graph_input, encode(name), encode(type))

    def apply(self, expression: str, *operands: Value) -> Value:
        """Adds an expression, in which $0, $1, ... stand for `operands`."""
        pointers = (ctypes.c_void_p * len(operands))(*map(self._pointer_to, operands))
        return self._new_value(jit.graph_apply, encode(expression), pointers, len(operands))

    def apply_list(self, expression: str, *operands: Value, count: int) -> list[Value]:
        """The same for an expression that gives a list of `count` values."""
        pointers = (ctypes.c_void_p * len(operands))(*map(self._pointer_to, operands))
        results = (ctypes.c_void_p * max(count, 0))()
        jit.graph_apply_list(
            self.handle, encode(expression), pointers, len(operands), results, count
        )
        return [Value(self, pointer) for pointer in results]

    def constant(self, values: Any) -> Value:
        """Copies a tensor into the graph."""
        tensor = as_tensor(values)
        return self._new_value(jit.graph_constant, ctypes.byref(tensor._raw))

    def output(self, name: str, value: Value, strides: str | None = None) -> None:
        """Adds an output, with strides such as "[1, S]" or else dense."""
        jit.graph_output(self.handle, encode(name), self._pointer_to(value), encode(strides))

    def update(self, name: str, value: Value, input: Value) -> None:
        """Adds an output that is written over `input`."""
        jit.graph_update(
            self.handle, encode(name), self._pointer_to(value), self._pointer_to(input)
        )

    def values(self) -> list[Value]:
        """The values that the outputs depend on, operands first."""
        pointers, count = ctypes.POINTER(ctypes.c_void_p)(), ctypes.c_int()
        jit.graph_values(self.handle, ctypes.byref(pointers), ctypes.byref(count))
        return [Value(self, pointer) for pointer in pointers[: count.value]]

    def replace(self, value: Value, replacement: Value) -> None:
        """Makes every user of `value` use `replacement`, which has the same type."""
        jit.graph_replace(self.handle, self._pointer_to(value), self._pointer_to(replacement))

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

    def dump(
        self,
        stage: str = "graph",
        *,
        threads: int = 0,
        dims: Mapping[str, int] | None = None,
        **options: Any,
    ) -> str:
        """Shows a stage, as `gradfuse dump --stage` names it. The options are compile()'s.

        With `threads` or `dims`, the plan tells what each product would cost in such a run.
        """
        text, raw = Text(), compile_options(**options)
        raw.dump_threads = threads
        if dims is not None:
            raw.dump_dims = encode(",".join(f"{name}={size}" for name, size in dims.items()))
        jit.graph_dump(
            self.handle, choose("stage", stage, _STAGES), ctypes.byref(raw), text.receiver
        )
        return str(text)

    def compile(self, **options: Any) -> Program:
        """Calls jit_compile_graph().

        The options are `engine`, `cache`, `target`, `disable`, `plan`, `background`,
        `pack_constants`, `fixed_constants`, `perf_map`, `log_level` and `log`, which
        receives a level and a message.
        """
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
