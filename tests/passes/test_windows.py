"""Windows, convolutions, pools, batch norm and interpolation, held against loops in NumPy."""

import itertools
import re

import numpy as np
import pytest
from gradient_check import check_gradients, fill, parse, run

from gradfuse import Error


def spelled(value):
    return f'"{value}"' if isinstance(value, str) else str(value).lower()


def call(name, *operands, **options):
    listed = [*operands, *(f"{key}={spelled(value)}" for key, value in options.items())]
    return f"{name}({', '.join(listed)})"


def graph_of(expression, dtype="f64", **shapes):
    inputs = "".join(f"input {name}: {dtype}{list(shape)}\n" for name, shape in shapes.items())
    return parse(f"{inputs}output y = {expression}\n")


def per_axis(value, count):
    return value if isinstance(value, list) else [value] * count


def taps(x, sizes, stride=1, padding=0, dilation=1, value=0):
    """Each tap's position, and what it reads for every window."""
    strides, pads, gaps = (per_axis(v, len(sizes)) for v in (stride, padding, dilation))
    x = np.pad(x, [(0, 0)] * 2 + [per_axis(p, 2) for p in pads], constant_values=value)
    for tap in np.ndindex(*sizes):
        axes = zip(tap, sizes, strides, gaps, x.shape[2:], strict=True)
        yield tap, x[(..., *(slice(k * d, n - (K - 1 - k) * d, s) for k, K, s, d, n in axes))]


def convolved(x, w, groups=1, **slide):
    total = 0
    for tap, read in taps(x, w.shape[2:], **slide):
        image = read.reshape(len(x), groups, -1, *read.shape[2:])
        filters = w[(..., *tap)].reshape(groups, -1, w.shape[1])
        total = total + np.einsum("ngc...,goc->ngo...", image, filters)
    return total.reshape(len(x), len(w), *total.shape[3:])


def last(shape):
    return (shape[0], *shape[2:], shape[1])


def assert_compiles_alike(graph, values, expected):
    for name, actual in run(graph.compile(), values).items():
        np.testing.assert_allclose(actual, expected[name], rtol=1e-9, atol=1e-9, err_msg=name)


CONVOLUTIONS = [
    ((2, 3, 9), (4, 3, 3), {"padding": 1}),
    ((2, 5, 7, 6), (3, 5, 3, 3), {"stride": 2, "padding": 1}),
    ((1, 4, 9, 8), (6, 2, 2, 3), {"groups": 2, "dilation": [3, 1], "stride": [2, 3]}),
    ((2, 3, 8, 9), (5, 3, 4, 4), {"stride": 4}),
    ((2, 3, 7, 5), (2, 3, 1, 1), {"stride": 2}),
    ((2, 1, 31), (3, 1, 7), {"stride": 5, "padding": [[3, 1]]}),
    ((2, 5, 11), (5, 1, 4), {"groups": 5, "padding": [[3, 0]]}),
    ((1, 3, 6, 7), (6, 1, 3, 3), {"groups": 3, "padding": 1, "stride": 2}),
    ((1, 2, 70), (2, 1, 66), {"groups": 2, "padding": 2}),
    ((1, 2, 4, 5, 3), (3, 2, 2, 3, 1), {"padding": [1, 0, 2], "stride": [1, 2, 1]}),
]


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("x", "w", "options"), CONVOLUTIONS, ids=str)
def test_convolution(x, w, options, channels_last):
    text = call("conv", "x", "w", "b", **options, channels_last=channels_last)
    graph = graph_of(text, x=last(x) if channels_last else x, w=w, b=w[:1])
    values, results = check_gradients(graph)
    image, y = (np.moveaxis(v, -1, 1) if channels_last else v for v in (values["x"], results["y"]))
    bias = values["b"].reshape(-1, *[1] * (len(x) - 2))
    np.testing.assert_allclose(y, convolved(image, values["w"], **options) + bias, atol=1e-12)
    assert_compiles_alike(graph.differentiate(), values, results)


