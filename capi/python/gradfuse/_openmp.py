"""Makes the library run on PyTorch's OpenMP runtime, so that the process has one pool of threads.

The library asks for libgomp.so.1, and takes whichever the process already has under that name. So
the one that PyTorch would load is loaded first. The wheel's own serves when there is no other.
"""

import contextlib
import ctypes
import importlib.util
import os
from pathlib import Path

_NAME = "libgomp.so.1"


def _runtime_of_pytorch() -> Path | None:
    """The one in PyTorch's wheel, found without importing it."""
    with contextlib.suppress(ImportError, ValueError):
        spec = importlib.util.find_spec("torch")
        if spec and spec.origin:
            package = Path(spec.origin).parent
            for folder in (package / "lib", package.with_name("torch.libs")):
                if found := next(folder.glob("libgomp*.so*"), None):
                    return found
    return None


def _load(name: str | Path, mode: int) -> bool:
    try:
        ctypes.CDLL(os.fspath(name), mode)
    except OSError:
        return False
    return True


def load_runtime() -> None:
    theirs = _runtime_of_pytorch()
    if theirs and theirs.name != _NAME:
        # Under another name, it takes our calls only by being global, as PyTorch makes it too.
        _load(theirs, os.RTLD_GLOBAL)
    elif not _load(_NAME, os.RTLD_NOLOAD):
        # In a conda environment, the bare name leads to the runtime that all its packages share.
        _load(theirs or _NAME, os.RTLD_LOCAL)
