"""Sets of definitions, gradients, rewrites and passes."""

from __future__ import annotations

import ctypes
import os
import traceback
from collections.abc import Callable, Iterable

from . import _structs
from ._library import Handle, Text, encode, encode_names, jit
from .errors import MismatchError
from .graph import Graph

_INVALID = 1

# Caches and programs may call a pass long after its Rules object has gone.
_callbacks: list[object] = []


class Rules:
    """The built-in rules and those of `paths`. A graph keeps the set as it was when it was made."""

    def __init__(self, *paths: str | os.PathLike[str]) -> None:
        self.handle = Handle(jit.rules_release)
        jit.rules_create(self.handle.receiver)
        for path in paths:
            self.load(path)

    def parse(self, text: str, name: str = "<rules>") -> Rules:
        """Adds the text of a .rules file. `name` stands for the file in messages."""
        data = text.encode()
        jit.rules_parse(self.handle, data, len(data), encode(name))
        return self

    def load(self, path: str | os.PathLike[str]) -> Rules:
        jit.rules_load(self.handle, encode(path))
        return self

    def load_plugin(self, path: str | os.PathLike[str]) -> Rules:
        jit.rules_load_plugin(self.handle, encode(path))
        return self

    def add_pass(
        self, name: str, run: Callable[[Graph], None], *, version: str, after: str | None = None
    ) -> Rules:
        """Adds a pass. `version` is part of the cache key: change it when `run` changes.

        The graph that `run` receives lasts only for that call. If `run` raises, the compile fails
        with a message that gives the exception and where it came from.
        """

        def callback(pointer: int, _: object) -> int:
            try:
                with Graph._borrow(pointer) as graph:
                    run(graph)
            except BaseException as error:  # ctypes would swallow it and report success
                # The cause comes first, since the library cuts a long message short.
                message = f"{error!r}\n{''.join(traceback.format_tb(error.__traceback__)[1:])}"
                return int(jit.set_error(_INVALID, message.encode(errors="replace")))
            return 0

        description = _structs.Pass(
            name=encode(name),
            version=encode(version),
            after=encode(after),
            run=_structs.PassFunction(callback),
        )
        jit.rules_add_pass(self.handle, ctypes.byref(description))
        _callbacks.append(description)
        return self

    def check(
        self,
        only: str | Iterable[str] | None = None,
        *,
        added_only: bool = False,
        trials: int = 0,
        seed: int = 0,
    ) -> str:
        """Looks for counterexamples. Returns the report, or raises MismatchError with it."""
        options = _structs.RulesCheckOptions(
            only=encode_names(only), added_only=added_only, trials=trials, seed=seed
        )
        report = Text()
        try:
            jit.rules_check(self.handle, ctypes.byref(options), report.receiver)
        except MismatchError as error:
            raise MismatchError(f"{error}\n{report}") from None
        return str(report)
