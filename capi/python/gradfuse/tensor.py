"""Tensors: views of other libraries' memory, and storage for the types that NumPy lacks."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _dlpack, _structs
from ._library import choose, jit
from .errors import InvalidError

# In the order of jit_dtype: the width in bits, and the NumPy type that holds every value.
_TYPES: dict[str, tuple[int, type[np.generic]]] = {
    "f64": (64, np.float64),
    "f32": (32, np.float32),
    "bf16": (16, np.float32),
    "f16": (16, np.float16),
    "f8_e4m3": (8, np.float32),
    "f8_e5m2": (8, np.float32),
    "s64": (64, np.int64),
    "u64": (64, np.uint64),
    "s32": (32, np.int32),
    "u32": (32, np.uint32),
    "s8": (8, np.int8),
    "u8": (8, np.uint8),
    "s4": (4, np.int8),
    "u4": (4, np.uint8),
    "bool": (8, np.bool_),
}
DTYPES = tuple(_TYPES)
_FROM_NUMPY = {
    np.dtype(holder): name
    for name, (bits, holder) in _TYPES.items()
    if np.dtype(holder).itemsize * 8 == bits
}
# By the names that the ml_dtypes package gives them. Its 4-bit types take a byte for each element.
_FROM_ML_DTYPES = {"bfloat16": "bf16", "float8_e4m3fn": "f8_e4m3", "float8_e5m2": "f8_e5m2"}
_ALIGNMENT = 64


def element_bits(dtype: str) -> int:
    return _TYPES[DTYPES[choose("dtype", dtype, DTYPES)]][0]


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


class Tensor:
    """An address, a type, a shape and strides in elements. `owner` keeps the memory alive."""

    __slots__ = ("_raw", "address", "dtype", "owner", "shape", "strides", "writable")

    def __init__(
        self,
        address: int,
        dtype: str,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
        *,
        owner: object = None,
        writable: bool = True,
    ) -> None:
        self.address = address
        self.dtype = dtype
        self.shape = tuple(shape)
        self.strides = dense_strides(shape) if strides is None else tuple(strides)
        self.owner = owner
        self.writable = writable
        if len(self.strides) != len(self.shape):
            raise InvalidError(f"the strides {self.strides} do not fit the shape {self.shape}")
        extents = ctypes.c_int64 * len(shape)
        code = choose("dtype", dtype, DTYPES)
        self._raw = _structs.Tensor(
            address, code, len(shape), extents(*self.shape), extents(*self.strides)
        )

    @staticmethod
    def empty(shape: Sequence[int], dtype: str, strides: Sequence[int] | None = None) -> Tensor:
        """New memory, aligned to a cache line."""
        bits = element_bits(dtype)
        strides = dense_strides(shape) if strides is None else strides
        if any(number < 0 for number in (*shape, *strides)):
            raise InvalidError(f"cannot allocate the shape {shape} with the strides {strides}")
        span = 1 + sum(
            (extent - 1) * stride for extent, stride in zip(shape, strides, strict=False)
        )
        size = 0 if 0 in shape else (span * bits + 7) // 8
        memory = np.empty(size + _ALIGNMENT, np.uint8)
        address = memory.ctypes.data + -memory.ctypes.data % _ALIGNMENT
        return Tensor(address, dtype, shape, strides, owner=memory)

    def astype(self, dtype: str, strides: Sequence[int] | None = None) -> Tensor:
        """A copy, converted as the `cast` op does."""
        copy = Tensor.empty(self.shape, dtype, strides)
        jit.tensor_copy(ctypes.byref(self._raw), ctypes.byref(copy._raw))
        return copy

    def _is_copy(self) -> bool:
        """Whether the memory is not that of the object that as_tensor() was given."""
        return isinstance(self.owner, _Export) and 0 not in self.shape and self.owner.is_copy()

    @property
    def _in_numpy(self) -> bool:
        """Whether NumPy has this type."""
        return self.dtype in _FROM_NUMPY.values()

    def numpy(self) -> NDArray[Any]:
        """A view if NumPy has the type, and otherwise a copy as float32, int8 or uint8."""
        holder = np.dtype(_TYPES[self.dtype][1])
        if not self._in_numpy:
            return self.astype(_FROM_NUMPY[holder]).numpy()
        return np.asarray(_ArrayInterface(self, holder))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        array = self.numpy().astype(dtype or _TYPES[self.dtype][1], copy=False)
        return array.copy() if copy else array

    def __dlpack__(self, **options: Any) -> object:
        if self.dtype not in _dlpack.CODES:
            raise BufferError(f"{self.dtype} cannot be exported through DLPack")
        code, bits = _dlpack.CODES[self.dtype]
        # NumPy makes the capsule and manages its life; only the type code is ours.
        words = np.asarray(_ArrayInterface(self, np.dtype(f"u{bits // 8}")))
        capsule = words.__dlpack__(**options)
        _dlpack.describe(capsule).code = code
        return capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.CPU, 0

    def __repr__(self) -> str:
        return f"<gradfuse.Tensor {self.dtype}{list(self.shape)} strides {list(self.strides)}>"


class _ArrayInterface:
    def __init__(self, tensor: Tensor, dtype: np.dtype[Any]) -> None:
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.address, not tensor.writable),
            "typestr": dtype.str,
            "shape": tensor.shape,
            "strides": tuple(stride * dtype.itemsize for stride in tensor.strides),
        }


class _Export:
    """Holds a DLPack capsule of `source`'s values."""

    def __init__(self, source: Any) -> None:
        self.source = source
        # DLPack cannot say that PyTorch has yet to negate the values in memory.
        self.negated = hasattr(source, "is_neg") and source.is_neg()
        try:
            self.capsule = _dlpack.export(source.resolve_neg() if self.negated else source)
        except BufferError as error:
            raise InvalidError(f"the tensor cannot be exported: {error}") from error

    def is_copy(self) -> bool:
        return self.negated or _dlpack.is_copy(self.source, self.capsule)


