"""Has torch.export trace a model, down to the ops that have translations."""

import contextlib
import copy
import functools
import io
import logging
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import keystr, tree_flatten_with_path

from ...errors import UnsupportedError
from .._decompositions import decompositions
from .._interpolation import decompositions_for_export
from .._layouts import decompositions_with_layouts
from .._nodes import aten, op_name, traced
from .._quantized.tensor import QuantizedTensor
from .._report import describe
from .._text import UntranslatableError, spell, symbol_name, to_dim
from .repeats import decompose

_PROMISES = ("_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size")


@functools.cache
def _decompositions() -> dict[Any, Any]:
    """The backend's, and the composite ops that autograd opens for it."""
    stock = torch.export.default_decompositions().materialize()
    composite = {op: f for op, f in stock.items() if torch._export.utils._is_cia_op(op)}
    table = composite | {op: decompositions_with_layouts()[op] for op in decompositions()}
    table.pop(aten.linear.default, None)
    return table | decompositions_for_export()


def _named_tensors(result: Any) -> dict[str, Any]:
    """What is no tensor, such as a cache object, is left out."""
    named = {}
    for path, leaf in tree_flatten_with_path(result)[0]:
        parts = re.findall(r"\w+", keystr(path))
        if not parts or parts[0].isdigit():
            parts.insert(0, "output")
        if isinstance(leaf, torch.Tensor):
            named["_".join(parts)] = leaf
    return named


def _stand_in(tensor: Any, *, in_f32: bool) -> Any:
    """A plain tensor of the type to trace in. Nothing reads it, so it takes no memory."""
    is_widened = in_f32 and tensor.dtype in (torch.bfloat16, torch.float16)
    if not is_widened and not isinstance(tensor, QuantizedTensor):
        return tensor
    dtype = torch.float32 if is_widened else tensor.dtype
    blank = torch.empty(tensor.shape, dtype=dtype) if tensor.ndim else tensor.to(dtype)
    return torch.nn.Parameter(blank) if isinstance(tensor, torch.nn.Parameter) else blank


@contextlib.contextmanager
def _left_as_it_was(model: Any) -> Iterator[None]:
    """Undoes what modules note on themselves, such as a cached table that a trace made fake."""
    tables = [vars(part) for part in model.modules()]
    tables += [x for table in tables for x in table.values() if isinstance(x, dict | list | set)]
    copies = list(map(copy.copy, tables))
    try:
        yield
    finally:
        for table, old in zip(tables, copies, strict=True):
            _restore(table, old)


def _restore(table: Any, old: Any) -> None:
    if isinstance(table, list):
        table[:] = old
    elif isinstance(table, set):
        table.intersection_update(old)
        table.update(old)
    else:
        for key in table.keys() - old.keys():
            del table[key]
        table.update({key: x for key, x in old.items() if key not in table or table[key] is not x})


