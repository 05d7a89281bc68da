"""Replaces the weights of a model's frozen linear layers with quantised ones."""

import ctypes
from collections import Counter
from typing import Any

import torch
from torch import nn

from ...errors import InvalidError
from .._memory import empty_cache
from .._quantized.formats import FORMATS
from .._quantized.tensor import QuantizedTensor
from .._text import DTYPES, FLOATS
from .structure import predicts_tokens


def _is_transposed(module: Any) -> bool:
    """Some linear layers have a column for each of their `nf` outputs."""
    shape: Any = getattr(module._parameters.get("weight"), "shape", ())
    return len(shape) == 2 and getattr(module, "nf", None) == shape[1]


def _layers(model: Any) -> dict[str, Any]:
    """A shared weight would be held twice, and logits suffer most from rounding."""
    owners = Counter(id(value) for part in model.modules() for value in part.parameters(False))
    found = {}
    for name, module in model.named_modules():
        weight = module._parameters.get("weight")
        if type(weight) not in (nn.Parameter, QuantizedTensor) or owners[id(weight)] > 1:
            continue
        is_linear = isinstance(module, nn.Linear) and not predicts_tokens(module, model)
        if (is_linear or _is_transposed(module)) and DTYPES.get(weight.dtype) in FLOATS:
            found[name] = module
    return {name: layer for name, layer in found.items() if layer.weight.numel()}


def _frozen_layers(model: Any) -> dict[str, Any]:
    """In a model that was only just loaded, nothing is frozen yet, so all of them are meant."""
    layers = _layers(model)
    if all(parameter.requires_grad for parameter in model.parameters()):
        return layers
    return {name: layer for name, layer in layers.items() if not layer.weight.requires_grad}


def quantize_weights(model: Any, format: str) -> None:
    layers = _frozen_layers(model)
    if not layers:
        raise InvalidError(f'weights="{format}": the model has no frozen linear layer of floats')
    for name, layer in layers.items():
        if not layer.weight.is_cpu or not all(x.isfinite() for x in torch.aminmax(layer.weight)):
            place = f"{name}.weight".lstrip(".")
            raise InvalidError(f'weights="{format}": {place} must be finite, and on the CPU')
    for layer in layers.values():
        weight = layer.weight
        if isinstance(weight, QuantizedTensor):
            if weight.format == format:
                continue
            weight = weight.dequantize()
        weight = QuantizedTensor.of(weight, format, is_transposed=_is_transposed(layer))
        layer.weight = nn.Parameter(weight, requires_grad=False)
    empty_cache()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # or else the C allocator keeps what the originals held


def quantize_activations(model: Any, format: str | None) -> None:
    """Of the layers that have quantised weights."""
    for layer in _layers(model).values():
        if isinstance(layer.weight, QuantizedTensor) and layer.weight.activations != format:
            weight = layer.weight.detach().with_activations(format)
            layer.weight = nn.Parameter(weight, requires_grad=False)


def has_quantized_weights(model: Any) -> bool:
    return any(isinstance(x, QuantizedTensor) and x.format in FORMATS for x in model.parameters())
