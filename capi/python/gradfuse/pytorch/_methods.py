"""Takes over a method of one module. Its class, its hooks and its state stay as they are."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import torch

# Takes a function, its first argument (as a rule the module), the others, and the keywords.
Handler = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]


class Method:
    def __init__(self, module: Any, name: str, handler: Handler, own: Any) -> None:
        self.module = module
        self.name = name
        self.handler = handler
        self.own = own  # what the module had in place of its class's method, or None

    @property
    def __wrapped__(self) -> Any:
        """What `inspect.signature` describes."""
        return self.own or getattr(type(self.module), self.name).__get__(self.module)

    def __getattr__(self, name: str) -> Any:
        if name in ("__name__", "__qualname__", "__code__", "__self__", "__annotations__"):
            return getattr(self.__wrapped__, name)
        raise AttributeError(name)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if self.own is None:
            function, subject = getattr(type(self.module), self.name), self.module
        else:
            function, subject = _call, self.own
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            return function(subject, *arguments, **keywords)
        return self.handler(function, subject, arguments, keywords)

    def __deepcopy__(self, memo: dict[int, Any]) -> Method:
        module, own = (copy.deepcopy(part, memo) for part in (self.module, self.own))
        return Method(module, self.name, self.handler, own)

    def __reduce__(self) -> Any:
        """A pickle holds the plain method, and so loads without gradfuse."""
        return (getattr, (self.module, self.name)) if self.own is None else self.own.__reduce__()


def _call(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


def as_it_is(function: Any, subject: Any, arguments: Any, keywords: Any) -> Any:
    """The Handler that changes nothing."""
    return function(subject, *arguments, **keywords)


def replace_method(module: Any, name: str, handler: Handler) -> None:
    own = vars(module).get(name)
    is_plain = own == getattr(type(module), name).__get__(module)  # as it is after a pickle
    setattr(module, name, Method(module, name, handler, None if is_plain else own))


def restore_methods(module: Any) -> None:
    for name, method in list(vars(module).items()):
        if isinstance(method, Method) and method.name == name:
            delattr(module, name)
            if method.own is not None:
                setattr(module, name, method.own)
