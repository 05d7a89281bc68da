"""Memory for outputs and workspaces, kept from one step to the next.

The C allocator hands large blocks back to the system, and faulting them in again can take a fifth
of a step. The pool keeps them, but never holds more than was once in use at one time.

A block is one of PyTorch's own storages, so that a tensor on it is like any other. It is free again
when only the pool refers to it.
"""

import ctypes
import mmap
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

_SMALLEST_POOLED = 128 * 1024
_SIZES_PER_DOUBLING = 8
_MOST_LEASES = 8192  # each run looks at them all, and a caller may keep every result

_madvise = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(
    ("madvise", ctypes.CDLL(None))
)


class _Watched:
    """A new storage, and whether anything has come to refer to it since."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.storage = make()  # an argument would count as a reference
        self._at_first = self._references()

    def _references(self) -> tuple[int, int]:
        return sys.getrefcount(self.storage), torch._C._storage_Use_Count(self.storage._cdata)

    def has_no_new_user(self) -> bool:
        return self._references() == self._at_first


class _Block(_Watched):
    def __init__(self, size: int) -> None:
        super().__init__(lambda: torch.UntypedStorage(size, device="cpu"))
        self.size = size
        self.address = self.storage.data_ptr()
        self.resident = 0  # the bytes at its start that may have pages
        self.snapshots: list[StorageWeakRef] = []  # storages that may share its memory

    def is_free(self) -> bool:
        return self.has_no_new_user() and all(snapshot.expired() for snapshot in self.snapshots)

    def is_unchanged(self) -> bool:
        """Its user may have resized it, moved it to shared memory, or pinned it for NumPy."""
        storage = self.storage
        same_memory = storage.nbytes() == self.size and storage.data_ptr() == self.address
        return bool(same_memory and storage.resizable())

    def stop_sharing(self, snapshot: _Watched) -> None:
        """Ends copy-on-write as the first tensor on `snapshot` goes, if it is the only user.

        PyTorch 2.14 cannot write to a storage that was resized in that state.
        """
        if snapshot.has_no_new_user():
            snapshot.storage.resize_(0)
            self.is_unchanged()  # asking for the address takes the memory back

    def release(self, size: int) -> None:
        """Gives back the whole pages among the last `size` resident bytes."""
        end = self.address + self.resident
        start = end - size + (size - end) % mmap.PAGESIZE
        _madvise(start, max(end - end % mmap.PAGESIZE - start, 0), mmap.MADV_DONTNEED)
        self.resident -= size


class _Pool:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self._leased: list[_Block] = []
        self._idle: list[_Block] = []  # the longest idle first
        self._held = self._used = self._most_used = 0

    def lease(self, size: int, largest: float) -> Any:
        """A storage of `size` bytes, or an idle one of up to `largest`."""
        with self.lock:
            fitting = [block for block in self._idle if size <= block.size <= largest]
            if fitting:
                block = min(reversed(fitting), key=lambda block: block.size)
                self._idle.remove(block)
            else:
                block = _Block(size)
            growth = max(size - block.resident, 0)
            block.resident += growth
            self._held += growth
            self._used += block.resident
            self._most_used = max(self._most_used, self._used)
            self._leased.append(block)
            self._trim()
            return block.storage

    def block_of(self, storage: Any) -> _Block | None:
        with self.lock:
            return next((b for b in reversed(self._leased) if b.storage is storage), None)

    def collect(self) -> None:
        with self.lock:
            leased, self._leased = self._leased, []
            for index, block in enumerate(leased):
                is_free = block.is_free()
                if not is_free and len(leased) - index <= _MOST_LEASES:
                    self._leased.append(block)
                    continue
                self._used -= block.resident
                if is_free and block.is_unchanged():
                    block.snapshots.clear()
                    self._idle.append(block)
                else:
                    self._held -= block.resident

    def clear(self) -> None:
        self.collect()
        with self.lock:
            for block in self._idle:
                block.release(block.resident)  # the C allocator might keep it
            self._idle.clear()
            self._held = self._most_used = self._used

    def _trim(self) -> None:
        """Gives back only the excess, so that a small tensor does not cost a large block."""
        while self._held > self._most_used:
            block = self._idle[0]
            excess = min(self._held - self._most_used, block.resident)
            block.release(excess)
            self._held -= excess
            if not block.resident:
                del self._idle[0]


_pool = _Pool()
os.register_at_fork(
    before=_pool.lock.acquire, after_in_parent=_pool.lock.release, after_in_child=_pool.lock.release
)


def empty_cache() -> None:
    """Gives the system back the memory that is kept for later steps."""
    _pool.clear()


def snapshot(tensor: Any) -> Any:
    """A copy of a result. One from the pool shares its memory until either is written."""
    block = _pool.block_of(tensor.untyped_storage()) if tensor.layout == torch.strided else None
    if block is None:
        return tensor.clone()
    copy = torch._lazy_clone(tensor)
    block.snapshots.append(StorageWeakRef(copy.untyped_storage()))
    weakref.finalize(copy, block.stop_sharing, _Watched(copy.untyped_storage)).atexit = False
    return copy


def _rounded(size: int) -> int:
    """One of a few sizes, so that a block serves inputs of about the same length."""
    return size + -size % ((1 << size.bit_length() - 1) // _SIZES_PER_DOUBLING)


class Layout:
    """An output that is `seen` by the user gets no spare bytes, which a pickle would hold too."""

    def __init__(
        self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, *, seen: bool
    ) -> None:
        self._shape, self._strides, self._dtype = shape, strides, dtype
        last = sum((extent - 1) * stride for extent, stride in zip(shape, strides, strict=True))
        size = 0 if 0 in shape else (last + 1) * dtype.itemsize
        self.is_pooled = size >= _SMALLEST_POOLED
        self._size = _rounded(size) if self.is_pooled and not seen else size

    def allocate(self) -> Any:
        if not self.is_pooled:
            return torch.empty_strided(self._shape, self._strides, dtype=self._dtype, device="cpu")
        storage = _pool.lease(self._size, self._size)
        tensor = torch.empty(0, dtype=self._dtype, device="cpu")
        return tensor.set_(storage, 0, self._shape, self._strides)


def allocate(layouts: list[Layout], scratch_bytes: int) -> tuple[list[Any], Any]:
    """The outputs of one run, and a storage for its workspace."""
    pools_scratch = scratch_bytes >= _SMALLEST_POOLED
    if pools_scratch or any(layout.is_pooled for layout in layouts):
        _pool.collect()
    outputs = [layout.allocate() for layout in layouts]
    if pools_scratch:  # any idle block that is large enough will do for so short a time
        return outputs, _pool.lease(_rounded(scratch_bytes), float("inf"))
    return outputs, torch.UntypedStorage(scratch_bytes, device="cpu")
