"""Running an exported language model, from token ids to logits."""

from __future__ import annotations

import math
import mmap
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .cache import Cache
from .errors import InvalidError, LimitError, OutOfMemoryError
from .files import load_tensors
from .graph import Graph
from .program import Call, Port, Program
from .tensor import Tensor, as_tensor, element_bits

_DEFAULT_LENGTH = 4096
_CHUNK = 512  # tokens of a prompt in one run, which bounds the workspace
_FEW = 4  # each count up to this would compile a variant, so these go one by one
_ALIGNMENT = 64
_NO_DECODER = "it holds no decoder; expected what export_decoder writes"


def compile_decoder(graph: Graph, **options: Any) -> Program:
    return graph.compile(pack_constants=True, fixed_constants=True, **options)


class Decoder:
    """A model from `export_decoder`, with the cache of one sequence. It serves one thread.

    The cache holds `max_length` tokens: by default as many as the model has positions for, up to
    4096. `length` tells how many it has now.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        max_length: int | None = None,
        threads: int | None = None,
    ) -> None:
        graph = Graph.load(Path(folder) / "model.gf")
        stored = load_tensors(Path(folder) / "model.safetensors")
        limit = np.asarray(stored.get("max_length", 0))
        if limit.dtype != np.int64 or limit.ndim or limit < 1:
            raise InvalidError(f"{folder}: {_NO_DECODER}")
        self.max_length = _cache_length(max_length, int(limit))
        self._threads = threads or 0
        self._program = compile_decoder(graph, cache=Cache(disk=True))
        _require_ports(self._program, stored, folder)
        inputs, outputs = self._program.ports({"T": 1, "S": self.max_length})
        self._position = np.zeros((), np.int64)
        self._token = np.zeros(1, np.int64)
        self._logits = np.empty(next(p.shape for p in outputs if p.name == "logits"), np.float32)
        state = [inputs[port.updates] for port in outputs if port.updates is not None]
        self._memory, cache = _zeros([port for port in state if port.name != "position"])
        self._inputs = {p.name: as_tensor(stored[p.name]) for p in inputs if p.name in stored}
        self._inputs |= cache | {"position": as_tensor(self._position)}
        self._step = self._bind(self._token)

    def _bind(self, tokens: NDArray[np.int64]) -> Call:
        inputs = self._inputs | {"tokens": tokens}
        return self._program.bind(inputs, {"logits": self._logits}, threads=self._threads)

    @property
    def length(self) -> int:
        return int(self._position)

    def reset(self) -> None:
        """Empties the cache."""
        self._position[...] = 0
        self._memory.madvise(mmap.MADV_DONTNEED)  # zeros again, since a hidden NaN would spread

    def __call__(self, token_ids: ArrayLike) -> NDArray[np.float32]:
        """Appends the ids to the cache, and gives the logits that follow the last one.

        After an error, the cache has the tokens that it had.
        """
        tokens, start = self._checked(token_ids), self.length
        if start + len(tokens) > self.max_length:
            raise LimitError(
                f"{len(tokens)} more tokens do not fit the cache, which has {start} of its "
                f"max_length of {self.max_length}; call reset(), or make it larger"
            )
        try:
            for first in range(0, len(tokens), _CHUNK):
                self._append(tokens[first : first + _CHUNK])
        except BaseException:
            self._position[...] = start
            raise
        return self._logits.copy()

    def _append(self, tokens: list[int]) -> None:
        if len(tokens) > _FEW:
            self._bind(np.array(tokens, np.int64))()
            return
        for token in tokens:
            self._token[0] = token
            self._step()

    def _checked(self, token_ids: ArrayLike) -> list[int]:
        try:
            ids = np.asarray(token_ids)
        except ValueError as error:
            raise InvalidError(f"expected one sequence of token ids: {error}") from None
        if ids.size == 0:
            raise InvalidError("expected at least one token id")
        if ids.dtype.kind not in "iu" or ids.size != (ids.shape or (1,))[-1]:
            given = f"{ids.dtype}{list(ids.shape)}"
            raise InvalidError(f"expected one sequence of integer token ids, not {given}")
        tokens: list[int] = ids.ravel().tolist()
        for token in (min(tokens), max(tokens)):
            if not 0 <= token < len(self._logits):
                raise InvalidError(f"the token id {token} is not from 0 to {len(self._logits) - 1}")
        return tokens


def _require_ports(program: Program, stored: dict[str, Any], folder: Any) -> None:
    """Every input but the tokens is a weight, or is updated."""
    updated = {port.updates for port in program.outputs}
    others = [port for index, port in enumerate(program.inputs) if index not in updated]
    given = [port.name for port in others if not port.constant]
    if given != ["tokens"] or not {"logits", "position"} <= {port.name for port in program.outputs}:
        raise InvalidError(f"{folder}: {_NO_DECODER}")
    for port in others:
        if port.constant and port.name not in stored:
            raise InvalidError(
                f"{folder}: model.safetensors lacks {port.name}, which model.gf needs"
            )


def _cache_length(wanted: Any, positions: int) -> int:
    if wanted is None:
        return min(positions, _DEFAULT_LENGTH)
    if not isinstance(wanted, int | np.integer) or wanted < 1:
        raise InvalidError(f"max_length is {wanted!r}; expected a positive integer")
    return int(wanted)


def _zeros(ports: list[Port]) -> tuple[mmap.mmap, dict[str, Tensor]]:
    """Tensors in one mapping, whose pages take memory only once they are written."""
    offsets = [0]
    for port in ports:
        size = (math.prod(port.shape) * element_bits(port.dtype) + 7) // 8
        offsets.append(offsets[-1] + size + -size % _ALIGNMENT)
    try:
        memory = mmap.mmap(-1, max(offsets[-1], 1), mmap.MAP_PRIVATE)
    except (OSError, OverflowError) as error:
        raise OutOfMemoryError(f"cannot allocate a cache of {offsets[-1]} bytes") from error
    address = np.frombuffer(memory, np.uint8).ctypes.data
    return memory, {
        port.name: Tensor(address + offset, port.dtype, port.shape, owner=memory)
        for port, offset in zip(ports, offsets, strict=False)
    }
