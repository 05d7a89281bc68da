"""Where an installed package keeps what a C program needs."""

from ._library import PREFIX
from .errors import FileError


def _installed(name: str) -> str:
    if not (PREFIX / name).exists():
        raise FileError(f"{PREFIX / name} is missing; install the package with pip")
    return str(PREFIX / name)


def get_include() -> str:
    """The folder for -I, which has gradfuse/jit.h."""
    return _installed("include")


def get_library_dir() -> str:
    """The folder for -L and the run-time path. Its pkgconfig folder has gradfuse.pc."""
    return _installed("lib")


def get_cmake_dir() -> str:
    """For gradfuse_DIR or CMAKE_PREFIX_PATH."""
    return _installed("lib/cmake/gradfuse")
