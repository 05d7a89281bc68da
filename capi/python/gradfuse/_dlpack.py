"""Reads DLPack capsules. The capsule stays unconsumed, so holding it keeps the memory alive."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import Any, cast

from .errors import InvalidError

CPU = 1
_READ_ONLY, _COPIED = 1, 2

# DLPack's type code and width for each of our types that fills whole bytes.
CODES = {
    "f64": (2, 64),
    "f32": (2, 32),
    "f16": (2, 16),
    "bf16": (4, 16),
    "f8_e4m3": (10, 8),
    "f8_e5m2": (12, 8),
    "s64": (0, 64),
    "s32": (0, 32),
    "s8": (0, 8),
    "u64": (1, 64),
    "u32": (1, 32),
    "u8": (1, 8),
    "bool": (6, 8),
}
_DTYPES = {code: name for name, code in CODES.items()}


class Description(ctypes.Structure):
    """A DLTensor."""

    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )

    def address(self) -> int:
        return int((self.data or 0) + self.byte_offset)

    def dtype(self) -> str:
        name = _DTYPES.get((self.code, self.bits))
        if name is None or self.lanes != 1:
            raise InvalidError(
                f"gradfuse has no type for DLPack code {self.code}, {self.bits} bits"
            )
        return name


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_int32 * 2),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", Description),
    )


_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def export(source: Any) -> object:
    try:
        return source.__dlpack__(max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        return source.__dlpack__()


def _versioned(capsule: object) -> _Versioned | None:
    name = _capsule_name(capsule)
    return None if name == b"dltensor" else _Versioned.from_address(_capsule_pointer(capsule, name))


def describe(capsule: object) -> Description:
    """The tensor inside a capsule."""
    if managed := _versioned(capsule):
        return cast(Description, managed.tensor)
    return Description.from_address(_capsule_pointer(capsule, b"dltensor"))


def is_writable(source: Any, capsule: object) -> bool:
    if managed := _versioned(capsule):
        return not managed.flags & _READ_ONLY
    # The older capsule has no flags, but immutable arrays also say so to the buffer protocol.
    try:
        return not memoryview(source).readonly
    except (TypeError, ValueError, BufferError):
        return True


def is_copy(source: Any, capsule: object) -> bool:
    """Not every producer owns up to a copy, but a second one must lie elsewhere."""
    if (managed := _versioned(capsule)) and managed.flags & _COPIED:
        return True
    again = export(source)
    return describe(again).address() != describe(capsule).address()
