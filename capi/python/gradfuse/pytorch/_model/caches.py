"""Keeps an empty KV cache out of a block's trace.

A language model fills a cache by default, even in training. Each block writes to its own place in
it, so each would need its own trace. But an empty cache only gives back what it is given. So the
block runs on a stand-in that does just that, and the real cache is updated afterwards.
"""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import torch

Call = Callable[[tuple[Any, ...], dict[str, Any]], Any]


class _OtherUseError(Exception):
    """The block wants more of its cache than `update`."""


def cache_among(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    for item in (*arguments, *keywords.values()):
        if hasattr(type(item), "get_seq_length") and hasattr(type(item), "update"):
            return item
    return None


class _StandIn:
    def __init__(self, answers: list[Any] | None = None) -> None:
        self._updates: list[Any] = []
        self._answers = answers

    def update(self, keys: Any, values: Any, *arguments: Any, **keywords: Any) -> Any:
        if self._answers is not None:
            return self._answers.pop(0)
        self._updates.append((keys, values, arguments, keywords))
        return keys, values

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise _OtherUseError(name)


@functools.cache
def _stand_in_for(kind: type) -> type:
    """It passes for a cache of this class, but has none of its state."""
    return type(kind.__name__, (_StandIn, kind), {})


def _with(stand_in: Any, cache: Any, call: Call, arguments: Any, keywords: Any) -> Any:
    return call(
        tuple(stand_in if item is cache else item for item in arguments),
        {name: stand_in if item is cache else item for name, item in keywords.items()},
    )


def _is_echo(update: Any, answer: Any) -> bool:
    return all(torch.equal(given, got) for given, got in zip(update[:2], answer, strict=True))


class Deferral:
    def __init__(self) -> None:
        self._unsuited: set[type] = set()
        # For each cache, the blocks that have had it; or None if it never was empty.
        self._writers: weakref.WeakKeyDictionary[Any, set[int] | None] = weakref.WeakKeyDictionary()

    def suits(self, cache: Any, block: Any) -> bool:
        """Whether the block's place in the cache is likely to be empty."""
        if type(cache) in self._unsuited or not isinstance(cache, Hashable):
            return False
        if cache not in self._writers:
            self._writers[cache] = set() if _can_stand_in(cache) and _is_empty(cache) else None
        writers = self._writers[cache]
        if writers is None or id(block) in writers:
            return False
        writers.add(id(block))
        return True

    def run(self, traced: Call, eager: Call, cache: Any, arguments: Any, keywords: Any) -> Any:
        """Gives NotImplemented, with the cache as it was, if the block cannot use a stand-in."""
        real_kind: type = type(cache)
        kind = _stand_in_for(real_kind)
        stand_in = kind()
        try:
            results = _with(stand_in, cache, traced, arguments, keywords)
        except _OtherUseError:
            results = NotImplemented
        if results is NotImplemented or vars(stand_in).keys() != vars(kind()).keys():
            self._unsuited.add(real_kind)
            return NotImplemented
        updates = stand_in._updates
        answers = [cache.update(k, v, *rest, **named) for k, v, rest, named in updates]
        if all(map(_is_echo, updates, answers)):
            return results
        return _with(kind(answers), cache, eager, arguments, keywords)


def _can_stand_in(cache: Any) -> bool:
    if getattr(cache, "is_compileable", False):
        return False  # it has a fixed size, and gives back all of its rows
    # A stand-in would answer with the class's default.
    return not any(hasattr(type(cache), name) for name in getattr(cache, "__dict__", ()))


def _is_empty(cache: Any) -> bool:
    try:
        return not cache.get_seq_length()
    except ValueError:  # it holds recurrent states alone
        return False
