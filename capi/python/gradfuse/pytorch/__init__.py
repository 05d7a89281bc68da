"""The torch.compile backend."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd

from .decompositions import decompositions
from .lowering import Lowering
from .options import Options
from .partition import partition
from .report import Explanation, GraphReport

__all__ = ["Explanation", "backend", "explain"]


def _lower(options: Options, kind: str, graph: Any, inputs: Any) -> Any:
    report = GraphReport(kind)
    if options.record is not None:
        options.record.graphs.append(report)
    return Lowering(graph, options, report).function()


def backend(
    module: Any, inputs: Any, *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """What `torch.compile(model, backend="gradfuse")` calls. Every `mode` compiles alike."""
    lower = functools.partial(_lower, Options.read(options))
    return aot_autograd(
        fw_compiler=functools.partial(lower, "forward"),
        bw_compiler=functools.partial(lower, "backward"),
        inference_compiler=functools.partial(lower, "inference"),
        partition_fn=partition,
        decompositions=decompositions(),
    )(module, inputs)


def explain(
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
