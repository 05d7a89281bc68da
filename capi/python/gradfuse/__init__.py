"""A JIT tensor compiler for CPUs: the binding of <gradfuse/jit.h>, and a torch.compile backend.

The names in `__all__` are the public ones. The modules that hold them may change.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from ._library import version
from .attention import AttentionLayer
from .cache import Cache, CacheInfo
from .decoder import Decoder
from .errors import (
    Error,
    FileError,
    InternalError,
    InvalidError,
    LimitError,
    MismatchError,
    OutOfMemoryError,
    UnsupportedError,
)
from .evaluator import Evaluator
from .files import load_tensors
from .graph import Graph, Value
from .host import HostInfo, host_info
from .paths import get_cmake_dir, get_include, get_library_dir
from .program import Call, Difference, KernelProfile, Port, Program, ProgramInfo
from .rules import Rules
from .tensor import Tensor, as_tensor

if TYPE_CHECKING:
    from .pytorch import Explanation, Profile

__all__ = [
    "AttentionLayer",
    "Cache",
    "CacheInfo",
    "Call",
    "Decoder",
    "Difference",
    "Error",
    "Evaluator",
    "FileError",
    "Graph",
    "HostInfo",
    "InternalError",
    "InvalidError",
    "KernelProfile",
    "LimitError",
    "MismatchError",
    "OutOfMemoryError",
    "Port",
    "Program",
    "ProgramInfo",
    "Rules",
    "Tensor",
    "UnsupportedError",
    "Value",
    "as_tensor",
    "compile",
    "explain",
    "get_cmake_dir",
    "get_include",
    "get_library_dir",
    "host_info",
    "load_tensors",
    "profile",
    "version",
]

_Module = TypeVar("_Module")


def compile(
    model: _Module,
    *,
    weights: str | None = None,
    activations: str | None = None,
    kv_cache: str | None = None,
    **options: Any,
) -> _Module:
    """Compiles a torch.nn.Module in place, and returns it. `options` are the backend's.

    With `weights` as "int8", "int4" or "nf4", its frozen linear layers are stored quantised.
    `activations="int8"` quantises those layers' inputs too, and `kv_cache` as "int8" or "int4" the
    keys and values that `generate` keeps.
    """
    from .pytorch import _model, backend  # noqa: PLC0415 - PyTorch is optional

    _model.compile_model(model, (weights, activations, kv_cache), backend, options)
    return model


def explain(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Explanation":
    """Tells what fuses in a PyTorch model on these arguments, and what falls back and why."""
    from .pytorch import _explain  # noqa: PLC0415 - PyTorch is optional

    return _explain(model, args, kwargs)


def profile(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Profile":
    """Calls a function that runs compiled PyTorch models, and tells where its time went."""
    from .pytorch._profile import profile  # noqa: PLC0415 - PyTorch is optional

    return profile(function, args, kwargs)
