"""What a trace of a model depends on, apart from the values of its weights."""

import enum
import functools
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from .._methods import Method
from .._quantized.tensor import QuantizedTensor

_PLAIN = (bool, int, float, str, enum.Enum, torch.dtype, type, types.FunctionType, types.MethodType)
_MACHINERY = frozenset(vars(nn.Module())) - {"training"}


def named_tensors(model: Any) -> dict[str, Any]:
    return {
        **dict(model.named_parameters(remove_duplicate=False)),
        **dict(model.named_buffers(remove_duplicate=False)),
    }


def foreign_hooks(model: Any) -> Iterator[Any]:
    """Those that a program would skip. Transformers' own are idle unless a call asks for more."""
    tables = [nn.modules.module._global_forward_hooks, nn.modules.module._global_forward_pre_hooks]
    for part in model.modules():
        tables += [part._forward_hooks, part._forward_pre_hooks] if part is not model else []
    hooks = (hook for table in tables for hook in table.values())
    return (h for h in hooks if not getattr(h, "__module__", "").startswith("transformers.utils"))


def _layout(x: Any, addresses: dict[int, int]) -> Any:
    """Tied weights have the same number, and a scalar is a literal of the program."""
    if isinstance(x, QuantizedTensor):
        return x.format, x.activations, x.is_transposed, x.dtype, x.shape, x.scales.dtype
    if type(x) not in (nn.Parameter, torch.Tensor) or not x.is_cpu:
        return type(x), x.device
    number = addresses.setdefault(x.data_ptr(), len(addresses))
    return number, x.dtype, x.shape, x.stride(), repr(x.item()) if x.ndim == 0 else None


def _setting(value: Any, seen: set[int]) -> Any:
    """None for an object that tells nothing."""
    if isinstance(value, Method):
        return _setting(value.own, seen)
    if isinstance(value, (*_PLAIN, functools.partial)):
        return value
    if isinstance(value, torch.Tensor):  # the program reads this very one
        return _layout(value, {}), type(value) is torch.Tensor and value.data_ptr()
    if id(value) in seen:
        return None
    if isinstance(value, set):
        return frozenset(_setting(item, seen) for item in value)
    if isinstance(value, list | tuple):
        return tuple(_setting(item, seen) for item in value)
    if isinstance(value, dict):
        items = ((key, _setting(item, seen)) for key, item in value.items())
        return tuple(item for item in items if item[1] is not None)
    if hasattr(type(value), "get_text_config"):
        seen.add(id(value))
        return _setting(vars(value), seen)
    return None


def _attributes(part: Any, *, is_outermost: bool) -> dict[str, Any]:
    """`generate` keeps notes of its own on the outermost module."""
    names = (name for name in vars(part) if name not in _MACHINERY)
    if is_outermost:
        names = (name for name in names if not name.startswith("_") and "generat" not in name)
    return {name: vars(part)[name] for name in names}


def fingerprint(model: Any) -> Any:
    """It changes with the modules and their settings, such as which adapters are active."""
    seen: set[int] = set()
    addresses: dict[int, int] = {}
    modules = (
        (name, type(part), _setting(_attributes(part, is_outermost=part is model), seen))
        for name, part in model.named_modules(remove_duplicate=False)
    )
    tensors = ((name, _layout(x, addresses)) for name, x in named_tensors(model).items())
    return tuple(modules), tuple(tensors), any(foreign_hooks(model))
