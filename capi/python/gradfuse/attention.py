"""The multi-head attention layer."""

import ctypes
from dataclasses import dataclass, fields

from . import _structs
from ._library import jit
from .graph import Value


@dataclass(kw_only=True)
class AttentionLayer:
    """The fields of jit_attention_layer, which <gradfuse/jit.h> explains."""

    query: Value
    key: Value
    value: Value
    heads: int
    scale: float | None = None  # for 1 / sqrt(a head's query width)
    query_width: int = 0
    key_width: int = 0
    value_width: int = 0
    output_width: int = 0
    query_bias: bool = False
    key_bias: bool = False
    value_bias: bool = False
    output_bias: bool = False
    training: bool = False
    attention_dropout: float = 0.0
    output_dropout: float = 0.0
    seed: Value | None = None
    causal: bool = False
    mask: Value | None = None
    key_padding_mask: Value | None = None
    window_begin: Value | None = None
    window_end: Value | None = None
    query_lengths: Value | None = None
    key_lengths: Value | None = None
    key_row: Value | None = None
    value_row: Value | None = None
    add_zero_row: bool = False
    residual: bool = False
    average_probabilities: bool = False

    def _raw(self) -> _structs.AttentionLayer:
        raw = _structs.AttentionLayer()
        for field in fields(self):
            item = getattr(self, field.name)
            if field.name == "scale":  # to C, 0.0 is the default
                item = 0.0 if item is None else item or -0.0
            is_value = isinstance(item, Value)
            setattr(raw, field.name, self.query.graph._pointer_to(item) if is_value else item)
        return raw

    def weight_count(self) -> int:
        """The length of the vector of weights that build() takes."""
        count = ctypes.c_int64()
        jit.attention_layer_weight_count(ctypes.byref(self._raw()), ctypes.byref(count))
        return count.value

    def build(self, weights: Value | None = None) -> tuple[Value, Value]:
        """Adds the layer to the query's graph. Returns its output and its probabilities."""
        graph, raw = self.query.graph, self._raw()
        raw.weights = weights and graph._pointer_to(weights)
        output, probabilities = ctypes.c_void_p(), ctypes.c_void_p()
        jit.graph_attention_layer(
            graph.handle, ctypes.byref(raw), ctypes.byref(output), ctypes.byref(probabilities)
        )
        return Value(graph, output.value), Value(graph, probabilities.value)
