"""Tensors: views of other libraries' memory, and storage for the types that NumPy lacks."""

from __future__ import annotations

import ctypes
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
_ALIGNMENT = 64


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
        bits = _TYPES[DTYPES[choose("dtype", dtype, DTYPES)]][0]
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
        _dlpack.describe(capsule)[0].code = code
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


def _view_array(array: NDArray[Any]) -> Tensor:
    dtype = _FROM_NUMPY.get(array.dtype)
    if dtype is None:
        raise InvalidError(f"gradfuse has no type for NumPy's {array.dtype.str} ({array.dtype})")
    if not array.flags.aligned:
        raise InvalidError("the array's elements are not aligned; pass a copy")
    strides = [stride // array.itemsize for stride in array.strides]
    return Tensor(
        array.ctypes.data, dtype, array.shape, strides, owner=array, writable=array.flags.writeable
    )


def _view_dlpack(source: Any) -> Tensor:
    capsule = _dlpack.export(source)
    tensor, writable = _dlpack.describe(capsule)
    if tensor.device_type != _dlpack.CPU:
        raise InvalidError(f"the tensor is on DLPack device type {tensor.device_type}, not the CPU")
    return Tensor(
        (tensor.data or 0) + tensor.byte_offset,
        tensor.dtype(),
        tensor.shape[: tensor.rank],
        tensor.strides[: tensor.rank] if tensor.strides else None,
        owner=capsule,
        writable=writable,
    )


def as_tensor(source: Any) -> Tensor:
    """Views a NumPy array or any DLPack tensor, with no copy."""
    if isinstance(source, Tensor):
        return source
    if isinstance(source, np.ndarray | np.generic):
        return _view_array(np.asarray(source))
    if hasattr(source, "__dlpack__"):
        return _view_dlpack(source)
    raise InvalidError(f"expected a NumPy array or a DLPack tensor, not {type(source).__name__}")


def pack(tensors: Sequence[Tensor]) -> ctypes.Array[_structs.Tensor]:
    """An array of jit_tensor, valid while `tensors` are."""
    return (_structs.Tensor * len(tensors))(*[tensor._raw for tensor in tensors])
