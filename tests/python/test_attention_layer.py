"""The attention layer against a plain NumPy one, and its gradients against finite differences."""

import itertools
import math

import numpy as np
import pytest
from gradient_check import check_gradients, fill, run, run_pair

from gradfuse import AttentionLayer, Graph, InvalidError

ROLES = ("query", "key", "value", "output")


def build(tensors, dtype="f64", outputs=("y",), **options):
    """`tensors` maps the layer's fields to types, in which T stands for `dtype`."""
    graph = Graph()
    values = {name: graph.input(name, type.replace("T", dtype)) for name, type in tensors.items()}
    layer = AttentionLayer(**values, **({"heads": 2, "scale": 0.7} | options))
    count = layer.weight_count()
    results = layer.build(graph.input("weights", f"{dtype}[{count}]") if count else None)
    for name, value in zip(outputs, results, strict=False):
        graph.output(name, value)
    return graph


def sequences(batch=2, queries=3, keys=4, widths=(4, 5, 3)):
    lengths = (queries, keys, keys)
    return {r: f"T[{batch}, {n}, {w}]" for r, n, w in zip(ROLES, lengths, widths, strict=False)}


def projections(widths=(4, 4, 6, 4), biases=(True,) * 4):
    options = {f"{role}_width": width for role, width in zip(ROLES, widths, strict=True)}
    return options | {f"{role}_bias": bias for role, bias in zip(ROLES, biases, strict=True)}


def hidden_keys(x, options, shape):
    """An additive mask over the keys that were given."""
    i, j = np.arange(shape[2])[:, None], np.arange(shape[3])
    masks = [(j > i) & options.get("causal", False)]
    if "mask" in x:
        masks.append(x["mask"].reshape(shape) if x["mask"].ndim == 3 else x["mask"])
    if "key_padding_mask" in x:
        masks.append(x["key_padding_mask"][:, None, None])
    if "window_begin" in x:
        masks += [j < x["window_begin"][:, None], j >= x["window_end"][:, None]]
    for name, position in (("query_lengths", i), ("key_lengths", j)):
        if name in x:
            masks.append(position >= x[name][:, None, None, None])
    additive = [np.where(m, -np.inf, 0) if m.dtype == bool else m for m in masks]
    return sum(additive, np.zeros(shape))


def plain_layer(x, options):
    heads, widths = options.get("heads", 2), [options.get(f"{r}_width", 0) for r in ROLES]
    rows = [x[r].shape[2] for r in ROLES[:3]] + [widths[2] or heads * x["value"].shape[2]]
    sizes = [r * w for r, w in zip(rows, widths, strict=True)]
    sizes += [w * options.get(f"{r}_bias", False) for r, w in zip(ROLES, widths, strict=True)]
    parts = np.split(x.get("weights", np.zeros(0)), np.cumsum(sizes))
    assert parts[8].size == 0

    def project(t, i):
        if not widths[i]:
            return t
        return t @ parts[i].reshape(rows[i], widths[i]) + (parts[4 + i] if sizes[4 + i] else 0)

    def split_heads(i):
        t = project(x[ROLES[i]], i)
        row = (len(t), 1, t.shape[2])
        if f"{ROLES[i]}_row" in x:
            t = np.concatenate([t, np.broadcast_to(x[f"{ROLES[i]}_row"], row)], 1)
        if i > 0 and options.get("add_zero_row"):
            t = np.concatenate([t, np.zeros(row)], 1)
        return np.stack(np.split(t, heads, 2) if widths[i] else [t] * heads, 1)

    q, k, v = map(split_heads, range(3))
    scores, keys = 0.7 * q @ k.swapaxes(2, 3), x["key"].shape[1]
    scores[..., :keys] += hidden_keys(x, options, scores[..., :keys].shape)
    e = np.exp(scores - np.maximum(scores.max(3, keepdims=True), -1e300))
    p = e / np.maximum(e.sum(3, keepdims=True), 1e-300)
    y = project(np.concatenate(list((p @ v).swapaxes(0, 1)), 2), 3)
    return (
        y + x["query"] if options.get("residual") else y,
        p.mean(1) if options.get("average_probabilities") else p,
    )


