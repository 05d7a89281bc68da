"""Writes an export's two files, so that a failure leaves an earlier export as it was."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from ...errors import FileError
from .weights import Stored

_VERSION = "1"  # of the conventions that the library's reader knows
_ALIGNMENT = 64
_TYPE_NAMES = {"s64": "I64", "s32": "I32", "s8": "I8", "u4": "U8"}


def _safetensors(tensors: Mapping[str, Stored]) -> Iterator[Any]:
    """The format allows no gaps. So sizes with more factors of 2 go first, and all are aligned."""
    sizes = {name: tensor.values.nbytes for name, tensor in tensors.items()}
    order = sorted(tensors, key=lambda name: -min(sizes[name] & -sizes[name], _ALIGNMENT))
    packed = {f"gradfuse.dtype.{name}": "u4" for name in order if tensors[name].dtype == "u4"}
    header: dict[str, Any] = {"__metadata__": {"gradfuse": _VERSION} | packed}
    end = 0
    for name in order:
        dtype, start, end = tensors[name].dtype, end, end + sizes[name]
        header[name] = {
            "dtype": _TYPE_NAMES.get(dtype, dtype.upper()),
            "shape": list(tensors[name].values.shape),
            "data_offsets": [start, end],
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % _ALIGNMENT)
    yield len(text).to_bytes(8, "little") + text
    for name in filter(sizes.get, order):
        dense = tensors[name].values.contiguous()
        yield dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy()


def _write(path: Path, parts: Iterable[Any]) -> None:
    with path.open("wb") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())


def _move_in(staging: Path, folder: Path) -> None:
    """Both files or neither. A process that has the old weights mapped keeps them."""
    graph, earlier = folder / "model.gf", staging / "earlier.gf"
    weights = staging / "model.safetensors"
    try:
        if graph.is_file():  # so that no crash leaves a graph beside the wrong weights
            graph.replace(earlier)
        weights.replace(folder / weights.name)
    finally:
        fitting = earlier if weights.exists() else staging / graph.name
        if fitting.exists():
            fitting.replace(graph)


def write_folder(folder: str | os.PathLike[str], text: str, tensors: Mapping[str, Stored]) -> None:
    path = Path(folder)
    try:
        path.mkdir(parents=True, exist_ok=True)
        if (path / "model.gf").is_dir():
            raise IsADirectoryError("model.gf is a folder")
        with tempfile.TemporaryDirectory(prefix=".export-", dir=path) as staging:
            _write(Path(staging, "model.gf"), [text.encode()])
            _write(Path(staging, "model.safetensors"), _safetensors(tensors))
            _move_in(Path(staging), path)
    except OSError as error:
        raise FileError(f"{path}: cannot write the export: {error.strerror or error}") from error
