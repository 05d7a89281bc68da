"""Compiling with a record of what happened, and comparing training steps."""

import torch

from gradfuse.pytorch import Explanation


def compiled(model, *, dynamic=None, **options):
    record = Explanation()
    options = {"record": record, **options}
    return torch.compile(model, backend="gradfuse", dynamic=dynamic, options=options), record


def step(model, run, batch):
    """The loss and every gradient, by name."""
    model.zero_grad()
    loss = run(**batch)["loss"]
    loss.backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return loss.detach(), gradients


def assert_same_step(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual[0], expected[0], rtol=tolerance, atol=0)
    assert actual[1].keys() == expected[1].keys()
    # A gradient that is zero in exact arithmetic, such as a key bias's, is only rounding noise.
    floor = 1e-2 * max(gradient.abs().max() for gradient in expected[1].values())
    for name, gradient in expected[1].items():
        error = (actual[1][name] - gradient).abs().max()
        assert error <= tolerance * (gradient.abs().max() + floor), name
        assert actual[1][name].stride() == gradient.stride(), name


def saved_shapes(run):
    """The shapes of the tensors that `run` saves for the backward pass."""
    shapes = []

    def pack(tensor):
        shapes.append(tuple(tensor.shape))
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        run()
    return shapes


def results(function, *inputs):
    """What `function` returns for copies of `inputs`, and the gradients of a fixed loss."""
    torch.manual_seed(0)
    inputs = [x.detach().clone().requires_grad_(x.is_floating_point()) for x in inputs]
    outputs = torch.utils._pytree.tree_leaves(function(*inputs))
    sum(y.float().sin().sum() for y in outputs if y.requires_grad).backward()
    return outputs, [x.grad for x in inputs]