@pytest.mark.parametrize(("x", "w", "options"), CONVOLUTIONS, ids=str)
def test_transposed_convolution_is_the_adjoint(x, w, options):
    random = np.random.default_rng(0)
    image, filters = random.normal(size=x), random.normal(size=w)
    y = convolved(image, filters, **options)
    plain = graph_of(call("conv_transpose", "g", "w", **options), g=y.shape, w=w)
    more = np.subtract(x, plain.compile(engine="reference").outputs[0].shape)[2:].tolist()
    text = call("conv_transpose", "g", "w", **options, output_padding=more)
    values, results = check_gradients(graph_of(text, g=y.shape, w=w), {"w": filters})
    np.testing.assert_allclose((results["y"] * image).sum(), (y * values["g"]).sum())


def test_an_infinite_gradient_reaches_only_what_its_window_holds():
    graph = graph_of("conv(x, w, stride=2)", x=(1, 2, 7), w=(1, 2, 3)).differentiate()
    values = {"x": np.ones((1, 2, 7)), "w": np.ones((1, 2, 3)), "d_y": [[[1, np.inf, 1]]]}
    assert run(graph.compile(), values)["d_x"][0, 0].tolist() == [1, 1, *[np.inf] * 3, 1, 1]


POOLS = [
    ((2, 3, 9), {"size": [2]}),
    ((2, 2, 7, 8), {"size": [3, 3], "stride": 2, "padding": 1}),
    ((1, 2, 9, 8), {"size": [6, 5], "stride": [2, 1], "padding": [[2, 1], 0]}),
    ((1, 2, 4, 5, 6), {"size": [2, 2, 1], "stride": [1, 3, 2]}),
]


@pytest.mark.parametrize(("x", "options"), POOLS, ids=str)
def test_pools(x, options):
    slide = {"stride": options.get("stride", options["size"]), "padding": options.get("padding", 0)}
    for name, more, value, combine in [
        ("max_pool", {}, -np.inf, np.max),
        ("avg_pool", {}, 0, np.mean),
        ("avg_pool", {"count_include_pad": False}, np.nan, np.nanmean),
    ]:
        graph = graph_of(call(name, "x", **options, **more), x=x)
        values, results = check_gradients(graph)
        reads = [read for _, read in taps(values["x"], options["size"], **slide, value=value)]
        np.testing.assert_allclose(results["y"], combine(reads, 0), atol=1e-12)
        assert_compiles_alike(graph.differentiate(), values, results)


def test_a_pool_that_rounds_up_has_no_window_of_padding_alone():
    def pooled(text, extent):
        graph = graph_of(text, x=(1, 1, extent))
        return run(graph.compile(), {"x": [[np.arange(1.0, extent + 1)]]})["y"].ravel().tolist()

    assert pooled("max_pool(x, 2, ceil_mode=true)", 5) == [2, 4, 5]
    assert pooled("max_pool(x, 2, padding=1, ceil_mode=true)", 3) == [1, 3]
    assert pooled("avg_pool(x, 4, 3, padding=1, ceil_mode=true)", 4) == [1.5, 7 / 3]


def test_the_first_of_equal_maxima_gets_the_gradient():
    graph = graph_of("max_pool(x, 3, padding=1)", x=(1, 1, 5)).differentiate()
    values = {"x": [[[-np.inf, -np.inf, 2, 7, 7]]], "d_y": [[[1.0, 10]]]}
    assert run(graph.compile(), values)["d_x"].ravel().tolist() == [1, 0, 0, 10, 0]


def test_padding_never_wins_a_pool_of_integers():
    graph = graph_of("max_pool(x, 2, padding=1)", "s8", x=(1, 1, 4))
    x = np.int8([[[-128, -5, -7, -100]]])
    assert run(graph.compile(), {"x": x})["y"].ravel().tolist() == [-128, -5, -100]


