"""One step of a causal language model, for a padded batch, as a program on its own weights."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ...decoder import compile_decoder
from ...errors import Error, UnsupportedError
from ...graph import Graph
from ...host import host_info
from ...program import Call
from ...tensor import Tensor
from .._export.causal import CachingSource, cache_keyword, traced_cache
from .._export.layout import graph_text
from .._export.source import Input
from .._export.trace import trace, user_inputs
from .._export.weights import Formats, Stored
from .._kernels import Kernels, is_watched
from .._lowering import dump_program
from .._nodes import op_name, traced
from .._options import Options
from .._quantized.tensor import QuantizedTensor
from .._report import Fused, GraphReport
from .._text import Value, symbol_name, to_dim
from .slots import Slots
from .state import foreign_hooks, named_tensors

_ARGUMENTS = ("tokens", "position", "mask", "kept", "positions")
_IMPLIED = {"use_cache": True, "return_dict": True}


def _is_matrix(x: Any, rows: tuple[int, ...], columns: int | None = None) -> bool:
    if type(x) is not torch.Tensor or x.ndim != 2 or not x.is_cpu or not x.numel():
        return False
    return len(x) in (rows or x.shape) and columns in (None, x.shape[1])


@dataclass
class Request:
    """The arguments of a call of `forward`. It wants the logits of the last `kept` tokens."""

    tokens: Any
    mask: Any
    positions: Any
    kept: int

    @staticmethod
    def of(arguments: tuple[Any, ...], others: dict[str, Any]) -> Request | None:
        """None if the call asks for more, such as a loss or the hidden states."""
        tokens = arguments[0] if len(arguments) == 1 else others.pop("input_ids", None)
        mask, positions = others.pop("attention_mask", None), others.pop("position_ids", None)
        kept = others.pop("logits_to_keep", 0)
        for name, value in others.items():
            if value is not None and value is not _IMPLIED.get(name, False):
                return None
        if len(arguments) > 1 or not _is_matrix(tokens, ()) or type(kept) is not int or kept < 0:
            return None
        batch, count = tokens.shape
        if mask is not None and not _is_matrix(mask, (batch,)):
            return None
        if positions is not None and not _is_matrix(positions, (1, batch), count):
            return None
        if any(
            x.dtype not in (torch.int64, torch.int32) for x in (tokens, positions) if x is not None
        ):
            return None
        return Request(tokens, mask, positions, min(kept or count, count))


class _Traced(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, outputs: list[Any]) -> None:
        super().__init__()
        self.model = model
        self._note = outputs.append  # export would undo a change to a list of the module's

    def forward(self, tokens: Any, position: Any, mask: Any, kept: Any, positions: Any) -> Any:
        torch._check(mask.shape[0] == tokens.shape[0])
        model, forward = self.model, type(self.model).forward
        can_keep = "logits_to_keep" in inspect.signature(forward).parameters
        keywords = {cache_keyword(model): traced_cache(model, position, mask.shape[1])}
        keywords |= {"logits_to_keep": kept} if can_keep else {}
        keywords |= {} if positions is None else {"position_ids": positions}
        output = forward(model, input_ids=tokens, attention_mask=mask, **keywords, **_IMPLIED)
        self._note((type(output), list(output.keys())))
        return output.logits if can_keep else output.logits[:, kept]


class _Source(CachingSource):
    def add_user_inputs(self) -> None:
        for (node, _), name in zip(user_inputs(self.program), _ARGUMENTS, strict=True):
            if traced(node) is not None:
                self.inputs[node.name] = Input(name, Value.like(traced(node), name).type)

    def symbols(self) -> dict[str, str]:
        tokens, _, mask, kept, _ = (traced(node) for node, _ in user_inputs(self.program))
        sizes = map(to_dim, (*tokens.shape, mask.shape[1], *kept.shape))
        return dict(zip(map(symbol_name, sizes), "BTSK", strict=True))

    def is_constant(self, name: str) -> bool:
        """Codes are never written. Any other weight is read in place, so every edit is seen."""
        owner = name.removesuffix(".codes").removesuffix(".scales")
        return owner != name and isinstance(self.own.get(owner), QuantizedTensor)


def _require_traceable(model: Any) -> None:
    if any(foreign_hooks(model)):
        raise UnsupportedError("a module of the model has a forward hook")
    for name, x in named_tensors(model).items():
        if type(x) not in (torch.nn.Parameter, torch.Tensor, QuantizedTensor) or not x.is_cpu:
            raise UnsupportedError(f"{name} is a {type(x).__name__} on {x.device}")


def _source(model: Any, kv_cache: str | None, outputs: list[Any], *, has_positions: bool) -> Any:
    def zeros(*shape: int) -> Any:
        return torch.zeros(shape, dtype=torch.int64, device="cpu")

    batch, count, slots, kept = (torch.export.Dim.DYNAMIC,) * 4
    example = zeros(2, 3), zeros(), zeros(2, 7), zeros(5), zeros(2, 3) if has_positions else None
    shapes = (
        (batch, count),
        None,
        (batch, slots),
        (kept,),
        (batch, count) if has_positions else None,
    )
    with torch.inference_mode(mode=False):
        program, _ = trace(_Traced(model, outputs), example, shapes, in_f32=True)
    source = _Source(program, Formats(None, None, kv_cache), model)
    source.add_statements()
    source.add_results()
    return source


def _stored(own: dict[str, Any], name: str) -> Any:
    """The tensor behind an input, or None if it is no parameter or buffer."""
    if name in own:
        return own[name].codes if isinstance(own[name], QuantizedTensor) else own[name]
    owner, _, part = name.rpartition(".")
    return getattr(own[owner], part) if owner in own else None


class Step:
    def __init__(
        self, model: Any, options: Options, kv_cache: str | None, *, has_positions: bool
    ) -> None:
        _require_traceable(model)
        outputs: list[Any] = []
        source = _source(model, kv_cache, outputs, has_positions=has_positions)
        self._output_type, fields = outputs[-1]
        if len(fields) != 2:
            raise UnsupportedError("the model gives more than its logits and its cache")
        self._cache_field, own = fields[1], named_tensors(model)
        self._tensors = {
            k: v if _stored(own, k) is None else None for k, v in source.tensors.items()
        }
        self.layout, self.has_positions, self.check = source.layout, has_positions, options.check
        text = graph_text(source, source.symbols())
        name = dump_program(options, "generate", text)
        try:
            graph = Graph.parse(text, options.rules, name)
            self.program = compile_decoder(graph, **options.for_compile())
        except Error as error:
            if options.rules or options.disable:  # then the fault may be the user's to mend
                raise
            raise UnsupportedError(f"gradfuse could not compile it: {error}") from error
        ops = list(filter(None, map(op_name, source.program.graph.nodes)))
        fused = Fused(ops, text, self.program, options.for_compile())
        self.report = GraphReport("inference", [fused])

    def weights(self, model: Any) -> Weights:
        own = named_tensors(model)
        found = {k: v or Stored.of(_stored(own, k).detach()) for k, v in self._tensors.items()}
        return Weights(self, model.dtype, found)

    def output(self, logits: Any, cache: Any) -> Any:
        return self._output_type(**{"logits": logits, self._cache_field: cache})


@dataclass
class _Bound:
    key: Any
    call: Call
    arguments: dict[str, Any]


def _tensor(stored: Stored) -> Tensor:
    values = stored.values
    strides = None if stored.dtype == "u4" else values.stride()
    return Tensor(values.const_data_ptr(), stored.dtype, stored.shape, strides, owner=values)


class Weights:
    """A step, and where its model's weights are now."""

    def __init__(self, step: Step, dtype: Any, tensors: dict[str, Stored]) -> None:
        self.step, self.dtype = step, dtype
        self._tensors = {name: _tensor(tensor) for name, tensor in tensors.items()}
        self._addresses = [tensor.address for tensor in self._tensors.values()]

    def run(self, cache: Any, request: Request) -> Any:
        """Gives the logits in f32; or None, with the cache as it was, if the request is unfit."""
        batch, count = request.tokens.shape
        if self.step.has_positions != (request.positions is not None):
            return None
        slots = Slots.of(cache, self.step.layout, batch)
        if slots is None or not slots.make_room(count):
            return None
        end = slots.length + count
        if request.mask is not None and request.mask.shape[1] != end:
            return None
        bound = self._bound(slots, count, request.kept)
        given = bound.arguments
        given["tokens"][...], given["position"][...] = request.tokens.numpy(), slots.length
        given["mask"][:, :end] = 1 if request.mask is None else request.mask.bool().numpy()
        if request.positions is not None:
            given["positions"][...] = request.positions.numpy()
        self._call(bound.call)
        slots.length = end
        logits = bound.call.outputs["logits"]
        if count > 1:  # a prompt's buffers are not worth keeping
            slots.bound = None
        return torch.from_numpy(logits if count > 1 else logits.copy())

    def _bound(self, slots: Slots, count: int, kept: int) -> _Bound:
        threads = min(torch.get_num_threads(), host_info().threads)
        key = self.step, self._addresses, count, kept, threads
        if slots.bound is None or slots.bound.key != key:
            program, shape = self.step.program, (slots.batch, count)
            arguments = {
                "tokens": np.zeros(shape, np.int64),
                "position": np.zeros((), np.int64),
                "mask": np.zeros((slots.batch, slots.capacity), np.int64),
                "kept": np.arange(count - kept, count),
            } | ({"positions": np.zeros(shape, np.int64)} if self.step.has_positions else {})
            call = program.bind(arguments | self._tensors | slots.inputs(), threads=threads)
            slots.bound = _Bound(key, call, arguments)
        bound: _Bound = slots.bound
        return bound

    def _call(self, call: Call) -> None:
        if self.step.check:
            call.check()
        elif is_watched():
            Kernels(call.program).watch_call(call, self.step.report)
        else:
            call()
