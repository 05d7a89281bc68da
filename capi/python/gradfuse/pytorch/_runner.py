"""Runs a compiled program on PyTorch's tensors."""

from __future__ import annotations

import ctypes
import functools
import struct
from array import array
from collections.abc import Callable
from typing import Any

import torch

from .. import _structs
from .._library import jit
from ..program import Program
from ..tensor import DTYPES
from ._memory import allocate, workspace
from ._text import TORCH_DTYPES

# Takes the values of a segment's symbols and its inputs, and returns its outputs.
Step = Callable[[tuple[int, ...], list[Any]], list[Any]]

_TENSOR = struct.Struct("PiiPP")  # a jit_tensor
_CODES = {dtype: DTYPES.index(name) for name, dtype in TORCH_DTYPES.items()}


def _in_memory(item: Any, dtype: Any) -> Any:
    """A tensor whose memory holds its values. PyTorch keeps some zeros and negations as flags."""
    if not isinstance(item, torch.Tensor):
        return torch.tensor(item, dtype=dtype, device="cpu")
    if item._is_zerotensor():
        return torch.zeros(item.shape, dtype=dtype, device="cpu")
    return item.resolve_neg() if item.is_neg() else item


def _describe(tensors: list[Any]) -> tuple[bytes, array[int]]:
    """An array of jit_tensor, and the shapes and strides that it points to."""
    numbers = array("q")
    for tensor in tensors:
        numbers.extend(tensor.shape)
        numbers.extend(tensor.stride())
    shape = numbers.buffer_info()[0]
    table = []
    for tensor in tensors:
        rank = tensor.ndim
        strides = shape + rank * numbers.itemsize
        table.append(_TENSOR.pack(tensor.data_ptr(), _CODES[tensor.dtype], rank, shape, strides))
        shape = strides + rank * numbers.itemsize
    return b"".join(table), numbers


class Runner:
    """A Step for a program, which uses some of the symbols that `symbols` names.

    The program's last outputs are not returned: each tells whether to raise one of `index_errors`.
    """

    def __init__(self, program: Program, symbols: list[str], index_errors: list[str]) -> None:
        self._program = program
        self._symbols = symbols
        self._index_errors = index_errors
        self._input_types = [TORCH_DTYPES[port.dtype] for port in program.inputs]
        self._prepare = functools.lru_cache(maxsize=64)(self._bind)

    def _bind(self, symbols: tuple[int, ...], threads: int) -> tuple[Any, list[Any], int]:
        """The symbols as the C API takes them, the outputs' layouts, and the workspace's size."""
        dims = {name: symbols[self._symbols.index(name)] for name in self._program.symbols}
        ports = self._program.ports(dims)[1]
        outputs = [(port.shape, port.strides, TORCH_DTYPES[port.dtype]) for port in ports]
        values = (ctypes.c_int64 * len(dims))(*dims.values())
        return values, outputs, self._program.workspace_bytes(dims, threads)

    def __call__(self, symbols: tuple[int, ...], arguments: list[Any]) -> list[Any]:
        threads = torch.get_num_threads()
        values, layouts, scratch_bytes = self._prepare(symbols, threads)
        inputs = list(map(_in_memory, arguments, self._input_types))
        outputs = [allocate(*layout) for layout in layouts]
        scratch = workspace(scratch_bytes)
        options = _structs.RunOptions(
            threads=threads,
            symbols=values,
            workspace=scratch.data_ptr(),
            workspace_bytes=scratch_bytes,
        )
        given, taken = _describe(inputs), _describe(outputs)
        jit.program_run(
            self._program.handle,
            given[0],
            len(inputs),
            taken[0],
            len(outputs),
            ctypes.byref(options),
        )
        count = len(outputs) - len(self._index_errors)
        for failed, message in zip(outputs[count:], self._index_errors, strict=True):
            if failed:
                raise IndexError(message)
        return outputs[:count]
