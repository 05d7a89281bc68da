"""Ops that read or write at positions that tensors give."""

from typing import Any

from .._nodes import aten, is_backward, is_view
from .._text import Shape, UntranslatableError, Value, accumulator_type, call, cast, convert, spell
from .table import Result, translates

_NO_REDUCTION, _MEAN = 0, 1


def _checked(out: Result, index: Value, extent: Any) -> str:
    return out.require_index(cast(index, "s64"), extent)


def _from_either_end(out: Result, index: Value, extent: Any) -> str:
    wide = cast(index, "s64")
    text = f"select({wide} < 0, {wide} + {spell(extent)}, {wide})"
    return out.require_index(text, extent)


def _add_at(out: Result, updates: str, dtype: str, indices: list[str], base: Value | None) -> str:
    wide = accumulator_type(out.dtype)
    text = call("scatter_add", convert(updates, dtype, wide), indices, out.shape, "drop=true")
    return convert(text if base is None else f"{cast(base, wide)} + {text}", wide, out.dtype)


@translates("embedding")
def embedding(out: Result, table: Value, index: Value, *_: Any) -> str:
    return call("take", table, _checked(out, index, table.shape[0]), 0, "fill=0")


@translates("embedding_dense_backward")
def embedding_backward(
    out: Result, gradient: Value, index: Value, count: Any, padding: Any, by_frequency: bool
) -> str:
    if by_frequency:
        raise UntranslatableError("it scales gradients by frequency")
    row = cast(index, "s64")
    if padding != -1:  # what is added outside the table is dropped
        row = call("select", f"{row} == {spell(padding)}", -1, row)
    rows = call("broadcast", row, gradient.shape, range(index.rank))
    columns = call("positions", gradient.shape, index.rank)
    return _add_at(out, gradient.text, gradient.dtype, [rows, columns], None)


@translates("index_select")
def index_select(out: Result, x: Value, dim: int, index: Value) -> str:
    if x.rank == 0:
        raise UntranslatableError("it indexes a scalar")
    return call(
        "reshape", call("take", x, _checked(out, index, x.shape[dim]), dim, "fill=0"), out.shape
    )


def _along(out: Result, x: Value, dim: int, index: Value) -> list[str]:
    """The indices of torch.gather and torch.scatter."""
    if x.rank == 0 or index.rank != x.rank:
        raise UntranslatableError("it indexes a scalar, or with one")
    indices = [call("positions", index.shape, axis) for axis in range(x.rank)]
    indices[dim] = _checked(out, index, x.shape[dim])
    return indices


def _is_one_per_row(x: Value, dim: int, index: Value) -> bool:
    rows = [1 if axis == dim % x.rank else extent for axis, extent in enumerate(x.shape)]
    return x.rank > 0 and index.shape == rows


def _is_chosen(out: Result, x: Value, dim: int, index: Value) -> str:
    return f"{call('positions', x.shape, dim)} == {_checked(out, index, x.shape[dim])}"


def _is_logits(node: Any) -> bool:
    while is_view(node) or node.target in (aten._to_copy.default, aten.clone.default):
        node = node.args[0]
    return node.target in (aten._log_softmax.default, aten.mm.default, aten.addmm.default)


@translates("gather")
def gather(out: Result, x: Value, dim: int, index: Value, *, sparse_grad: bool = False) -> str:
    # A comparison fuses with a loss, where a gather would have the logits stored.
    if _is_one_per_row(x, dim, index) and _is_logits(out.node.args[0]):
        return call("sum", call("select", _is_chosen(out, x, dim, index), x, 0), dim, True)
    return call("gather", x, _along(out, x, dim, index), "fill=0")


def _scattered(source: Value, index: Value) -> str:
    """The part of `source` that a scatter reads."""
    updates = source.text
    for axis, extent in enumerate(index.shape):
        updates = call("slice", updates, axis, 0, extent)
    return updates


def _set_at(x: Value, indices: list[str], updates: str) -> str:
    return call("scatter_set", x, indices, updates, "drop=true")


@translates("scatter_add")
def scatter_add(out: Result, x: Value, dim: int, index: Value, source: Value) -> str:
    if _is_one_per_row(x, dim, index) and source.shape == index.shape and is_backward(out.node):
        return call("select", _is_chosen(out, x, dim, index), f"{x} + {source}", x)
    return _add_at(out, _scattered(source, index), source.dtype, _along(out, x, dim, index), x)


@translates("scatter.value")
def scatter_number(out: Result, x: Value, dim: int, index: Value, value: Any) -> str:
    return _set_at(x, _along(out, x, dim, index), cast(value, out.dtype))


@translates("scatter.src")
def scatter(out: Result, x: Value, dim: int, index: Value, source: Value) -> str:
    # A comparison fuses, as in the gradient of a maximum, but an input may be written in place.
    if _is_one_per_row(x, dim, index) and source.shape == index.shape and not x.is_input:
        return call("select", _is_chosen(out, x, dim, index), source, x)
    return _set_at(x, _along(out, x, dim, index), _scattered(source, index))


def _on_axis(x: Value, dim: int, index: str) -> list[str]:
    return ["none"] * (dim % x.rank) + [call("reshape", index, [-1])]


