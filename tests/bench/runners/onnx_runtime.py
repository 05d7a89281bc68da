"""ONNX Runtime's MatMulNBits."""

import functools
from dataclasses import replace

import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from products import GROUP, WEIGHT_BITS, memory_of

from . import Job


def version():
    return onnxruntime.__version__


def model_of(work):
    names = {layer: name for name, layer in work.outputs.items()}
    common = {"domain": "com.microsoft", "bits": WEIGHT_BITS[work.kind], "block_size": GROUP}
    common["accuracy_level"] = 4 if work.quantized_activations else 1
    nodes, weights, x = [], [], "x"
    for number, ((n, k), layer) in enumerate(zip(work.shapes, work.layers(), strict=True)):
        arrays = {name: memory_of(layer[name]) for name in ("w", "scales", "zeros")}
        arrays["w"] = arrays["w"].reshape(n, k // GROUP, -1)
        weights += [numpy_helper.from_array(a, f"{name}{number}") for name, a in arrays.items()]
        operands, x = [x, *(w.name for w in weights[-3:])], names.get(number, f"x{number}")
        nodes.append(helper.make_node("MatMulNBits", operands, [x], N=n, K=k, **common))

    def port(name, width):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])

    outputs = [port(name, work.shapes[layer][0]) for name, layer in work.outputs.items()]
    graph = helper.make_graph(nodes, "chain", [port("x", work.width)], outputs, weights)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


@functools.lru_cache(maxsize=1)
def session_of(work, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    model = model_of(work).SerializeToString()
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class Layers(Job):
    def __init__(self, work, inputs, threads):
        self.session = session_of(replace(work, rows=0), threads)
        self.names, self.x = list(work.outputs), inputs["x"]
        self.binding = self.session.io_binding()
        self.binding.bind_cpu_input("x", self.x)
        for name in self.names:
            self.binding.bind_output(name)

    def run(self):
        self.session.run_with_iobinding(self.binding)

    def outputs(self):
        self.run()
        return dict(zip(self.names, self.binding.copy_outputs_to_cpu(), strict=True))


def prepare(entry, inputs, threads):
    return Layers(entry.workload, inputs, threads)
