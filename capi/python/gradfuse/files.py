"""Reading named tensors from files."""

import ctypes
import itertools
import os
import zipfile
import zlib
from collections.abc import Container
from typing import Any

import numpy as np

from . import _structs
from ._library import Handle, decode, encode, jit
from .errors import FileError, InvalidError
from .tensor import DTYPES, Tensor


def load_tensors(
    path: str | os.PathLike[str], names: Container[str] | None = None
) -> dict[str, Any]:
    """The tensors of a .npz or .safetensors file, or only those among `names`.

    A .safetensors file is mapped. Writing to its tensors leaves the file as it is.
    """
    read = _read_npz if os.fspath(path).endswith(".npz") else _map_safetensors
    return read(os.fspath(path), names)


def _map_safetensors(path: str, names: Container[str] | None) -> dict[str, Any]:
    file = Handle(jit.safetensors_release)
    jit.safetensors_open(encode(path), file.receiver)
    tensors = {}
    for index in itertools.count():
        name = jit.safetensors_name(file, index)
        if name is None:
            break
        if names is None or decode(name) in names:
            raw = _structs.Tensor()
            jit.safetensors_tensor(file, name, ctypes.byref(raw))
            dtype, shape = DTYPES[raw.dtype], raw.shape[: raw.rank]
            tensor = (
                Tensor(raw.data, dtype, shape, owner=file)
                if raw.data
                else Tensor.empty(shape, dtype)
            )
            tensors[decode(name)] = tensor.numpy() if tensor._in_numpy else tensor
    return tensors


def _read_npz(path: str, names: Container[str] | None) -> dict[str, Any]:
    arrays = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.namelist():
                name = member.removesuffix(".npy")
                if names is None or name in names:
                    with archive.open(member) as stream:
                        array = np.lib.format.read_array(stream, allow_pickle=False)
                    arrays[name] = array.astype(array.dtype.newbyteorder("="), copy=False)
    except OSError as error:
        raise FileError(f"{path}: cannot read it: {error.strerror or error}") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        ValueError,
        EOFError,
        MemoryError,
        RuntimeError,
    ) as error:
        raise InvalidError(f"{path}: expected a whole .npz file of arrays: {error}") from error
    return arrays
