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
from .._text import DTYPES, Value, call, convert, spell, symbol_name, to_dim
from .source import Input, Output, Source
from .trace import trace, user_inputs
from .weights import Formats, Layer, Stored

_GROUP = 32
_DEFAULT_POSITIONS = 4096
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}

_DEFINITIONS = {
    "cache_write": """def cache_write(cache, position, new):
    rows = position + iota(shape(new)[2])
    return scatter_set(cache, [none, none, rows], cast(new, dtype(cache)))""",
    "int8_cache": """def int8_cache(codes, scales, position, new):
    groups = reshape(new, shape(new)[:3] + [shape(scales)[3], -1])
    block = [1, 1, 1, shape(groups)[4]]
    step = f32(f16(amax(abs(groups), -1) / 127))
    all_codes = cache_write(codes, position, quantize(new, step, none, block))
    all_scales = cache_write(scales, position, step)
    return all_codes, all_scales, dequantize(all_codes, f32(all_scales), none, block)""",
    "int4_cache": """def int4_cache(codes, scales, zeros, position, new):
    groups = reshape(new, shape(new)[:3] + [shape(scales)[3], -1])
    block = [1, 1, 1, shape(groups)[4]]
    low = min(amin(groups, -1), 0)
    step = f32(f16((max(amax(groups, -1), 0) - low) / 15))
    zero = u8(round(-low / step))
    all_codes = cache_write(codes, position, quantize(new, step, zero, block, u4))
    all_scales = cache_write(scales, position, step)
    all_zeros = cache_write(zeros, position, zero)
    values = dequantize(all_codes, f32(all_scales), all_zeros, block)
    return all_codes, all_scales, all_zeros, values""",
}


@torch.library.custom_op("gradfuse::cached", mutates_args=())  # type: ignore[untyped-decorator]
def _cached(new: torch.Tensor, position: torch.Tensor, length: int, name: str) -> torch.Tensor:
    raise NotImplementedError("it is only ever traced")


@_cached.register_fake  # type: ignore[untyped-decorator]
def _(new: Any, position: Any, length: Any, name: str) -> Any:
    return new.new_empty((*new.shape[:2], length, new.shape[3]))


def _traced_cache(layers: int, position: Any, length: Any) -> Any:
    """Every layer has all the slots. The model's masks hide empty ones, and make windows."""
    from transformers.cache_utils import Cache, CacheLayerMixin  # noqa: PLC0415 - it is optional

    class Slots(CacheLayerMixin):  # type: ignore[misc]
        is_compileable, is_sliding = True, False

        def __init__(self, index: int) -> None:
            super().__init__()
            self.index, self.is_initialized = index, True

        def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
            if self.keys is not None:  # type: ignore[has-type]
                raise UnsupportedError("a layer writes to its cache twice in one step")
            self.keys = _cached(keys, position, length, f"cache.{self.index}.keys")
            self.values = _cached(values, position, length, f"cache.{self.index}.values")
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

    return Cache(layers=[Slots(index) for index in range(layers)])


class _Step(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: Any, position: Any, slots: Any) -> Any:
        layers = self.model.config.get_text_config().num_hidden_layers
        known = inspect.signature(type(_unwrapped(self.model)).forward).parameters
        cache = _traced_cache(layers, position, slots.shape[0])
        keywords = {"cache" if "cache" in known else "past_key_values": cache}
        keywords |= {"logits_to_keep": 1} if "logits_to_keep" in known else {}
        return self.model(input_ids=tokens[None], use_cache=True, **keywords).logits[0, -1]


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


