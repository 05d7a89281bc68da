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

__all__ = ["backend", "explain"]


def _compile(module: Any, inputs: Any, options: Options, explanation: Explanation | None) -> Any:
    def lower(kind: str, graph: Any, _: Any) -> Any:
        report = GraphReport(kind)
        if explanation is not None:
            explanation.graphs.append(report)
        return Lowering(graph, options, report).function()

    return aot_autograd(
        fw_compiler=functools.partial(lower, "forward"),
        bw_compiler=functools.partial(lower, "backward"),
        inference_compiler=functools.partial(lower, "inference"),
        partition_fn=partition,
        decompositions=decompositions(),
    )(module, inputs)


def backend(
    module: Any, inputs: Any, *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """What `torch.compile(model, backend="gradfuse")` calls. Every `mode` compiles alike."""
    return _compile(module, inputs, Options.read(options), None)


def explain(
    model: Callable[..., Any],
    arguments: tuple[Any, ...] = (),
    keywords: Mapping[str, Any] | None = None,
    *,
    options: Mapping[str, Any] | None = None,
    dynamic: bool | None = None,
) -> Explanation:
    """Runs the forward pass once and compiles the backward pass, which it does not run."""
    explanation = Explanation()
    recording = functools.partial(_compile, options=Options.read(options), explanation=explanation)
    compiled = torch.compile(model, backend=recording, dynamic=dynamic, isolate_recompiles=True)
    with (
        torch.random.fork_rng(devices=[]),
        torch._functorch.config.patch(force_non_lazy_backward_lowering=True),
    ):
        compiled(*arguments, **keywords or {})
    return explanation
