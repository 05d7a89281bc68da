"""Evaluating single values with no code generation."""

import ctypes
from collections.abc import Sequence
from typing import Any

from . import _structs
from ._library import Handle, jit
from .graph import Graph, Value
from .tensor import DTYPES, Tensor, as_tensor, pack


class Evaluator:
    """`evaluator[value]` computes only what that value needs, and remembers it."""

    def __init__(self, graph: Graph, inputs: Sequence[Any], *, threads: int = 0) -> None:
        self.handle = Handle(jit.evaluator_release)
        self._graph = graph
        self._inputs = [as_tensor(item) for item in inputs]
        options = ctypes.byref(_structs.RunOptions(threads=threads))
        packed = pack(self._inputs)
        jit.evaluator_create(graph.handle, packed, len(packed), options, self.handle.receiver)

    def __getitem__(self, value: Value) -> Tensor:
        raw = _structs.Tensor()
        jit.evaluator_value(self.handle, self._graph._pointer_to(value), ctypes.byref(raw))
        strides = raw.strides[: raw.rank] if raw.strides else None
        shape = raw.shape[: raw.rank]
        return Tensor(raw.data or 0, DTYPES[raw.dtype], shape, strides, owner=self, writable=False)
