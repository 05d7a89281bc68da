"""The torch.compile backend. The names in `__all__` are the public ones.

While PyTorch traces, _decompositions opens composite ops. _partition then parts the forward pass
from the backward. For each pass, _translate spells every op that _ops knows as graph text,
_segments groups them around the ops left to PyTorch, and _lowering compiles each group and joins
the calls. Fusion is the library's work.
"""

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd

from ._decompositions import decompositions
from ._lowering import Lowering
from ._memory import empty_cache
from ._nodes import place_of
from ._options import Options
from ._partition import partition
from ._report import Explanation, Fallback, Fused, GraphReport
from ._storage import addressing_calls
from ._unused import backward_variants, can_skip_gradients, skip_gradients

__all__ = ["Explanation", "Fallback", "Fused", "GraphReport", "backend", "empty_cache"]


def _lower(options: Options, kind: str, graph: Any) -> Any:
    report = GraphReport(kind)
    if options.record is not None:
        options.record.graphs.append(report)
    return Lowering(graph, options, report).function()


def _leave_to_pytorch(options: Options, module: Any, calls: list[Any]) -> Any:
    reason = "it addresses storage, so its whole graph keeps eager's layouts"
    fallbacks = [
        Fallback(getattr(call.target, "__name__", call.target), reason, place_of(call))
        for call in calls
    ]
    if options.record is not None:
        kind = "forward" if torch.is_grad_enabled() else "inference"
        options.record.graphs.append(GraphReport(kind, fallbacks=fallbacks))
    first = fallbacks[0]
    message = f"gradfuse leaves a graph to PyTorch: {first.op} addresses storage ({first.place})"
    warnings.warn(message, stacklevel=1)
    return module.forward


def backend(
    module: Any, inputs: Any, *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """What `torch.compile(model, backend="gradfuse")` calls. Every `mode` compiles alike."""
    settings = Options.read(options or {})
    if calls := addressing_calls(module):
        return _leave_to_pytorch(settings, module, calls)
    lower = functools.partial(_lower, settings)

    def lower_forward(graph: Any, _: Any) -> Any:
        # No saved tensor is ever overwritten, so any step may retain its graph.
        context = torch._guards.TracingContext.try_get()
        if context is not None and context.fw_metadata is not None:
            context.fw_metadata.bw_donated_idxs = []
        return lower("forward", graph)

    skips = can_skip_gradients(module)
    function = aot_autograd(
        fw_compiler=lower_forward,
        bw_compiler=lambda graph, _: backward_variants(graph, functools.partial(lower, "backward")),
        inference_compiler=lambda graph, _: lower("inference", graph),
        partition_fn=partition,
        decompositions=decompositions(),
    )(module, inputs)
    return skip_gradients(function) if skips else function


def _explain(
    model: Callable[..., Any], arguments: tuple[Any, ...], keywords: Mapping[str, Any]
) -> Explanation:
    """Runs the forward pass once and compiles the backward pass, which it does not run."""
    explanation = Explanation()
    model = getattr(model, "_orig_mod", model)  # it may have been compiled already
    options = {"record": explanation}
    compiled = torch.compile(model, backend=backend, options=options, isolate_recompiles=True)
    with (
        torch.random.fork_rng(devices=[]),
        torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
    ):
        compiled(*arguments, **keywords)
    return explanation
