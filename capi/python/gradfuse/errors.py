"""One exception for each failing jit_status. Each carries the library's message."""


class Error(Exception):
    """The base of every failure that gradfuse reports."""


class InvalidError(Error, ValueError):
    """A bad argument, graph, rule or tensor."""


class UnsupportedError(Error, NotImplementedError):
    """Well formed, but beyond what gradfuse does."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed."""


class LimitError(Error):
    """Beyond a documented limit."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class MismatchError(Error):
    """A check found a wrong result."""


class InternalError(Error):
    """A fault in gradfuse."""
