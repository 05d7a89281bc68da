"""Runs a compiled program on PyTorch's tensors."""

from __future__ import annotations

import ctypes
import functools
import re
import struct
from array import array
from collections.abc import Callable
from typing import Any

import torch

from .. import _structs
from .._library import jit
from ..errors import InvalidError, UnsupportedError
from ..host import host_info
from ..program import Program
from ..tensor import DTYPES
from ._kernels import Kernels, is_watched
from ._listing import BAD_INDEX
from ._memory import Layout, allocate
from ._text import TORCH_DTYPES

# Takes the values of a segment's symbols and its inputs, and returns its outputs.
Step = Callable[[tuple[int, ...], list[Any]], list[Any]]

_TENSOR = struct.Struct("PiiPP")  # a jit_tensor
_CODES = {dtype: DTYPES.index(name) for name, dtype in TORCH_DTYPES.items()}


class IndexOutOfRangeError(IndexError):
    """The model's fault, where any other failure of a run is gradfuse's."""


def _in_memory(item: Any, dtype: Any) -> Any:
    """A tensor whose values lie aligned in memory. Some zeros and negations are only flags."""
    if not isinstance(item, torch.Tensor):
        return torch.tensor(item, dtype=dtype, device="cpu")
    if item._is_zerotensor():
        return torch.zeros(item.shape, dtype=dtype, device="cpu")
    if item._python_dispatch or not torch._C._has_storage(item):
        raise UnsupportedError("an operand is batched, sparse or of a subclass")
    if item.is_neg() or item.const_data_ptr() % item.element_size():
        return item.clone()
    return item


def _describe(tensors: list[Any]) -> tuple[list[bytes], array[int]]:
    """A jit_tensor for each, and the shapes and strides that those point to."""
    numbers = array("q")
    for tensor in tensors:
        if tensor.dtype is torch.bits4x2:  # a matrix with two elements in each of PyTorch's
            numbers.extend((len(tensor), 2 * tensor.shape[1], 2 * tensor.stride(0), 1))
            continue
        numbers.extend(tensor.shape)
        numbers.extend(tensor.stride())
    shape = numbers.buffer_info()[0]
    table = []
    for tensor in tensors:
        rank = tensor.ndim
        strides = shape + rank * numbers.itemsize
        data = tensor.const_data_ptr()
        table.append(_TENSOR.pack(data, _CODES[tensor.dtype], rank, shape, strides))
        shape = strides + rank * numbers.itemsize
    return table, numbers


class Runner:
    """A Step for a program, which uses some of the symbols that `symbols` names.

    The program's last outputs are not returned: each tells whether to raise one of `index_errors`.
    For each of the others, `seen` tells whether the user may come to hold it. An output that
    updates an input is that very tensor.
    """

    def __init__(
        self,
        program: Program,
        symbols: list[str],
        seen: list[bool],
        index_errors: list[str],
        kernels: Kernels | None = None,
    ) -> None:
        self._kernels = kernels or Kernels(program)
        self._program = program
        self._symbols = symbols
        self._seen = seen + [False] * len(index_errors)
        self._index_errors = index_errors
        self._input_types = [TORCH_DTYPES[port.dtype] for port in program.inputs]
        ports = enumerate(program.outputs)
        self._updates = {index: port.updates for index, port in ports if port.updates is not None}
        self._prepare = functools.lru_cache(maxsize=64)(self._bind)

    def _bind(self, symbols: tuple[int, ...], threads: int) -> tuple[Any, list[Any], int]:
        """The symbols as C takes them, the new outputs' layouts, and the workspace's size."""
        dims = {name: symbols[self._symbols.index(name)] for name in self._program.symbols}
        ports = self._program.ports(dims)[1]
        outputs = [
            Layout(port.shape, port.strides, TORCH_DTYPES[port.dtype], seen=seen)
            for port, seen in zip(ports, self._seen, strict=True)
            if port.updates is None
        ]
        values = (ctypes.c_int64 * len(dims))(*dims.values())
        return values, outputs, self._program.workspace_bytes(dims, threads)

    def __call__(self, symbols: tuple[int, ...], arguments: list[Any]) -> list[Any]:
        if torch.autograd.forward_ad._current_level >= 0:
            raise UnsupportedError("its operands may carry forward-mode gradients")
        threads = min(torch.get_num_threads(), host_info().threads)
        values, layouts, scratch_bytes = self._prepare(symbols, threads)
        inputs = list(map(_in_memory, arguments, self._input_types))
        outputs, scratch = allocate(layouts, scratch_bytes)
        for index, source in self._updates.items():
            inputs[source].data_ptr()  # which ends any sharing by copy-on-write
            outputs.insert(index, inputs[source])
        options = _structs.RunOptions(
            threads=threads,
            symbols=values,
            workspace=scratch.data_ptr(),
            workspace_bytes=scratch_bytes,
        )
        if is_watched():
            self._kernels.watch(options, lambda: self._run(inputs, outputs, options))
        else:
            self._run(inputs, outputs, options)
        count = len(outputs) - len(self._index_errors)
        for failed, message in zip(outputs[count:], self._index_errors, strict=True):
            if failed:
                raise IndexOutOfRangeError(message)
        return outputs[:count]

    def _run(self, inputs: list[Any], outputs: list[Any], options: _structs.RunOptions) -> None:
        given = _describe(inputs)
        made = _describe([each for index, each in enumerate(outputs) if index not in self._updates])
        taken = made[0]
        for index, source in self._updates.items():
            taken.insert(index, given[0][source])
        try:
            jit.program_run(
                self._program.handle,
                b"".join(given[0]),
                len(inputs),
                b"".join(taken),
                len(outputs),
                ctypes.byref(options),
            )
        except InvalidError as error:
            if failed := re.search(rf"{BAD_INDEX}(\d+): index", str(error)):
                raise IndexOutOfRangeError(self._index_errors[int(failed[1])]) from None
            raise