def check_layer(tensors, options, given=None):
    values, results = check_gradients(build(tensors, outputs=("y", "p"), **options), given)
    for name, expected in zip("yp", plain_layer(values, options), strict=True):
        np.testing.assert_allclose(results[name], expected, atol=1e-10)


def grid():
    """Every mix of projections and biases, with the sizes and the mask taking turns."""
    sizes = list(itertools.product((1, 2, 4), (1, 11), (1, 6, 12), (1, 5, 10), (False, True)))
    turn = itertools.count()
    for keyed, valued, projected in itertools.product((0, 4), (0, 8), (0, 12)):
        widths = (keyed, keyed, valued, projected)
        for biases in itertools.product(*[(False, True) if w else (False,) for w in widths]):
            for _ in range(3):
                yield widths, biases, *sizes[next(turn) * 41 % len(sizes)]


@pytest.mark.parametrize(
    ("widths", "biases", "heads", "queries", "keys", "batch", "masked"), list(grid())
)
def test_grid(widths, biases, heads, queries, keys, batch, masked):
    tensors = sequences(batch, queries, keys, (3, 5 if widths[0] else 3, 2))
    if masked:
        tensors["mask"] = f"T[{queries}, {keys}]"
    check_layer(tensors, projections(widths, biases) | {"heads": heads})


ROWS = {"key_row": "T[4]", "value_row": "T[1, 1, 6]"}
WINDOW = {"window_begin": "s32[3]", "window_end": "s64[3]"}
LENGTHS = {"query_lengths": "s32[2]", "key_lengths": "s32[2]"}
GIVEN = {
    "window_begin": np.array([0, 1, 3]),
    "window_end": np.array([2, 4, 3]),
    "query_lengths": np.array([3, 2]),
    "key_lengths": np.array([4, 2]),
    "seed": np.array(11),
}
OPTIONS = {
    "causal": ({}, {"causal": True}),
    "additive mask for each head": ({"mask": "T[4, 3, 4]"}, {}),
    "bool mask": ({"mask": "bool[3, 4]"}, {}),
    "bool mask for each head": ({"mask": "bool[4, 3, 4]"}, {}),
    "additive padding": ({"key_padding_mask": "T[2, 4]", "mask": "T[3, 4]"}, {"causal": True}),
    "bool padding": ({"key_padding_mask": "bool[2, 4]"}, {}),
    "window with a closed row": (WINDOW, {}),
    "window and lengths": (WINDOW | LENGTHS, {}),
    "learned rows": (ROWS, {}),
    "zero row": ({"mask": "T[3, 4]"}, {"add_zero_row": True}),
    "appended rows are never masked": (
        ROWS | WINDOW | LENGTHS | {"key_padding_mask": "bool[2, 4]"},
        {"add_zero_row": True, "causal": True},
    ),
    "residual": ({}, {"residual": True}),
    "averaged": ({}, {"average_probabilities": True}),
    "no dropout outside training": ({}, {"attention_dropout": 0.5, "output_dropout": 0.5}),
}


def given_for(tensors):
    rng, given = np.random.default_rng(2), dict(GIVEN)
    for name, type in tensors.items():
        if type.startswith("bool"):
            given[name] = rng.random([int(n) for n in type[5:-1].split(",")]) < 0.4
    return given


@pytest.mark.parametrize("name", OPTIONS)
def test_option(name):
    tensors, options = OPTIONS[name]
    check_layer(sequences() | tensors, projections() | options, given_for(tensors))


