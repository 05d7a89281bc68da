"""oneDNN Graph, version 3. Chains of layers go to its matmul primitive."""

import collections
import ctypes
import json
import math
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from products import Chain
from workloads import Attention, Convolutions, GraphFile, Matmul

import gradfuse

from . import Job, RefusedError

sys.path.append(str(Path(__file__).resolve().parents[2]))
import onednn_peer

from .onednn_matmul import Layers


def version():
    if not onednn_peer.load():
        raise ImportError("no oneDNN with the Graph API was found")
    query = onednn_peer.load()[0].dnnl_version
    query.restype = ctypes.POINTER(ctypes.c_int)
    return ".".join(map(str, query()[:3]))


def type_of(attribute):
    if isinstance(attribute, list):
        return type_of(attribute[0]) + "[]"
    return {bool: "bool", int: "s64", float: "f32", str: "string"}[type(attribute)]


class Description:
    """The JSON of a graph under construction."""

    def __init__(self, inputs, **dtypes):
        self.ops, self.names = [], {}
        self.tensors = {
            name: self.tensor(
                name,
                array.shape,
                dtypes.get(name, "f32"),
                [stride // 4 for stride in array.strides],
            )
            for name, array in inputs.items()
        }

    def tensor(self, name, shape, dtype, strides=None):
        self.names[number := len(self.names)] = name
        strides = strides or [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        layout = {"shape": list(shape), "stride": strides, "property_type": "variable"}
        return {"id": number, "dtype": dtype} | layout

    def add(self, name, kind, operands, shape, dtype="f32", **attributes):
        self.tensors[name] = self.tensor(name, shape, dtype)
        self.ops.append(
            {
                "id": len(self.ops),
                "kind": kind,
                "attrs": {k: {"type": type_of(v), "value": v} for k, v in attributes.items()},
                "inputs": [self.tensors[operand] for operand in operands],
                "outputs": [self.tensors[name]],
            }
        )


def matmul(work, inputs):
    graph, operands, dtype = Description(inputs, **work.dtypes), ["a", "b"], work.dtype
    if work.is_integer:
        for name in operands:
            unit = {"qtype": "per_tensor", "scales": [1.0], "zps": [0]}
            graph.add(f"real_{name}", "Dequantize", [name], inputs[name].shape, **unit)
        operands, dtype = ["real_a", "real_b"], "f32"
    flips = {"transpose_a": work.form[0] == "t", "transpose_b": work.form[1] == "t"}
    graph.add("y", "MatMul", operands, [work.m, work.n], dtype, **flips)
    return {"graph": graph.ops}, graph.names


def attention(work, inputs):
    inputs["scale"] = np.array(work.depth**0.5, np.float32)
    graph = Description(inputs)
    graph.add("products", "MatMul", ["q", "k"], work.scores, transpose_b=True)
    graph.add("scores", "Divide", ["products", "scale"], work.scores)
    if work.mask:
        graph.add("masked", "Add", ["scores", "mask"], work.scores)
    graph.add("weights", "SoftMax", ["masked" if work.mask else "scores"], work.scores, axis=-1)
    graph.add("y", "MatMul", ["weights", "v"], work.shapes["q"])
    return {"graph": graph.ops}, graph.names


def convolutions(work, inputs):
    graph, x, count = Description(inputs), "x", len(work.image) - 2
    for i, (_, _, stride, padding) in enumerate(work.layers):
        shape = work.laid_out(work.images[i + 1])
        y = "y" if i == len(work.layers) - 1 else f"y{i}"
        graph.add(
            f"sums{i}" if work.gelu else y,
            "Convolution",
            [x, f"w{i}", f"b{i}"],
            shape,
            strides=[stride] * count,
            dilations=[1] * count,
            pads_begin=[padding] * count,
            pads_end=[0 if work.depthwise else padding] * count,
            groups=work.groups,
            data_format="NXC" if work.channels_last else "NCX",
            weights_format="OIX",
        )
        if work.gelu:
            graph.add(y, "GELU", [f"sums{i}"], shape)
        x = y
    return {"graph": graph.ops}, graph.names


def graph_file(work, _):
    return json.loads(Path(work.path).read_text()), {}


BUILDERS = {Matmul: matmul, Attention: attention, Convolutions: convolutions, GraphFile: graph_file}


def verbose_lines(run):
    """What oneDNN prints of the primitives that it runs, split into fields."""
    set_verbose, original = onednn_peer.load()[0].dnnl_set_verbose, os.dup(1)
    with tempfile.TemporaryFile("w+") as log:
        os.dup2(log.fileno(), 1)
        set_verbose(1)
        try:
            run()
        finally:
            set_verbose(0)
            ctypes.CDLL(None).fflush(None)
            os.dup2(original, 1)
            os.close(original)
        log.seek(0)
        return [line.split(",") for line in log if ",primitive,exec," in line]


def refuse_reference_code(run):
    """A ratio against that says nothing. A small part of the time is let pass."""
    times = collections.Counter()
    for fields in verbose_lines(run):
        kind, implementation = fields[fields.index("exec") + 2 :][:2]
        times[kind if implementation.startswith("ref") else None] += float(fields[-1])
    if times[None] < 0.9 * times.total():
        raise RefusedError(f"it runs its reference code for {', '.join(filter(None, times))}")


class Partitions(Job):
    def __init__(self, work, inputs):
        description, self.names = BUILDERS[type(work)](work, inputs)
        self.peer = onednn_peer.Peer(description)
        self.run = self.peer.run
        for number in self.peer.inputs:
            place = self.tensor(number)
            values = gradfuse.as_tensor(inputs[self.name(number)].reshape(place.shape))
            laid_out = values.astype(place.dtype, place.strides)
            size = self.peer.buffer(number).nbytes
            packed = place.dtype in ("s4", "u4")
            ctypes.memmove(place.address, laid_out.address, (size + 1) // 2 if packed else size)
        # oneDNN copies a host scalar when its handle is made, which was before it had a value.
        if any(t["property_type"] == "host_scalar" for t in self.peer.described.values()):
            steps = map(self.peer.compile, onednn_peer.partitions_of(description))
            self.peer.steps = [step for step in steps if step]
        refuse_reference_code(self.run)

    def name(self, number):
        return self.names.get(number, str(number))

    def tensor(self, number):
        """oneDNN's memory, in a form that converts the types which NumPy lacks."""
        array, dtype = self.peer.array(number), self.peer.described[number]["dtype"]
        strides = [stride // array.itemsize for stride in array.strides]
        return gradfuse.Tensor(
            array.ctypes.data, "bool" if dtype == "boolean" else dtype, array.shape, strides
        )

    def outputs(self):
        self.run()
        return {self.name(number): self.tensor(number).numpy() for number in self.peer.outputs}


def prepare(entry, inputs, _):
    try:
        return (Layers if isinstance(entry.workload, Chain) else Partitions)(entry.workload, inputs)
    except onednn_peer.RefusedError as error:
        raise RefusedError(str(error)) from None
