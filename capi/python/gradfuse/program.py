"""Compiling and running."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _structs
from ._library import (
    Handle,
    choose,
    decode,
    encode,
    encode_names,
    jit,
    raise_on_failure,
    with_arguments,
)
from .cache import Cache
from .errors import InvalidError
from .files import load_tensors
from .tensor import DTYPES, Tensor, as_tensor, pack, scalar

if TYPE_CHECKING:
    from .graph import Graph

ENGINES = ("jit", "eval", "reference")
_LOG_LEVELS = ("warning", "info", "debug")
_ORIGINS = ("miss", "memory", "disk")
_ROLES = ("data", "positive", "probability", "fill", "statistic", "index", "step")
_PHASES = ("lookup", "rewrite", "schedule", "emit", "load")
_COPY = "is exported as a copy"

Inputs = Sequence[Any] | Mapping[str, Any]
ParallelFor = Callable[[int, Callable[[int], None]], None]


def compile_options(
    *,
    engine: str = "jit",
    cache: Cache | None = None,
    target: str | None = None,
    disable: str | Iterable[str] | None = None,
    plan: str | None = None,
    background: bool = False,
    pack_constants: bool = False,
    fixed_constants: bool = False,
    perf_map: bool = False,
    log: Callable[[str, str], None] | None = None,
    log_level: str = "warning",
) -> _structs.CompileOptions:
    """The fields of jit_compile_options. `log` receives a level and a message."""
    options = _structs.CompileOptions(
        engine=choose("engine", engine, ENGINES),
        cache=cache and cache.handle._as_parameter_,
        target=encode(target),
        disable=encode_names(disable),
        plan=encode(plan),
        background=background,
        pack_constants=pack_constants,
        fixed_constants=fixed_constants,
        perf_map=perf_map,
        log_level=choose("log level", log_level, _LOG_LEVELS),
    )
    if log is not None:
        options.log = _structs.LogFunction(
            lambda level, message, _: log(_LOG_LEVELS[level], decode(message))
        )
    return options


@dataclass(frozen=True)
class Port:
    """An input or output. None stands for a number that depends on an unbound symbol."""

    name: str
    dtype: str
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    role: str
    constant: bool
    updates: int | None = None  # the index of the input that an output is written over


@dataclass(frozen=True)
class ProgramInfo:
    """How a compile went. `rewrites` counts firings, and `origin` is "miss", "memory" or "disk"."""

    kernels: int
    rewrites: dict[str, int]
    origin: str
    compile_ms: float
    phases_ms: dict[str, float]


@dataclass(frozen=True)
class KernelProfile:
    """One kernel's time in one run, with the operations done and the bytes moved."""

    name: str
    milliseconds: float
    flops: float
    bytes: float
    value: str = ""  # of the graph, that it is working toward

    @staticmethod
    def read(entry: _structs.KernelProfile) -> KernelProfile:
        name, value = decode(entry.name), decode(entry.value)
        return KernelProfile(name, entry.milliseconds, entry.flops, entry.bytes, value)


@dataclass(frozen=True)
class Difference:
    """The element of an output that uses most of what rounding allows it; see jit_difference."""

    error: float
    tolerance: float
    element: int
    expected: float
    actual: float


