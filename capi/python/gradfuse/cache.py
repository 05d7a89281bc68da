"""Caches of compiled programs."""

from __future__ import annotations

import ctypes
import os
from dataclasses import dataclass, fields

from . import _structs
from ._library import Handle, Text, encode, jit


@dataclass(frozen=True)
class CacheInfo:
    memory_hits: int
    disk_hits: int
    misses: int
    kernels_compiled: int
    kernels_reused: int
    programs: int
    disk_entries: int
    disk_bytes: int
    directory: str | None


class Cache:
    """Programs in memory and, with `disk` or a `directory`, on disk. 0 is a default limit."""

    def __init__(
        self,
        directory: str | os.PathLike[str] | None = None,
        *,
        disk: bool = False,
        max_programs: int = 0,
        max_disk_bytes: int = 0,
    ) -> None:
        options = _structs.CacheOptions(
            max_programs=max_programs,
            disk=disk or directory is not None,
            directory=encode(directory),
            max_disk_bytes=max_disk_bytes,
        )
        self.handle = Handle(jit.cache_release)
        jit.cache_create(ctypes.byref(options), self.handle.receiver)

    @staticmethod
    def default() -> Cache:
        """The process's own cache, which is in memory only."""
        cache = Cache.__new__(Cache)
        cache.handle = Handle(None)
        return cache

    def info(self) -> CacheInfo:
        raw = _structs.CacheInfo()
        jit.cache_query(self.handle, ctypes.byref(raw))
        values = {field.name: getattr(raw, field.name) for field in fields(CacheInfo)}
        values["directory"] = raw.directory and os.fsdecode(raw.directory)
        return CacheInfo(**values)

    def entries(self) -> list[str]:
        """One line for each entry on disk."""
        text = Text()
        jit.cache_list(self.handle, text.receiver)
        return str(text).splitlines()

    def clear(self) -> None:
        jit.cache_clear(self.handle)
