"""Attention under masks that close most tiles."""

from dataclasses import dataclass

import numpy as np
from workloads import several


@dataclass(frozen=True)
class Masked:
    """Each query sees the keys from first_key() up to itself."""

    mask: str  # "window", "documents", "causal", or causal as a "bool" or an "additive" tensor
    length: int
    heads: int = 2
    depth: int = 64
    width: int = 128  # of a window, and on average of a document

    layer_tolerance = 2e-4

    def first_key(self):
        positions = np.arange(self.length)
        if self.mask == "window":
            return np.maximum(positions - self.width + 1, 0)
        if self.mask != "documents":
            return np.zeros_like(positions)
        starts = np.random.default_rng(0).random(self.length) < 1 / self.width
        return np.maximum.accumulate(np.where(starts, positions, 0))

    @property
    def flops(self):
        scores = int((np.arange(self.length) - self.first_key() + 1).sum())
        return 4 * self.heads * self.depth * scores

    @property
    def scores(self):
        return {
            "window": f"select((j <= i) & (i - j < {self.width}), s, -inf)",
            "documents": "select((j <= i) & (take(mask, i) == take(mask, j)), s, -inf)",
            "causal": "causal(s)",
            "bool": "select(mask, s, -inf)",
            "additive": "s + mask",
        }[self.mask]

    def inputs(self):
        inputs = several(dict.fromkeys("qkv", (self.heads, self.length, self.depth)))
        if self.mask == "documents":
            inputs["mask"] = self.first_key()
        elif self.mask in ("bool", "additive"):
            is_open = np.tri(self.length, dtype=bool)
            low = np.where(is_open, np.float32(0), np.finfo(np.float32).min)
            inputs["mask"] = is_open if self.mask == "bool" else low
        return inputs

    def expected(self, _):
        inputs, first = self.inputs(), self.first_key()
        q, k, v = (inputs[name] for name in "qkv")
        y = np.empty_like(q)
        for start in range(0, self.length, 256):
            rows = np.arange(start, min(start + 256, self.length))
            keys = np.arange(first[start], rows[-1] + 1)
            s = q[:, rows] @ k[:, keys].swapaxes(1, 2) * self.depth**-0.5
            p = np.exp(s) * ((first[rows, None] <= keys) & (keys <= rows[:, None]))
            y[:, rows] = p @ v[:, keys] / p.sum(-1, keepdims=True)
        return {"y": y}
