"""Gives the results of opened ops the layouts that eager's kernels give them.

For contiguous operands the two agree. For others no rule holds, and PyTorch's own tracing is wrong
for some ops, so the kernel is asked: it runs once, on zeros.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch._dispatch.python import no_python_dispatcher
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from ._decompositions import decompositions
from ._nodes import SYMBOLIC, aten

# These stay whole, but are traced with other strides than their kernels give.
_MISTRACED = (aten.index.Tensor, aten.floor_divide.default, aten.copysign.Tensor)

_staying_whole: ContextVar[Any] = ContextVar("staying_whole", default=None)


class _Operand(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any

    def zeros(self) -> Any:
        tensor = torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="cpu")
        tensor.untyped_storage().fill_(0)
        return tensor


def _example(item: Any) -> Any:
    """`item` with its sizes as they are in this trace. It adds no guard."""
    if isinstance(item, torch.Tensor):
        shape, strides = (tuple(map(_example, sizes)) for sizes in (item.shape, item.stride()))
        return _Operand(shape, strides, item.dtype)
    return item.node.hint if isinstance(item, SYMBOLIC) else item


def _order(operand: _Operand) -> list[int]:
    """The axes with more than one element, from the outermost in memory."""
    axes = [axis for axis, extent in enumerate(operand.shape) if extent > 1]
    return sorted(axes, key=lambda axis: -operand.strides[axis])


def _is_contiguous(operand: _Operand) -> bool:
    order = _order(operand)
    return order == sorted(order)


@functools.lru_cache(maxsize=256)
def _eager_results(op: Any, arguments: tuple[Any, ...], structure: Any) -> list[Any] | None:
    with _disable_current_modes(), no_python_dispatcher(), torch.no_grad():
        real = [item.zeros() if isinstance(item, _Operand) else item for item in arguments]
        positional, keywords = tree_unflatten(real, structure)
        try:
            return list(map(_example, tree_leaves(op(*positional, **keywords))))
        except (RuntimeError, IndexError):  # it does not take zeros
            return None


def _is_plain(item: Any) -> bool:
    if isinstance(item, torch.Tensor) and (item.layout != torch.strided or not item.is_cpu):
        return False
    return not isinstance(item, (torch.Tensor, *SYMBOLIC)) or not free_unbacked_symbols(item)


def _laid_out(result: Any, like: Any) -> Any:
    if not isinstance(like, _Operand) or not isinstance(result, torch.Tensor):
        return result
    ours = _example(result)
    if ours.shape != like.shape or _order(ours) == _order(like):
        return result
    order = sorted(range(result.ndim), key=lambda axis: -like.strides[axis])
    blank = aten.empty_permuted(result.shape, order, dtype=result.dtype, device=result.device)
    return aten.copy(blank, result)


def _as_in_eager(op: Any, arguments: Any, result: Any) -> Any:
    items, structure = tree_flatten(arguments)
    results, result_structure = tree_flatten(result)
    if not all(map(_is_plain, items + results)):
        return result
    examples = tuple(map(_example, items))
    if all(_is_contiguous(item) for item in examples if isinstance(item, _Operand)):
        return result
    likes = _eager_results(op, examples, structure) or results
    return tree_unflatten(list(map(_laid_out, results, likes)), result_structure)


def _is_worth_asking(op: Any) -> bool:
    """Views have no layout of their own, and attention is laid out where it is opened."""
    is_view = any(result.alias_info for result in op._schema.returns)
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    is_attention = "_scaled_dot_product" in op.name() or "softmax" in op.name()
    is_list = "_foreach_" in op.name()  # its parts are asked about, one at a time
    return not is_view and not is_random and not is_attention and not is_list


def _opener(op: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    asks = _is_worth_asking(op)

    def open_op(*arguments: Any, **keywords: Any) -> Any:
        if _staying_whole.get() is op:
            return NotImplemented
        try:
            result = function(*arguments, **keywords)
            if result is NotImplemented or not asks:
                return result
            return _as_in_eager(op, (arguments, keywords), result)
        except Exception:
            return NotImplemented  # so the op stays whole, and runs in PyTorch

    return open_op


def _whole(op: Any, *arguments: Any, **keywords: Any) -> Any:
    token = _staying_whole.set(op)
    try:
        return op(*arguments, **keywords)
    finally:
        _staying_whole.reset(token)


@functools.cache
def decompositions_with_layouts() -> dict[Any, Any]:
    table = {op: functools.partial(_whole, op) for op in _MISTRACED} | decompositions()
    return {op: _opener(op, function) for op, function in table.items()}
