"""The torch.compile backend. The names in `__all__` are the public ones.

While PyTorch traces, _decompositions opens composite ops. _translate spells every op that _ops
knows as graph text. _joint hands the library both passes as one graph, and _partition parts them
where it says to. For each pass, _segments groups the ops around those left to PyTorch, _programs
compiles each group, and _lowering joins the calls. What to save and what to fuse are the library's
choices. What fails at any of these stages runs in PyTorch.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._higher_order_ops.passes.inline_invoke_subgraph import inline_invoke_subgraph

from ..errors import Error
from ._aliases import guard_aliases
from ._export import export, export_decoder
from ._flex import flex_attention, open_flex_attention
from ._interpolation import copy_unscaled_axes
from ._kernels import reporting
from ._layouts import decompositions_with_layouts
from ._linear_scan import linear_scan
from ._lowering import lower
from ._memory import empty_cache
from ._narrow_attention import keep_attention_narrow
from ._nodes import place_of
from ._options import OptionError, Options
from ._partition import partition
from ._profile import Profile, ProfileRow
from ._report import Explanation, Fallback, Fused, GraphReport, describe
from ._storage import addressing_calls
from ._strided import respell_windows
from ._unused import backward_variants, can_skip_gradients, skip_gradients

__all__ = [
    "Explanation",
    "Fallback",
    "Fused",
    "GraphReport",
    "Profile",
    "ProfileRow",
    "backend",
    "empty_cache",
    "export",
    "export_decoder",
    "flex_attention",
    "linear_scan",
]


def _lower(options: Options, kind: str, graph: Any) -> Any:
    report = GraphReport(kind)
    if options.record is not None:
        options.record.graphs.append(report)
    try:
        with options.showing(f"compiling the {kind} graph of {len(graph.graph.nodes)} nodes"):
            return lower(graph, options, report)
    except OptionError as error:
        raise error.__cause__ or error from None


def _record(options: Options, fallbacks: list[Fallback]) -> GraphReport:
    report = GraphReport("forward" if torch.is_grad_enabled() else "inference", fallbacks=fallbacks)
    if options.record is not None:
        options.record.graphs.append(report)
    return report


def _fallback(call: Any, reason: str) -> Fallback:
    return Fallback(getattr(call.target, "__name__", call.target), reason, place_of(call))


def _compile(options: Options, module: Any, inputs: Any) -> Any:
    def lower_forward(graph: Any, _: Any) -> Any:
        # No saved tensor is ever overwritten, so any step may retain its graph.
        context = torch._guards.TracingContext.try_get()
        if context is not None and context.fw_metadata is not None:
            context.fw_metadata.bw_donated_idxs = []
        return _lower(options, "forward", graph)

    def explain_partition(error: Exception) -> None:
        reason = f"gradfuse could not choose what to save: {describe(error)}"
        _record(options, [Fallback("the partition", reason, "")])

    inline_invoke_subgraph(module)  # so that a nested region fuses with what is around it
    keep_attention_narrow(module)
    open_flex_attention(module)
    copy_unscaled_axes(module)
    lower_backward = functools.partial(_lower, options, "backward")
    skips = can_skip_gradients(module)
    function = aot_autograd(
        fw_compiler=lower_forward,
        bw_compiler=lambda graph, _: backward_variants(graph, lower_backward),
        inference_compiler=lambda graph, _: _lower(options, "inference", graph),
        partition_fn=functools.partial(partition, settings=options, explain=explain_partition),
        decompositions=decompositions_with_layouts(),
    )(module, inputs)
    return guard_aliases(skip_gradients(function) if skips else function, module, inputs)


def backend(
    module: Any, inputs: Any, *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """What `torch.compile(model, backend="gradfuse")` calls. Every `mode` compiles alike."""
    settings = Options.read(options or {})
    respell_windows(module)
    if calls := addressing_calls(module):
        reason = "it addresses storage, so its whole graph keeps eager's layouts"
    else:
        try:
            with settings.showing(f"tracing {len(module.graph.nodes)} nodes"):
                return _compile(settings, module, inputs)
        except (Error, OSError, torch._dynamo.exc.RestartAnalysis):
            raise  # a fault in the options, or Dynamo's request to trace again
        except Exception as error:
            reason = f"its graph could not be traced: {describe(error)}"
            calls = [node for node in module.graph.nodes if node.op.startswith("call_")]
    report = _record(settings, [_fallback(call, reason) for call in calls])
    return reporting(module.forward, report)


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