@pytest.mark.parametrize("size", [[2, 3], [3, 4], [1, 1], [7, 5]])
def test_adaptive_pool(size):
    graph = graph_of(call("adaptive_avg_pool", "x", size=size), x=(2, 3, 4, 9))
    values, results = check_gradients(graph)
    expected = values["x"]
    for axis, bins in enumerate(size, 2):
        n = expected.shape[axis]
        ranges = (range(i * n // bins, -(-(i + 1) * n // bins)) for i in range(bins))
        expected = np.stack([expected.take(r, axis).mean(axis) for r in ranges], axis)
    np.testing.assert_allclose(results["y"], expected, atol=1e-12)
    assert_compiles_alike(graph.differentiate(), values, results)


def test_unfold():
    graph = graph_of("unfold(x, 0, 3, step=2, dilation=2, padding=[1, 2], value=7)", x=(8, 2))
    values, results = check_gradients(graph)
    padded = np.pad(values["x"], [(1, 2), (0, 0)], constant_values=7)
    windows = np.lib.stride_tricks.sliding_window_view(padded, 5, axis=0)
    np.testing.assert_array_equal(results["y"], windows[::2, :, ::2])
    assert_compiles_alike(graph.differentiate(), values, results)


@pytest.mark.parametrize(
    ("options", "places"),
    [
        ({}, lambda o, n, m: o * n // m),
        ({"mode": "nearest-exact"}, lambda o, n, m: (2 * o + 1) * n // (2 * m)),
        ({"mode": "linear"}, lambda o, n, m: (o + 0.5) * n / m - 0.5),
        ({"mode": "linear", "align_corners": True}, lambda o, n, m: o * (n - 1) / (m - 1)),
    ],
)
def test_interpolation(options, places):
    graph = graph_of(call("interpolate", "x", "[9, 3]", **options), x=(2, 2, 4, 7))
    values, results = check_gradients(graph)
    expected = values["x"]
    for axis, count in [(2, 9), (3, 3)]:
        extent = expected.shape[axis]
        at = places(np.arange(count), extent, count)
        matrix = np.stack([np.interp(at, np.arange(extent), row) for row in np.eye(extent)])
        expected = np.moveaxis(np.moveaxis(expected, axis, -1) @ matrix, -1, axis)
    np.testing.assert_allclose(results["y"], expected, atol=1e-12)
    assert_compiles_alike(graph.differentiate(), values, results)


def test_batch_norm():
    shapes = {"x": (3, 5, 4), "w": (4,), "b": (4,)}
    graph = graph_of("batch_norm(x, weight=w, bias=b, channels_last=true)", **shapes)
    values, results = check_gradients(graph)
    x, w, b = (values[name] for name in "xwb")
    statistics = {"m": x.mean((0, 1)), "v": x.var((0, 1))}
    expected = (x - statistics["m"]) / np.sqrt(statistics["v"] + 1e-5) * w + b
    np.testing.assert_allclose(results["y"], expected)
    given = graph_of("batch_norm(x, m, v, w, b, channels_last=true)", **shapes, m=(4,), v=(4,))
    np.testing.assert_allclose(check_gradients(given, values | statistics)[1]["y"], expected)


def test_sizes_may_be_symbolic():
    graph = parse("""
        input x: f64[N, 3, H, W]
        input w: f64[4, 3, 3, 3]
        features = tanh(conv(x, w, stride=2, padding=1))
        output y = avg_pool(max_pool(features, 2, 1), 2, ceil_mode=true)
    """)
    program = graph.differentiate().compile()
    for dims in ({"N": 2, "H": 9, "W": 6}, {"N": 1, "H": 6, "W": 39}):
        values, results = check_gradients(graph, dims=dims)
        for name, actual in run(program, values).items():
            np.testing.assert_allclose(actual, results[name], atol=1e-10, err_msg=name)


def test_a_dilation_may_be_symbolic():
    shapes = "input x: f64[2, 4, 9]\ninput w: f64[4, 4, 3]\ninput like: f64[D]\n"
    fixed, free = (parse(f"{shapes}output y = conv(x, w, dilation={d})\n") for d in (3, "D"))
    values, results = check_gradients(fixed, dims={"D": 3})
    for name, actual in run(free.differentiate().compile(), values).items():
        np.testing.assert_allclose(actual, results[name], atol=1e-10, err_msg=name)


def tiled_layers():
    """Large enough for several tiles and blocks, with rows that do not fill vectors."""
    layers = [((3, 20, 11, 13), (70, 20, 3, 3), 1), ((2, 32, 14, 18), (16, 32, 3, 5), 2)]
    for (x, w, stride), layout, dtype in itertools.product(layers, "fl", ["f32", "bf16"]):
        yield pytest.param(x, w, stride, layout == "l", dtype, id=f"{stride}{layout}-{dtype}")


@pytest.mark.parametrize(("x", "w", "stride", "channels_last", "dtype"), tiled_layers())
def test_a_layer_and_its_gradients_match_the_reference(
    gradfuse, x, w, stride, channels_last, dtype
):
    text = call("conv", "x", "w", "b", stride=stride, padding=1, channels_last=channels_last)
    graph = graph_of(f"tanh({text})", dtype, x=last(x) if channels_last else x, w=w, b=w[:1])
    gradfuse.run(str(graph.differentiate()), {}, "--check")


@pytest.mark.parametrize(
    "flags",
    [
        ["--plan", "right=0 block=12x64x48 strip=7"],
        ["--plan", "right=1 a=packed split=depth block=30x128x32"],
        ["--pack-constants", "--threads", "5"],
    ],
    ids=" ".join,
)
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_blocks_may_begin_and_end_within_runs(gradfuse, dtype, flags):
    text = f"""gradfuse 1
        input x: {dtype}[3, 10, 9, 13]
        input w: {dtype}[70, 10, 3, 3] constant
        y = conv(x, w, stride=[2, 1], padding=1)
        output y
        output dx = operand_gradients(y, y)[0]
        output dw = operand_gradients(y, y)[1]
    """
    gradfuse.run(text, {}, "--check", *flags)


def plan_of(gradfuse, text):
    return gradfuse("dump", "-", stdin=f"gradfuse 1\n{text}").stdout


def test_a_convolution_is_one_kernel_with_its_epilogue(gradfuse):
    text = """
        input x: f32[4, 32, 56, 56]
        input w: f32[32, 32, 3, 3]
        input b: f32[32]
        output y = relu(conv(x, w, b, padding=1) + x)
    """
    assert re.findall(r"^kernel \d+: (\w+)", plan_of(gradfuse, text), re.M) == ["matmul"]
    program = parse(text).compile()
    assert program.workspace_bytes(threads=1) < 4 * 32 * 56 * 56 * 4


@pytest.mark.parametrize("name", ["conv", "conv_transpose"])
@pytest.mark.parametrize("stride", [1, 2])
def test_quantised_convolutions_sum_in_integers(name, stride):
    graph = parse(f"""
        input p: s8[2, 17, 9, 7]
        input zero: s8[]
        input q: s8[17, 17, 3, 3]
        x = dequantize(p, 0.5, zero)
        output y = {name}(x, dequantize(q, 0.25, 1), stride={stride}, padding=1)
    """)
    program = graph.compile()
    random = np.random.default_rng(0)
    values = {p.name: random.integers(-128, 128, p.shape).astype("i1") for p in program.inputs}
    assert any(name.endswith("in_integers") for name in program.info().rewrites)
    expected = run(graph.compile(engine="reference"), values)["y"]
    np.testing.assert_array_equal(run(program, fill(program, values))["y"], expected)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("conv(x, w, groups=2)", "expected filters of [O, I, K...] for 2 groups"),
        ("conv(x, w, dilation=3)", "a window that spans 7 does not fit an axis of 6"),
        ("conv(x, w, stride=0)", "expected a positive stride"),
        ("conv(x, w, stride=[1, 2])", "one for each of 1 spatial axes"),
        ("conv(x, w, stride=1.5)", "expected integers for the stride"),
        ("avg_pool(x, 2, padding=0.5)", "expected integers for the padding"),
        ("interpolate(x, 1.5)", "expected integers for the size"),
        ("conv(x, w, x)", "expected a bias for each channel"),
        ("conv_transpose(x, w, padding=4)", "leaves a result of [0]"),
        ("max_pool(x, 2, padding=[[1]])", "a number or [before, after]"),
        ('interpolate(x, 3, mode="cubic")', "expected the mode"),
        ("window(x, 2, [3, 3], [2, 1])", "does not fit axis 2"),
        ("window(x, 2, [3], [-1], 1)", "does not fit axis 2"),
        ("window(x, 2, [3], [1, 1])", "expected a step for each of 1 axes"),
    ],
)
def test_mistakes_are_named(expression, message):
    with pytest.raises(Error, match=re.escape(message)):
        graph_of(expression, x=(2, 4, 6), w=(4, 4, 3))
