"""One step of a causal language model: some tokens are appended to its cache.

The model is traced in f32, on a cache whose update is one opaque op. That op then becomes the
inputs and outputs of the cache, in whatever format was asked for.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node

from ...errors import UnsupportedError
from .._nodes import traced
from .._quantized.tensor import QuantizedTensor
from .._report import describe
from .._text import DTYPES, Value, convert, spell, symbol_name, to_dim
from .cache import DEFINITIONS, Cached
from .source import VALUE, Input, Output, Source
from .trace import trace, user_inputs, with_tensors
from .weights import Formats, Layer, Stored

_DEFAULT_POSITIONS = 4096
_ROUNDING = 1e-4  # the relative distance between two ways to find the same logits in f32
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


@torch.library.custom_op("gradfuse::cached", mutates_args=())  # type: ignore[untyped-decorator]
def _cached(
    new: torch.Tensor, position: torch.Tensor, length: int, layer: torch.Tensor, kind: str
) -> torch.Tensor:
    raise NotImplementedError("it is only ever traced")


@_cached.register_fake  # type: ignore[untyped-decorator]
def _(new: Any, position: Any, length: Any, layer: Any, kind: str) -> Any:
    return new.new_empty((*new.shape[:2], length, new.shape[3]))


def traced_cache(model: Any, position: Any, length: Any) -> Any:
    """Every layer has all the slots. The model's masks hide empty ones, and make windows."""
    from transformers.cache_utils import Cache, CacheLayerMixin  # noqa: PLC0415 - it is optional

    class Slots(CacheLayerMixin):  # type: ignore[misc]
        is_compileable, is_sliding = True, False

        def __init__(self, index: int) -> None:
            super().__init__()
            # As a tensor, so that the layers' traces are equal.
            self.index, self.is_initialized = torch.full((), index, device="cpu"), True

        def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
            if self.keys is not None:  # type: ignore[has-type]
                raise UnsupportedError("a layer writes to its cache twice in one step")
            self.keys = _cached(keys, position, length, self.index, "keys")
            self.values = _cached(values, position, length, self.index, "values")
            return self.keys, self.values

        def lazy_initialization(self, *_: Any) -> None:
            pass

        def get_mask_sizes(self, *_: Any) -> tuple[Any, int]:
            return length, 0

        def get_seq_length(self) -> Any:
            return position

        def get_max_length(self) -> Any:
            return length

        get_max_cache_shape = get_max_length

    layers = model.config.get_text_config().num_hidden_layers
    return Cache(layers=[Slots(index) for index in range(layers)])


def _parameters(model: Any) -> Any:
    return inspect.signature(type(_unwrapped(model)).forward).parameters


def cache_keyword(model: Any) -> str:
    return "cache" if "cache" in _parameters(model) else "past_key_values"


class _Step(torch.nn.Module):  # type: ignore[misc]
    """If it `is_explicit`, it gives the model a mask and positions, as `generate` does."""

    def __init__(self, model: Any, *, is_explicit: bool) -> None:
        super().__init__()
        self.model, self._is_explicit = model, is_explicit

    def forward(self, tokens: Any, position: Any, slots: Any) -> Any:
        keywords = {cache_keyword(self.model): traced_cache(self.model, position, slots.shape[0])}
        keywords |= {"logits_to_keep": 1} if "logits_to_keep" in _parameters(self.model) else {}
        if self._is_explicit:
            count, length = tokens.shape[0], slots.shape[0]
            keywords["attention_mask"] = (torch.arange(length) < position + count).long()[None]
            if "position_ids" in _parameters(self.model):
                keywords["position_ids"] = (torch.arange(count) + position)[None]
        return self.model(input_ids=tokens[None], use_cache=True, **keywords).logits[0, -1].float()


def _unwrapped(model: Any) -> Any:
    return model.get_base_model() if hasattr(model, "get_base_model") else model


@contextlib.contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    modes = [(part, part.training) for part in model.modules()]
    try:
        model.eval()
        yield
    finally:
        for part, is_training in modes:
            part.training = is_training


class CachingSource(Source):
    """Of a module whose `model` has a traced cache, and whose second argument is the position."""

    def __init__(self, program: Any, formats: Formats, model: Any) -> None:
        super().__init__(program, formats, model)
        self.definitions |= DEFINITIONS
        self.layout: dict[tuple[int, str], Cached] = {}
        self.cache_outputs: list[Output] = []
        self._model, self._dtype = model, DTYPES[model.dtype]
        self._position = user_inputs(program)[1][0]

    def stored_name(self, target: str) -> str:
        return target.removeprefix("model.")

    def add_op(self, node: Node) -> str | None:
        if node.target is not torch.ops.gradfuse.cached.default:
            return super().add_op(node)
        new = Value.like(traced(node.args[0]), node.args[0].name)
        layer, kind = node.args[3].args[1], node.args[4]
        name = f"cache.{layer}.{kind}"
        cached = Cached(self.formats.kv_cache, self._dtype, int(new.shape[1]), int(new.shape[3]))
        self.layout[layer, kind] = cached
        if new.shape[2] != to_dim(traced(user_inputs(self.program)[0][0]).shape[-1]):
            raise UnsupportedError("the model adds tokens of its own, as prompt tuning does")
        shape = [to_dim(size) for size in traced(node).shape[:3]]
        olds = [
            self.new_input(name + suffix, dtype + spell([*shape, width]))
            for suffix, (dtype, width) in cached.parts().items()
        ]
        written = f"{node.name}_written"
        self.hints |= {written: f"new_{kind}", node.name: f"all_{kind}"}
        self.add(node, written, cached.write(olds, self._position.name, new))
        parts = [f"{written}{index}" for index in range(len(olds))]
        for suffix, old, part, text in zip(
            cached.parts(), olds, parts, cached.written(written), strict=True
        ):
            self.hints[part] = f"new_{kind}{suffix}"
            self.add(node, part, text)
            self.cache_outputs.append(Output(name + suffix, part, old))
        self.add(node, node.name, convert(cached.read(parts), cached.read_dtype, new.dtype))
        return None

    def add_results(self) -> None:
        if not self.cache_outputs:
            raise UnsupportedError("the model uses no KV cache")
        self.add_outputs(["logits"])
        for written in [port for port in self.outputs if port.updates]:
            self._drop_scratch(written)
        self.outputs += self.cache_outputs

    def _drop_scratch(self, written: Output) -> None:
        """A buffer that each step overwrites before reading it, and nobody saves, is no state."""
        is_read = any(written.updates in VALUE.findall(s.expression) for s in self.statements)
        owner, _, name = written.name.rpartition(".")
        if is_read or name not in self._model.get_submodule(owner)._non_persistent_buffers_set:
            raise UnsupportedError(
                f"the model has state other than keys and values: {written.name}"
            )
        self.outputs.remove(written)
        del self.inputs[str(written.updates)], self.tensors[written.name]


