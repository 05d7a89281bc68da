"""Workloads of linear layers on constant weights, with what NumPy makes of them."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from workloads import noise, several

GROUP = 32
WEIGHT_BITS = {"f32": 32, "bf16": 16, "u8s8": 8, "s8s8": 8, "w4": 4, "w8": 8}


@dataclass(frozen=True)
class Raw:
    """Dense memory in a type that NumPy lacks."""

    memory: np.ndarray
    dtype: str
    shape: tuple


def aligned(array):
    memory = np.empty(array.nbytes + 64, np.uint8)
    copy = memory[-memory.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def to_bf16(values):
    bits = np.asarray(values, np.float32).view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return Raw(aligned(rounded.astype(np.uint16)), "bf16", bits.shape)


def memory_of(value):
    return value.memory if isinstance(value, Raw) else value


def as_f32(value):
    if not isinstance(value, Raw):
        return value.astype(np.float32)
    if value.dtype == "bf16":
        return (value.memory.astype(np.uint32) << 16).view(np.float32)
    halves = np.stack([value.memory & 15, value.memory >> 4], -1)
    return halves.reshape(value.shape).astype(np.float32)


def random_bytes(rng, rows, columns):
    return rng.bit_generator.random_raw(rows * columns // 8).view(np.uint8).reshape(rows, columns)


def integer_step(depth):
    """A power of two, so that every runner rounds an integer layer's sums alike."""
    return 2.0 ** math.floor(math.log2(24 * math.sqrt(depth)))


