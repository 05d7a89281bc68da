"""A JIT tensor compiler for CPUs: the binding of <gradfuse/jit.h>, and a torch.compile backend.

The names in `__all__` are the public ones. The modules that hold them may change.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._library import version
from .attention import AttentionLayer
from .cache import Cache, CacheInfo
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
    from .pytorch import Explanation

__all__ = [
    "AttentionLayer",
    "Cache",
    "CacheInfo",
    "Call",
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
    "explain",
    "get_cmake_dir",
    "get_include",
    "get_library_dir",
    "host_info",
    "load_tensors",
    "version",
]


def explain(model: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Explanation":
    """Tells what fuses in a PyTorch model on these arguments, and what falls back and why."""
    from .pytorch import _explain  # noqa: PLC0415 - PyTorch is optional

    return _explain(model, args, kwargs)
