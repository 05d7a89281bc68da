"""Respells a model's `as_strided` as sliding windows, which do not depend on where elements lie.

The operand's axes that follow one another in memory make a *run*. A call amounts to windows if each
axis of its result steps along one run, and stays within it.
"""

import math
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.fx.node import map_arg

from ._storage import addressing_calls

_NAMES = ("input", "size", "stride", "storage_offset")


class _Run(NamedTuple):
    axes: list[int]  # of the operand, the outermost first
    steps: list[tuple[int, int]]  # and the result's axis of each, the longest first


def _hint(size: Any) -> int:
    return int(size.node.hint if isinstance(size, torch.SymInt) else size)


def _agree(a: Any, b: Any) -> bool:
    """Sizes that are equal in this trace get a guard that they stay so."""
    return _hint(a) == _hint(b) and bool(a == b)


def _runs_of(x: Any) -> list[_Run]:
    """From the outermost."""
    runs: list[_Run] = []
    axes = (axis for axis in range(x.ndim) if _hint(x.shape[axis]) != 1)
    for axis in sorted(axes, key=lambda axis: -_hint(x.stride(axis))):
        span = x.stride(axis) * x.shape[axis]
        if not runs or not _agree(x.stride(runs[-1].axes[-1]), span):
            runs.append(_Run([], []))
        runs[-1].axes.append(axis)
    return runs


def _add_step(runs: list[_Run], x: Any, axis: int, stride: Any) -> bool:
    for run in runs:
        unit = x.stride(run.axes[-1])
        if 0 < _hint(unit) <= _hint(stride):
            step = _hint(stride) // _hint(unit)
            run.steps.append((step, axis))
            return _agree(stride, step * unit)
    return False


def _reach(steps: Any, size: Any) -> Any:
    return sum((size[axis] - 1) * step for step, axis in steps) + 1


def _as_runs(x: Any, size: Any, stride: Any) -> list[_Run] | None:
    sizes, runs = list(map(_hint, size)), _runs_of(x)
    moving = [axis for axis, extent in enumerate(sizes) if extent != 1]
    if 0 in sizes or not all(_add_step(runs, x, axis, stride[axis]) for axis in moving):
        return None
    for axes, steps in runs:
        steps.sort(reverse=True)
        if _reach(steps, sizes) > math.prod(_hint(x.shape[axis]) for axis in axes):
            return None
        # PyTorch loses what lies between windows that are written to.
        has_gaps = any(_reach(steps[i + 1 :], sizes) < s for i, (s, _) in enumerate(steps[:-1]))
        if has_gaps and x._version:
            return None
    return runs


def _windows(x: Any, size: Any, runs: Any) -> Any:
    order = [axis for axes, _ in runs for axis in axes]
    extents = [math.prod(x.shape[axis] for axis in axes) for axes, _ in runs]
    y = x.permute(order + [axis for axis in range(x.ndim) if axis not in order]).view(extents)
    places: dict[int, int] = {}
    for at, (_, steps) in enumerate(runs):
        y = y.narrow(at, 0, _reach(steps, size))
        for i, (step, axis) in enumerate(steps):
            places[axis] = at
            if i == len(steps) - 1:
                y = y[(slice(None),) * at + (slice(None, None, step),)]
            else:
                y, at = y.unfold(at, _reach(steps[i + 1 :], size), step), y.ndim
    order = [places[axis] for axis in sorted(places)]
    return y.permute(order + [axis for axis in range(y.ndim) if axis not in order]).view(size)


def _arguments_of_windows(node: Node) -> tuple[Any, ...] | None:
    given = dict(zip(_NAMES, node.args, strict=False)) | node.kwargs
    if node.target not in ("as_strided", torch.as_strided) or given.get(_NAMES[3]) is not None:
        return None
    examples = map_arg([given[name] for name in _NAMES[:3]], lambda n: n.meta.get("example_value"))
    if any(item is None for item in examples) or free_unbacked_symbols(examples):
        return None
    runs = _as_runs(*examples)
    return None if runs is None else (given["input"], given["size"], list(map(tuple, runs)))


def respell_windows(module: GraphModule) -> None:
    """Changes nothing unless every call that addresses storage amounts to windows."""
    calls = {node: _arguments_of_windows(node) for node in addressing_calls(module)}
    if None in calls.values():
        return
    for node, arguments in calls.items():
        with node.graph.inserting_before(node):
            call = node.graph.call_function(_windows, arguments)
        call.meta = node.meta
        node.replace_all_uses_with(call)
        node.graph.erase_node(node)
        call.graph.owning_module.recompile()
