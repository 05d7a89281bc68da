"""Traces one block for all those that are alike, with the batch and the length as symbols.

Dynamo takes a module's parameters as inputs, so equal blocks pass each other's guards. What is left
is to give them equal arguments.
"""

import itertools
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .._options import Options
from .._report import Fallback, GraphReport
from .caches import Deferral, cache_among
from .structure import position_attributes

_MOST_TRACES = 64  # blocks may differ, and each has a trace for training, for a mask, and so on
_DYNAMO_SETTINGS = {
    # Or else a hook inside one block would be skipped by the trace of another.
    "skip_nnmodule_hook_guards": False,
    # Or else a checkpoint that sets any Python variable would not be compiled at all.
    "skip_fwd_side_effects_in_bwd_under_checkpoint": True,
    # Or else Module.to() could not replace a quantised weight that a trace has seen.
    "invalidate_compile_context_weakrefs": True,
    # Gradients come a block at a time already, so DDP needs no graph to be split.
    "optimize_ddp": False,
}
_numbers = itertools.count()


def _call(function: Any, module: Any, arguments: Any, keywords: Any) -> Any:
    return function(module, *arguments, **keywords)


def _new_call() -> Any:
    """Dynamo keeps traces, and the sizes that it has seen vary, by a function's code and name."""
    code = _call.__code__.replace(co_name=f"block_{next(_numbers)}")
    return types.FunctionType(code, globals())


def _varying_axes(tensor: Any, *, is_first: bool) -> list[int]:
    """All but widths, heads and channels. Dynamo makes any other axis a symbol once it varies."""
    if tensor.ndim > 3:  # a mask or a bias of scores, unless it is an image
        return [0] if is_first else [0, tensor.ndim - 2, tensor.ndim - 1]
    return list(range(tensor.ndim - tensor.is_floating_point()))


def _mark_sizes(arguments: Any) -> None:
    tensors = (item for item in tree_leaves(arguments) if type(item) is torch.Tensor)
    for index, tensor in enumerate(tensors):
        torch._dynamo.maybe_mark_dynamic(tensor, _varying_axes(tensor, is_first=index == 0))


def _as_in_later_blocks(block: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """After a frozen embedding, only the first block's input needs no gradient.

    Finding one anyway costs far less than a second trace.
    """
    x: Any = arguments[0] if arguments else None
    if type(x) is not torch.Tensor or x.requires_grad or not x.is_floating_point():
        return arguments
    if not torch.is_grad_enabled() or x.is_inference() or not isinstance(block, torch.nn.Module):
        return arguments
    if not any(parameter.requires_grad for parameter in block.parameters()):
        return arguments
    return x.detach().requires_grad_().clone(), *arguments[1:]


class Blocks:
    """The Handler of the blocks of one stack, or of a whole model."""

    def __init__(self, backend: Callable[..., Any], options: Options, stack: list[Any]) -> None:
        def compile_graph(module: Any, inputs: Any) -> Any:
            self._is_traced = True
            return backend(module, inputs)

        self._is_traced = False
        self._compiled = torch.compile(
            _new_call(),
            backend=compile_graph,
            recompile_limit=_MOST_TRACES,
            isolate_recompiles=True,
        )
        self._record = options.record
        self._is_repeated = len(stack) > 1
        self._positions = [rf".*\.{name}$" for name in position_attributes(stack)]
        self._deferral = Deferral()
        self._reasons: set[str] = set()

    def __call__(self, function: Any, block: Any, arguments: Any, keywords: Any) -> Any:
        def traced(arguments: Any, keywords: Any) -> Any:
            return self._run(function, block, arguments, keywords)

        def traced_for_any_position(arguments: Any, keywords: Any) -> Any:
            sources = [torch.compiler.config.dynamic_sources, *self._positions]
            with torch.compiler.config.patch(dynamic_sources=",".join(filter(None, sources))):
                return traced(arguments, keywords)

        def eager(arguments: Any, keywords: Any) -> Any:
            return function(block, *arguments, **keywords)

        cache = cache_among(arguments, keywords)
        if cache is None:
            return traced(arguments, keywords)
        if self._is_repeated and self._deferral.suits(cache, block):
            results = self._deferral.run(traced_for_any_position, eager, cache, arguments, keywords)
            if results is not NotImplemented:
                return results
        if torch.is_grad_enabled():  # training is worth a trace for each block
            return traced(arguments, keywords)
        self._note(block, "it reads a KV cache")
        return eager(arguments, keywords)

    def _run(self, function: Any, block: Any, arguments: Any, keywords: Any) -> Any:
        if self._is_repeated:
            arguments = _as_in_later_blocks(block, arguments)
        _mark_sizes((arguments, keywords))
        with torch._dynamo.config.patch(_DYNAMO_SETTINGS):
            results = self._compiled(function, block, arguments, keywords)
        if not self._is_traced:
            self._note(block, "Dynamo found no graph in it; see TORCH_LOGS=graph_breaks")
        return results

    def _note(self, block: Any, reason: str) -> None:
        if self._record is not None and reason not in self._reasons:
            self._reasons.add(reason)
            kind = "forward" if torch.is_grad_enabled() else "inference"
            fallback = Fallback(type(block).__name__, reason, "")
            self._record.graphs.append(GraphReport(kind, fallbacks=[fallback]))
