"""gradfuse, through its Python binding."""

import numpy as np
from graphs import graphs_of
from products import Raw
from workloads import SEED

import gradfuse

from . import Job


def version():
    return gradfuse.version()


def compile_cold(graphs, **options):
    cache = gradfuse.Cache()
    return [graph.compile(cache=cache, pack_constants=True, **options) for graph in graphs]


def as_declared(port, value):
    if isinstance(value, Raw):
        return gradfuse.Tensor(value.memory.ctypes.data, value.dtype, value.shape, owner=value)
    if not isinstance(value, np.ndarray):
        return value
    tensor = gradfuse.as_tensor(value)
    aligned = tensor.address % 64 == 0
    if aligned and (tensor.dtype, tensor.strides) == (port.dtype, port.strides):
        return tensor
    return tensor.astype(port.dtype, port.strides)


class Programs(Job):
    def __init__(self, work, inputs, threads, **options):
        self.graphs = graphs_of(work, inputs)
        self.programs = compile_cold(self.graphs, **options)
        self.threads = threads
        self.known, self.calls = dict(inputs, seed=SEED), []
        for program in self.programs:
            for port in program.inputs:
                self.known[port.name] = as_declared(port, self.known[port.name])
            arguments = [self.known[port.name] for port in program.inputs]
            self.calls.append(program.bind(arguments, threads=threads))
            self.known |= self.calls[-1].outputs

    def run(self):
        for call in self.calls:
            call()

    def results(self):
        """The outputs, less what the forward pass saves."""
        names = [port.name for port in self.programs[-1].outputs]
        return names if len(self.programs) == 1 else ["y", *names]

    def outputs(self):
        self.run()
        return {name: np.asarray(self.known[name]) for name in self.results()}

    def facts(self):
        saved = [port for port in self.programs[0].outputs if port.name not in self.results()]
        workspace = max(program.workspace_bytes(threads=self.threads) for program in self.programs)
        return {
            "compile_ms": sum(program.info().compile_ms for program in self.programs),
            "kernels": sum(program.info().kernels for program in self.programs),
            "scratch_bytes": workspace + sum(np.asarray(self.known[p.name]).nbytes for p in saved),
        }

    def compile_ms(self):
        return sum(program.info().compile_ms for program in compile_cold(self.graphs))

    def check(self):
        """Raises an error unless the reference interpreter agrees."""
        for call in self.calls:
            call.check()

    def profile(self):
        return [vars(kernel) for call in self.calls for kernel in call.profile()]


def prepare(entry, inputs, threads):
    return Programs(entry.workload, inputs, threads)
