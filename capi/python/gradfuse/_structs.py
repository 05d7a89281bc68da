"""The structs of <gradfuse/jit.h>, field for field."""

import ctypes
from ctypes import (
    CFUNCTYPE,
    POINTER,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint64,
    c_void_p,
)
from typing import Any, ClassVar

from .errors import InvalidError

MAX_RANK = 16
UNBOUND = -(2**63)

PassFunction = CFUNCTYPE(c_int, c_void_p, c_void_p)
LogFunction = CFUNCTYPE(None, c_int, c_char_p, c_void_p)
WorkFunction = CFUNCTYPE(None, c_int, c_void_p)
OnKernel = CFUNCTYPE(None, c_char_p, c_char_p, c_void_p)
ParallelFor = CFUNCTYPE(None, c_int, WorkFunction, c_void_p, c_void_p)


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


def require_kept(name: str, given: int, kept: int) -> None:
    if kept != given:
        raise InvalidError(f"{name} is {given}, which is out of range")


class Sized(ctypes.Structure):
    """A struct that starts with its own size."""

    _fields_: ClassVar[Any] = (("size", c_size_t),)

    def __init__(self, **fields: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        # ctypes wraps an integer that is too large for its field.
        if hasattr(value, "__index__") and type(kept := getattr(self, name)) is int:
            require_kept(name, value, kept)

    @classmethod
    def array(cls, count: int) -> Any:
        """For the library to fill in."""
        return (cls * count)(*[cls()] * count)


class HostInfo(Sized):
    _fields_ = (*_fields(c_char_p, "llvm_version target"), ("threads", c_int64))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        *_fields(c_int, "dtype rank"),
        *_fields(POINTER(c_int64), "shape strides"),
    )


class Pass(Sized):
    _fields_ = (*_fields(c_char_p, "name version after"), ("run", PassFunction), ("data", c_void_p))


class RulesCheckOptions(Sized):
    _fields_ = (("only", c_char_p), ("added_only", c_bool), ("trials", c_int), ("seed", c_uint64))


class GradientOptions(Sized):
    _fields_ = (
        *_fields(POINTER(c_char_p), "inputs outputs"),
        *_fields(c_int, "input_count output_count"),
    )


class Trait:
    """The bits of a jit_trait."""

    RESULT = 1
    GRADIENT = 2
    BACKWARD = 4
    INCOMING = 8
    VIEW = 16
    OPAQUE = 32
    DECIDES = 64
    CHECKPOINTED = 128
    BOUNDARY = 256
    EDITABLE = 512
    SAVED = 1024
    COMPUTED = 2048


class OptimizeOptions(Sized):
    _fields_ = (*_fields(c_char_p, "passes disable"), ("print_each", c_bool), ("explain", c_char_p))


class AttentionLayer(Sized):
    _fields_ = (
        *_fields(c_void_p, "query key value weights"),
        *_fields(c_int64, "heads query_width key_width value_width output_width"),
        *_fields(c_bool, "query_bias key_bias value_bias output_bias"),
        ("scale", c_double),
        *_fields(c_bool, "residual average_probabilities training"),
        *_fields(c_double, "attention_dropout output_dropout"),
        ("seed", c_void_p),
        ("causal", c_bool),
        *_fields(c_void_p, "mask key_padding_mask window_begin window_end"),
        *_fields(c_void_p, "query_lengths key_lengths"),
        ("add_zero_row", c_bool),
        *_fields(c_void_p, "key_row value_row"),
    )


class CacheOptions(Sized):
    _fields_ = (
        ("max_programs", c_int),
        ("disk", c_bool),
        ("directory", c_char_p),
        ("max_disk_bytes", c_uint64),
    )


class CacheInfo(Sized):
    _fields_ = (
        *_fields(c_uint64, "memory_hits disk_hits misses kernels_compiled kernels_reused"),
        *_fields(c_uint64, "programs disk_entries disk_bytes"),
        ("directory", c_char_p),
    )


class CompileOptions(Sized):
    _fields_ = (
        ("engine", c_int),
        ("cache", c_void_p),
        *_fields(c_char_p, "target disable"),
        *_fields(c_bool, "background pack_constants perf_map"),
        ("log_level", c_int),
        ("log", LogFunction),
        ("log_data", c_void_p),
        ("plan", c_char_p),
        ("fixed_constants", c_bool),
        ("dump_threads", c_int),
        ("dump_dims", c_char_p),
    )


class ProgramInfo(Sized):
    _fields_ = (
        *_fields(c_int, "input_count output_count symbol_count"),
        ("symbol_names", POINTER(c_char_p)),
        *_fields(c_int, "kernel_count rewrite_count"),
        ("rewrite_names", POINTER(c_char_p)),
        ("rewrite_firings", POINTER(c_int)),
        ("origin", c_int),
        *_fields(c_double, "compile_ms lookup_ms rewrite_ms schedule_ms emit_ms load_ms"),
    )


class Port(Sized):
    _fields_ = (
        ("name", c_char_p),
        *_fields(c_int, "dtype rank role"),
        ("constant", c_bool),
        *_fields(c_int64 * MAX_RANK, "shape strides"),
        ("index_limit", c_int64),
        ("updates", c_int64),
    )


class KernelProfile(Sized):
    _fields_ = (
        ("name", c_char_p),
        *_fields(c_double, "milliseconds flops bytes"),
        ("value", c_char_p),
    )


class RunOptions(Sized):
    _fields_ = (
        ("threads", c_int),
        ("symbols", POINTER(c_int64)),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("parallel_for", ParallelFor),
        ("parallel_data", c_void_p),
        ("profile_count", c_int),
        ("profile", POINTER(KernelProfile)),
        ("on_kernel", OnKernel),
        ("kernel_data", c_void_p),
    )


class Difference(Sized):
    _fields_ = (
        *_fields(c_double, "error tolerance"),
        ("element", c_int64),
        *_fields(c_double, "expected actual"),
    )
