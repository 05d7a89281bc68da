"""oneDNN's matmul primitive, on weights that were reordered once to the layout that it prefers."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p

import machine
import numpy as np
from onednn_peer import CPU, IN_ORDER, call, create, enumerator, load
from products import Raw, aligned, as_f32, integer_step, memory_of

from . import Job, RefusedError

ANY_LAYOUT = 1
QUERY_IMPLEMENTATION, QUERY_WEIGHTS = 8, 131
SOURCE, DESTINATION, WEIGHTS, SCALES = 1, 17, 33, 4096
HUGE_PAGE = 2 << 20


class Argument(ctypes.Structure):
    _fields_ = (("role", c_int), ("memory", c_void_p))


class Step(ctypes.Structure):
    _fields_ = (("primitive", c_void_p), ("count", c_int), ("arguments", Argument * 4))


def step_of(primitive, memories):
    return Step(primitive, len(memories), tuple(Argument(*pair) for pair in memories.items()))


def returning(kind, name):
    function = getattr(load()[0], "dnnl_" + name)
    function.restype = kind
    return function


def describe(shape, dtype, strides=None):
    """With no strides, the primitive chooses the layout."""
    start = len(shape), (c_int64 * 12)(*shape), enumerator("dnnl_" + dtype)
    if strides:
        return create("memory_desc_create_with_strides", *start, (c_int64 * 12)(*strides))
    return create("memory_desc_create_with_tag", *start, ANY_LAYOUT)


class Product:
    """The primitives for one shape of layer."""

    def __init__(self, work, n, k, engine):
        dtype, attributes = "s8" if work.is_integer else work.dtype, create("primitive_attr_create")
        if work.is_integer:
            call("primitive_attr_set_scales_mask", attributes, WEIGHTS, 0)
        self.source, self.result = (describe((work.rows, w), work.dtype, (w, 1)) for w in (k, n))
        operands = self.source, describe((k, n), dtype), None, self.result
        chosen = create("matmul_primitive_desc_create", engine, *operands, attributes)
        name = c_char_p()
        call("primitive_desc_query", chosen, QUERY_IMPLEMENTATION, 0, byref(name))
        self.name = name.value.decode()
        if self.name.startswith("ref"):
            raise RefusedError(f"it has only its reference code, {self.name}")
        self.matmul = create("primitive_create", chosen)
        self.plain = describe((k, n), dtype, (1, k))
        query = returning(c_void_p, "primitive_desc_query_md")
        self.packed = c_void_p(query(chosen, QUERY_WEIGHTS, 0))
        self.packed_bytes = returning(c_size_t, "memory_desc_get_size")(self.packed)
        sides = self.plain, engine, self.packed, engine
        self.reorder = create(
            "primitive_create", create("reorder_primitive_desc_create", *sides, None)
        )


class Layers(Job):
    def __init__(self, work, inputs):
        self.work, self.held = work, []
        self.engine = create("engine_create", CPU, c_size_t(0))
        self.stream = create("stream_create", self.engine, IN_ORDER)
        self.execute_steps = ctypes.CDLL(machine.built("execute.c", "-shared", "-fPIC")).execute
        self.products = {shape: Product(work, *shape, self.engine) for shape in set(work.shapes)}
        self.steps = self.connect(memory_of(inputs["x"]), self.pack())

    def memory(self, description, array):
        self.held.append(array)
        return create("memory_create", description, self.engine, c_void_p(array.ctypes.data))

    def execute(self, steps):
        function = load()[0].dnnl_primitive_execute
        if status := self.execute_steps(function, self.stream, steps, len(steps)):
            raise RuntimeError(f"dnnl_primitive_execute gave status {status}")
        call("stream_wait", self.stream)

    def pack(self):
        """Into one large array, for which NumPy asks for huge pages, as we do."""
        pitch = -(-max(product.packed_bytes for product in self.products.values()) // 4096) * 4096
        space = np.empty(pitch * len(self.work.shapes) + HUGE_PAGE, np.uint8)
        space, packed = space[-space.ctypes.data % HUGE_PAGE :], []
        for shape, layer in zip(self.work.shapes, self.work.layers(), strict=True):
            product = self.products[shape]
            plain = self.memory(product.plain, memory_of(layer["w"]))
            packed.append(self.memory(product.packed, space[pitch * len(packed) :]))
            step = step_of(product.reorder, {SOURCE: plain, DESTINATION: packed[-1]})
            self.execute((Step * 1)(step))
        return packed

    def connect(self, x, packed):
        def result(layer):
            return aligned(np.zeros((self.work.rows, self.work.shapes[layer][0]), x.dtype))

        self.results = {layer: result(layer) for layer in self.work.outputs.values()}
        steps, between = [], [result(0), result(1)]
        for layer, shape in enumerate(self.work.shapes):
            product, y = self.products[shape], self.results.get(layer, between[layer % 2])
            memories = {SOURCE: self.memory(product.source, x), WEIGHTS: packed[layer]}
            memories[DESTINATION] = self.memory(product.result, y)
            if self.work.is_integer:
                scale = np.float32([1 / integer_step(shape[1])])
                memories[SCALES | WEIGHTS] = self.memory(describe((1,), "f32", (1,)), scale)
            steps.append(step_of(product.matmul, memories))
            x = y
        return (Step * len(steps))(*steps)

    def run(self):
        self.execute(self.steps)

    def outputs(self):
        self.run()
        found = {name: self.results[layer] for name, layer in self.work.outputs.items()}
        if self.work.dtype == "bf16":
            return {name: as_f32(Raw(y, "bf16", y.shape)) for name, y in found.items()}
        return found

    def facts(self):
        return {"implementations": sorted({product.name for product in self.products.values()})}