class Program:
    """What Graph.compile() gives. Several threads may run it at once."""

    def __init__(self, graph: Graph, options: _structs.CompileOptions) -> None:
        self.handle = Handle(jit.program_release)
        self.graph = graph
        self._options = options  # holds the log callback, which later compiles may call
        jit.compile_graph(graph.handle, ctypes.byref(options), self.handle.receiver)
        raw = self._query()
        self.symbols = tuple(decode(name) for name in raw.symbol_names[: raw.symbol_count])
        self.inputs = self._ports(jit.program_input, raw.input_count, None)
        self.outputs = self._ports(jit.program_output, raw.output_count, None)
        self._constants: dict[int, tuple[object, Tensor]] = {}  # see _note_constants()

    def _query(self) -> _structs.ProgramInfo:
        raw = _structs.ProgramInfo()
        jit.program_query(self.handle, ctypes.byref(raw))
        return raw

    def _ports(self, query: Any, count: int, symbols: Any) -> tuple[Port, ...]:
        ports = []
        for index in range(count):
            raw = _structs.Port()
            query(self.handle, index, symbols, ctypes.byref(raw))
            shape, strides = (
                tuple(None if n == _structs.UNBOUND else n for n in numbers[: raw.rank])
                for numbers in (raw.shape, raw.strides)
            )
            name, dtype = decode(raw.name), DTYPES[raw.dtype]
            updates = None if raw.updates < 0 else raw.updates
            ports.append(Port(name, dtype, shape, strides, _ROLES[raw.role], raw.constant, updates))
        return tuple(ports)

    def _symbol_values(self, dims: Mapping[str, int] | None) -> ctypes.Array[ctypes.c_int64]:
        """The `symbols` array of the C API."""
        values = (ctypes.c_int64 * len(self.symbols))(*[_structs.UNBOUND] * len(self.symbols))
        for name, value in (dims or {}).items():
            index = choose("dim", name, self.symbols)
            values[index] = value
            _structs.require_kept(f"dim {name}", value, values[index])
        return values

    def ports(self, dims: Mapping[str, int]) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
        """The inputs and outputs with `dims` bound."""
        symbols = self._symbol_values(dims)
        return (
            self._ports(jit.program_input, len(self.inputs), symbols),
            self._ports(jit.program_output, len(self.outputs), symbols),
        )

    def load_inputs(self, *paths: str | os.PathLike[str]) -> dict[str, Any]:
        """The tensors of .safetensors or .npz files that have the names of inputs."""
        names, inputs = {port.name for port in self.inputs}, dict[str, Any]()
        for path in paths:
            found = load_tensors(path, names)
            if repeated := found.keys() & inputs.keys():
                raise InvalidError(f"{path}: an earlier file gives input {min(repeated)} too")
            inputs |= found
        return inputs

    def info(self) -> ProgramInfo:
        raw = self._query()
        rewrites = {
            decode(raw.rewrite_names[i]): raw.rewrite_firings[i] for i in range(raw.rewrite_count)
        }
        phases = {phase: getattr(raw, phase + "_ms") for phase in _PHASES}
        return ProgramInfo(raw.kernel_count, rewrites, _ORIGINS[raw.origin], raw.compile_ms, phases)

    def ready(self) -> bool:
        """Whether a compile in the background has ended."""
        return bool(jit.program_ready(self.handle))

    def wait(self) -> None:
        """Waits for a compile in the background, and raises its error if it failed."""
        jit.program_wait(self.handle)

    def workspace_bytes(self, dims: Mapping[str, int] | None = None, threads: int = 0) -> int:
        """The memory that a run needs beside its inputs and outputs."""
        options = _structs.RunOptions(threads=threads, symbols=self._symbol_values(dims))
        size = ctypes.c_size_t()
        jit.program_workspace(self.handle, ctypes.byref(options), ctypes.byref(size))
        return size.value

    def repack(self) -> None:
        """With `pack_constants`, tells the program that a constant input was edited in place."""
        jit.program_repack(self.handle)

    def _note_constants(self, items: Sequence[Any], tensors: Sequence[Tensor]) -> None:
        """Holds the latest constants, so that no other array can come to have their addresses."""
        for index, port in enumerate(self.inputs):
            if not port.constant:
                continue
            item, tensor = items[index], tensors[index]
            identity = repr(item) if _is_number(item) else tensor.address
            held = self._constants.get(index)
            if held is None or held[0] != identity:
                self.repack()
            self._constants[index] = identity, tensor

    def bind(
        self,
        inputs: Inputs,
        out: Inputs | None = None,
        *,
        dims: Mapping[str, int] | None = None,
        threads: int = 0,
        workspace: Any = None,
        parallel_for: ParallelFor | None = None,
    ) -> Call:
        """Prepares a run on these tensors, given in order or by name.

        A missing output is the input that it updates, or else is allocated.
        """
        return self._bind(
            inputs,
            out,
            True,
            dims=dims,
            threads=threads,
            workspace=workspace,
            parallel_for=parallel_for,
        )

    def _bind(
        self,
        inputs: Inputs,
        out: Inputs | None,
        lasting: bool,
        /,
        *,
        dims: Mapping[str, int] | None = None,
        threads: int = 0,
        workspace: Any = None,
        parallel_for: ParallelFor | None = None,
    ) -> Call:
        items = _in_order(self.inputs, inputs, "input")
        tensors = [_input(*pair, lasting) for pair in zip(self.inputs, items, strict=True)]
        if self._options.pack_constants:
            self._note_constants(items, tensors)
        options = _structs.RunOptions(threads=threads, symbols=self._symbol_values(dims))
        jit.program_bind(self.handle, pack(tensors), len(tensors), options.symbols)
        results = _in_order(self.outputs, {} if out is None else out, "output")
        for index, port in enumerate(self.outputs):
            if results[index] is None and port.updates is not None:
                results[index] = _updated(self.inputs[port.updates], items[port.updates])
        if any(result is None for result in results):
            ports = self.outputs
            if self.symbols:
                ports = self._ports(jit.program_output, len(ports), options.symbols)
            results = [
                _allocate(port) if result is None else result
                for port, result in zip(ports, results, strict=True)
            ]
        return Call(self, tensors, results, options, workspace, parallel_for)

    def run(self, inputs: Inputs, out: Inputs | None = None, **options: Any) -> dict[str, Any]:
        """Runs once and returns the outputs by name. The options are those of bind()."""
        return self._bind(inputs, out, False, **options)()

    def __call__(self, *inputs: Any, out: Inputs | None = None, **options: Any) -> Any:
        """Runs once and returns the only output, or else a tuple of them."""
        results = tuple(self.run(inputs, out, **options).values())
        return results[0] if len(results) == 1 else results