class DecoderSource(Source):
    def __init__(self, program: Any, formats: Formats, model: Any) -> None:
        super().__init__(program, formats, model)
        self.definitions |= _DEFINITIONS
        self._dtype = DTYPES[model.dtype]
        self._tokens, self._position, slots = (node for node, _ in user_inputs(program))
        self._count, self._length = (to_dim(traced(x).shape[0]) for x in (self._tokens, slots))
        self.symbols = {symbol_name(self._count): "T", symbol_name(self._length): "S"}
        layers = filter(None, map(Layer.of, program.graph.nodes))
        classes = traced(program.graph.output_node().args[0][-1]).shape[0]
        self._heads = {layer.weight for layer in layers if classes in traced(layer.weight).shape}

    def stored_name(self, target: str) -> str:
        return target.removeprefix("model.")

    def is_sensitive(self, nodes: list[Node]) -> bool:
        return not self._heads.isdisjoint(nodes)

    def add_user_inputs(self) -> None:
        self.inputs[self._tokens.name] = Input("tokens", f"s64[{spell(self._count)}]")
        self.inputs[self._position.name] = Input("position", "s64[]")

    def add_op(self, node: Node) -> str | None:
        if node.target is not torch.ops.gradfuse.cached.default:
            return super().add_op(node)
        new, name = Value.like(traced(node.args[0]), node.args[0].name), node.args[3]
        parts = self._parts(new.shape[3])
        olds = [
            self.new_input(name + suffix, dtype + spell([*new.shape[:2], self._length, width]))
            for suffix, (dtype, width) in parts.items()
        ]
        kind = name.rpartition(".")[2]
        function = f"{self.formats.kv_cache}_cache" if self.formats.kv_cache else "cache_write"
        written = f"{node.name}_written"
        self.hints |= {written: f"new_{kind}", node.name: f"all_{kind}"}
        self.add(node, written, call(function, *olds, self._position.name, new))
        if not self.formats.kv_cache:
            self.outputs.append(Output(name, written, olds[0]))
            self.add(node, node.name, convert(written, self._dtype, new.dtype))
            return None
        for index, (suffix, old) in enumerate(zip(parts, olds, strict=True)):
            value = f"{written}{index}"
            self.hints[value] = f"new_{kind}{suffix}"
            self.add(node, value, f"{written}[{index}]")
            self.outputs.append(Output(name + suffix, value, old))
        self.add(node, node.name, f"{written}[{len(olds)}]")
        return None

    def _parts(self, depth: int) -> dict[str, tuple[str, int]]:
        """The type and width of each tensor that holds a layer's keys or values."""
        groups = depth // _GROUP if depth % _GROUP == 0 else 1
        if self.formats.kv_cache is None:
            return {"": (self._dtype, depth)}
        if self.formats.kv_cache == "int8":
            return {".codes": ("s8", depth), ".scales": ("f16", groups)}
        return {".codes": ("u4", depth), ".scales": ("f16", groups), ".zeros": ("u8", groups)}

    def finish(self, positions: int) -> None:
        if not self.outputs:
            raise UnsupportedError("the model cannot be exported as a decoder: it uses no KV cache")
        cache, self.outputs = self.outputs, []
        self.add_outputs(["logits"])
        self.hints["$end"] = "end"
        self.add(
            self.program.graph.output_node(),
            "$end",
            f"{self._position.name} + {spell(self._count)}",
        )
        self.outputs += [Output("position", "$end", self._position.name), *cache]
        self.tensors["max_length"] = Stored.of(torch.tensor(positions))


def _require_attention_alone(model: Any) -> Any:
    """Gives its configuration."""
    config = getattr(model, "config", None)
    if not hasattr(config, "get_text_config") or getattr(config, "is_encoder_decoder", False):
        kind = type(model).__name__
        raise UnsupportedError(f"expected a causal language model of transformers, not a {kind}")
    config = config.get_text_config()  # type: ignore[union-attr]
    others = set(getattr(config, "layer_types", None) or ()) - _ATTENTION_LAYERS
    if others or getattr(model, "_is_stateful", False):
        raise UnsupportedError(
            "the model cannot be exported as a decoder: it has state other than keys and values"
        )
    return config


def decoder_source(model: Any, formats: Formats) -> DecoderSource:
    config = _require_attention_alone(model)
    example = torch.zeros(3, dtype=torch.int64), torch.tensor(0), torch.zeros(7)
    varies = {0: torch.export.Dim.DYNAMIC}
    with _evaluating(model):
        program, _ = trace(_Step(model), example, (varies, None, varies), in_f32=True)
    source = DecoderSource(program, formats, model)
    source.add_statements()
    source.finish(getattr(config, "max_position_embeddings", None) or _DEFAULT_POSITIONS)
    return source