class DecoderSource(CachingSource):
    def __init__(self, program: Any, formats: Formats, model: Any) -> None:
        super().__init__(program, formats, model)
        self._tokens, _, slots = (node for node, _ in user_inputs(program))
        self._count, length = (to_dim(traced(x).shape[0]) for x in (self._tokens, slots))
        self.symbols = {symbol_name(self._count): "T", symbol_name(length): "S"}
        layers = filter(None, map(Layer.of, program.graph.nodes))
        classes = traced(program.graph.output_node().args[0][-1]).shape[0]
        self._heads = {layer.weight for layer in layers if classes in traced(layer.weight).shape}

    def is_sensitive(self, nodes: list[Node]) -> bool:
        return not self._heads.isdisjoint(nodes)

    def add_user_inputs(self) -> None:
        self.inputs[self._tokens.name] = Input("tokens", f"s64[{spell(self._count)}]")
        self.inputs[self._position.name] = Input("position", "s64[]")

    def finish(self, positions: int) -> None:
        self.add_results()
        self.hints["$end"] = "end"
        end = f"{self._position.name} + {spell(self._count)}"
        self.add(self.program.graph.output_node(), "$end", end)
        self.outputs.append(Output("position", "$end", self._position.name))
        self.tensors["max_length"] = Stored.of(torch.tensor(positions))


def require_attention_alone(model: Any) -> Any:
    """Gives its configuration."""
    config = getattr(model, "config", None)
    if not hasattr(config, "get_text_config") or getattr(config, "is_encoder_decoder", False):
        kind = type(model).__name__
        raise UnsupportedError(f"expected a causal language model of transformers, not a {kind}")
    config = config.get_text_config()  # type: ignore[union-attr]
    others = set(getattr(config, "layer_types", None) or ()) - _ATTENTION_LAYERS
    if others or getattr(model, "_is_stateful", False):
        raise UnsupportedError("the model has state other than keys and values")
    return config


def supports_fixed_cache(model: Any) -> bool:
    """Whether its class says so."""
    return bool(getattr(type(_unwrapped(model)), "_can_compile_fullgraph", False))


def _widened(x: Any) -> Any:
    x = x.dequantize() if isinstance(x, QuantizedTensor) else x.detach()
    return x.float() if x.is_floating_point() else x


@torch.no_grad()  # type: ignore[untyped-decorator]
def _require_blind_to_empty_slots(model: Any, config: Any, slots: int) -> None:
    """Some models take the length of their cache for the position, and fail in no other way."""
    from transformers import StaticCache  # noqa: PLC0415 - it is optional

    ids, refusal = torch.arange(3, 9)[None] % config.vocab_size, "a cache of a fixed size"
    try:
        with with_tensors(model, _widened), torch.compiler.set_stance("force_eager"):
            cache = {cache_keyword(model): StaticCache(config, max_cache_len=slots)}
            parts = [model(input_ids=x, use_cache=True, **cache).logits for x in ids.split(3, 1)]
            whole = model(input_ids=ids, use_cache=False).logits
            distance = float((torch.cat(parts, 1) - whole).norm() / whole.norm())
    except Exception as error:
        raise UnsupportedError(f"the model fails with {refusal}: {describe(error)}") from error
    if not distance < _ROUNDING:
        raise UnsupportedError(f"the model gives other logits with {refusal}")


def _source(model: Any, formats: Formats, *, is_explicit: bool) -> DecoderSource:
    example = torch.zeros(3, dtype=torch.int64), torch.tensor(0), torch.zeros(7)
    varies, step = {0: torch.export.Dim.DYNAMIC}, _Step(model, is_explicit=is_explicit)
    program, _ = trace(step, example, (varies, None, varies), in_f32=True)
    source = DecoderSource(program, formats, model)
    source.add_statements()
    return source


def decoder_source(model: Any, formats: Formats) -> DecoderSource:
    config = require_attention_alone(model)
    positions = getattr(config, "max_position_embeddings", None) or _DEFAULT_POSITIONS
    with _evaluating(model):
        try:
            source = _source(model, formats, is_explicit=False)
        except UnsupportedError:  # it may have sized a mask of its own by the position
            if not supports_fixed_cache(model):
                raise
            source = _source(model, formats, is_explicit=True)
        source.finish(positions)
        if not supports_fixed_cache(model):
            _require_blind_to_empty_slots(model, config, min(positions, _DEFAULT_POSITIONS))
    return source