@translates("index_copy")
def index_copy(out: Result, x: Value, dim: int, index: Value, source: Value) -> str:
    if x.rank == 0 or source.rank != x.rank:
        raise UntranslatableError("it indexes a scalar")
    return _set_at(x, _on_axis(x, dim, _checked(out, index, x.shape[dim])), source.text)


@translates("index_fill.int_Scalar index_fill.int_Tensor")
def index_fill(out: Result, x: Value, dim: int, index: Value, value: Any) -> str:
    if x.rank == 0:
        raise UntranslatableError("it indexes a scalar")
    indices = _on_axis(x, dim, _from_either_end(out, index, x.shape[dim]))
    return _set_at(x, indices, cast(value, out.dtype))


def _broadcast_shape(values: list[Value]) -> Shape:
    rank = max(value.rank for value in values)
    shapes = [[1] * (rank - value.rank) + value.shape for value in values]
    return [next((e for e in extents if e != 1), 1) for extents in zip(*shapes, strict=True)]


def _advanced(out: Result, x: Value, given: list[Value | None]) -> tuple[Shape, list[str]]:
    """The shape that NumPy's advanced indexing picks, and an index of that shape for each axis."""
    tensors = {axis: index for axis, index in enumerate(given) if index is not None}
    if any(index.dtype in ("bool", "u8") for index in tensors.values()):
        raise UntranslatableError("it indexes with a mask")
    picked = _broadcast_shape(list(tensors.values()))
    others = [axis for axis in range(x.rank) if axis not in tensors]
    first = min(tensors) if max(tensors) - min(tensors) + 1 == len(tensors) else 0
    shape = [x.shape[axis] for axis in others]
    shape[first:first] = picked
    indices = []
    for axis, extent in enumerate(x.shape):
        if axis in tensors:
            index, end = _from_either_end(out, tensors[axis], extent), first + len(picked)
            indices.append(call("broadcast", index, shape, range(end - tensors[axis].rank, end)))
        else:
            place = others.index(axis)
            indices.append(call("positions", shape, place + (len(picked) if place >= first else 0)))
    return shape, indices


@translates("index.Tensor _unsafe_index.Tensor")
def index(out: Result, x: Value, indices: list[Value | None]) -> str:
    return call("gather", x, _advanced(out, x, indices)[1], "fill=0")


@translates("index_put _unsafe_index_put")
def index_put(
    out: Result, x: Value, indices: list[Value | None], values: Value, accumulate: bool = False
) -> str:
    mask = indices[0]
    if len(indices) == 1 and mask and mask.dtype == "bool" and values.rank == 0 and not accumulate:
        chosen = call("broadcast", mask, x.shape, range(mask.rank))
        return call("select", chosen, cast(values, out.dtype), x)
    shape, places = _advanced(out, x, indices)
    fitted = call("reshape", values, values.shape[max(values.rank - len(shape), 0) :])
    updates = call("broadcast", fitted if values.rank > len(shape) else values, shape)
    if accumulate:
        return _add_at(out, updates, values.dtype, places, x)
    return _set_at(x, places, convert(updates, values.dtype, out.dtype))


def _class_weights(target: Value, weight: Value | None, ignored: Any, dtype: str) -> str:
    chosen = (
        cast(1, dtype) if weight is None else call("take", cast(weight, dtype), target, 0, "fill=0")
    )
    return call("select", f"{cast(target, 's64')} == {spell(ignored)}", 0, chosen)


def _is_target(x: Value, target: Value, ignored: Any) -> str:
    # A comparison fuses with the softmax beside it, where a gather or a scatter would not.
    column = call("unsqueeze", cast(target, "s64"), -1)
    return f"({call('iota', x.shape[-1])} == {column}) & ({column} != {spell(ignored)})"


@translates("nll_loss_forward")
def likelihood_loss(
    out: Result, x: Value, target: Value, weight: Value | None, reduction: int, ignored: Any
) -> list[str]:
    dtype, label = accumulator_type(out.dtype), cast(target, "s64")
    is_ignored = f"{label} == {spell(ignored)}"
    checked = out.require_index(f"select({is_ignored}, 0, {label})", x.shape[-1])
    if out.stands_alone:  # a check is made only if its result is used
        target = Value(f"select({is_ignored}, {label}, {checked})", "s64", target.shape, None)
    weights = _class_weights(target, weight, ignored, dtype)
    picked = call("sum", call("select", _is_target(x, target, ignored), cast(x, dtype), 0), -1)
    loss, total = f"-{picked} * {weights}", call("sum", weights)
    if reduction == _NO_REDUCTION and x.rank > 1:
        total = cast(0, dtype)
    elif reduction == _MEAN:
        loss = f"{call('sum', loss)} / {total}"
    else:
        loss = call("sum", loss)
    return [convert(text, dtype, out.dtype) for text in (loss, total)]


@translates("nll_loss_backward")
def likelihood_loss_backward(
    out: Result,
    gradient: Value,
    x: Value,
    target: Value,
    weight: Value | None,
    reduction: int,
    ignored: Any,
    total: Value,
) -> str:
    dtype = accumulator_type(out.dtype)
    scale = cast(gradient, dtype) + (f" / {cast(total, dtype)}" if reduction == _MEAN else "")
    rows = call("unsqueeze", f"-({scale}) * {_class_weights(target, weight, ignored, dtype)}", -1)
    return convert(call("select", _is_target(x, target, ignored), rows, 0), dtype, out.dtype)
