"""The output layer's result, as a tensor that is computed only if something reads it.

Casts, views of rows, arithmetic with numbers and tanh are only recorded, so that `cross_entropy`
can fuse them all with the layer. The record is made below autograd, which thus sees ordinary ops on
an ordinary tensor, and differentiates any other use of it as it always does.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from .._nodes import aten
from .._text import DTYPES, FLOATS, cast, convert, working_type
from .loss import Head, Losses

_ARITHMETIC = {
    overload: sign
    for op, sign in ((aten.add, "+"), (aten.sub, "-"), (aten.mul, "*"), (aten.div, "/"))
    for overload in (op.Tensor, op.Scalar)
}
_SAME_VALUES = (aten.alias.default, aten.detach.default, aten.clone.default)
_RESHAPES = (aten.view.default, aten._unsafe_view.default)
_TRANSPOSES = (aten.transpose.int, aten.permute.default, aten.t.default)
_CROSS_ENTROPY = inspect.signature(F.cross_entropy)
# These look at a tensor's memory, with no op for the dispatcher to see.
_READERS = """
    numpy tolist data_ptr const_data_ptr untyped_storage storage share_memory_ is_shared apply_
    __array__ __dlpack__ __reduce_ex__ __deepcopy__ __repr__ __format__
""".split()


def _untraced(method: Callable[..., Any]) -> Any:
    """Dynamo would trace this bookkeeping where a compiled function is given the logits."""
    return torch.compiler.disable(method)


@dataclass(frozen=True)
class _Recipe:
    """Logits as `head` applied to some rows of the layer's input."""

    head: Head
    rows: Callable[[], Any]  # with the input's width in place of the classes
    axis: int  # of the classes


class _Node:
    """The values of one lazy tensor. A view shares those of its parent, once either is read."""

    def __init__(self, make: Callable[..., Any], parent: _Node | None, *, is_view: bool) -> None:
        self._make, self._parent, self._is_view = make, parent, is_view
        self._is_inference = torch.is_inference_mode_enabled()
        self._owner: _Node | None = (parent._owner or parent) if parent and is_view else None
        self._value: Any = None

    @property
    def is_read(self) -> bool:
        """From then on it may have been written too."""
        return (self._owner or self)._value is not None

    def value(self) -> Any:
        if self._value is None:
            with (
                torch.inference_mode(self._is_inference),
                torch.no_grad(),
                torch.autocast("cpu", enabled=False),
            ):
                is_shared = self._parent is not None and self._is_view
                self._value = self._make(self._parent.value()) if is_shared else self._as_made()  # type: ignore[union-attr]
        return self._value

    def _as_made(self) -> Any:
        return self._make() if self._parent is None else self._make(self._parent._as_made())


@dataclass
class _Origin:
    """What the lazy tensors from one call of the layer share."""

    losses: Losses
    weight: Any
    bias: Any
    is_watched: bool = False  # someone wants the gradient of the logits


