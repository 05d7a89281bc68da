"""The `options` of torch.compile."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from .._library import choose
from ..cache import Cache
from ..program import ENGINES
from ..rules import Rules
from .report import Explanation

Path = str | os.PathLike[str]


@functools.cache
def _shared_cache(directory: str | None, disk: bool) -> Cache:
    return Cache(directory if disk else None, disk=disk)


@dataclass
class Options:
    rules: Rules | Path | Iterable[Path] | None = None
    dump: Path | None = None
    check: bool = False
    engine: str = "jit"
    disable: str | Iterable[str] | None = None
    cache: bool = True
    cache_dir: Path | None = None
    record: Explanation | None = None

    @staticmethod
    def read(given: Mapping[str, Any] | None) -> Options:
        for name in given or ():
            choose("gradfuse option", name, tuple(field.name for field in fields(Options)))
        options = Options(**given or {})
        choose("engine", options.engine, ENGINES)
        # A broken rule file or a missing library is an error, and no cause to fall back.
        options.for_compile()
        options.rules = options.rule_set()
        return options

    def rule_set(self) -> Rules | None:
        if self.rules is None or isinstance(self.rules, Rules):
            return self.rules
        return (
            Rules(self.rules) if isinstance(self.rules, str | os.PathLike) else Rules(*self.rules)
        )

    def for_compile(self) -> dict[str, Any]:
        """The options of Graph.compile()."""
        directory = os.fspath(self.cache_dir or os.environ.get("GRADFUSE_CACHE_DIR", ""))
        cache = _shared_cache(directory or None, self.cache)
        return {"engine": self.engine, "disable": self.disable, "cache": cache}