@pytest.mark.parametrize("name", OPTIONS)
def test_generated_code_matches_the_reference(name):
    tensors, options = OPTIONS[name]
    graph = build(sequences() | tensors, "f32", **projections(), **options)
    joint = graph.differentiate().compile(engine="reference")
    values = fill(joint, given_for(tensors))
    actual = run_pair(graph, values, "jit")
    for output, expected in run(joint, values).items():
        np.testing.assert_allclose(actual[output], expected, atol=3e-5 * abs(expected).max())


def test_dropout():
    tensors, rates = sequences(4, 9, 10), {"attention_dropout": 0.25, "output_dropout": 0.5}
    options = projections() | rates | {"residual": True, "training": True}
    graph = build(tensors | {"seed": "s64[]"}, outputs=("y", "p"), **options)
    values, results = check_gradients(graph, GIVEN)
    _, plain = plain_layer(values, options)
    kept = results["p"] != 0
    assert kept.mean() == pytest.approx(0.75, abs=0.06)
    np.testing.assert_allclose(results["p"][kept], plain[kept] / 0.75, rtol=1e-6)
    assert (results["y"] == values["query"]).mean() == pytest.approx(0.5, abs=0.12)
    other = run(graph.compile(engine="reference"), values | {"seed": 12})
    assert ((other["p"] != 0) != kept).any()


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_keeps_nothing_of_score_size(dtype):
    tensors = sequences("B", "L", "L", (16, 16, 16)) | {"seed": "s64[]"}
    options = projections((16,) * 4) | {"attention_dropout": 0.1, "training": True, "causal": True}
    dims, limit = {"B": 1, "L": 4096}, 4096 * 4096 // 4
    for graph in build(tensors, dtype, **options).differentiate_split():
        program = graph.compile()
        assert program.info().rewrites["fuse_attention"] == 1
        assert program.workspace_bytes(dims, threads=2) < 4 * limit
        assert all(math.prod(port.shape) <= 4096 * 16 for port in program.ports(dims)[1])


@pytest.mark.parametrize(
    ("tensors", "options", "message"),
    [
        ({}, {"heads": 0}, "at least one head"),
        ({}, {"heads": 4}, "multiples of the 4 heads"),
        ({}, {"query_width": -2}, "cannot be negative"),
        ({}, {"key_width": 8}, "queries have width 2 but its keys have 4"),
        ({}, {"output_width": 0}, "a bias needs its projection"),
        ({}, {"output_width": 6, "residual": True}, "needs an output of width 4"),
        ({}, {"training": True, "attention_dropout": 0.1}, "needs a seed"),
        ({"seed": "s64[]"}, {"training": True, "output_dropout": 2}, "from 0 to 1"),
        ({"value": "T[2, 5, 3]"}, {}, r"\[B, S, Ev\], but are"),
        ({"key": "f32[2, 4, 5]"}, {}, "one float type"),
        ({"key": "T[4, 5]"}, {}, "rank 3"),
        ({"mask": "T[4, 3]"}, {}, r"must be \[3, 4\] or \[4, 3, 4\]"),
        ({"mask": "s32[3, 4]"}, {}, "floats or bools"),
        ({"key_padding_mask": "bool[4]"}, {}, r"must be \[2, 4\]"),
        ({"window_end": "T[3]"}, {}, "window_end must be 3 integers"),
        ({"key_row": "T[4]"}, {}, "go together"),
        (ROWS | {"key_row": "T[5]"}, {}, "key_row must hold 4 values"),
    ],
)
def test_refuses(tensors, options, message):
    with pytest.raises(InvalidError, match=message):
        build(sequences() | tensors, **(projections() | options))


def test_the_scale_is_the_usual_one_unless_given_and_may_be_zero():
    query, key, value = np.random.default_rng(0).normal(size=(3, 1, 5, 4))

    def attend(scale):
        graph = build(sequences(1, 5, 5, (4, 4, 4)), heads=1, scale=scale)
        return graph.compile()(query, key, value)

    np.testing.assert_allclose(attend(None), attend(0.5))
    np.testing.assert_allclose(attend(0.0), np.broadcast_to(value.mean(1), value.shape))
