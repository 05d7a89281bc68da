"""What is computed, apart from who computes it: each workload's sizes and seeded inputs."""

import math
from dataclasses import dataclass

import numpy as np

SEED = 1234  # of dropout


def noise(*shape, scale=1.0, salt=0):
    """Uniform values with the deviation `scale`, the same in every process."""
    values = np.random.default_rng([salt, *shape]).random(shape, np.float32)
    values -= 0.5
    values *= scale * math.sqrt(12)
    return values


def several(shapes, **scales):
    return {
        name: noise(*shape, scale=scales.get(name, 1.0), salt=salt)
        for salt, (name, shape) in enumerate(shapes.items())
    }


@dataclass(frozen=True)
class Matmul:
    m: int
    n: int
    k: int
    form: str = "nn"  # whether each operand is stored transposed
    pitch: int = 0  # between the operands' rows, if they are not dense
    spelled: bool = False  # as broadcast, multiply and sum
    dtype: str = "f32"  # or "bf16"; or "int8" for u8 by s8 or "s8" for both, with an f32 result

    @property
    def flops(self):
        return 2 * self.m * self.n * self.k

    @property
    def peak(self):
        return {"f32": "flops", "bf16": "bf16_ops"}.get(self.dtype, "int8_ops")

    @property
    def dtypes(self):
        return {"a": "u8", "b": "s8"} if self.dtype == "int8" else dict.fromkeys("ab", self.dtype)

    @property
    def is_integer(self):
        return self.dtypes["b"] == "s8"

    def inputs(self):
        a = (self.k, self.m) if self.form[0] == "t" else (self.m, self.k)
        b = (self.n, self.k) if self.form[1] == "t" else (self.k, self.n)
        wide = several({"a": (a[0], self.pitch or a[1]), "b": (b[0], self.pitch or b[1])})
        if self.is_integer:
            middle = 64 if self.dtypes["a"] == "u8" else 0
            wide = {"a": np.rint(wide["a"] * 36 + middle), "b": np.rint(wide["b"] * 36)}
        return {"a": wide["a"][:, : a[1]], "b": wide["b"][:, : b[1]]}


@dataclass(frozen=True)
class Mlp:
    rows: int
    width: int
    hidden: int

    @property
    def flops(self):
        return 12 * self.rows * self.width * self.hidden

    def inputs(self):
        m, e, h = self.rows, self.width, self.hidden
        shapes = {"x": (m, e), "w1": (h, e), "b1": (h,), "w2": (e, h), "b2": (e,), "d_y": (m, e)}
        return several(shapes, w1=e**-0.5, w2=h**-0.5)


@dataclass(frozen=True)
class Attention:
    batch: int
    heads: int
    length: int
    depth: int
    step: bool = True  # backward too
    key_heads: int = 0  # if they are fewer
    mask: str = ""  # "fixed", "learned" or "causal"
    dropout: float = 0.0
    dtype: str = "f32"
    fill: float = 0.0  # if set, what the mask is for every other key, with 0 for the rest
    queries: int = 0  # if they are not as many as the keys

    @property
    def flops(self):
        whole = (14 if self.step else 4) * math.prod(self.scores) * self.depth
        return whole // 2 if self.mask == "causal" else whole

    @property
    def scores(self):
        return (self.batch, self.heads, self.queries or self.length, self.length)

    @property
    def trained(self):
        return ["q", "k", "v"] + (["mask"] if self.mask == "learned" else [])

    @property
    def shapes(self):
        b, h, queries, s = self.scores
        keys = (b, self.key_heads or h, s, self.depth)
        shapes = {"q": (b, h, queries, self.depth), "k": keys, "v": keys}
        if self.mask in ("fixed", "learned"):
            shapes["mask"] = (1, h if self.mask == "learned" else 1, queries, s)
        return shapes

    def inputs(self):
        inputs = several(self.shapes | ({"d_y": self.shapes["q"]} if self.step else {}))
        if self.fill:
            inputs["mask"][...] = self.fill * (np.arange(self.length) % 2)
        return inputs


@dataclass(frozen=True)
class AttentionBackward:
    """dQ, dK, dV and the mask's gradient in bf16, from the saved output and statistics."""

    batch: int
    heads: int
    length: int
    depth: int

    def inputs(self):
        rows = (self.batch, self.heads, self.length)
        shapes = dict.fromkeys(["q", "k", "v", "y", "d_y"], (*rows, self.depth))
        return several(shapes | {"mask": (*rows, self.length), "statistics": (*rows, 1)})


@dataclass(frozen=True)
class Layer:
    """Self-attention with its four projections and their biases."""

    batch: int
    length: int
    width: int
    heads: int
    dropout: float

    @property
    def flops(self):
        return self.batch * self.length * self.width * (24 * self.width + 14 * self.length)

    @property
    def scores(self):
        return (self.batch, self.heads, self.length, self.length)

    def inputs(self):
        x, count = (self.batch, self.length, self.width), 4 * self.width * (self.width + 1)
        return several({"x": x, "weights": (count,), "d_y": x}, weights=self.width**-0.5)

    def unpack(self, weights):
        """The four matrices, then the four biases."""
        matrices, biases = np.split(weights, [4 * self.width**2])
        return [*matrices.reshape(4, self.width, self.width), *biases.reshape(4, self.width)]


