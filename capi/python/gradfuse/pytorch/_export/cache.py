"""The formats of a KV cache, as graph text. Its axes are the batch, heads, slots and depth."""

from dataclasses import dataclass
from typing import Any

from .._text import call

_GROUP = 32

DEFINITIONS = {
    "cache_write": """def cache_write(cache, position, new):
    rows = position + iota(shape(new)[2])
    return scatter_set(cache, [none, none, rows], cast(new, dtype(cache)))""",
    "cache_block": """def cache_block(codes, scales):
    return [1, 1, 1, shape(codes)[3] // shape(scales)[3]]""",
    "cache_read": """def cache_read(codes, scales, zeros=none):
    return dequantize(codes, f32(scales), zeros, cache_block(codes, scales))""",
    "int8_write": """def int8_write(codes, scales, position, new):
    groups = reshape(new, shape(new)[:3] + [shape(scales)[3], -1])
    step = f32(f16(amax(abs(groups), -1) / 127))
    new_codes = quantize(new, step, none, cache_block(codes, scales))
    return cache_write(codes, position, new_codes), cache_write(scales, position, step)""",
    "int4_write": """def int4_write(codes, scales, zeros, position, new):
    groups = reshape(new, shape(new)[:3] + [shape(scales)[3], -1])
    low = min(amin(groups, -1), 0)
    step = f32(f16((max(amax(groups, -1), 0) - low) / 15))
    zero = u8(round(-low / step))
    new_codes = quantize(new, step, zero, cache_block(codes, scales), u4)
    all_codes = cache_write(codes, position, new_codes)
    return all_codes, cache_write(scales, position, step), cache_write(zeros, position, zero)""",
}


@dataclass(frozen=True)
class Cached:
    """One layer's keys or values. `format` is that of `kv_cache`, and `dtype` the model's."""

    format: str | None
    dtype: str
    heads: int
    depth: int

    def parts(self) -> dict[str, tuple[str, int]]:
        """The type and width of each tensor that holds them, by the suffix of its name."""
        groups = self.depth // _GROUP if self.depth % _GROUP == 0 else 1
        if self.format is None:
            return {"": (self.dtype, self.depth)}
        if self.format == "int8":
            return {".codes": ("s8", self.depth), ".scales": ("f16", groups)}
        return {".codes": ("u4", self.depth), ".scales": ("f16", groups), ".zeros": ("u8", groups)}

    def write(self, parts: list[str], position: Any, new: Any) -> str:
        return call(f"{self.format or 'cache'}_write", *parts, position, new)

    def written(self, result: str) -> list[str]:
        """The parts, in the result of a write."""
        return [f"{result}[{i}]" for i in range(len(self.parts()))] if self.format else [result]

    def read(self, parts: list[str]) -> str:
        return call("cache_read", *parts) if self.format else parts[0]

    @property
    def read_dtype(self) -> str:
        return "f32" if self.format else self.dtype
