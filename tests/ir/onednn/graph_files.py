"""Writing oneDNN Graph files, and reading and shrinking those of the corpus."""

import itertools
import json
import math

import numpy as np
import pytest
from harness import CORPUS

UNKNOWN = -(2**63)


def corpus_files(pattern="**/*.json", without=()):
    """For parametrising: the files that hold none of the JSON strings `without`."""
    if not CORPUS:
        return [pytest.param(None, marks=pytest.mark.skip("GRADFUSE_GRAPH_CORPUS is not set"))]
    return [
        pytest.param(path, id=str(path.relative_to(folder)))
        for folder in CORPUS
        for path in sorted(folder.glob(pattern))
        if all(f'"{s}"' not in path.read_text() for s in without)
    ]


def dense_strides(shape, order=None):
    """Strides under which the axes lie in `order`, from the outermost."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        strides[axis], step = step, step * shape[axis]
    return strides


def tensor(id, dtype="f32", shape=None, strides=None):
    known = shape is not None
    return {
        "id": id,
        "dtype": dtype,
        "shape": list(shape) if known else [UNKNOWN],
        "stride": strides or (dense_strides(shape) if known else [UNKNOWN]),
        "layout_type": "strided" if known else "undef",
        "property_type": "undef",
    }


def attribute(value):
    item = value[0] if isinstance(value, list) and value else value
    kind = {bool: "bool", float: "f32", str: "string"}.get(type(item), "s64")
    suffix = "[]" if isinstance(value, list) else ""
    return {"type": kind + suffix, "value": int(value) if kind == "bool" else value}


def op(id, kind, inputs, outputs, /, **attributes):
    attrs = {name: attribute(value) for name, value in attributes.items()}
    return {"id": id, "kind": kind, "attrs": attrs, "inputs": inputs, "outputs": outputs}


def graph(*ops):
    return {"version": "3.13.0", "engine_kind": "cpu", "fpmath_mode": "strict", "graph": list(ops)}


def tensors_of(description):
    return [t for op in description["graph"] for t in op["inputs"] + op["outputs"]]


def inputs_of(description):
    produced = {t["id"] for op in description["graph"] for t in op["outputs"]}
    return {t["id"]: t for t in tensors_of(description) if t["id"] not in produced}


def attributes_of(op):
    return {name: attribute["value"] for name, attribute in op.get("attrs", {}).items()}


def largest_size(description):
    return max(math.prod(t["shape"]) for t in tensors_of(description))


def shrunk(path, limit=150_000):
    """The file with its extents halved, the largest first, until no tensor is over `limit`."""
    description = json.loads(path.read_text())
    while largest_size(description) > limit and (smaller := next(reductions(description), None)):
        description = smaller
    return description


def reductions(description):
    """Smaller valid copies. Extents that an op ties together must be halved together."""
    extents = sorted({n for t in tensors_of(description) for n in t["shape"] if n > 3})[::-1]
    for count in range(1, len(extents) + 1):
        for chosen in itertools.combinations(extents, count):
            # A window leaves extents that differ by a constant.
            for smaller in ({n: n // 2 for n in chosen}, {n: n - chosen[-1] // 2 for n in chosen}):
                copy = resized(description, smaller)
                if total_size(copy) < 0.9 * total_size(description) and all(
                    map(is_consistent, copy["graph"])
                ):
                    yield copy


def total_size(description):
    return sum(max(math.prod(t["shape"]), 0) for t in tensors_of(description))


def resized(description, smaller):
    """A copy with the extents that `smaller` maps changed. Axes keep their order in memory."""

    def resize(extents):
        return [smaller.get(n, n) for n in extents]

    description = json.loads(json.dumps(description))
    for t in tensors_of(description):
        t["shape"] = resize(t["shape"])
        if t["stride"] != [UNKNOWN]:
            order = list(np.argsort([-stride for stride in t["stride"]], kind="stable"))
            t["stride"] = dense_strides(t["shape"], order)
    for op in description["graph"]:
        attrs = op.get("attrs", {})
        for name in {"shape", "src_shape", "dst_shape", "weights_shape", "sizes"} & attrs.keys():
            attrs[name]["value"] = resize(attrs[name]["value"])
        for name in {"scales", "zps"} & attrs.keys() if "uantize" in op["kind"] else ():
            attrs[name]["value"] = attrs[name]["value"][: resize([len(attrs[name]["value"])])[0]]
    return description


def windows_fit(kind, inputs, result, attrs):
    """Whether the extents and channels on both sides of a convolution or a pool agree."""
    order = {"NXC": lambda s: [s[0], s[-1], *s[1:-1]], "NCX": list, "OIX": list, "IOX": list}
    order |= dict.fromkeys(("XIO", "XOI"), lambda s: [s[-1], s[-2], *s[:-2]])
    data, weights = [inputs[0], result], inputs[1:2]
    if "Weights" in kind:
        data, weights = inputs[:2], [result]
    elif kind == "MaxPoolBackward":
        data = inputs[:2]
    x, y = map(order[attrs.get("data_format", "NXC")], data)
    if ("Transpose" in kind) != kind.endswith(("Data", "AvgPoolBackward")):
        x, y = y, x
    sizes = attrs.get("kernel")
    if not sizes:
        filters, channels, *sizes = order[attrs.get("weights_format", "XIO")](weights[0])
        groups = attrs.get("groups", 1)
        if channels * groups != x[1] or filters % groups:
            return False
    if attrs.get("auto_pad", "None").startswith("SAME"):
        return y[2:] == [-(-n // stride) for n, stride in zip(x[2:], attrs["strides"], strict=True)]
    rounded = math.ceil if attrs.get("rounding_type") == "ceil" else math.floor
    dilations = attrs.get("dilations", [1] * len(sizes))
    axes = zip(x[2:], sizes, dilations, attrs["pads_begin"], attrs["pads_end"], strict=False)
    rooms = [n + begin + end - (size - 1) * gap - 1 for n, size, gap, begin, end in axes]
    return y[2:] == [rounded(n / s) + 1 for n, s in zip(rooms, attrs["strides"], strict=True)]


def is_consistent(op):
    """Whether the extents that the op ties together by sums or products still agree."""
    shapes, attrs = [t["shape"] for t in op["inputs"] + op["outputs"]], attributes_of(op)
    if "strides" in attrs:
        return windows_fit(op["kind"], shapes[:-1], shapes[-1], attrs)
    if op["kind"] == "Concat":
        return sum(shape[attrs["axis"]] for shape in shapes[:-1]) == shapes[-1][attrs["axis"]]
    if op["kind"] == "StaticReshape":
        return math.prod(shapes[0]) == math.prod(shapes[1])
    if op["kind"] == "GroupNorm":
        return shapes[1][0] % attrs["groups"] == 0
    if attrs.get("qtype") == "per_group":
        return list(np.multiply(shapes[1], attrs["group_shape"])) == shapes[0]
    return True
