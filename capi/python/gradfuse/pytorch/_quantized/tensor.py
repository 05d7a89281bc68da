"""A quantised weight that passes for the tensor that it replaces.

Reading it gives the rounded values. A write that changes them, such as the merge of an adapter,
turns it back into plain values, since rounding again would lose most of a small change.
"""

from __future__ import annotations

import copy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from .._nodes import aten
from .._text import DTYPES, FLOATS
from . import programs

_PLAIN = "plain"
_TRANSPOSE = (aten.t.default, (), None)
_ALIASES = (aten.detach.default, aten.alias.default)
_PRODUCTS = {aten.mm.default: 2, aten.addmm.default: 3}  # and how many operands each has

View = tuple[Any, tuple[Any, ...], int | None]  # an op, its other arguments, and which result


@dataclass
class _Store:
    """What a weight shares with its views. In the plain format `codes` are the values."""

    format: str
    width: int
    codes: Any
    scales: Any
    activations: str | None = None  # the format that the layer's input is rounded to


class QuantizedTensor(torch.Tensor):  # type: ignore[misc]
    _store: _Store
    _views: tuple[View, ...]  # that lead here from the stored matrix

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls: Any, store: _Store, dtype: Any, views: tuple[View, ...] = ()) -> Any:
        with torch.utils._python_dispatch._disable_current_modes():
            like = _viewed(torch.empty(store.codes.shape[0], store.width, device="meta"), views)
        self = torch.Tensor._make_wrapper_subclass(
            cls, like.shape, like.stride(), like.storage_offset(), dtype=dtype, device="cpu"
        )
        self._store, self._views = store, views
        return self

    @staticmethod
    def of(weight: Any, format: str, *, is_transposed: bool) -> Any:
        matrix = weight.detach().t() if is_transposed else weight.detach()
        store = _Store(format, matrix.shape[1], *programs.quantize(format, matrix))
        return QuantizedTensor(store, weight.dtype, (_TRANSPOSE,) if is_transposed else ())

    @property
    def format(self) -> str:
        return self._store.format

    @property
    def activations(self) -> str | None:
        return None if self.format == _PLAIN else self._store.activations

    def with_activations(self, format: str | None) -> Any:
        store = replace(self._store, activations=format)
        return QuantizedTensor(store, self.dtype, self._views)

    @property
    def is_transposed(self) -> bool:
        return self._views == (_TRANSPOSE,)

    @property
    def codes(self) -> Any:
        return self._store.codes

    @property
    def scales(self) -> Any:
        return self._store.scales

    @property
    def data(self) -> Any:
        return self.detach()

    @data.setter
    def data(self, values: Any) -> None:
        is_own = isinstance(values, QuantizedTensor) and values._store is self._store
        if is_own and values._views == self._views:
            return  # as after `weight.data += change`
        if (values.shape, values.dtype, values.device) != (self.shape, self.dtype, self.device):
            raise RuntimeError("the data of a quantised weight must keep its shape and type")
        self.detach().copy_(values.detach())

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        context = self.format, self._store.width, self.activations, self.dtype, self._views
        return ["codes", "scales"], context

    @staticmethod
    def __tensor_unflatten__(parts: dict[str, Any], context: Any, *_: Any) -> Any:
        format, width, activations, dtype, views = context
        store = _Store(format, width, **parts, activations=activations)
        return QuantizedTensor(store, dtype, views)

    def _matrix(self) -> Any:
        store = self._store
        if store.format == _PLAIN:
            return store.codes
        dequantize = torch.ops.gradfuse.dequantize.default
        return dequantize(store.codes, store.scales, store.format, store.width, self.dtype)

    def plain(self) -> Any:
        return _viewed(self._matrix(), self._views)

    def dequantize(self) -> Any:
        return self.plain().clone() if self.format == _PLAIN else self.plain()

    def contiguous(self, *arguments: Any, **keywords: Any) -> Any:
        """Whoever asks for this wants the elements in memory, as a writer of files does."""
        return self.plain().contiguous(*arguments, **keywords)

    def storage(self) -> Any:
        """Writers of files tell tensors apart by this."""
        return self.codes.view(torch.uint8).storage()

    def data_ptr(self) -> int:
        raise RuntimeError("a quantised weight has no address; use `weight.dequantize()`")

    def numpy(self, *, force: bool = False) -> Any:
        return self.dequantize().numpy(force=force)

    def tolist(self) -> Any:
        return self.plain().tolist()

    def __repr__(self) -> str:
        return f"QuantizedTensor({self.format}, {list(self.shape)}, {self.dtype})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A file holds plain values, and so loads without gradfuse."""
        values = self.contiguous()
        if isinstance(self, torch.nn.Parameter):
            values = torch.nn.Parameter(values, self.requires_grad)
        return values.__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        twin = self.detach().clone().requires_grad_(self.requires_grad)
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(twin, self.requires_grad) if is_parameter else twin

    @classmethod
    def __torch_dispatch__(cls, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op._schema.is_mutable:
            return _write(op, args, kwargs)
        args = _with_rounded_input(op, args)
        for attempt in (_opened, _still_quantized, _product):
            if (result := attempt(op, args, kwargs)) is not NotImplemented:
                return result
        args, kwargs = tree_map_only(QuantizedTensor, QuantizedTensor.plain, (args, kwargs))
        return op(*args, **kwargs)


def _viewed(tensor: Any, views: tuple[View, ...]) -> Any:
    for op, arguments, index in views:
        tensor = op(tensor, *arguments) if index is None else op(tensor, *arguments)[index]
    return tensor


def _with_rounded_input(op: Any, args: Any) -> Any:
    """Only a layer's forward product rounds. Autograd is above this, and so sees the identity."""
    if _PRODUCTS.get(op) != len(args) or not isinstance(args[-1], QuantizedTensor):
        return args
    *bias, x, weight = args
    if not weight.activations or not weight.is_transposed or type(x) is QuantizedTensor:
        return args
    return *bias, torch.ops.gradfuse.fake_quantize.default(x), weight


def _opened(op: Any, args: Any, kwargs: Any) -> Any:
    """In inference mode an op such as `linear` arrives whole."""
    return op.decompose(*args, **kwargs) if torch.is_inference_mode_enabled() else NotImplemented


def _still_quantized(op: Any, args: Any, kwargs: Any) -> Any:
    weight = args[0]
    if not isinstance(weight, QuantizedTensor):
        return NotImplemented
    store, views = weight._store, weight._views
    if op in (aten.clone.default, aten._to_copy.default):
        dtype, device = kwargs.get("dtype") or weight.dtype, kwargs.get("device") or weight.device
        keeps_layout = kwargs.get("memory_format") in (None, torch.preserve_format)
        is_whole = views in ((), (_TRANSPOSE,)) and keeps_layout
        if not is_whole or device.type != "cpu" or DTYPES.get(dtype) not in FLOATS:
            return NotImplemented
        store = copy.copy(store)  # codes are never written, so copies may share them
        if store.format == _PLAIN:
            store.codes = store.codes.to(dtype, copy=True)
        return QuantizedTensor(store, dtype, views)
    if not op.is_view or kwargs or op is aten.view.dtype:
        return NotImplemented
    with torch.inference_mode(weight.is_inference()):
        if op in _ALIASES:
            return QuantizedTensor(store, weight.dtype, views)
        if op is aten.t.default and views[-1:] == (_TRANSPOSE,):
            return QuantizedTensor(store, weight.dtype, views[:-1])
        count = None
        if str(op._schema.returns[0].type) != "Tensor":
            count = len(op(torch.empty(weight.shape, device="meta"), *args[1:]))
        parts = [
            QuantizedTensor(store, weight.dtype, (*views, (op, tuple(args[1:]), index)))
            for index in ([None] if count is None else range(count))
        ]
    return parts[0] if count is None else parts


def _product(op: Any, args: Any, kwargs: Any) -> Any:
    """Outside a trace, a product reads the codes as they are."""
    if _PRODUCTS.get(op) != len(args) or kwargs or not isinstance(args[-1], QuantizedTensor):
        return NotImplemented
    *bias, x, weight = args
    store, views = weight._store, weight._views
    if type(x) is not torch.Tensor or type(store.codes) is not torch.Tensor:
        return NotImplemented
    if store.format == _PLAIN or views not in ((), (_TRANSPOSE,)) or not x.is_cpu:
        return NotImplemented
    if x.dtype != weight.dtype or x.shape[1:] != weight.shape[:1] or not x.numel():
        return NotImplemented
    parts = store.codes, store.scales, store.format, store.width
    product = programs.multiply(x, *parts, by_rows=bool(views))
    return product.add_(*bias) if bias else product


def _write(op: Any, args: Any, kwargs: Any) -> Any:
    """Loading a checkpoint or a broadcast writes the same values again, and changes nothing."""
    if torch.Tag.inplace_view in op.tags:
        raise RuntimeError(f"{op} cannot reshape a quantised weight; use `weight.dequantize()`")
    weights = [x for x in tree_leaves((args, kwargs)) if isinstance(x, QuantizedTensor)]
    matrices = {id(weight._store): weight._matrix() for weight in weights}
    real, named = tree_map_only(
        QuantizedTensor, lambda x: _viewed(matrices[id(x._store)], x._views), (args, kwargs)
    )
    result = op(*real, **named)
    for weight in weights:
        store = weight._store
        matrix = matrices[id(store)]
        if store.format != _PLAIN and not torch.equal(matrix, weight._matrix()):
            store.format, store.codes, store.scales = _PLAIN, matrix, matrix.new_empty(0)
    return args[0] if result is real[0] else result
