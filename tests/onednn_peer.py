"""Runs a oneDNN Graph JSON file on oneDNN itself: a second oracle, and a peer for benchmarks.

    python3 tests/onednn_peer.py GRAPH.json [--repeat N]

oneDNN 3.x is looked for under GRADFUSE_ONEDNN_PREFIX, then beside this Python, then in /usr.
"""

import argparse
import ctypes
import functools
import json
import os
import re
import statistics
import sys
import time
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint8, c_void_p
from pathlib import Path

import numpy as np

UNKNOWN = -(2**63)
CPU, IN_ORDER, STRIDED, FUSION_POLICY = 1, 1, 2, 1
PROPERTIES = {"variable": 1, "constant": 2, "host_scalar": 3}
ENUMERATORS = {
    "BiasAddBackprop": "BiasAddBackward",
    "BatchNormTrainingBackward": "BatchNormBackward",
}
# NumPy has no fp8, bf16 or 4-bit types, so those are held as raw codes.
STORAGE = {
    "f32": "f4", "f16": "f2", "bf16": "u2", "s64": "i8", "s32": "i4", "s8": "i1", "u8": "u1",
    "boolean": "?", "f8_e4m3": "u1", "f8_e5m2": "u1", "s4": "u1", "u4": "u1",
}  # fmt: skip


class RefusedError(Exception):
    """oneDNN does not run this graph on this CPU."""


class LogicalTensor(ctypes.Structure):
    _fields_ = (
        ("id", c_size_t),
        ("ndims", c_int),
        ("dims", c_int64 * 12),
        ("data_type", c_int),
        ("property", c_int),
        ("layout_type", c_int),
        ("strides", c_int64 * 12),
    )


def read_enums(text):
    """The value of each enumerator, by its name without underscores."""
    values = {}
    for body in re.findall(r"typedef enum \{(.*?)\}", re.sub(r"//.*", "", text), re.S):
        value = -1
        for name, given in re.findall(r"(dnnl_\w+)(?: = (0x[0-9a-fA-F]+|\d+))?", body):
            value = int(given, 0) if given else value + 1
            values.setdefault(name.replace("_", ""), value)
    return values


@functools.cache
def load():
    """The library and its enumerators, or None where no oneDNN has the Graph API."""
    for prefix in filter(None, [os.environ.get("GRADFUSE_ONEDNN_PREFIX"), sys.prefix, "/usr"]):
        include = Path(prefix, "include/oneapi/dnnl")
        libraries = [
            *Path(prefix).glob("lib/libdnnl.so.3"),
            *Path(prefix).glob("lib/*/libdnnl.so.3"),
        ]
        if libraries and (include / "dnnl_graph_types.h").exists():
            headers = [include / "dnnl_graph_types.h", include / "dnnl_common_types.h"]
            enums = read_enums("".join(header.read_text() for header in headers))
            return ctypes.CDLL(str(libraries[0])), enums
    return None


def call(name, *arguments):
    status = getattr(load()[0], "dnnl_" + name)(*arguments)
    if status != 0:
        raise RefusedError(f"dnnl_{name} gave status {status}")


def create(name, *arguments):
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


def enumerator(name):
    try:
        return load()[1][name.replace("_", "").lower()]
    except KeyError:
        raise RefusedError(f"this oneDNN has no {name}") from None


def logical_tensor(described):
    shape, strides = described["shape"], described["stride"]
    tensor = LogicalTensor(described["id"], -1 if shape == [UNKNOWN] else len(shape))
    tensor.dims[: len(shape)] = shape
    tensor.strides[:] = [UNKNOWN] * 12
    tensor.strides[: len(strides)] = strides
    tensor.data_type = enumerator("dnnl_" + described["dtype"])
    tensor.property = PROPERTIES.get(described["property_type"], 0)
    tensor.layout_type = STRIDED
    return tensor


def set_attribute(op, name, attribute):
    key, kind, value = (
        enumerator("dnnl_graph_op_attr_" + name),
        attribute["type"],
        attribute["value"],
    )
    if kind == "string":
        call("graph_op_set_attr_str", op, key, value.encode(), c_size_t(len(value)))
        return
    items = value if kind.endswith("[]") else [value]
    element = {"f32": c_float, "s64": c_int64, "bool": c_uint8}[kind.removesuffix("[]")]
    array = (element * len(items))(*items)
    call("graph_op_set_attr_" + kind.removesuffix("[]"), op, key, array, c_size_t(len(items)))


def partitions_of(description):
    graph = create("graph_graph_create", CPU)
    mode = enumerator("dnnl_fpmath_mode_" + description.get("fpmath_mode", "strict"))
    to_integers = description.get("fpmath_mode_apply_to_int") == "true"
    call("graph_graph_set_fpmath_mode", graph, mode, int(to_integers))
    for described in description["graph"]:
        kind = enumerator("dnnl_graph_op_" + ENUMERATORS.get(described["kind"], described["kind"]))
        op = create("graph_op_create", c_size_t(described["id"]), kind, b"op")
        for name, attribute in described.get("attrs", {}).items():
            set_attribute(op, name, attribute)
        for side in ("input", "output"):
            for tensor in described[side + "s"]:
                call("graph_op_add_" + side, op, byref(logical_tensor(tensor)))
        call("graph_add_op", graph, op)
    call("graph_graph_finalize", graph)
    call("graph_graph_filter", graph, FUSION_POLICY)
    count = c_size_t()
    call("graph_graph_get_partition_num", graph, byref(count))
    partitions = (c_void_p * count.value)()
    call("graph_graph_get_partitions", graph, count, partitions)
    return [c_void_p(partition) for partition in partitions]


