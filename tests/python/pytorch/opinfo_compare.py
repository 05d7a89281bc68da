"""Runs calls, and tells how their outcomes differ from eager's."""

import functools

import torch
from opinfo_samples import own, tensors_in

from gradfuse.pytorch._ops import TRANSLATIONS

TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 16e-3}
# How many times eager's own rounding error ours may be, in a value that is mostly that.
NOISE_RATIO = 4


def _seed(y):
    generator = torch.Generator().manual_seed(y.numel())
    return (torch.rand(y.shape, generator=generator) + 0.5).bfloat16().to(y.dtype)


def _outcomes(function, calls):
    calls = [call.map(own) for call in calls]
    results = list(map(tensors_in, function([(call.arguments, call.options) for call in calls])))
    leaves = [[x for x in call.tensors if x.requires_grad] for call in calls]
    roots = [y for result in results for y in result if y.requires_grad]
    gradients = iter(())
    if roots and any(leaves):
        flat, seeds = tensors_in(leaves), list(map(_seed, roots))
        gradients = iter(torch.autograd.grad(roots, flat, seeds, materialize_grads=True))
    return [
        {f"result {i}": y.detach() for i, y in enumerate(result)}
        | {f"gradient {i}": next(gradients, torch.zeros_like(x)) for i, x in enumerate(part)}
        for result, part in zip(results, leaves, strict=True)
    ]


def outcomes(function, calls):
    """For each call, its results and gradients by name, or what was raised."""
    try:
        return _outcomes(function, calls)
    except Exception as error:
        return [error] * len(calls)


def _close(actual, expected, allowed):
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    return same | (expected.isfinite() & ((actual - expected).abs() <= allowed))


def _scale(x, call):
    """What errors are relative to. Each edge is judged by itself, and a sum by its terms."""
    sizes = x.nan_to_num(0, 0, 0).abs()
    return sizes if call.values == "edges" and call.is_pointwise else sizes.max()


def _wrong_floats(call, actual, expected, exact):
    """`exact` gives the result of f64 operands. A float may be nearer to that than to eager's."""
    dtype = expected.dtype
    tolerance = max(TOLERANCES[dtype], TOLERANCES.get(call.dtype, 0))
    # A sum of ordinary samples may cancel to nothing.
    floor = torch.finfo(dtype).tiny if call.values in ("edges", "huge", "tiny") else 0.01
    actual, expected = actual.double(), expected.double()
    right = _close(actual, expected, tolerance * (_scale(expected, call) + floor))
    if call.values == "huge":  # whether an overflow ends as NaN depends on the order, and on FMA
        right |= ~actual.isfinite() & ~expected.isfinite()
    if right.all() or (wide := exact()) is None:
        return ~right
    wide = wide.to(dtype).double()
    allowed = tolerance * _scale(wide, call) + NOISE_RATIO * _scale(expected - wide, call)
    return ~(right | _close(actual, wide, allowed))


def _lost_points(call, actual, expected, wide):
    """Where the true result is whole and eager gives it, so must we. A translation keeps -0 too."""
    is_exact = (expected == wide) & (wide == wide.round()) & (wide.abs() <= 2**24)
    flipped = (actual.signbit() != expected.signbit()) & (call.ops <= TRANSLATIONS.keys())
    return is_exact & ((actual != expected) | flipped)


def _examples(call, wrong, actual, expected):
    def some(x):
        values = x.detach().expand(wrong.shape)[wrong]
        return " ".join(f"{value:.9g}" for value in values[:: -(-len(values) // 4)].tolist())

    at = "".join(f" at ({some(x)})" for x in call.tensors if x.shape == wrong.shape)
    return f"{int(wrong.sum())} of {wrong.numel()} are ({some(actual)}), not ({some(expected)}){at}"


def differences(eager, call, actual, expected):
    """A sentence for each way in which two outcomes of `call` differ."""
    raised = [item for item in (actual, expected) if isinstance(item, Exception)]
    if raised:
        side = "we" if raised[0] is actual else "eager"
        return [f"only {side} raised {raised[0]!r:.400}"] if len(raised) == 1 else []

    @functools.cache
    def widened():
        (wide,) = outcomes(eager, [call.map(lambda x: x.double() if x.is_floating_point() else x)])
        return {} if isinstance(wide, Exception) else wide

    found = []
    for name, right in expected.items():
        ours = actual[name]
        if (ours.dtype, ours.shape) != (right.dtype, right.shape):
            found.append(f"{name} is {ours.dtype}{ours.shape}, not {right.dtype}{right.shape}")
            continue
        wrong = ours != right
        if right.is_floating_point() and right.numel():
            wrong = _wrong_floats(call, ours, right, lambda name=name: widened().get(name))
            is_function = call.values == "edges" and len(call.ops) == 1 and name == "result 0"
            if is_function and call.dtype == torch.float32 and call.is_pointwise and widened():
                wrong |= _lost_points(call, ours, right, widened()[name])
        if wrong.any():
            found.append(f"{name}: {_examples(call, wrong, ours, right)}")
    return found