@dataclass(frozen=True)
class Decode:
    """One token over a cache. An f32 cache holds what the s8 one stands for."""

    cache: str
    heads: int = 32
    key_heads: int = 8
    keys: int = 8192
    depth: int = 128
    group: int = 32

    @property
    def read_bytes(self):
        each = {"f32": 4, "s8": 1 + 4 / self.group, "s4": 0.5 + 4 / self.group}[self.cache]
        return int(2 * self.key_heads * self.keys * self.depth * each)

    def inputs(self):
        inputs = {"q": noise(1, self.heads, 1, self.depth)}
        rows, top = (1, self.key_heads, self.keys), 7 if self.cache == "s4" else 127
        for salt, name in enumerate("kv"):
            codes = np.rint(noise(*rows, self.depth, scale=top / 2, salt=salt)).astype(np.int8)
            scales = (2 + noise(*rows, self.depth // self.group, scale=0.5, salt=salt)) / top
            if self.cache == "f32":
                inputs[name] = codes * scales.repeat(self.group, -1)
            else:
                inputs |= {name: codes, f"{name}_scales": scales}
        return inputs


@dataclass(frozen=True)
class Stream:
    """Work that memory limits: "add", "row_sums", "column_sums" or "total"."""

    kind: str
    rows: int = 8192
    columns: int = 4096

    @property
    def read_bytes(self):
        return 0 if self.kind == "add" else 4 * self.rows * self.columns

    @property
    def mixed_bytes(self):
        return 12 * self.rows * self.columns if self.kind == "add" else 0

    def inputs(self):
        return several(
            dict.fromkeys("ab" if self.kind == "add" else "a", (self.rows, self.columns))
        )


@dataclass(frozen=True)
class Lines:
    """Work along each row: "cumsum", "sort", or "topk" of the `k` largest."""

    kind: str
    rows: int
    columns: int
    k: int = 0

    def inputs(self):
        return several({"a": (self.rows, self.columns)})


@dataclass(frozen=True)
class Convolutions:
    """Layers with biases, each of filters, size, stride and padding. Depthwise ones are causal."""

    image: tuple  # with its channels first
    layers: tuple
    gelu: bool = False
    depthwise: bool = False
    channels_last: bool = False
    step: bool = False

    @property
    def groups(self):
        return self.image[1] if self.depthwise else 1

    @property
    def images(self):
        """The shape before each layer, and after the last."""
        shapes = [self.image]
        for filters, size, stride, padding in self.layers:
            room = padding * (1 if self.depthwise else 2) - size
            extents = ((extent + room) // stride + 1 for extent in shapes[-1][2:])
            shapes.append((self.image[0], filters, *extents))
        return shapes

    @property
    def filters(self):
        return [
            (filters, image[1] // self.groups, *[size] * (len(image) - 2))
            for image, (filters, size, *_) in zip(self.images, self.layers, strict=False)
        ]

    @property
    def flops(self):
        pairs = zip(self.images[1:], self.filters, strict=True)
        return (6 if self.step else 2) * sum(math.prod([*y, *w[1:]]) for y, w in pairs)

    @property
    def trained(self):
        names = [f"{kind}{i}" for i in range(len(self.layers)) for kind in "wb"]
        return ["x", *names] if self.step else []

    def laid_out(self, shape):
        return (shape[0], *shape[2:], shape[1]) if self.channels_last else shape

    def inputs(self):
        inputs = {"x": noise(*self.laid_out(self.image))}
        for i, shape in enumerate(self.filters):
            w = noise(*self.laid_out(shape), scale=math.prod(shape[1:]) ** -0.5, salt=i)
            inputs[f"w{i}"] = np.moveaxis(w, -1, 1) if self.channels_last else w
            inputs[f"b{i}"] = noise(shape[0], salt=i)
        return inputs | (
            {"d_y": noise(*self.laid_out(self.images[-1]), salt=9)} if self.step else {}
        )


@dataclass(frozen=True)
class GraphFile:
    """A oneDNN Graph file."""

    path: str

    def inputs(self):
        import gradfuse

        ports = gradfuse.Graph.load(self.path).compile(engine="reference").inputs
        codes = next((port.dtype for port in ports if port.dtype in ("s4", "u4")), None)
        return {port.name: made_up(port, salt, codes) for salt, port in enumerate(ports)}


def made_up(port, salt, packed_codes):
    """Values that suit an input's role, and that every float type holds exactly."""
    fixed = {"probability": 0.125, "fill": -np.inf, "statistic": 8.0, "positive": 1.5}
    values = np.rint(np.asarray(noise(1, *port.shape, scale=4, salt=salt)[0]))
    if port.dtype == "bool":
        return values > -5
    if port.dtype[0] in "su":
        holder = {"s4": "int8", "u4": "uint8"}.get(port.dtype)
        holder = holder or {"s": "int", "u": "uint"}[port.dtype[0]] + port.dtype[1:]
        # Codes lie around the usual zero point, and a count or a seed is not negative.
        # A zero point far from its codes would overflow f16, and leave no value to check.
        has_packed_codes = port.role == "index" and port.dtype == "u8" and packed_codes == "u4"
        middle = {"u4": 8, "u8": 8 if has_packed_codes else 128}.get(port.dtype, 0)
        is_code = port.dtype in ("s4", "s8", "u4", "u8")
        values = values + middle if is_code else abs(values)
        return np.asarray(values).astype(holder)
    if port.role in fixed:
        return np.full(port.shape, fixed[port.role], np.float32)
    return np.asarray((abs(values) + 1) / 256 if port.role == "step" else values / 16, np.float32)