class Call:
    """What Program.bind() gives. Calling it is one call of jit_program_run(), and nothing more."""

    def __init__(
        self,
        program: Program,
        inputs: list[Tensor],
        results: list[Any],
        options: _structs.RunOptions,
        workspace: Any,
        parallel_for: ParallelFor | None,
    ) -> None:
        self.program = program
        names = [port.name for port in program.outputs]
        self.outputs = dict(zip(names, results, strict=True))
        outputs = [_writable(f"output {name}", item) for name, item in self.outputs.items()]
        if workspace is not None:
            workspace = _writable("the workspace", workspace)
            if workspace.dtype != "u8" or (workspace.strides != (1,) and workspace.shape != (0,)):
                raise InvalidError("the workspace must be a dense vector of u8")
            options.workspace, options.workspace_bytes = workspace.address, workspace.shape[0]
        self._failures: list[BaseException] = []
        if parallel_for is not None:
            options.parallel_for = _wrap_parallel_for(parallel_for, self._failures)
        self._options = options
        self._alive = (inputs, outputs, workspace)
        self._tensors = (pack(inputs), len(inputs), pack(outputs), len(outputs))
        self._run = self._runner(options)

    def _runner(self, options: _structs.RunOptions) -> Callable[[], int]:
        handle = self.program.handle._as_parameter_
        return with_arguments("program_run", handle, *self._tensors, ctypes.byref(options))

    def _raise(self, status: int) -> None:
        raise_on_failure(status)
        if self._failures:
            raise self._failures.pop()

    def __call__(self) -> dict[str, Any]:
        if (status := self._run()) or self._failures:
            self._raise(status)
        return self.outputs

    def profile(self) -> list[KernelProfile]:
        """Runs once, timing each kernel."""
        self.program.wait()
        entries = _structs.KernelProfile.array(self.program.info().kernels)
        options = _structs.RunOptions.from_buffer_copy(self._options)
        options.profile, options.profile_count = entries, len(entries)
        self._raise(self._runner(options)())
        return list(map(KernelProfile.read, entries))

    def check(self) -> dict[str, Difference]:
        """Runs once, and raises MismatchError unless the reference interpreter agrees."""
        inputs, outputs, _ = self._alive
        written = {tensor.address for tensor in outputs}
        before = [each.astype(each.dtype) if each.address in written else each for each in inputs]
        self()
        entries = _structs.Difference.array(len(self.outputs))
        graph = self.program.graph.handle
        jit.graph_check(
            graph, pack(before), *self._tensors[1:], ctypes.byref(self._options), entries
        )
        return {
            name: Difference(e.error, e.tolerance, e.element, e.expected, e.actual)
            for name, e in zip(self.outputs, entries, strict=True)
        }


def _wrap_parallel_for(parallel_for: ParallelFor, failures: list[BaseException]) -> Any:
    def callback(count: int, work: Any, state: int, _: object) -> None:
        try:
            if not failures:
                parallel_for(count, lambda index: work(index, state))
        except BaseException as error:  # ctypes would swallow it, and leave outputs unwritten
            failures.append(error)

    return _structs.ParallelFor(callback)


def _in_order(ports: Sequence[Port], given: Inputs, kind: str) -> list[Any]:
    names = tuple(port.name for port in ports)
    if isinstance(given, Mapping):
        for name in given.keys() - set(names):
            choose(kind, name, names)
        return [given.get(name) for name in names]
    items = list(given) if isinstance(given, list | tuple) else [given]
    if len(items) != len(ports):
        raise InvalidError(f"expected {len(ports)} {kind}s ({', '.join(names)}), not {len(items)}")
    return items


def _is_number(item: Any) -> bool:
    return type(item) in (bool, int, float)


def _input(port: Port, item: Any, lasting: bool) -> Tensor:
    if item is None:
        raise InvalidError(f"input {port.name} was not given")
    try:
        tensor = scalar(item, port.dtype) if _is_number(item) else as_tensor(item)
    except InvalidError as error:
        raise InvalidError(f"input {port.name}: {error}") from None
    if lasting and tensor._is_copy():
        raise InvalidError(f"input {port.name} {_COPY}, so a bound call would miss its changes")
    return tensor


def _writable(place: str, item: Any) -> Tensor:
    try:
        tensor = as_tensor(item)
    except InvalidError as error:
        raise InvalidError(f"{place}: {error}") from None
    if not tensor.writable:
        raise InvalidError(f"{place} is read-only")
    if tensor._is_copy():
        raise InvalidError(f"{place} {_COPY}, so it would not be written")
    return tensor


def _updated(port: Port, item: Any) -> Any:
    if _is_number(item):
        raise InvalidError(f"input {port.name} is updated in place; expected an array, not {item}")
    _writable(f"input {port.name}, which is updated in place,", item)
    return item


def _allocate(port: Port) -> Any:
    if None in port.shape:
        raise InvalidError(f"the shape of output {port.name} depends on a dim that no input fixes")
    tensor = Tensor.empty(port.shape, port.dtype, port.strides)
    return tensor.numpy() if tensor._in_numpy else tensor
