"""The `options` of torch.compile."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from .._library import choose
from ..cache import Cache
from ..errors import InvalidError
from ..program import ENGINES
from ..rules import Rules
from ._report import Explanation


class OptionError(Exception):
    """Carries its cause, which is the user's to mend, past the handlers of our own failures."""


@functools.cache
def _disk_cache(directory: str | None) -> Cache:
    return Cache(directory, disk=True)


def _listed(items: Any) -> Iterable[Any]:
    return [items] if isinstance(items, str | os.PathLike) else items


def _instance(given: Mapping[str, Any], name: str, kind: type) -> Any:
    item = given.get(name)
    if item is not None and not isinstance(item, kind):
        raise InvalidError(f"the option {name} must be a {kind.__name__}, not {item!r}")
    return item


@dataclass(frozen=True)
class Options:
    rules: Rules | None
    dump: Path | None
    check: bool
    engine: str
    disable: tuple[str, ...]
    cache: Cache
    record: Explanation | None
    progress: bool

    @staticmethod
    def read(given: Mapping[str, Any]) -> Options:
        """Raises for a broken rule file or a missing library, which are no cause to fall back."""
        for name in given:
            choose("gradfuse option", name, tuple(field.name for field in fields(Options)))
        engine, rules, dump = given.get("engine", "jit"), given.get("rules"), given.get("dump")
        choose("engine", engine, ENGINES)
        directory = os.environ.get("GRADFUSE_CACHE_DIR") or None
        return Options(
            rules=rules if rules is None or isinstance(rules, Rules) else Rules(*_listed(rules)),
            dump=None if dump is None else Path(dump),
            check=bool(given.get("check")),
            engine=engine,
            disable=tuple(_listed(given.get("disable") or ())),
            cache=_instance(given, "cache", Cache) or _disk_cache(directory),
            record=_instance(given, "record", Explanation),
            progress=bool(given.get("progress")),
        )

    @contextlib.contextmanager
    def showing(self, work: str) -> Iterator[None]:
        """Tells the user of a stage of compiling, if they asked."""
        start = time.perf_counter()
        if self.progress:
            sys.stderr.write(f"gradfuse: {work}\n")
        yield
        if self.progress:
            sys.stderr.write(f"gradfuse: {work} took {time.perf_counter() - start:.1f} s\n")

    def for_compile(self) -> dict[str, Any]:
        """The options of Graph.compile()."""
        return {"engine": self.engine, "disable": self.disable or None, "cache": self.cache}
