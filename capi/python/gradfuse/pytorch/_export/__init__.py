"""Writes a model as graph text and a .safetensors file, which run with no PyTorch.

trace has PyTorch export the model, and repeats makes that quick. source turns the graph into
statements, with the inputs that weights gives it. layout spells them for people to read, and folder
writes the files. For a language model, causal adds the keys and values, in the formats of cache.
"""

import os
from collections.abc import Mapping
from typing import Any

import torch

from ...decoder import compile_decoder
from ...errors import InvalidError
from ...graph import Graph
from .._options import Options
from .causal import decoder_source
from .folder import write_folder
from .layout import graph_text
from .source import Source
from .trace import symbol_names, trace
from .weights import Formats


def _settings(model: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of the compile that shows an export to work, before it is written."""
    if not isinstance(model, torch.nn.Module):
        raise InvalidError(f"expected a torch.nn.Module to export, not a {type(model).__name__}")
    settings = Options.read(options)
    if unfit := sorted(options.keys() & {"rules", "dump", "check", "record"}):
        raise InvalidError(f"an export does not take the option {unfit[0]}")
    return settings.for_compile()


def export(
    model: Any,
    args: Any,
    folder: str | os.PathLike[str],
    *,
    dynamic_shapes: Any = None,
    weights: str | None = None,
    activations: str | None = None,
    **options: Any,
) -> None:
    """Writes `model.gf` and `model.safetensors` for a call of the model on `args`.

    `args` is a tuple, or a dict of keywords. `dynamic_shapes` is that of `torch.export`.
    """
    settings, formats = _settings(model, options), Formats(weights, activations)
    model = getattr(model, "_orig_mod", model)
    program, outputs = trace(model, args, dynamic_shapes)
    source = Source(program, formats, model)
    source.add_statements()
    source.add_outputs(outputs)
    text = graph_text(source, symbol_names(program, dynamic_shapes))
    Graph.parse(text, None, "model.gf").compile(**settings)
    write_folder(folder, text, source.tensors)


def export_decoder(
    model: Any,
    folder: str | os.PathLike[str],
    *,
    weights: str | None = None,
    activations: str | None = None,
    kv_cache: str | None = None,
    **options: Any,
) -> None:
    """Writes a causal language model of transformers, with its cache, for `gradfuse.Decoder`."""
    settings, formats = _settings(model, options), Formats(weights, activations, kv_cache)
    source = decoder_source(getattr(model, "_orig_mod", model), formats)
    text = graph_text(source, source.symbols)
    compile_decoder(Graph.parse(text, None, "model.gf"), **settings)
    write_folder(folder, text, source.tensors)
