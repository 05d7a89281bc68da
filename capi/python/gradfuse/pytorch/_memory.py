"""Memory for outputs and workspaces, kept from one step to the next.

The C allocator hands large blocks back to the system, and faulting them in again can take a fifth
of a step. The pool keeps them, but never holds more than was once in use at one time.
"""

import mmap
import os
import threading
import weakref
from collections import deque
from typing import Any

import torch

_SMALLEST_POOLED = 128 * 1024
_SIZES_PER_DOUBLING = 8


class _Block(mmap.mmap):
    resident = 0  # the bytes at its start that may have pages


class _Pool:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._returned: deque[_Block] = deque()  # finalizers run anywhere, so they take no lock
        self._idle: list[_Block] = []  # the longest idle first
        self._held = self._used = self._most_used = 0

    def lease(self, size: int, *, any_larger: bool) -> Any:
        """A storage whose memory comes back to the pool when the last tensor on it has gone."""
        with self.lock:
            block = self._take(size, any_larger)
        view = memoryview(block)
        weakref.finalize(view, self._returned.append, block).atexit = False
        return torch.frombuffer(view, dtype=torch.uint8, count=size).untyped_storage()

    def clear(self) -> None:
        with self.lock:
            self._collect()
            self._idle.clear()
            self._held = self._most_used = self._used

    def _collect(self) -> None:
        while self._returned:
            self._idle.append(self._returned.popleft())
            self._used -= self._idle[-1].resident

    def _take(self, size: int, any_larger: bool) -> _Block:
        self._collect()
        step = max((1 << size.bit_length() - 1) // _SIZES_PER_DOUBLING, mmap.PAGESIZE)
        size += -size % step
        fitting = [b for b in self._idle if len(b) == size or (any_larger and len(b) > size)]
        if fitting:
            block = min(reversed(fitting), key=len)
            self._idle.remove(block)
        else:
            block = _Block(-1, size, flags=mmap.MAP_PRIVATE)
        growth = max(size - block.resident, 0)
        block.resident += growth
        self._held += growth
        self._used += block.resident
        self._most_used = max(self._most_used, self._used)
        self._trim()
        return block

    def _trim(self) -> None:
        """Gives back only the excess, so that a small tensor does not cost a large block."""
        while self._held > self._most_used:
            block = self._idle[0]
            excess = min(self._held - self._most_used, block.resident)
            block.resident -= excess
            self._held -= excess
            block.madvise(mmap.MADV_DONTNEED, block.resident, excess)
            if not block.resident:
                del self._idle[0]


_pool = _Pool()
os.register_at_fork(
    before=_pool.lock.acquire, after_in_parent=_pool.lock.release, after_in_child=_pool.lock.release
)


def empty_cache() -> None:
    """Gives the system back the memory that is kept for later steps."""
    _pool.clear()


def allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
    last = sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
    size = (last + 1) * dtype.itemsize
    if size < _SMALLEST_POOLED or 0 in shape:
        return torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
    storage = _pool.lease(size, any_larger=False)
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape, strides)


def workspace(size: int) -> Any:
    """A storage for one run. Any idle block that is large enough will do for so short a time."""
    if size < _SMALLEST_POOLED:
        return torch.UntypedStorage(size, device="cpu")
    return _pool.lease(size, any_larger=True)
