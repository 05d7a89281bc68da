"""Loads libgradfuse and declares its functions. ctypes releases the GIL around every call."""

import ctypes
import functools
import os
from collections.abc import Callable, Iterable
from ctypes import c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from . import _openmp, errors

# Where a wheel keeps the library, the command and the header.
PREFIX = Path(__file__).parent / "native"

_ERRORS = (
    errors.InvalidError,
    errors.UnsupportedError,
    errors.OutOfMemoryError,
    errors.LimitError,
    errors.FileError,
    errors.MismatchError,
    errors.InternalError,
)

# p a pointer, s text, i an int, l an int64_t, z a size_t, b a bool, v void, and ! a status.
_TYPES: dict[str, Any] = dict(
    zip("psilzb", (c_void_p, c_char_p, c_int, c_int64, c_size_t, c_bool), strict=True)
)
SIGNATURES = {
    "version": "s:",
    "last_error": "s:",
    "set_error": "i:is",
    "text_release": "v:p",
    "host_peak": "!:ipp",
    "host_query": "!:p",
    "dtype_name": "s:i",
    "dtype_bits": "i:i",
    "tensor_copy": "!:pp",
    "safetensors_open": "!:sp",
    "safetensors_release": "v:p",
    "safetensors_name": "s:pi",
    "safetensors_tensor": "!:psp",
    "rules_create": "!:p",
    "rules_release": "v:p",
    "rules_parse": "!:pszs",
    "rules_load": "!:ps",
    "rules_add_pass": "!:pp",
    "rules_load_plugin": "!:ps",
    "rules_check": "!:ppp",
    "graph_create": "!:pp",
    "graph_parse": "!:pszsp",
    "graph_load": "!:psp",
    "graph_release": "v:p",
    "graph_input": "!:pssp",
    "graph_apply": "!:pspip",
    "graph_apply_list": "!:pspipi",
    "graph_constant": "!:ppp",
    "graph_output": "!:psps",
    "graph_update": "!:pspp",
    "graph_values": "!:ppp",
    "graph_replace": "!:ppp",
    "value_op": "s:p",
    "value_is_op": "b:pps",
    "value_operand": "p:pi",
    "value_dtype": "i:p",
    "value_rank": "i:p",
    "value_extent": "l:pi",
    "value_attribute": "!:ppsp",
    "graph_differentiate": "!:pppp",
    "graph_partition": "!:ppipipp",
    "graph_optimize": "!:pppp",
    "graph_attention_layer": "!:pppp",
    "attention_layer_weight_count": "!:pp",
    "cache_create": "!:pp",
    "cache_release": "v:p",
    "cache_query": "!:pp",
    "cache_list": "!:pp",
    "cache_clear": "!:p",
    "compile_graph": "!:ppp",
    "program_release": "v:p",
    "program_ready": "b:p",
    "program_wait": "!:p",
    "graph_dump": "!:pipp",
    "program_query": "!:pp",
    "program_input": "!:pipp",
    "program_output": "!:pipp",
    "program_find_input": "!:psp",
    "program_find_output": "!:psp",
    "program_bind": "!:ppip",
    "program_workspace": "!:ppp",
    "program_run": "!:ppipip",
    "program_repack": "!:p",
    "graph_check": "!:ppipipp",
    "evaluator_create": "!:ppipp",
    "evaluator_value": "!:ppp",
    "evaluator_release": "v:p",
}


def _find() -> str | Path | None:
    if chosen := os.environ.get("GRADFUSE_LIBRARY"):
        return chosen
    if (bundled := PREFIX / "lib" / "libgradfuse.so.0").exists():
        _openmp.load_runtime()
        return bundled
    from ctypes.util import find_library  # noqa: PLC0415 - it is slow to import

    return find_library("gradfuse")


@functools.cache
def _load() -> ctypes.CDLL:
    path = _find()
    if not path:
        raise errors.FileError(
            "libgradfuse.so was not found: install gradfuse with pip, "
            "or set GRADFUSE_LIBRARY to the library of a build"
        )
    try:
        return ctypes.CDLL(os.fspath(path))
    except OSError as error:
        raise errors.FileError(f"cannot load the gradfuse library: {error}") from error


def raise_on_failure(status: Any, *_: object) -> Any:
    if status:
        kind = _ERRORS[min(status, len(_ERRORS)) - 1]
        raise kind(decode(jit.last_error()))


def with_arguments(name: str, *arguments: Any) -> Callable[[], int]:
    """jit_NAME on ctypes values and C ints, giving its status. It skips their checks, for speed."""
    return functools.partial(_unchecked(name), *arguments)


@functools.cache
def _unchecked(name: str) -> Any:
    return _load()["jit_" + name]


class _Functions:
    """`jit.NAME` is the library's jit_NAME, which raises where that returns a failing status."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in SIGNATURES:
            raise AttributeError(name)
        result, arguments = SIGNATURES[name].split(":")
        function = _load()["jit_" + name]
        function.argtypes = [_TYPES[letter] for letter in arguments]
        function.restype = c_int if result == "!" else _TYPES.get(result)
        if result == "!":
            function.errcheck = raise_on_failure
        setattr(self, name, function)
        return function


jit = _Functions()


class Handle:
    """Owns a pointer from the library. An instance can be passed wherever the pointer is wanted."""

    _release: Callable[[c_void_p], None] | None = None

    def __init__(self, release: Callable[[c_void_p], None] | None) -> None:
        self._as_parameter_ = c_void_p()
        self._release = release

    @property
    def receiver(self) -> Any:
        """For the out-parameter that gives the pointer."""
        return ctypes.byref(self._as_parameter_)

    def __reduce__(self) -> str:
        raise TypeError("a gradfuse handle cannot be copied or pickled")

    def __del__(self) -> None:
        if self._release is not None:
            self._release(self._as_parameter_)


class Text(Handle):
    """Receives a `char **` result."""

    def __init__(self) -> None:
        super().__init__(jit.text_release)

    def __str__(self) -> str:
        return decode(ctypes.cast(self._as_parameter_, c_char_p).value)


def decode(text: bytes | None) -> str:
    return (text or b"").decode(errors="replace")


def encode(text: str | os.PathLike[str] | None) -> bytes | None:
    if text is None:
        return None
    encoded = text.encode(errors="surrogateescape") if isinstance(text, str) else os.fsencode(text)
    if b"\0" in encoded:
        raise errors.InvalidError(f"{text!r} contains a NUL character")
    return encoded


def encode_names(names: str | Iterable[str] | None) -> bytes | None:
    """A list of names with commas between."""
    return encode(names if names is None or isinstance(names, str) else ",".join(names))


def choose(what: str, name: str, names: tuple[str, ...]) -> int:
    """The value of the enumerator that `name` stands for."""
    if name not in names:
        raise errors.InvalidError(f"unknown {what} {name!r}; expected one of {', '.join(names)}")
    return names.index(name)


def version() -> str:
    """The library's version, such as "0.1.0"."""
    return decode(jit.version())
