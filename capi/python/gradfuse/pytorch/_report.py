"""What gradfuse.explain tells."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ..errors import Error
from ..program import Program

_NEVER_FIRED = " never fired"


def describe(error: Exception) -> str:
    """One line for a reason."""
    message = str(error).strip().partition("\n")[0]
    return message if isinstance(error, Error) else f"{type(error).__name__}: {message}"


@dataclass(frozen=True)
class Fallback:
    """An op that runs in PyTorch. `place` is a file and line of the model, if that is known."""

    op: str
    reason: str
    place: str


@dataclass(frozen=True, eq=False)
class Fused:
    """ATen ops that became one program, and its graph text."""

    ops: list[str]
    text: str
    program: Program
    _options: dict[str, Any] = field(repr=False)

    def plan(self) -> str:
        """What each kernel computes and stores."""
        return self.program.graph.dump("plan", **self._options)

    @functools.cached_property
    def _warnings(self) -> list[str]:
        found: list[str] = []
        stage = "plan" if self._options["engine"] == "jit" else "optimized"
        self.program.graph.dump(stage, log=lambda _, text: found.append(text), **self._options)
        return found

    def __str__(self) -> str:
        info = self.program.info()
        fired = ", ".join(f"{name} x{count}" for name, count in sorted(info.rewrites.items()))
        summary = f"{len(self.ops)} ops fused into {info.kernels} kernels"
        return f"{summary}\n    rewrites: {fired}" if fired else summary


@dataclass
class GraphReport:
    """One graph from PyTorch. `kind` is forward, backward or inference."""

    kind: str
    programs: list[Fused] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"{self.kind} graph", *(f"  {program}" for program in self.programs)]
        alike = Counter((item.op, item.reason, item.place) for item in self.fallbacks)
        for (op, reason, place), count in alike.items():
            times = f" x{count}" if count > 1 else ""
            lines.append(f"  {op}{times} runs in PyTorch: {reason}{place and f' ({place})'}")
        return "\n".join(lines)


@dataclass(eq=False, repr=False)
class Explanation:
    """Every graph that was compiled with this as the option `record`."""

    graphs: list[GraphReport] = field(default_factory=list)

    @property
    def programs(self) -> list[Fused]:
        return [program for graph in self.graphs for program in graph.programs]

    @property
    def fallbacks(self) -> list[Fallback]:
        return [fallback for graph in self.graphs for fallback in graph.fallbacks]

    @property
    def warnings(self) -> list[str]:
        """The added rules that fired in no program, and the unmet requests of `beside`."""
        by_subject: dict[str, list[str]] = {}
        for text in (text for program in self.programs for text in program._warnings):
            by_subject.setdefault(text.partition(_NEVER_FIRED)[0], []).append(text)
        fired = {name for program in self.programs for name in program.program.info().rewrites}
        return [
            max(texts, key=len)  # a near miss takes more words than no match
            for subject, texts in by_subject.items()
            if _NEVER_FIRED not in texts[0] or subject.split("`")[-2] not in fired
        ]

    def __repr__(self) -> str:
        total = f"graphs: {len(self.graphs)}, programs: {len(self.programs)}, "
        total += f"ops that fell back: {len(self.fallbacks)}"
        warnings = (f"warning: {text}" for text in self.warnings)
        return "\n".join([*map(str, self.graphs), *warnings, total])
