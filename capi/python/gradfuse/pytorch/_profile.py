"""What gradfuse.profile tells."""

from __future__ import annotations

import ctypes
import functools
import time
import warnings
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.autograd import profiler_legacy

from .._library import jit
from ..program import KernelProfile
from ._kernels import PREFIX, listeners
from ._report import Fallback, GraphReport

_SHOWN_ROWS = 30


@dataclass
class ProfileRow:
    """The runs of the kernels of one name, or the calls of one op that PyTorch ran."""

    name: str
    calls: int = 0
    milliseconds: float = 0
    flops: float = 0
    bytes: float = 0
    in_pytorch: bool = False


@dataclass
class Profile:
    """`result` is what the function gave, and `peak` the machine's f32 operations a second."""

    result: Any = field(repr=False)
    milliseconds: float
    peak: float
    rows: list[ProfileRow]
    fallbacks: list[Fallback]

    def _line(self, row: ProfileRow) -> tuple[str, ...]:
        seconds = max(row.milliseconds, 1e-6) / 1e3
        rates = f"{row.flops / seconds / self.peak:.0%}", f"{row.bytes / seconds / 1e9:.1f}"
        return (
            f"{row.name} (PyTorch)" if row.in_pytorch else row.name,
            str(row.calls or ""),
            f"{row.milliseconds:.2f}",
            f"{row.milliseconds / self.milliseconds:.1%}",
            *(rates if row.flops or row.bytes else ("", "")),
        )

    def __str__(self) -> str:
        rows, rest = self.rows[:_SHOWN_ROWS], self.rows[_SHOWN_ROWS:]
        if rest:
            calls, spent = sum(row.calls for row in rest), sum(row.milliseconds for row in rest)
            rows.append(ProfileRow(f"{len(rest)} more", calls, spent))
        between = self.milliseconds - sum(row.milliseconds for row in self.rows)
        flops, moved = sum(row.flops for row in self.rows), sum(row.bytes for row in self.rows)
        rows.append(ProfileRow("Python, compiling and the rest", 0, max(between, 0)))
        rows.append(ProfileRow("In all", 0, self.milliseconds, flops, moved))
        table = [("Kernel", "Calls", "ms", "Share", "Of peak", "GB/s"), *map(self._line, rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
            for name, *cells in table
        ]
        lines += ["", f"The peak is {self.peak / 1e9:.0f} GFLOP/s in f32."]
        for each, count in Counter(self.fallbacks).items():
            place = f" at {each.place}" if each.place else ""
            lines.append(f"Fell back: {each.op} x{count}{place}: {each.reason}")
        return "\n".join(lines if self.fallbacks else [*lines, "Nothing fell back."])


class _Listener:
    def __init__(self) -> None:
        self.rows: dict[str, ProfileRow] = {}
        self.graphs: dict[int, GraphReport] = {}

    def add_graph(self, report: GraphReport) -> None:
        self.graphs[id(report)] = report

    def add_kernel(self, name: str, kernel: KernelProfile, *, in_pytorch: bool = False) -> None:
        row = self.rows.setdefault(name, ProfileRow(name, in_pytorch=in_pytorch))
        row.calls += 1
        row.milliseconds += kernel.milliseconds
        row.flops += kernel.flops
        row.bytes += kernel.bytes

    def add_ops(self, events: Any) -> None:
        """Each op counts with the ops that it calls."""
        for event in events:
            parent = event.cpu_parent
            while parent is not None and not parent.name.startswith(("aten::", PREFIX)):
                parent = parent.cpu_parent
            if parent is None and event.name.startswith("aten::"):
                spent = KernelProfile(event.name, event.cpu_time_total / 1e3, 0, 0)
                self.add_kernel(event.name, spent, in_pytorch=True)


@functools.cache
def _peak(threads: int) -> float:
    flops = ctypes.c_double()
    jit.host_peak(threads, None, ctypes.byref(flops))
    return flops.value


def _op_profiler() -> Any:
    """The older one, since the newer prints to standard error."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        return profiler_legacy.profile()


def profile(
    function: Callable[..., Any], arguments: tuple[Any, ...], keywords: Mapping[str, Any]
) -> Profile:
    listener = _Listener()
    listeners.append(listener)
    try:
        with _op_profiler() as traced:
            start = time.perf_counter()
            result = function(*arguments, **keywords)
            milliseconds = 1e3 * (time.perf_counter() - start)
    finally:
        listeners.remove(listener)
    listener.add_ops(traced.function_events)
    rows = sorted(listener.rows.values(), key=lambda row: -row.milliseconds)
    fallbacks = [each for graph in listener.graphs.values() for each in graph.fallbacks]
    peak = _peak(torch.get_num_threads())
    return Profile(result, milliseconds, peak, rows, fallbacks)
