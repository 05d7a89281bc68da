"""Names a program's kernels, and times them while a profiler is watching."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Node

from .. import _structs
from .._library import decode
from ..program import Call, KernelProfile, Program
from ._nodes import op_name
from ._report import GraphReport

PREFIX = "gradfuse: "

# Each hears of the kernels that have run, and of the graphs that they belong to.
listeners: list[Any] = []

_KINDS = {"matmul": "matmul", "chain": "attention"}


def is_watched() -> bool:
    return bool(listeners) or torch.autograd.profiler._is_profiler_enabled


def reporting(function: Callable[..., Any], report: GraphReport) -> Callable[..., Any]:
    """`function`, which tells the listeners that this graph has run."""

    def run(*inputs: Any) -> Any:
        for listener in listeners:
            listener.add_graph(report)
        return function(*inputs)

    return run


def _module_of(node: Node) -> str:
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = next(reversed(stack.values()), ("",))[0]
    return ".".join(re.findall(r"\w+", re.sub(r"^[LG]\['\w+'\](\[\d+\])*|\b_modules\b", "", path)))


class Kernels:
    """`nodes` are those behind the program's values, and `suffix` tells the pass."""

    def __init__(self, program: Program, nodes: Iterable[Node] = (), suffix: str = "") -> None:
        self._program = program
        self._nodes = {node.name: node for node in nodes}
        self._suffix = suffix

    def name(self, kind: str, value: str) -> str:
        """Such as "matmul in mlp.up_proj, backward"."""
        node = self._nodes.get(value.partition("__")[0])
        if node is None:
            value = re.sub(r"_\d+$", "", value)  # so that equal layers share a row
            return f"{kind}{value and f' for {value}'}{self._suffix}"
        op = op_name(node).removeprefix("native_").strip("_")
        is_loss = kind == "chain" and op != "bmm"
        what = "matmul and loss" if is_loss else _KINDS.get(kind) or op or kind
        module = _module_of(node)
        return f"{what}{module and f' in {module}'}{self._suffix}"

    def watch(self, options: _structs.RunOptions, run: Callable[[], None]) -> None:
        """Calls `run`, which runs the program with these options."""
        ranges: list[Any] = []

        def on_kernel(kind: bytes | None, value: bytes | None, _: object) -> None:
            if ranges:
                ranges.pop().__exit__(None, None, None)
            if kind is not None:
                name = PREFIX + self.name(decode(kind), decode(value or b""))
                ranges.append(torch._C._profiler._RecordFunctionFast(name))
                ranges[0].__enter__()

        entries = _structs.KernelProfile.array(self._program.info().kernels)
        options.profile, options.profile_count = entries, len(entries)
        options.on_kernel = _structs.OnKernel(on_kernel)
        run()
        for kernel in map(KernelProfile.read, entries):
            for listener in listeners:
                if kernel.name:
                    listener.add_kernel(self.name(kernel.name, kernel.value), kernel)

    def watch_call(self, call: Call, report: GraphReport) -> None:
        options = _structs.RunOptions.from_buffer_copy(call._options)
        self.watch(options, reporting(lambda: call._raise(call._runner(options)()), report))
