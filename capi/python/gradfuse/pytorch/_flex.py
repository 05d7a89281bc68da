"""flex_attention, as the dense maths that it stands for. The library finds the mask in that."""

import functools
import math
import types
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule
from torch.nn.attention.flex_attention import AuxOutput
from torch.overrides import TorchFunctionMode

from ._narrow_attention import RoundsGradient, RoundsValue
from ._nodes import retarget_calls

Mod = Callable[..., Any]


def _element(table: Any, indices: Any) -> Any:
    """vmap cannot index with a scalar that is the same everywhere, so each index gains an axis."""
    for axis in reversed(range(len(indices))):
        if isinstance(indices[axis], int):
            table = table.select(axis, indices[axis])
    tensors = [index for index in indices if not isinstance(index, int)]
    if not tensors:
        return table
    return torch.ops.aten.index(table, [i[None] for i in torch.broadcast_tensors(*tensors)])[0]


class _ScalarsIndex(TorchFunctionMode):  # type: ignore[misc]
    """In `table[h]`, PyTorch would take a scalar tensor for an int, which under vmap it is not."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.__getitem__:
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            if all(isinstance(index, (torch.Tensor, int)) for index in indices):
                return _element(args[0], indices)
        return function(*args, **(kwargs or {}))


def _everywhere(mod: Mod, shape: Any, *scores: Any) -> Any:
    """`mod` at each batch, head, query and key."""
    for axis in reversed(range(4)):
        positions = tuple(0 if other == axis else None for other in range(4))
        mod = torch.vmap(mod, (0,) * len(scores) + positions)
    with _ScalarsIndex():
        return mod(*scores, *[torch.arange(size) for size in shape])


def _listed(counts: Any, indices: Any, width: Any) -> Any:
    """Whether each block of keys is among the first `counts` of `indices`."""
    is_used = torch.arange(indices.shape[-1]) < counts.unsqueeze(-1)
    times = torch.zeros((*indices.shape[:-1], width), dtype=torch.int32)
    return times.scatter_add(-1, torch.where(is_used, indices, 0).long(), is_used.int()) > 0


def _in_listed_blocks(lists: Any, sizes: Any, shape: Any) -> Any:
    """A mask made by BlockMask.from_kv_blocks() may leave out blocks that its mask_mod opens."""
    rows, columns = (torch.arange(shape[2 + i]) // sizes[i] for i in range(2))
    width = (shape[3] + sizes[1] - 1) // sizes[1]
    blocks = _listed(lists[0], lists[1], width)
    if lists[2] is not None:
        blocks = blocks | _listed(lists[2], lists[3], width)
    return blocks[..., rows.unsqueeze(1), columns]


def _attend(
    query: Any, key: Any, value: Any, score_mod: Mod | None, mask: Any, scale: float | None
) -> tuple[Any, Any, Any]:
    """Gives the log-sum-exp and the maximum too. `mask` is a mask_mod, lists and block sizes."""
    dtype, wide = query.dtype, torch.promote_types(query.dtype, torch.float32)
    key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    with torch.autocast("cpu", enabled=False):
        scores = query.to(wide) @ key.to(wide).mT
        if dtype == torch.bfloat16:
            scores = RoundsGradient.apply(scores)
        scores = scores * (1 / math.sqrt(query.shape[-1]) if scale is None else scale)
        if score_mod is not None:
            scores = _everywhere(score_mod, scores.shape, scores).to(wide)
        if mask is not None:
            mask_mod, lists, sizes = mask
            is_listed = _in_listed_blocks(lists, sizes, scores.shape)
            scores = torch.where(_everywhere(mask_mod, scores.shape) & is_listed, scores, -math.inf)
        weights = torch.ops.aten._safe_softmax(scores, -1)
        if dtype == torch.bfloat16:
            weights = RoundsValue.apply(weights)
        return (weights @ value.to(wide)).to(dtype), scores.logsumexp(-1), scores.detach().amax(-1)


def _flex(
    query: Any, key: Any, value: Any, score_mod: Any, block_mask: Any, scale: Any, wanted: Any
) -> Any:
    mask = None
    if block_mask is not None:
        lists = (block_mask.kv_num_blocks, block_mask.kv_indices)
        full = (block_mask.full_kv_num_blocks, block_mask.full_kv_indices)
        mask = block_mask.mask_mod, lists + full, block_mask.BLOCK_SIZE
    output, lse, maximum = _attend(query, key, value, score_mod, mask, scale)
    return output, lse if wanted[0] else None, maximum if wanted[1] else None


@functools.cache
def _compiled(*_mods: Any) -> Any:
    """A copy for each pair of mods, since Dynamo gives up on code that it often compiles."""
    from . import backend  # noqa: PLC0415 (which imports this module)

    copy = types.FunctionType(_flex.__code__.replace(), _flex.__globals__)
    return torch.compile(copy, backend=backend)


def _code_of(mod: Any) -> Any:
    """What tells one mod from another, but for the tensors and numbers that it has captured."""
    captured = [cell.cell_contents for cell in getattr(mod, "__closure__", None) or ()]
    inner = [x for each in captured for x in (each if isinstance(each, tuple) else (each,))]
    codes = tuple(getattr(x, "__code__", None) for x in inner if callable(x))
    return getattr(mod, "__code__", type(mod)), codes


def _check(query: Any, key: Any, value: Any, block_mask: Any, enable_gqa: bool) -> None:
    if not query.dim() == key.dim() == value.dim() == 4:
        raise ValueError("flex_attention: expected query, key and value as [B, H, L, E]")
    if not query.dtype == key.dtype == value.dtype:
        raise ValueError("flex_attention: expected query, key and value of one dtype")
    heads, key_heads = query.shape[1], key.shape[1]
    if heads % key_heads if enable_gqa else heads != key_heads:
        raise ValueError(
            f"flex_attention: query has {heads} heads and key has {key_heads}; "
            "expected as many, or with enable_gqa=True a multiple"
        )
    if block_mask is not None and tuple(block_mask.shape[-2:]) != (query.shape[2], key.shape[2]):
        raise ValueError(
            f"flex_attention: block_mask is for {tuple(block_mask.shape[-2:])} queries and keys, "
            f"but there are {(query.shape[2], key.shape[2])}"
        )


def flex_attention(
    query: Any,
    key: Any,
    value: Any,
    score_mod: Mod | None = None,
    block_mask: Any = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Any = None,
    *,
    return_aux: Any = None,
) -> Any:
    """PyTorch's flex_attention, with a backward pass. `kernel_options` change nothing."""
    del kernel_options
    _check(query, key, value, block_mask, enable_gqa)
    if return_lse and return_aux is not None:
        raise ValueError("flex_attention: expected return_lse or return_aux, but got both")
    wanted = (return_lse, False) if return_aux is None else (return_aux.lse, return_aux.max_scores)
    function = _flex
    if not torch.compiler.is_compiling():
        function = _compiled(_code_of(score_mod), _code_of(getattr(block_mask, "mask_mod", None)))
    output, lse, maximum = function(query, key, value, score_mod, block_mask, scale, wanted)
    if return_aux is not None:
        return output, AuxOutput(lse, maximum)
    return (output, lse) if return_lse else output


def _in_place_of_pytorchs(
    query: Any,
    key: Any,
    value: Any,
    score_mod: Mod,
    block_mask: Any,
    scale: float,
    _options: Any,
    score_tensors: Any = (),
    mask_tensors: Any = (),
) -> Any:
    """Takes the arguments of the higher-order op, and like it gives statistics in base 2."""
    mask = (lambda *at: block_mask[-1](*at, *mask_tensors), block_mask[2:6], block_mask[-3:-1])
    output, lse, maximum = _attend(
        query, key, value, lambda *at: score_mod(*at, *score_tensors), mask, scale
    )
    return output, lse / math.log(2), maximum / math.log(2)


def open_flex_attention(module: GraphModule) -> None:
    """Puts the dense maths in the place of each call of PyTorch's own function."""
    retarget_calls(module, torch.ops.higher_order.flex_attention, _in_place_of_pytorchs)