@contextlib.contextmanager
def with_tensors(model: Any, change: Callable[[Any], Any]) -> Iterator[None]:
    """Meanwhile, each parameter and buffer is what `change` gives for it."""
    tables = [table for part in model.modules() for table in (part._parameters, part._buffers)]
    with _left_as_it_was(model):
        for table in tables:
            for name, x in list(table.items()):
                table[name] = x if x is None else change(x)
        yield


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """A trace that fails prints its whole graph, though the caller may have another way."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    log = logging.getLogger("torch.fx.experimental.symbolic_shapes")
    log.addFilter(is_error)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()) as printed:
            warnings.filterwarnings("ignore", "The tensor attribute.* assigned during export")
            yield
    finally:
        log.removeFilter(is_error)
    print(printed.getvalue(), end="", file=sys.stderr)


def without_promises(program: Any) -> Any:
    """Removes the assertions that are only notes of the tracer."""
    for node in list(program.graph.nodes):
        if op_name(node) in _PROMISES:
            program.graph.erase_node(node)
    return program


def trace(
    model: Any, args: Any, dynamic_shapes: Any, *, in_f32: bool = False
) -> tuple[Any, list[str]]:
    """The exported program, and the names of its results."""
    names: list[str] = []

    def name_results(_: Any, __: Any, result: Any) -> tuple[Any, ...]:
        named = _named_tensors(result)
        names[:] = named
        return tuple(named.values())

    positional = tuple(args) if isinstance(args, tuple | list) else (args,)
    given = ((), dict(args)) if isinstance(args, Mapping) else (positional, {})

    def exported() -> Any:
        with _left_as_it_was(model), _quietly():
            program = torch.export.export(model, *given, dynamic_shapes=dynamic_shapes)
        return without_promises(program)

    try:
        with (
            with_tensors(model, functools.partial(_stand_in, in_f32=in_f32)),
            model.register_forward_hook(name_results),
            torch.no_grad(),
        ):
            program = decompose(exported(), _decompositions())
            return program or exported().run_decompositions(_decompositions()), names
    except Exception as error:
        raise UnsupportedError(f"torch.export cannot trace the model: {describe(error)}") from error


def user_inputs(program: Any) -> list[Any]:
    nodes = program.graph.find_nodes(op="placeholder")
    pairs = zip(nodes, program.graph_signature.input_specs, strict=True)
    return [(node, spec.arg.name) for node, spec in pairs if spec.kind == InputKind.USER_INPUT]


def _axes(dynamic_shapes: Any, name: str, place: int) -> dict[int, Any]:
    if isinstance(dynamic_shapes, Mapping):
        axes = dynamic_shapes.get(name)
    else:
        listed = dynamic_shapes if isinstance(dynamic_shapes, tuple | list) else ()
        axes = listed[place] if place < len(listed) else None
    if isinstance(axes, tuple | list):
        return dict(enumerate(axes))
    return axes if isinstance(axes, dict) else {}


def symbol_names(program: Any, dynamic_shapes: Any) -> dict[str, str]:
    """A symbol has the name of its `Dim`, or else of the first input and axis that it measures."""
    names: dict[str, str] = {}
    for place, (node, name) in enumerate(user_inputs(program)):
        axes = _axes(dynamic_shapes, name, place)
        for axis, size in enumerate(map(to_dim, getattr(traced(node), "shape", ()))):
            if getattr(size, "is_Symbol", False):
                own = getattr(axes.get(axis), "__name__", "")
                is_fit = own.isidentifier() and own not in names.values()
                names.setdefault(symbol_name(size), own if is_fit else f"{name}_{axis}")
    return names


def _comparisons(claim: Any) -> list[str]:
    if isinstance(claim, sympy.And):
        return [text for part in claim.args for text in _comparisons(part)]
    if claim == sympy.true:
        return []
    if not isinstance(claim, sympy.Rel):
        raise UntranslatableError(f"graph text cannot require {claim}")
    left, right = spell(claim.lhs), spell(claim.rhs)
    if isinstance(claim, sympy.Ne):
        return [f"max({left}, {right}) > min({left}, {right})"]
    return [f"{left} {claim.rel_op} {right}"]


def requirements(program: Any) -> list[str]:
    """What the trace assumed of the symbols. It takes them to be over 1, but serves 1 as well."""
    claims = []
    for size, bounds in program.range_constraints.items():
        if not free_unbacked_symbols(size):
            claims += [size >= bounds.lower] if bounds.lower > 2 else []
            claims += [size <= bounds.upper] if bounds.upper.is_Integer else []
    examples = (traced(node) for node, _ in user_inputs(program))
    if mode := next((x.fake_mode for x in examples if isinstance(x, torch.Tensor)), None):
        claims += [mode.shape_env.simplify(guard.expr) for guard in mode.shape_env.guards]
    try:
        return list(dict.fromkeys(text for claim in claims for text in _comparisons(claim)))
    except UntranslatableError as error:
        raise UnsupportedError(f"the model cannot be exported: {error}") from None