class Logits(torch.Tensor):  # type: ignore[misc]
    _node: _Node
    _recipe: _Recipe
    _origin: _Origin

    @staticmethod
    def __new__(cls: Any, like: Any, node: _Node, recipe: _Recipe, origin: _Origin) -> Any:
        self = torch.Tensor._make_wrapper_subclass(
            cls, like.shape, like.stride(), like.storage_offset(), dtype=like.dtype, device="cpu"
        )
        self._node, self._recipe, self._origin = node, recipe, origin
        return self

    @classmethod
    @_untraced
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        with torch._C.DisableTorchFunctionSubclass():
            if function is F.cross_entropy:
                given = _CROSS_ENTROPY.bind(*args, **kwargs)
                given.apply_defaults()
                if (loss := _fused_loss(**given.arguments)) is not None:
                    return loss
            elif name in _READERS and isinstance(args[0], Logits):
                real = args[0]._node.value().detach().requires_grad_(args[0].requires_grad)
                return function(real, *args[1:], **kwargs)
            elif name in ("register_hook", "retain_grad"):
                args[0]._origin.is_watched = True
            elif function in (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward):
                for lazy in tree_leaves((args[1:], kwargs)):
                    if isinstance(lazy, Logits):
                        lazy._origin.is_watched = True
            elif (
                name == "__set__"
                and function.__self__.__name__ == "data"
                and isinstance(args[0], Logits)
            ):
                return _set_data(*args)
            return function(*args, **kwargs)

    @classmethod
    @_untraced
    def __torch_dispatch__(cls, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, first = kwargs or {}, args[0]
        if isinstance(first, Logits):
            if torch.Tag.inplace_view in op.tags:  # its views must keep their shapes
                first._node = _Node(aten.alias.default, first._node, is_view=True)
                op(first._node.value(), *args[1:], **kwargs)
                return return_and_correct_aliasing(op, args, kwargs, first)
            if (recorded := _record(op, first, args[1:], kwargs)) is not NotImplemented:
                return recorded
        real, named = tree_map_only(Logits, lambda lazy: lazy._node.value(), (args, kwargs))
        result = op(*real, **named)
        return first if op._schema.is_mutable and result is real[0] else result


def _set_data(lazy: Logits, data: Any) -> None:
    values = data._node.value() if isinstance(data, Logits) else data.detach()
    lazy.data = Logits(values, lazy._node, lazy._recipe, lazy._origin)  # for its shape and type
    lazy._node = _Node(lambda: values, None, is_view=False)
    lazy._node.value()  # so that the recipe is no longer used


# ---- Recording -----------------------------------------------------------------------------------


def _record(op: Any, x: Logits, arguments: Any, keywords: Any) -> Any:
    if x._node.is_read or x.is_inference() != torch.is_inference_mode_enabled():
        return NotImplemented
    if (
        x.is_inference()
        and (parts := op.decompose(x, *arguments, **keywords)) is not NotImplemented
    ):
        return parts  # as autograd would have opened it
    step = _elementwise(op, x, arguments, keywords)
    if step is None and op not in (*_RESHAPES, *_TRANSPOSES, aten.slice.Tensor, aten.select.int):
        return NotImplemented
    blank = torch.empty(0, dtype=x.dtype, device="meta")
    blank = blank.as_strided(x.shape, x.stride(), x.storage_offset())
    like = op(blank, *arguments, **{k: v for k, v in keywords.items() if k != "device"})
    recipe = x._recipe
    if step is None:
        moved = _move_rows(op, recipe, x, arguments, like)
        if moved is None:
            return NotImplemented
        recipe = moved
    elif step:
        recipe = replace(recipe, head=recipe.head.then(step))
    is_view = op.is_view or op in _RESHAPES
    node = _Node(lambda value: op(value, *arguments, **keywords), x._node, is_view=is_view)
    return Logits(like, node, recipe, x._origin)


def _elementwise(op: Any, x: Any, arguments: Any, keywords: Any) -> str | None:
    """The op as graph text on `z`, which is empty if the values stay as they are."""
    dtype, wide = DTYPES[x.dtype], working_type(DTYPES[x.dtype])
    if op in _SAME_VALUES:
        return ""
    if op is aten._to_copy.default:
        target = DTYPES.get(keywords.get("dtype") or x.dtype)
        stays = keywords.get("device") in (None, x.device) and not keywords.get("pin_memory")
        return f"{target}(z)" if target in FLOATS and stays else None
    if op is aten.tanh.default:
        return convert(f"tanh({convert('z', dtype, wide)})", wide, dtype)
    if op in _ARITHMETIC and len(arguments) == 1 and not keywords:
        (number,) = arguments
        if type(number) in (int, float) and math.isfinite(number) and number:
            text = f"{convert('z', dtype, wide)} {_ARITHMETIC[op]} {cast(number, wide)}"
            return convert(text, wide, dtype)
    return None


def _move_rows(op: Any, recipe: _Recipe, x: Any, arguments: Any, like: Any) -> _Recipe | None:
    """The recipe after a view, unless that cuts across the classes."""
    rows, axis = recipe.rows, recipe.axis
    if op in _RESHAPES:
        if axis != x.ndim - 1 or like.shape[-1:] != x.shape[-1:]:
            return None
        shape = (*like.shape[:-1], recipe.head.width)
        return replace(recipe, rows=lambda: rows().reshape(shape), axis=like.ndim - 1)
    if op in _TRANSPOSES:
        marker = torch.empty([2 if each == axis else 1 for each in range(x.ndim)], device="meta")
        axis = op(marker, *arguments).shape.index(2)
    else:
        cut = (arguments[0] if arguments else 0) % x.ndim
        if cut == axis:
            return recipe if like.shape == x.shape else None
        axis -= op is aten.select.int and cut < axis
    return replace(recipe, rows=lambda: op(rows(), *arguments), axis=axis)


# ---- The loss ------------------------------------------------------------------------------------


def _fused_loss(
    input: Any, target: Any, ignore_index: int, reduction: str, label_smoothing: float, **rest: Any
) -> Any:
    """None where PyTorch must find the loss, or raise."""
    if not isinstance(input, Logits) or any(item is not None for item in rest.values()):
        return None
    recipe, origin = input._recipe, input._origin
    needs_gradient = input.requires_grad and torch.is_grad_enabled()
    if (
        input._node.is_read
        or origin.is_watched
        or (needs_gradient and not _is_stock(input.grad_fn))
    ):
        return None
    if type(target) is not torch.Tensor or target.dtype != torch.int64 or not target.is_cpu:
        return None
    if recipe.axis != 1 or target.shape != input.shape[:1] + input.shape[2:] or not target.numel():
        return None
    if reduction not in ("mean", "sum", "none") or not 0 <= label_smoothing <= 1:
        return None
    is_widened = torch.is_autocast_enabled("cpu") and input.dtype.itemsize < 4
    head = recipe.head.then("f32(z)") if is_widened else recipe.head
    with torch.set_grad_enabled(needs_gradient):
        x = recipe.rows().movedim(1, -1).reshape(-1, head.width)
        settings = int(ignore_index), reduction, float(label_smoothing)
        loss = origin.losses(head, settings, x, origin.weight, origin.bias, target.reshape(-1))
    if loss is None:
        return None
    loss = loss.view(target.shape) if reduction == "none" else loss
    if not needs_gradient:
        return loss
    unfused = functools.partial(
        F.cross_entropy,
        ignore_index=ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )
    return _Fork.apply(loss, input, target, unfused)


def _path(node: Any) -> Iterator[Any]:
    """Autograd's nodes from this one on, up to the first that is not PyTorch's own."""
    while node is not None:
        yield node
        if type(node) is not getattr(torch._C._functions, type(node).__name__, None):
            return
        node = node.next_functions[0][0] if node.next_functions else None


def _is_stock(node: Any) -> bool:
    """Whether the gradient goes from this node to the layer by PyTorch's own formulas."""
    return any(isinstance(each, _Layer._backward_cls) for each in _path(node))


def _has_hooks(node: Any) -> bool:
    """Only the handle of one more hook shows the others."""
    with (
        node.register_prehook(lambda _: None) as before,
        node.register_hook(lambda *_: None) as after,
    ):
        return len(before.hooks_dict_ref()) > 1 or len(after.hooks_dict_ref()) > 1


class _Fork(torch.autograd.Function):  # type: ignore[misc]
    """Gives the gradient to the fused loss; or to the logits, if by then someone watches them."""

    @staticmethod
    def forward(context: Any, loss: Any, logits: Logits, target: Any, unfused: Any) -> Any:
        context.save_for_backward(target)
        context.logits, context.unfused = (logits._origin, logits._node), unfused
        return loss.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(context: Any, gradient: Any) -> Any:
        (target,), (origin, node) = context.saved_tensors, context.logits
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            del context.logits  # or the weight would be copied at its next write
        if not origin.is_watched and not any(map(_has_hooks, _path(context.next_functions[1][0]))):
            return gradient, None, None, None
        values = _Node(node._as_made, None, is_view=False).value().detach().requires_grad_()
        with torch.enable_grad():
            loss = context.unfused(values.to(gradient.dtype), target)
        return None, *torch.autograd.grad(loss, values, gradient), None, None


# ---- The layer -----------------------------------------------------------------------------------


class _Layer(torch.autograd.Function):  # type: ignore[misc]
    """Its backward pass runs only if something other than a fused loss has used the logits."""

    @staticmethod
    def forward(context: Any, losses: Losses, dtype: Any, x: Any, weight: Any, bias: Any) -> Any:
        def compute() -> Any:
            return F.linear(x.to(dtype), weight.to(dtype), None if bias is None else bias.to(dtype))

        context.set_materialize_grads(False)
        context.save_for_backward(x, weight)
        like = torch.empty((*x.shape[:-1], weight.shape[0]), dtype=dtype, device="meta")
        recipe = _Recipe(Head.of(x, weight, bias, dtype), lambda: x, x.ndim - 1)
        node = _Node(compute, None, is_view=False)
        return Logits(like, node, recipe, _Origin(losses, weight, bias))

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        if gradient is None:
            return None, None, None, None, None
        x, weight = context.saved_tensors
        rows, needs = gradient.flatten(0, -2), context.needs_input_grad[2:]
        dx = gradient @ weight.to(rows.dtype) if needs[0] else None
        dw = rows.T @ x.flatten(0, -2).to(rows.dtype) if needs[1] else None
        return None, None, dx, dw, rows.sum(0) if needs[2] else None


def _can_share(weight: Any) -> bool:
    """Copy-on-write moves a tensor as it is written, so no one else may know its address."""
    storage = weight.untyped_storage()
    return bool(storage.resizable() and not storage.is_shared())


def _as_it_is_now(weight: Any) -> Any:
    """A copy that costs nothing until an optimiser or a merge writes to the weight."""
    if _can_share(weight):
        with contextlib.suppress(RuntimeError):  # its memory is not PyTorch's own
            return torch._lazy_clone(weight)
    return weight.clone()


def _is_plain(tensor: Any) -> bool:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_nested:
        return False
    is_dense = tensor.is_cpu and tensor.layout == torch.strided
    return bool(is_dense and DTYPES.get(tensor.dtype) in FLOATS and tensor.numel())


def prepare_head(layer: Any) -> None:
    """A weight that is mapped from a file would have to be copied in each call."""
    weight = layer.weight
    if _is_plain(weight) and not _can_share(weight) and not weight.is_shared():
        weight.data = weight.data.clone()


def _product_type(tensors: list[Any]) -> Any:
    """None if PyTorch would refuse them."""
    dtypes = {tensor.dtype for tensor in tensors}
    if torch.is_autocast_enabled("cpu") and torch.float64 not in dtypes:
        return torch.get_autocast_dtype("cpu")
    return dtypes.pop() if len(dtypes) == 1 else None


def call_head(losses: Losses, function: Any, layer: Any, arguments: Any, keywords: Any) -> Any:
    """The Handler of an output layer."""
    is_traced = torch._C._are_functorch_transforms_active()
    is_traced |= torch.autograd.forward_ad._current_level >= 0
    if function is torch.nn.Linear.forward and len(arguments) == 1 and not is_traced:
        x, weight, bias = arguments[0], layer.weight, layer.bias
        tensors = [x, weight] if bias is None else [x, weight, bias]
        if all(map(_is_plain, tensors)) and x.ndim > 1 and x.shape[-1] == weight.shape[1]:
            dtype = _product_type(tensors)
            is_decoding = x.shape[-2] == 1 and not torch.is_grad_enabled()
            if dtype is not None and not is_decoding:
                copies = x.clone(), _as_it_is_now(weight), None if bias is None else bias.clone()
                return _Layer.apply(losses, dtype, *copies)
    return function(layer, *arguments, **keywords)
