"""Opens up composite ops while PyTorch traces, into parts that have translations.

A decomposition that returns NotImplemented keeps its op whole.
"""

import functools
from typing import Any

from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

from .._dropout import native_dropout
from .._ops import TRANSLATIONS
from . import attention, encoder, foreach, functions, guards, norms
from .common import aten

# Beyond the core set, which keeps these whole.
_ALSO_OPENED = """
    _native_batch_norm_legit_no_training _native_batch_norm_legit elu leaky_relu hardtanh addmv
"""
# PyTorch's own kernels for these beat their parts, or the parts would fall back too.
_KEPT_WHOLE = """
    bernoulli col2im isin upsample_linear1d
    upsample_bilinear2d upsample_trilinear3d max_unpool2d max_unpool3d mvlgamma special_log_ndtr
"""


def _packets(names: str) -> list[Any]:
    return [getattr(aten, name) for name in names.split()]


@functools.cache
def decompositions() -> dict[Any, Any]:
    stock = _core_aten_decompositions_post_autograd() | get_decompositions(_packets(_ALSO_OPENED))
    whole = set(_packets(_KEPT_WHOLE))
    table = {
        op: guards.guarded(op, function)
        for op, function in stock.items()
        if op not in TRANSLATIONS and op.overloadpacket not in whole
    }
    for module in (attention, encoder, foreach, functions, guards, norms):
        table |= module.DECOMPOSITIONS
    return table | {aten.native_dropout.default: native_dropout}
