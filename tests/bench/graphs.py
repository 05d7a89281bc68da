"""Each workload as a gradfuse graph, spelled as a user would spell it."""

from masks import Masked
from products import GROUP, Chain, Linear, integer_step
from workloads import (
    SEED,
    Attention,
    Convolutions,
    Decode,
    GraphFile,
    Layer,
    Lines,
    Matmul,
    Mlp,
    Stream,
)

import gradfuse


def parse(declarations, *lines):
    inputs = [f"input {name}: {kind}" for name, kind in declarations.items()]
    return gradfuse.Graph.parse("\n".join(["gradfuse 1", *inputs, *lines, ""]))


def declare(inputs, **dtypes):
    return {
        name: f"{dtypes.get(name, 'f32')}{list(array.shape)}"
        + ("" if array.flags.c_contiguous else f" strides {[s // 4 for s in array.strides]}")
        for name, array in inputs.items()
        if name != "d_y"
    }


def matmul(work, inputs):
    a = "transpose(a)" if work.form[0] == "t" else "a"
    b = "transpose(b)" if work.form[1] == "t" else "b"
    y = f"sum(unsqueeze({a}, 2) * unsqueeze({b}, 0), 1)" if work.spelled else f"matmul({a}, {b})"
    y = f"f32({y})" if work.is_integer else y
    return parse(declare(inputs, **work.dtypes), f"output y = {y}"), None


def chain_layer(work, x, number):
    w = f"w{number}"
    if work.is_grouped:
        w = f"dequantize({w}, scales{number}, zeros{number}, block=[1, {GROUP}])"
    if work.quantized_activations:
        x = f"fake_quantize({x}, group={GROUP})"
    y = f"matmul({x}, {w}, transpose_b=true)"
    if work.is_integer:
        return f"quantize(f32({y}), {integer_step(work.shapes[number][1])}, dtype={work.dtype})"
    return y


def chain(work, inputs):
    dtypes = {"float32": "f32", "uint8": "u8", "int8": "s8"}
    declarations = {
        name: f"{dtypes.get(str(value.dtype), value.dtype)}{list(value.shape)}"
        + ("" if name == "x" else " constant")
        for name, value in inputs.items()
    }
    lines = [
        f"x{i} = {chain_layer(work, f'x{i - 1}' if i else 'x', i)}" for i in range(len(work.shapes))
    ]
    lines += [f"output {name} = x{layer}" for name, layer in work.outputs.items()]
    return parse(declarations, *lines), None


def linear(work, inputs):
    declarations = declare(inputs)
    declarations["w"] += " constant"
    y = {
        "": "linear(x, w)",
        "gelu": "gelu(linear(x, w, bias))",
        "residual": "linear(x, w, bias) + residual",
    }
    return parse(declarations, f"output y = {y[work.epilogue]}"), None


def mlp(_, inputs):
    graph = parse(declare(inputs), "output y = linear(gelu(linear(x, w1, b1)), w2, b2)")
    return graph, ["x", "w1", "b1", "w2", "b2"]


def for_each_head(name, batch, key_heads, heads, length, depth):
    """Keys or values, with each head repeated for its group of query heads."""
    if key_heads == heads:
        return name
    groups = [batch, key_heads, heads // key_heads, length, depth]
    return f"reshape(broadcast({name}, {groups}, [0, 1, 3, 4]), {[batch, heads, length, depth]})"


def attention(work, _):
    declarations = {name: f"{work.dtype}{list(shape)}" for name, shape in work.shapes.items()}
    sizes = work.batch, work.key_heads or work.heads, work.heads, work.length, work.depth
    k, v = (for_each_head(name, *sizes) for name in "kv")
    scores = f"matmul(q, {k}, transpose_b=true, dtype=f32) * {work.depth**-0.5}"
    if work.mask:
        scores = f"causal({scores})" if work.mask == "causal" else f"{scores} + f32(mask)"
    weights = f"softmax({scores})"
    if work.dropout:
        declarations["seed"] = "s64[]"
        weights = f"dropout({weights}, seed, 0, {work.dropout})"
    graph = parse(declarations, f"output y = matmul({work.dtype}({weights}), {v})")
    return graph, work.trained if work.step else None


def masked(work, inputs):
    return parse(
        declare(inputs, mask={"documents": "s64", "bool": "bool"}.get(work.mask, "f32")),
        f"s = matmul(q, k, transpose_b=true) * {work.depth**-0.5}",
        "i = positions(shape(s), -2); j = positions(shape(s), -1)",
        f"output y = matmul(softmax({work.scores}), v)",
    ), None


def layer(work, inputs):
    graph = gradfuse.Graph()
    x, weights = (graph.input(name, kind) for name, kind in declare(inputs).items())
    parts = ("query", "key", "value", "output")
    description = gradfuse.AttentionLayer(
        query=x,
        key=x,
        value=x,
        heads=work.heads,
        scale=(work.width // work.heads) ** -0.5,
        training=True,
        attention_dropout=work.dropout,
        seed=graph.input("seed", "s64[]"),
        **{f"{part}_width": work.width for part in parts},
        **{f"{part}_bias": True for part in parts},
    )
    graph.output("y", description.build(weights)[0])
    return graph, ["x", "weights"]


def decode(work, inputs):
    sizes = 1, work.key_heads, work.heads, work.keys, work.depth
    return parse(
        declare(inputs, k=work.cache, v=work.cache),
        f"keys = f32(k) * repeat(k_scales, 3, {work.group})",
        f"values = f32(v) * repeat(v_scales, 3, {work.group})",
        f"scores = matmul(q, {for_each_head('keys', *sizes)}, transpose_b=true)",
        f"weights = softmax(scores * {work.depth**-0.5})",
        f"output y = matmul(weights, {for_each_head('values', *sizes)})",
    ), None


def stream(work, inputs):
    y = {"add": "a + b", "row_sums": "sum(a, 1)", "column_sums": "sum(a, 0)", "total": "sum(a)"}
    return parse(declare(inputs), f"output y = {y[work.kind]}"), None


def lines(work, inputs):
    y = f"top_k(a, {work.k})[0]" if work.kind == "topk" else f"{work.kind}(a)"
    return parse(declare(inputs), f"output y = {y}"), None


def convolutions(work, inputs):
    y, last = "x", str(work.channels_last).lower()
    for i, (_, _, stride, padding) in enumerate(work.layers):
        pads = [[padding, 0]] if work.depthwise else padding
        y = f"conv({y}, w{i}, b{i}, {stride}, {pads}, groups={work.groups}, channels_last={last})"
        y = f"gelu({y})" if work.gelu else y
    return parse(declare(inputs), f"output y = {y}"), work.trained


def graph_file(work, _):
    return gradfuse.Graph.load(work.path), None


BUILDERS = {
    Matmul: matmul,
    Chain: chain,
    Linear: linear,
    Mlp: mlp,
    Attention: attention,
    Masked: masked,
    Layer: layer,
    Decode: decode,
    Stream: stream,
    Lines: lines,
    Convolutions: convolutions,
    GraphFile: graph_file,
}


def graphs_of(work, inputs):
    """One graph, or the forward and the backward graph of a step."""
    graph, trained = BUILDERS[type(work)](work, inputs)
    return graph.differentiate_split(trained) if trained else (graph,)


def dropout_mask(work):
    """Which of the workload's attention weights our dropout keeps."""
    keep = f"dropout_mask({list(work.scores)}, seed, 0, {work.dropout})"
    return parse({"seed": "s64[]"}, f"output keep = {keep}").compile(engine="reference")(SEED)
