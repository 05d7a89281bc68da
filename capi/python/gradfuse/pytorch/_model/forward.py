"""Takes over the `forward` of one module. Its class, its hooks and its state stay as they are."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch

# Takes a function, its first argument (as a rule the module), the others, and the keywords.
Handler = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]


class _Forward:
    def __init__(self, module: Any, handler: Handler, own: Any) -> None:
        self.module = module
        self.handler = handler
        self.own = own  # a `forward` that the module had in place of its class's, or None

    @property
    def __wrapped__(self) -> Any:
        """What `inspect.signature` describes."""
        return self.own or type(self.module).forward.__get__(self.module)

    def __getattr__(self, name: str) -> Any:
        if name in ("__name__", "__qualname__", "__code__", "__self__", "__annotations__"):
            return getattr(self.__wrapped__, name)
        raise AttributeError(name)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if self.own is None:
            function, subject = type(self.module).forward, self.module
        else:
            function, subject = _call, self.own
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return function(subject, *arguments, **keywords)
        return self.handler(function, subject, arguments, keywords)

    def __deepcopy__(self, memo: dict[int, Any]) -> _Forward:
        module, own = (copy.deepcopy(part, memo) for part in (self.module, self.own))
        return _Forward(module, self.handler, own)

    def __reduce__(self) -> Any:
        """A pickle holds the plain method, and so loads without gradfuse."""
        return (getattr, (self.module, "forward")) if self.own is None else self.own.__reduce__()


def _call(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


def replace_forward(module: Any, handler: Handler) -> None:
    own = vars(module).get("forward")
    is_plain = own == type(module).forward.__get__(module)  # as it is after a pickle
    module.forward = _Forward(module, handler, None if is_plain else own)


def restore_forward(module: Any) -> None:
    if isinstance(forward := vars(module).get("forward"), _Forward):
        del module.forward
        if forward.own is not None:
            module.forward = forward.own
