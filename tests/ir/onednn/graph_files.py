"""Writing oneDNN Graph files, and reading and shrinking those of the corpus."""

import itertools
import json
import math
import os
from pathlib import Path

import numpy as np

UNKNOWN = -(2**63)


def corpus_names(pattern="**/*.json", without=()):
    """For parametrising: the files that hold none of the JSON strings `without`.

    With no corpus it gives one name, so that the test reports a skip.
    """
    folder = Path(os.environ.get("GRADFUSE_GRAPH_CORPUS") or "/nonexistent")
    texts = {str(path.relative_to(folder)): path.read_text() for path in folder.glob(pattern)}
    names = [name for name, text in texts.items() if all(f'"{s}"' not in text for s in without)]
    return sorted(names) or ["no corpus"]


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
            copy = halved(description, chosen)
            if total_size(copy) < 0.9 * total_size(description) and all(
                map(is_consistent, copy["graph"])
            ):
                yield copy


def total_size(description):
    return sum(max(math.prod(t["shape"]), 0) for t in tensors_of(description))


def halved(description, chosen):
    """A copy with each of the `chosen` extents halved. Axes keep their order in memory."""

    def halve(extents):
        return [n // 2 if n in chosen else n for n in extents]

    description = json.loads(json.dumps(description))
    for t in tensors_of(description):
        t["shape"] = halve(t["shape"])
        if t["stride"] != [UNKNOWN]:
            order = list(np.argsort([-stride for stride in t["stride"]], kind="stable"))
            t["stride"] = dense_strides(t["shape"], order)
    for op in description["graph"]:
        attrs = op.get("attrs", {})
        if "shape" in attrs:
            attrs["shape"]["value"] = halve(attrs["shape"]["value"])
        for name in {"scales", "zps"} & attrs.keys():
            attrs[name]["value"] = attrs[name]["value"][: halve([len(attrs[name]["value"])])[0]]
    return description


def is_consistent(op):
    """Whether the extents that the op ties together by sums or products still agree."""
    shapes, attrs = [t["shape"] for t in op["inputs"] + op["outputs"]], attributes_of(op)
    if op["kind"] == "Concat":
        return sum(shape[attrs["axis"]] for shape in shapes[:-1]) == shapes[-1][attrs["axis"]]
    if op["kind"] == "StaticReshape":
        return math.prod(shapes[0]) == math.prod(shapes[1])
    if op["kind"] == "GroupNorm":
        return shapes[1][0] % attrs["groups"] == 0
    if attrs.get("qtype") == "per_group":
        return list(np.multiply(shapes[1], attrs["group_shape"])) == shapes[0]
    return True
