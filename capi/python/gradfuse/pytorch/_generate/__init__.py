"""Makes each step of transformers' `generate` one call of one program.

step traces the whole model as an export does, and binds the program to the model's own weights.
state tells when that trace is out of date. slots holds the keys and values for a cache meanwhile.
"""

import contextlib
import inspect
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ...errors import InvalidError, UnsupportedError
from .._export.causal import require_attention_alone, supports_fixed_cache
from .._methods import Handler
from .._options import Options
from .._report import Fallback, GraphReport
from .slots import Slots
from .state import fingerprint
from .step import Request, Step, Weights

_MOST_TRACES = 8
_CACHE_NAMES = ("cache", "past_key_values")
_TRACING = threading.Lock()  # a trace puts stand-ins in the model


def refusal(module: Any) -> str | None:
    """Why the steps of `module.generate` cannot be one program."""
    if not hasattr(type(module), "generate"):
        return f"expected a causal language model of transformers, not a {type(module).__name__}"
    try:
        require_attention_alone(module)
    except UnsupportedError as error:
        return str(error)
    if not supports_fixed_cache(module):
        return "the model does not support a cache of a fixed size"
    if next(iter(inspect.signature(module.forward).parameters), None) != "input_ids":
        return "the model does not take input_ids first"
    return None


@dataclass
class _Checked:
    """Within one call of `generate`, a model is checked again only for another cache."""

    model: Any = None
    cache: Any = None
    weights: Weights | None = None


def _two_dimensional(*, attention_mask: Any, **_: Any) -> Any:
    return attention_mask


@contextlib.contextmanager
def _masks_left_to(model: Any) -> Iterator[None]:
    """For a static cache, `generate` would make the masks that the program makes for itself."""
    name = "create_masks_for_generate"
    is_ours = isinstance(model, torch.nn.Module) and not hasattr(model, name)
    try:
        if is_ours:
            setattr(model, name, _two_dimensional)
        yield
    finally:
        if is_ours:
            vars(model).pop(name, None)


class Generation:
    """`generate` and `forward` are the Handlers of those methods of a causal language model."""

    def __init__(self, options: Options, kv_cache: str | None, otherwise: Handler) -> None:
        self._options, self._kv_cache, self._otherwise = options, kv_cache, otherwise
        self._steps: dict[Any, Step | None] = {}
        self._local = threading.local()

    def generate(self, function: Any, model: Any, arguments: Any, keywords: Any) -> Any:
        outer = getattr(self._local, "checked", None)
        self._local.checked = _Checked()
        try:
            with _masks_left_to(model):
                return function(model, *arguments, **keywords)
        finally:
            self._local.checked = outer

    def forward(self, function: Any, model: Any, arguments: Any, keywords: Any) -> Any:
        name = next((name for name in _CACHE_NAMES if keywords.get(name) is not None), None)
        if name and not torch.is_grad_enabled() and isinstance(model, torch.nn.Module):
            request = Request.of(arguments, {k: v for k, v in keywords.items() if k != name})
            suits = Slots.suit(keywords[name]) and not torch.is_autocast_enabled("cpu")
            if request and suits and (output := self._run(model, keywords[name], request)):
                return output
        return self._otherwise(function, model, arguments, keywords)

    def _run(self, model: Any, cache: Any, request: Request) -> Any:
        checked = getattr(self._local, "checked", None)
        if checked and checked.model is model and checked.cache is cache:
            weights = checked.weights
        else:
            step = self._step(model, has_positions=request.positions is not None)
            weights = step and step.weights(model)
            if checked:
                checked.model, checked.cache, checked.weights = model, cache, weights
        try:
            if weights is None or (logits := weights.run(cache, request)) is None:
                return None
        except InvalidError:  # such as a bad id, for which PyTorch has its own error
            return None
        return weights.step.output(logits if checked else logits.to(weights.dtype), cache)

    def _step(self, model: Any, *, has_positions: bool) -> Step | None:
        with _TRACING:
            key = has_positions, fingerprint(model)
            if key not in self._steps and len(self._steps) < _MOST_TRACES:
                self._steps[key] = self._trace(model, has_positions=has_positions)
            return self._steps.get(key)

    def _trace(self, model: Any, *, has_positions: bool) -> Step | None:
        try:
            with self._options.showing("compiling a step of generate"):
                step = Step(model, self._options, self._kv_cache, has_positions=has_positions)
        except UnsupportedError as error:
            if self._kv_cache:
                raise UnsupportedError(f'kv_cache="{self._kv_cache}": {error}') from error
            self._report(GraphReport("inference", [], [Fallback("generate", str(error), "")]))
            return None
        self._report(step.report)
        return step

    def _report(self, report: GraphReport) -> None:
        if self._options.record is not None:
            self._options.record.graphs.append(report)
