"""Holding a graph's gradients against central differences, and its pair against its joint graph."""

import numpy as np

from gradfuse import Graph, as_tensor


def parse(text):
    return Graph.parse("gradfuse 1\n" + text)


def run(program, values, **options):
    """Gives each input its port's type, and returns NumPy arrays."""
    inputs = {}
    for port in program.inputs:
        tensor = as_tensor(np.asarray(values[port.name]))
        inputs[port.name] = tensor if tensor.dtype == port.dtype else tensor.astype(port.dtype)
    return {name: np.asarray(value) for name, value in program.run(inputs, **options).items()}


def fill(program, given, dims=None, seed=0):
    """`given`, and normal values for the other inputs."""
    rng = np.random.default_rng(seed)
    ports, _ = program.ports(dims or {})
    return {port.name: given.get(port.name, rng.normal(size=port.shape)) for port in ports}


def run_pair(graph, values, engine="reference", inputs=None):
    forward, backward = graph.differentiate_split(inputs)
    results = run(forward.compile(engine=engine), values)
    return results | run(backward.compile(engine=engine), values | results)


def check_gradients(graph, given=None, dims=None):
    """For a graph in f64. Returns the joint graph's inputs and outputs."""
    primal = graph.compile(engine="reference")
    joint = graph.differentiate().compile(engine="reference")
    values = fill(joint, given or {}, dims)
    results = run(joint, values)

    def objective(name, step):
        outputs = run(primal, values | {name: values[name] + step})
        return sum((y * values[f"d_{y_name}"]).sum() for y_name, y in outputs.items())

    rng = np.random.default_rng(1)
    for port in primal.inputs:
        for _ in range(2 if port.dtype == "f64" else 0):
            direction = rng.normal(size=np.shape(values[port.name]))
            ahead, behind = (objective(port.name, step * direction) for step in (1e-6, -1e-6))
            claimed = (results[f"d_{port.name}"] * direction).sum()
            np.testing.assert_allclose(
                claimed, (ahead - behind) / 2e-6, rtol=1e-6, atol=1e-6, err_msg=port.name
            )
    paired = run_pair(graph, values)
    for name, expected in results.items():
        np.testing.assert_allclose(paired[name], expected, rtol=1e-10, atol=1e-10, err_msg=name)
    return values, results
