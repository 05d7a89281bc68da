"""A linear layer and its cross-entropy, as a pair of programs that the library differentiates."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import torch

from ...errors import Error, InvalidError
from ...graph import Graph
from ...program import Program
from .._kernels import Kernels
from .._lowering import dump_program
from .._options import OptionError, Options
from .._report import Fallback, Fused, GraphReport, describe
from .._runner import Runner
from .._text import DTYPES, convert

Settings = tuple[int, str, float]  # the ignored index, the reduction and the label smoothing
_OPERANDS = ("x", "weight", "bias")
_OPS = ["aten.linear.default", "aten.cross_entropy_loss.default"]


@dataclass(frozen=True)
class Head:
    """Graph text that makes the logits `z` from the `_OPERANDS`."""

    width: int
    inputs: tuple[str, ...]
    steps: tuple[str, ...]

    @staticmethod
    def of(x: Any, weight: Any, bias: Any, dtype: Any) -> Head:
        classes, width = weight.shape
        shapes = f"[M, {width}]", f"[{classes}, {width}]", f"[{classes}]"
        inputs, operands = [], []
        for name, tensor, shape in zip(_OPERANDS, (x, weight, bias), shapes, strict=True):
            if tensor is not None:
                inputs.append(f"input {name}: {DTYPES[tensor.dtype]}{shape}")
                operands.append(convert(name, DTYPES[tensor.dtype], DTYPES[dtype]))
        return Head(width, tuple(inputs), (f"linear({', '.join(operands)})",))

    def then(self, step: str) -> Head:
        return replace(self, steps=(*self.steps, step))

    def text(self, settings: Settings) -> str:
        lines = ["gradfuse 1", *self.inputs, "input targets: s64[M]"]
        for index, step in enumerate(self.steps):
            lines.append(f"z{index + 1} = {step.replace('z', f'z{index}')}")
        arguments = 'targets, {}, "{}", {}'.format(*settings)
        lines.append(f"output loss = cross_entropy(z{len(self.steps)}, {arguments})")
        return "\n".join(lines) + "\n"


class _Kernels(Kernels):
    def __init__(self, program: Program, kind: str) -> None:
        super().__init__(program, suffix=", backward" * (kind == "backward"))

    def name(self, kind: str, value: str) -> str:
        what = {"chain": "matmul and loss", "matmul": "matmul"}.get(kind, "loss")
        return f"{what} in the output layer{self._suffix}"


class _Pass:
    """A program that takes and gives tensors by name."""

    def __init__(self, graph: Graph, kind: str, options: Options) -> None:
        program = graph.compile(**options.for_compile())
        self.inputs = [port.name for port in program.inputs]
        self._outputs = [port.name for port in program.outputs]
        seen = [kind == "backward" or name == "loss" for name in self._outputs]
        self._runner = Runner(program, ["M"], seen, [], _Kernels(program, kind))
        self._checked = program if options.check else None
        dump_program(options, kind, str(graph))
        if options.record is not None:
            fused = Fused(_OPS, str(graph), program, options.for_compile())
            options.record.graphs.append(GraphReport(kind, [fused]))

    def __call__(self, rows: int, tensors: dict[str, Any]) -> dict[str, Any]:
        inputs = [tensors[name] for name in self.inputs]
        if self._checked is not None:
            self._checked.bind([tensor.detach() for tensor in inputs], dims={"M": rows}).check()
        return dict(zip(self._outputs, self._runner((rows,), inputs), strict=True))


class _Loss(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, passes: list[_Pass], *operands: Any) -> Any:
        tensors = dict(zip((*_OPERANDS, "targets"), operands, strict=True))
        context.rows = len(tensors["targets"])
        tensors |= passes[0](context.rows, tensors)
        context.set_materialize_grads(False)
        context.program = passes[-1]
        context.names = [name for name in passes[-1].inputs if name != "d_loss"]
        context.save_for_backward(*(tensors[name] for name in context.names))
        return tensors["loss"]

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, gradient: Any) -> Any:
        if gradient is None:
            return None, None, None, None, None
        tensors = dict(zip(context.names, context.saved_tensors, strict=True))
        found = context.program(context.rows, tensors | {"d_loss": gradient.contiguous()})
        return None, *(found.get(f"d_{name}") for name in _OPERANDS), None


class Losses:
    """The losses of one model's output layers."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._passes = functools.lru_cache(maxsize=32)(self._compile)

    def __call__(self, head: Head, settings: Settings, *operands: Any) -> Any:
        """Takes the `_OPERANDS` and the targets. None means that PyTorch must find the loss."""
        learning = tuple(
            name
            for name, tensor in zip(_OPERANDS, operands, strict=False)
            if tensor is not None and tensor.requires_grad and torch.is_grad_enabled()
        )
        passes = self._passes(head, settings, learning)
        if not passes:
            return None
        try:
            return _Loss.apply(passes, *(x if x is None else x.contiguous() for x in operands))
        except InvalidError as error:
            if "cross_entropy" in str(error):
                raise IndexError(f"a target is out of bounds: {error}") from None
            raise

    def _compile(self, head: Head, settings: Settings, learning: tuple[str, ...]) -> list[_Pass]:
        options = self._options
        kinds = ("forward", "backward") if learning else ("inference",)
        try:
            graph = Graph.parse(head.text(settings), options.rules, "loss")
            graphs = graph.differentiate_split(learning) if learning else (graph,)
            return [_Pass(*pair, options) for pair in zip(graphs, kinds, strict=True)]
        except OptionError as error:
            raise error.__cause__ or error from None
        except Error as error:
            if options.record is not None:
                reason = f"gradfuse could not compile it: {describe(error)}"
                fallbacks = [Fallback(op, reason, "") for op in _OPS]
                options.record.graphs.append(GraphReport(kinds[0], fallbacks=fallbacks))
            return []