def _view_array(source: NDArray[Any] | np.generic) -> Tensor:
    if type(source) is not np.ndarray and hasattr(source, "mask") and np.ma.is_masked(source):
        raise InvalidError("the array has masked elements; pass array.filled(value)")
    array = np.asarray(source)
    dtype = _FROM_NUMPY.get(array.dtype)
    if dtype is None and array.dtype.isnative:
        dtype = _FROM_ML_DTYPES.get(array.dtype.name)
    if dtype is None:
        raise InvalidError(f"gradfuse has no type for NumPy's {array.dtype.str} ({array.dtype})")
    if not array.flags.aligned:
        raise InvalidError("the array's elements are not aligned; pass a copy")
    strides = [stride // array.itemsize for stride in array.strides]
    writable = array.flags.writeable and not isinstance(source, np.generic)
    return Tensor(array.ctypes.data, dtype, array.shape, strides, owner=array, writable=writable)


def _view_dlpack(source: Any) -> Tensor:
    export = _Export(source)
    tensor = _dlpack.describe(export.capsule)
    if tensor.device_type != _dlpack.CPU:
        raise InvalidError(f"the tensor is on DLPack device type {tensor.device_type}, not the CPU")
    return Tensor(
        tensor.address(),
        tensor.dtype(),
        tensor.shape[: tensor.rank],
        tensor.strides[: tensor.rank] if tensor.strides else None,
        owner=export,
        writable=_dlpack.is_writable(source, export.capsule),
    )


def as_tensor(source: Any) -> Tensor:
    """Views a NumPy array or any DLPack tensor, with no copy unless its library makes one."""
    if isinstance(source, Tensor):
        return source
    if isinstance(source, np.ndarray | np.generic):
        return _view_array(source)
    if hasattr(source, "__dlpack__"):
        return _view_dlpack(source)
    raise InvalidError(f"expected a NumPy array or a DLPack tensor, not {type(source).__name__}")


def scalar(number: float, dtype: str) -> Tensor:
    """Floats are rounded. A cast would also wrap, truncate or overflow in silence."""
    refusal = InvalidError(f"{number} is not a value of {dtype}")
    array = np.array(number)
    if array.dtype == object:  # an integer of over 64 bits
        if abs(number) > sys.float_info.max:
            raise refusal
        array = np.array(float(number))
    tensor = as_tensor(array).astype(dtype)
    stored = tensor.numpy().item()
    rounded = isinstance(stored, float) and (math.isfinite(stored) or math.isnan(number))
    if stored != number and not rounded:
        raise refusal
    return tensor


def pack(tensors: Sequence[Tensor]) -> ctypes.Array[_structs.Tensor]:
    """An array of jit_tensor, valid while `tensors` are."""
    return (_structs.Tensor * len(tensors))(*[tensor._raw for tensor in tensors])