def port_ids(partition, side):
    count = c_size_t()
    call(f"graph_partition_get_{side}_ports_num", partition, byref(count))
    ports = (LogicalTensor * count.value)()
    call(f"graph_partition_get_{side}_ports", partition, count, ports)
    return [port.id for port in ports]


def counted(items):
    return c_size_t(len(items)), (c_void_p * len(items))(*items)


class Peer:
    """A compiled graph. `array(id)` is a view of a tensor, to fill before `run()` or read after."""

    def __init__(self, description):
        ops = description["graph"]
        self.described = {t["id"]: t for op in reversed(ops) for t in op["inputs"]}
        produced = {t["id"]: t for op in ops for t in op["outputs"]}
        ended = {op["inputs"][0]["id"] for op in ops if op["kind"] == "End"}
        self.inputs = sorted(self.described.keys() - produced.keys())
        self.outputs = sorted(produced.keys() - self.described.keys() | ended)
        self.described |= produced
        self.tensors = {id: logical_tensor(t) for id, t in self.described.items()}
        self.buffers = {}
        self.engine = create("engine_create", CPU, c_size_t(0))
        self.stream = create("stream_create", self.engine, IN_ORDER)
        steps = map(self.compile, partitions_of(description))
        self.steps = [step for step in steps if step]

    def compile(self, partition):
        inputs, outputs = port_ids(partition, "input"), port_ids(partition, "output")
        if not outputs:
            return None  # an End
        supported = c_uint8()
        call("graph_partition_is_supported", partition, byref(supported))
        if not supported:
            raise RefusedError("a partition is not supported")
        compiled = create("graph_compiled_partition_create", partition)
        sides = [[ctypes.addressof(self.tensors[id]) for id in ids] for ids in (inputs, outputs)]
        call(
            "graph_partition_compile",
            *(partition, compiled, *counted(sides[0]), *counted(sides[1]), self.engine),
        )
        for id in outputs:
            query = "graph_compiled_partition_query_logical_tensor"
            call(query, compiled, c_size_t(id), byref(self.tensors[id]))
        return compiled, inputs, outputs

    @functools.cached_property
    def executions(self):
        """Made by the first run, since oneDNN copies a host scalar into its tensor."""

        def handles(ids):
            return counted([self.handle(id) for id in ids])

        return [
            (step, self.stream, *handles(ins), *handles(outs)) for step, ins, outs in self.steps
        ]

    def buffer(self, id):
        if id not in self.buffers:
            tensor = self.tensors[id]
            last = sum((tensor.dims[i] - 1) * tensor.strides[i] for i in range(tensor.ndims))
            dtype = np.dtype(STORAGE[self.described[id]["dtype"]])
            memory = np.zeros((last + 1) * dtype.itemsize + 64, np.uint8)
            self.buffers[id] = memory[-memory.ctypes.data % 64 :][: len(memory) - 64].view(dtype)
        return self.buffers[id]

    def handle(self, id):
        tensor, data = byref(self.tensors[id]), c_void_p(self.buffer(id).ctypes.data)
        if self.described[id]["property_type"] == "host_scalar":
            return create("graph_tensor_create_scalar", tensor, data)
        return create("graph_tensor_create", tensor, self.engine, data)

    def array(self, id):
        tensor, buffer = self.tensors[id], self.buffer(id)
        strides = [stride * buffer.itemsize for stride in tensor.strides[: tensor.ndims]]
        return np.lib.stride_tricks.as_strided(buffer, tensor.dims[: tensor.ndims], strides)

    def fill_randomly(self, seed=0):
        """Values that are good for timing: positive, modest and never subnormal."""
        random = np.random.default_rng(seed)
        for id in self.inputs:
            buffer = self.buffer(id)
            values = random.uniform(0.05, 0.3, len(buffer)).astype(np.float32)
            if self.described[id]["dtype"] == "bf16":
                buffer[:] = values.view(np.uint32) >> 16
            else:
                buffer[:] = values if buffer.dtype.kind == "f" else values * 10

    def run(self):
        for arguments in self.executions:
            call("graph_compiled_partition_execute", *arguments)
        call("stream_wait", self.stream)

    def milliseconds(self, repeat):
        """The median of `repeat` runs after a warm-up."""
        times = []
        for _ in range(repeat + 1):
            start = time.perf_counter()
            self.run()
            times.append(1000 * (time.perf_counter() - start))
        return statistics.median(times[1:])


def main():
    parser = argparse.ArgumentParser(description="Times a graph file on oneDNN, and prints JSON.")
    parser.add_argument("graph", type=Path)
    parser.add_argument("--repeat", type=int, default=10)
    arguments = parser.parse_args()
    if not load():
        sys.exit("found no oneDNN with the Graph API: set GRADFUSE_ONEDNN_PREFIX")
    try:
        peer = Peer(json.loads(arguments.graph.read_text()))
        peer.fill_randomly()
        report = {"run_ms": peer.milliseconds(arguments.repeat), "partitions": len(peer.steps)}
    except RefusedError as error:
        report = {"refused": str(error)}
    print(json.dumps(report))


if __name__ == "__main__":
    main()