def grouped_layer(rng, bits, n, k):
    levels, groups = 2**bits, k // GROUP
    codes = aligned(random_bytes(rng, n, k * bits // 8))
    zeros = rng.integers(levels // 2 - 2, levels // 2 + 2, (n, groups), np.uint8)
    variance = ((levels**2 - 1) / 12 + 1.25) * 13 / 12
    scales = (rng.random((n, groups), np.float32) + 0.5) / math.sqrt(k * variance)
    if bits == 8:
        return {"w": codes, "scales": aligned(scales), "zeros": aligned(zeros)}
    zeros = Raw(aligned(zeros[:, ::2] | zeros[:, 1::2] << 4), "u4", (n, groups))
    return {"w": Raw(codes, "u4", (n, k)), "scales": aligned(scales), "zeros": zeros}


def plain_layer(rng, kind, n, k):
    levels = np.linspace(-1, 1, 256, dtype=np.float32)
    levels /= levels.std() * math.sqrt(k)
    if kind == "bf16":
        levels = to_bf16(levels).memory
    elif kind != "f32":
        # A u8 result loses its negative half. Codes stay under 64, where oneDNN never saturates.
        gain = integer_step(k) * math.sqrt(2 if kind == "u8s8" else 1)
        levels = np.rint(levels * gain).astype(np.int8)
    weights = aligned(levels.take(random_bytes(rng, n, k)))
    return {"w": Raw(weights, "bf16", (n, k)) if kind == "bf16" else weights}


@functools.lru_cache(maxsize=1)
def layers_of(kind, shapes):
    """Each layer keeps the deviation of its input, so a long chain stays in range."""
    rng = np.random.default_rng(0)
    if kind in ("w4", "w8"):
        return [grouped_layer(rng, WEIGHT_BITS[kind], *shape) for shape in shapes]
    return [plain_layer(rng, kind, *shape) for shape in shapes]


def fake_quantize(x):
    groups = x.reshape(len(x), -1, GROUP)
    step = abs(groups).max(-1, keepdims=True) / 127
    return (np.rint(groups / step) * step).reshape(x.shape)


@dataclass(frozen=True)
class Chain:
    """Layers that feed one another, from `width` to `hidden` and back, with weights [out, in]."""

    kind: str  # of WEIGHT_BITS. "w4" and "w8" are in groups, with f32 scales and zero points
    rows: int
    width: int
    hidden: int
    least_bytes: int  # of all the weights
    quantized_activations: bool = False

    @property
    def is_grouped(self):
        return self.kind in ("w4", "w8")

    @property
    def is_integer(self):
        return self.kind in ("u8s8", "s8s8")

    @property
    def dtype(self):
        """That of the activations."""
        return "f32" if self.is_grouped else self.kind[:2] if self.is_integer else self.kind

    @property
    def layer_bytes(self):
        bits = WEIGHT_BITS[self.kind]
        bits += (32 + bits) / GROUP if self.is_grouped else 0
        return int(self.width * self.hidden * bits / 8)

    @property
    def shapes(self):
        pairs = math.ceil(self.least_bytes / (2 * self.layer_bytes))
        return ((self.hidden, self.width), (self.width, self.hidden)) * pairs

    @property
    def read_bytes(self):
        return len(self.shapes) * self.layer_bytes

    @property
    def flops(self):
        return 2 * self.rows * self.width * self.hidden * len(self.shapes)

    @property
    def peak(self):
        if self.is_integer or self.quantized_activations:
            return "int8_ops"
        return "bf16_ops" if self.kind == "bf16" else "flops"

    @property
    def layer_tolerance(self):
        """One rounding may fall the other way: that of a bf16 result, or of an activation."""
        if self.is_integer:
            return 0
        return 2**-7 if self.kind == "bf16" else 2e-3 if self.quantized_activations else 2e-5

    @property
    def tolerance(self):
        """Two right chains drift apart, as each layer rounds other values."""
        # Rounding to int8 moves a layer by 0.53% on each side: this is twice their difference.
        each = 1.5e-2 if self.quantized_activations else self.layer_tolerance
        return each * math.sqrt(len(self.shapes))

    @property
    def outputs(self):
        """By name, the layers whose results are compared."""
        return {"first": 0, "second": 1} | ({"y": len(self.shapes) - 1} if self.shapes[2:] else {})

    def layers(self):
        return layers_of(self.kind, self.shapes)

    def inputs(self):
        x = noise(self.rows, self.width)
        if self.is_integer:
            x = np.rint(x * 24)
            x = abs(x).astype(np.uint8) if self.dtype == "u8" else x.astype(np.int8)
        inputs = {"x": to_bf16(x) if self.dtype == "bf16" else aligned(x)}
        for number, layer in enumerate(self.layers()):
            inputs |= {f"{name}{number}": value for name, value in layer.items()}
        return inputs

    def apply(self, layer, x):
        w = as_f32(layer["w"])
        if self.is_grouped:
            centred = w.reshape(len(w), -1, GROUP) - as_f32(layer["zeros"])[..., None]
            w = (centred * layer["scales"][..., None]).reshape(w.shape)
        y = (fake_quantize(x) if self.quantized_activations else x) @ w.T
        if self.is_integer:
            limits = (0, 255) if self.dtype == "u8" else (-128, 127)
            return np.rint(y / integer_step(w.shape[1])).clip(*limits)
        return y

    def expected(self, outputs):
        """The first two layers, each from the input that it really had."""
        first, second = self.layers()[:2]
        return {
            "first": self.apply(first, as_f32(self.inputs()["x"])),
            "second": self.apply(second, as_f32(outputs["first"])),
        }


@dataclass(frozen=True)
class Linear:
    """One f32 layer. Its epilogue is "", or a bias and then "gelu" or a "residual"."""

    m: int
    n: int
    k: int
    epilogue: str = ""
    layer_tolerance = 2e-5

    @property
    def flops(self):
        return 2 * self.m * self.n * self.k

    def inputs(self):
        shapes = {"x": (self.m, self.k), "w": (self.n, self.k)}
        shapes |= {"bias": (self.n,)} if self.epilogue else {}
        shapes |= {"residual": (self.m, self.n)} if self.epilogue == "residual" else {}
        return several(shapes, w=self.k**-0.5)

    def expected(self, _):
        inputs = self.inputs()
        y = inputs["x"] @ inputs["w"].T + inputs.get("bias", 0) + inputs.get("residual", 0)
        if self.epilogue == "gelu":
            y *= (1 + np.vectorize(math.erf, "f")(y * math.sqrt(0.5))) / 2
        return {"y": y}
