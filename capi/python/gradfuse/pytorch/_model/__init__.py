"""gradfuse.compile(), which compiles a module in place and leaves it an ordinary module.

structure finds the repeated blocks and the output layer, and forward takes over their calls. blocks
traces one block for all that are alike, and caches keeps a KV cache out of that trace. The output
layer gives the lazy tensor of logits, whose cross-entropy runs as the programs of loss. weights
quantises the frozen layers.
"""

import functools
from collections.abc import Mapping
from typing import Any

import torch

from ...errors import InvalidError
from .._options import Options
from .blocks import Blocks
from .forward import replace_forward, restore_forward
from .logits import call_head, prepare_head
from .loss import Losses
from .structure import output_layers, repeated_blocks
from .weights import quantize_weights


def compile_model(model: Any, weights: str | None, backend: Any, given: Mapping[str, Any]) -> None:
    if not isinstance(model, torch.nn.Module):
        raise InvalidError(
            f"gradfuse.compile expects a torch.nn.Module, not a {type(model).__name__}; "
            'for a function, use torch.compile(function, backend="gradfuse")'
        )
    options = Options.read(given)
    inner = getattr(model, "_orig_mod", model)
    if weights is not None:
        quantize_weights(inner, weights)
    for module in inner.modules():
        restore_forward(module)
    backend = functools.partial(backend, options=dict(given))
    stacks = repeated_blocks(inner)
    for stack in stacks or [[inner]]:
        blocks = Blocks(backend, options, stack)
        for block in stack:
            replace_forward(block, blocks)
    if stacks:
        head = functools.partial(call_head, Losses(options))
        for layer in output_layers(inner, stacks):
            prepare_head(layer)
            replace_forward(layer, head)
