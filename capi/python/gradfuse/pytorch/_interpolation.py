"""Keeps linear interpolation from moving an axis whose extent its scale factor does not change.

Eager's kernels copy such an axis. PyTorch's decomposition, which runs before ours, resamples it.
"""

from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import guard_or_false

from ._nodes import aten, retarget_calls

_NAMES = (
    "input", "size", "scale_factor", "mode", "align_corners", "recompute_scale_factor", "antialias"
)  # fmt: skip


def _named(arguments: Any, options: Any) -> dict[str, Any]:
    return dict(zip(_NAMES, arguments, strict=False)) | dict(options)


def _scales_linearly(call: Node) -> bool:
    given = _named(call.args, call.kwargs)
    is_linear = given.get("mode") in ("linear", "bilinear", "trilinear")
    return is_linear and given.get("scale_factor") is not None and not given.get("antialias")


def _effective(scale: Any, extent: Any) -> Any:
    may_keep = isinstance(scale, float | torch.SymFloat) and 1 < scale < 2
    return 1.0 if may_keep and guard_or_false(torch.sym_int(extent * scale) == extent) else scale


def _interpolate(*arguments: Any, **options: Any) -> Any:
    given = _named(arguments, options)
    extents, scales = given["input"].shape[2:], given["scale_factor"]
    scales = scales if isinstance(scales, list | tuple) else [scales] * len(extents)
    given["scale_factor"] = list(map(_effective, scales, extents))
    return torch.nn.functional.interpolate(**given)


def copy_unscaled_axes(module: GraphModule) -> None:
    retarget_calls(module, torch.nn.functional.interpolate, _interpolate, _scales_linearly)


def _linear(x: Any, size: Any, align_corners: bool, scales: Any) -> Any:
    if scales is not None:
        axes = list(zip(scales, x.shape[2:], strict=True))
        # An exported graph has no guards to tell whether a symbolic extent stays the same.
        if any(1 < s < 2 and not isinstance(extent, int) for s, extent in axes):
            return NotImplemented
        scales = [_effective(*axis) for axis in axes]
    stock = decomposition_table[aten.upsample_bilinear2d.vec]  # which serves any number of axes
    return stock(x, size, align_corners, scales)


def decompositions_for_export() -> dict[Any, Any]:
    """torch.export would keep the linear and nearest modes whole."""
    linear = aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d
    nearest = aten.upsample_nearest1d, aten.upsample_nearest2d, aten.upsample_nearest3d
    table: dict[Any, Any] = {op.vec: _linear for op in linear}
    return table | {op.vec: decomposition_table[op.vec] for op in nearest}
