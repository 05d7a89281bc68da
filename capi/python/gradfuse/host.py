"""What the library makes of this machine."""

import ctypes
from dataclasses import dataclass

from . import _structs
from ._library import decode, jit


@dataclass(frozen=True)
class HostInfo:
    """`target` and `threads` are what a compile and a run take by default; see jit_host_info."""

    llvm_version: str
    target: str
    threads: int


def host_info() -> HostInfo:
    raw = _structs.HostInfo()
    jit.host_query(ctypes.byref(raw))
    return HostInfo(decode(raw.llvm_version), decode(raw.target), raw.threads)
