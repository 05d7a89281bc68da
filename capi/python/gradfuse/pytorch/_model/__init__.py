"""gradfuse.compile(), which compiles a module in place and leaves it an ordinary module.

structure finds the repeated blocks and the output layer. blocks traces one block for all that are
alike, and caches keeps a KV cache out of that trace. The output layer gives the lazy tensor of
logits, whose cross-entropy runs as the programs of loss. weights quantises the frozen layers.
"""

import functools
from collections.abc import Mapping
from typing import Any

import torch

from ...errors import InvalidError, UnsupportedError
from .._export.weights import Formats
from .._generate import Generation, refusal
from .._methods import Handler, as_it_is, replace_method, restore_methods
from .._options import Options
from .blocks import Blocks
from .logits import call_head, prepare_head
from .loss import Losses
from .structure import output_layers, repeated_blocks
from .weights import has_quantized_weights, quantize_activations, quantize_weights


def _language_models(model: Any, formats: Formats) -> list[Any]:
    """Those whose `generate` can be compiled. A wrapper, such as PEFT's, has one inside."""
    found = [module for module in model.modules() if refusal(module) is None]
    if formats.kv_cache and not found:
        raise UnsupportedError(f'kv_cache="{formats.kv_cache}": {refusal(model)}')
    return found


def _quantize(model: Any, formats: Formats) -> None:
    if formats.weights:
        quantize_weights(model, formats.weights)
    elif formats.activations and not has_quantized_weights(model):
        raise InvalidError("activations are quantised only with weights; give weights= too")
    quantize_activations(model, formats.activations)


def _forward_handlers(model: Any, backend: Any, options: Options) -> dict[Any, Handler]:
    stacks = repeated_blocks(model)
    handlers: dict[Any, Handler] = {}
    for stack in stacks or [[model]]:
        handlers |= dict.fromkeys(stack, Blocks(backend, options, stack))
    head = functools.partial(call_head, Losses(options))
    for layer in output_layers(model, stacks) if stacks else ():
        prepare_head(layer)
        handlers[layer] = head
    return handlers


def compile_model(model: Any, given_formats: Any, backend: Any, given: Mapping[str, Any]) -> None:
    if not isinstance(model, torch.nn.Module):
        raise InvalidError(
            f"gradfuse.compile expects a torch.nn.Module, not a {type(model).__name__}; "
            'for a function, use torch.compile(function, backend="gradfuse")'
        )
    options, formats = Options.read(given), Formats(*given_formats)
    inner = getattr(model, "_orig_mod", model)
    language_models = _language_models(inner, formats)
    _quantize(inner, formats)
    for module in inner.modules():
        restore_methods(module)
    handlers = _forward_handlers(inner, functools.partial(backend, options=dict(given)), options)
    for module in language_models:
        generation = Generation(options, formats.kv_cache, handlers.get(module, as_it_is))
        handlers[module] = generation.forward
        replace_method(module, "generate", generation.generate)
    for module, handler in handlers.items():
        replace_method(module, "forward", handler)
