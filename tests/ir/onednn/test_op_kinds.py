"""The reading of each op kind, held against oneDNN itself: a misread op fools both our engines."""

import re

import numpy as np
import onednn_peer
import pytest
from graph_files import corpus_files, graph, op, shrunk, tensor

needs_onednn = pytest.mark.skipif(not onednn_peer.load(), reason="no oneDNN with the Graph API")

X, ROWS = [2, 6, 5, 4], [2, 6, 5]
POSITIVE = {"Log", "Sqrt", "SqrtBackward", "Reciprocal", "DynamicQuantize"}
VARIANCE_INPUTS = {"LayerNormBackward": 3, "BatchNormInference": 4, "BatchNormTrainingBackward": 3}
NOT_ON_EVERY_CPU = ["bf16", "f16", "s4", "u4", "f8_e4m3", "f8_e5m2"]


def case(kind, inputs, outputs, /, **attributes):
    """Each tensor is a shape, or a dtype and a shape."""
    typed = [t if isinstance(t, tuple) else ("f32", t) for t in inputs + outputs]
    tensors = [tensor(id, *t) for id, t in enumerate(typed)]
    description = graph(op(0, kind, tensors[: len(inputs)], tensors[len(inputs) :], **attributes))
    return pytest.param(description, id=kind)


def unary(kinds, **attributes):
    return [case(kind, [X], [X], **attributes) for kind in kinds.split()]


def backward(kinds, **attributes):
    return [case(kind + "Backward", [X, X], [X], **attributes) for kind in kinds.split()]


def laid_out(shape, format):
    """A shape with two leading axes, in one of oneDNN's formats."""
    first, second, *spatial = shape
    return {"NXC": [first, *spatial, second], "XIO": [*spatial, second, first]}.get(
        format.replace("XOI", "XIO"), shape
    )


def sliding(strides, begin, end, **attributes):
    return {"strides": strides, "pads_begin": begin, "pads_end": end, **attributes}


def convolutions(x, w, y, last=False, but="", **attributes):
    """The convolution from x to y, the transposed one from y to x, and their gradients.

    oneDNN has no grouped ConvolutionBackwardData, and fails on the kind in `but`, which has a
    dilation or SAME_UPPER.
    """
    attributes = {"dilations": [1] * (len(x) - 2), **attributes}
    if not last:
        attributes |= {"data_format": "NCX"}
    bias, bias_back = y[1:2], x[1:2]
    x, y = (laid_out(shape, "NXC" if last else "NCX") for shape in (x, y))
    w = laid_out(w, "XIO" if last else "OIX")
    ahead = attributes | ({} if last else {"weights_format": "OIX"})
    back = attributes | ({} if last else {"weights_format": "IOX"})
    more = back.pop("output_padding", None) and {"output_padding": ahead.pop("output_padding")}
    cases = [
        case("Convolution", [x, w, bias], [y], **ahead),
        case("ConvolutionBackwardData", [y, w], [x], dst_shape=x, **ahead),
        case("ConvolutionBackwardWeights", [x, y], [w], weights_shape=w, **ahead),
        case("ConvTranspose", [y, w, bias_back], [x], **back, **(more or {})),
        case("ConvTransposeBackwardData", [x, w], [y], **back),
        case("ConvTransposeBackwardWeights", [y, x], [w], weights_shape=w, **back),
    ]
    left_out = [but, "ConvolutionBackwardData" * ("groups" in attributes)]
    return [given for given in cases if given.id not in left_out]


def pools(x, y, **attributes):
    dilated = {"dilations": [1] * (len(x) - 2), **attributes}
    cases = [case("MaxPool", [x], [y], **dilated)]
    has_gradient = attributes.get("rounding_type") != "ceil"
    if has_gradient:
        cases.append(case("MaxPoolBackward", [x, y], [x], **dilated))
    excluding = [False, True] if has_gradient else [True]  # oneDNN rounds up only with that
    for exclude in [] if "dilations" in attributes else excluding:
        given = attributes | {"exclude_pad": exclude}
        cases.append(case("AvgPool", [x], [y], **given))
        if has_gradient:
            cases.append(case("AvgPoolBackward", [y], [x], src_shape=x, **given))
    return cases


def interpolations(x, y, **attributes):
    return [
        case("Interpolate", [x], [y], **attributes),
        case("InterpolateBackward", [x, y], [x], **attributes),
    ]


WINDOWS = [
    *convolutions([2, 4, 7, 8], [6, 2, 3, 2], [2, 6, 4, 8], groups=2,
                  but="ConvTransposeBackwardData",
                  **sliding([2, 1], [1, 0], [1, 2], dilations=[1, 2])),
    *convolutions([2, 3, 9], [5, 3, 3], [2, 5, 3], last=True,
                  **sliding([3], [1], [0], output_padding=[1])),
    *convolutions([1, 4, 4, 6, 4], [4, 1, 3, 5, 2], [1, 4, 2, 3, 4], last=True, groups=4,
                  but="ConvTransposeBackwardWeights",
                  **sliding([2, 2, 1], [0] * 3, [0] * 3, auto_pad="SAME_UPPER")),
    *convolutions([2, 3, 8, 6], [2, 3, 3, 4], [2, 2, 4, 6],
                  **sliding([2, 1], [0, 0], [0, 0], auto_pad="SAME_LOWER")),
    *convolutions([2, 3, 7], [2, 3, 3], [2, 2, 3], **sliding([2], [2], [2], auto_pad="VALID")),
    case("Convolution", [[1, 8, 7, 2], [1, 2, 2, 3]], [[1, 2, 3, 3]], dilations=[1, 1],
         **sliding([4, 3], [0, 0], [0, 0], auto_pad="SAME_UPPER")),
    case("ConvTranspose", [[1, 3, 2], [2, 3, 2]], [None], dilations=[1],
         **sliding([5], [0], [0], auto_pad="SAME_UPPER")),
    case("Convolution", [[1, 9, 2], [3, 2, 3]], [None], dilations=[2],
         **sliding([2], [0], [0], auto_pad="SAME_LOWER")),
    *convolutions([2, 4, 7, 8], [6, 2, 3, 2], [2, 6, 4, 9], groups=2, last=True,
                  **sliding([2, 1], [1, 0], [1, 2])),
    *pools([2, 7, 8, 3], [2, 4, 3, 3], kernel=[3, 4], **sliding([2, 2], [1, 1], [1, 0])),
    *pools([2, 3, 9], [2, 3, 5], kernel=[4], data_format="NCX",
           **sliding([2], [0], [0], auto_pad="SAME_LOWER")),
    *pools([2, 9, 8, 3], [2, 5, 3, 3], kernel=[3, 3], rounding_type="ceil",
           **sliding([2, 3], [1, 0], [0, 0])),
    *pools([2, 5, 5, 3], [2, 3, 3, 3], kernel=[3, 3], rounding_type="ceil",
           **sliding([2, 2], [1, 1], [1, 1])),
    *pools([1, 2, 8, 7, 6], [1, 2, 3, 3, 2], kernel=[4, 3, 4], data_format="NCX",
           **sliding([2, 2, 2], [0, 0, 0], [0, 0, 0])),
    *pools([2, 9, 3], [2, 4, 3], kernel=[3], dilations=[2], **sliding([2], [1], [1])),
    *interpolations([2, 7, 14, 3], [2, 6, 25, 3], mode="nearest", sizes=[6, 25]),
    *interpolations([2, 3, 5], [2, 3, 12], mode="linear", scales=[2.5], data_format="NCX"),
    *interpolations([1, 2, 3, 9, 4], [1, 2, 7, 4, 4], mode="trilinear", sizes=[7, 4, 4],
                    data_format="NCX"),
    case("Interpolate", [[2, 21, 3]], [None], mode="nearest", scales=[0.809524]),
    case("BatchNormInference", [X, *[[4]] * 4], [X], epsilon=0.25),
    case("BatchNormForwardTraining", [X, *[[6]] * 4], [X, *[[6]] * 4], epsilon=0.25,
         data_format="NCX"),
    case("BatchNormForwardTraining", [X, *[[4]] * 4], [X, *[[4]] * 4], epsilon=0.25, momentum=0.8),
    case("BatchNormTrainingBackward", [X, X, *[[4]] * 3], [X, [4], [4]], epsilon=0.25),
]  # fmt: skip
REDUCTIONS = ["Sum", "Prod", "Mean", "Max", "Min", "L1", "L2"]
BINARY = ["Add", "Subtract", "Multiply", "Divide", "Maximum", "Minimum", "SquaredDifference"]
SCALES = [0.02, 0.03, 0.05, 0.07, 0.011, 0.013]
CASES = [
    *unary("Abs Exp GELU HardSwish Log LogSoftmax Mish ReLU Reorder Round Sigmoid"),
    *unary("SoftMax SoftPlus Sqrt Square Tanh"),
    *unary("Elu LeakyReLU", alpha=0.7),
    *unary("Clamp", min=-0.5, max=1.25),
    *unary("GELU", mode="gelu_tanh"),
    *unary("HardSigmoid", alpha=0.4, beta=0.3),
    *unary("SoftPlus", beta=-1.5),
    *unary("SoftMax LogSoftmax", axis=-2),
    *backward("Abs GELU HardSwish LogSoftmax Mish ReLU Sigmoid SoftMax SoftPlus Sqrt Tanh"),
    *backward("ReLU Sigmoid Sqrt Tanh", use_dst=False),
    *backward("Clamp", min=-0.5, max=1.25),
    *backward("Clamp", min=-0.5, max=1.25, use_dst=False),
    *backward("Elu", alpha=0.7),
    *backward("Elu", alpha=0.7, use_dst=False),
    *backward("GELU", mode="gelu_tanh"),
    *backward("HardSigmoid", alpha=0.4, beta=0.3),
    *backward("SoftPlus", beta=-1.5),
    *backward("SoftMax LogSoftmax", axis=2),
    *[case(kind, [[2, 1, 5, 4], [6, 1, 4]], [X]) for kind in BINARY],
    *[case("Reduce" + kind, [X], [[2, 5]], axes=[-1, 1]) for kind in REDUCTIONS],
    case("ReduceMean", [X], [[1, 6, 5, 4]], axes=[0], keep_dims=True),
    case("Add", [("s32", X), X], [X]),
    case("Subtract", [X, ("s32", X)], [("s32", X)]),
    case("GreaterEqual", [X, [5, 4]], [("boolean", X)]),
    case("Select", [("boolean", [6, 1, 4]), X, [1]], [X]),
    case("GenIndex", [X], [("s32", X)], axis=-2),
    case("MatMul", [[2, 1, 4, 5], [6, 3, 4]], [[2, 6, 5, 3]], transpose_a=True, transpose_b=True),
    case("MatMul", [[5, 4], [4, 3], [5, 1]], [[5, 3]]),
    case("MatMul", [[4], [2, 4, 3]], [[2, 3]], transpose_a=True),
    case("MatMul", [[2, 5, 4], [4]], [[2, 5]]),
    case("BiasAdd", [X, [4]], [X]),
    case("BiasAdd", [X, [6]], [X], data_format="NCX"),
    case("PReLU", [X, [4]], [X]),
    case("PReLU", [X, [6]], [X], data_format="NCX"),
    case("PReLU", [X, [4]], [X], data_format="NCX", per_channel_broadcast=False),
    case("PReLU", [X, [1, 6, 5, 4]], [X], data_format="NCX"),
    case("PReLUBackward", [X, [4], X], [X, [4]]),
    case("PReLUBackward", [X, [6], X], [X, [6]], data_format="NCX"),
    case("PReLUBackward", [X, [1, 6, 1, 4], X], [X, [1, 6, 1, 4]], data_format="NCX"),
    case("SoftMax", [X], [X, [2, 6, 5, 1]], axis=-1, mode="inf_as_zero"),
    case("LayerNorm", [X, [4], [4]], [X, ROWS, ROWS]),
    case("LayerNorm", [X], [X], use_affine=False, keep_stats=False, epsilon=0.25),
    case("LayerNormBackward", [X, X, ROWS, ROWS, [4], [4]], [X, [4], [4]], epsilon=0.25),
    case("LayerNormBackward", [X, X, ROWS, ROWS], [X], use_affine=False),
    case("RMSNorm", [X, [4]], [X], epsilon=0.25),
    case("RMSNorm", [X], [X]),
    case("GroupNorm", [X, [4], [4]], [X, [2, 2], [2, 2]], groups=2),
    case("GroupNorm", [X], [X], groups=3, data_format="NCX", use_affine=False, keep_stats=False),
    case("Concat", [X, [2, 6, 1, 4], X], [[2, 6, 11, 4]], axis=-2),
    case("StaticReshape", [X], [[2, 12, 10]], shape=[0, -1, 10], special_zero=True),
    case("StaticTranspose", [X], [[6, 4, 5, 2]], order=[1, -1, 2, 0]),
    case("TypeCast", [X], [("f16", X)]),
    case("Quantize", [X], [("u8", X)], scales=[0.011], zps=[100]),
    case("Quantize", [X], [("s8", X)], scales=SCALES, zps=[0] * 6, qtype="per_channel"),
    case("Dequantize", [("u8", X)], [X], scales=[0.011], zps=[100]),
    case("Dequantize", [("s8", X)], [X], scales=SCALES[:5], zps=[0] * 5, axis=2,
         qtype="per_channel"),
    case("DynamicQuantize", [X, [1], ("s32", [1])], [("u8", X)]),
    case("DynamicQuantize", [X, [6]], [("s8", X)], qtype="per_channel"),
    case("DynamicDequantize", [("s8", X), [1], ("s8", [1])], [X]),
    case("DynamicDequantize", [("u8", X), [4]], [X], qtype="per_channel", axis=3),
    *WINDOWS,
]  # fmt: skip


def fill(peer, description):
    random = np.random.default_rng(2)
    kinds = {op["kind"] for op in description["graph"]}
    variances = {
        op["inputs"][VARIANCE_INPUTS[op["kind"]]]["id"]
        for op in description["graph"]
        if op["kind"] in VARIANCE_INPUTS
    }
    for id in peer.inputs:
        array = peer.array(id)
        if array.dtype.kind != "f" and any("Conv" in kind for kind in kinds):
            # Mostly zeros, so that a quantised sum does not saturate.
            codes = random.integers(-2 if array.dtype.kind == "i" else 0, 3, array.shape)
            array[...] = codes * (random.random(array.shape) < 0.4)
        elif array.dtype.kind != "f":
            array[...] = random.integers(0, 2 if array.dtype == bool else 100, array.shape) + (
                array.ndim == 0
            )
        elif kinds & POSITIVE or id in variances or array.size == 1:
            array[...] = random.uniform(0.05, 0.5, array.shape)
        else:
            array[...] = random.uniform(-4, 4, array.shape) / (1 if len(kinds) == 1 else 8)


def hold_against_onednn(gradfuse, description):
    try:
        peer = onednn_peer.Peer(description)
    except onednn_peer.RefusedError as error:
        pytest.skip(f"oneDNN refuses it: {error}")
    fill(peer, description)
    inputs = {str(id): peer.array(id).copy() for id in peer.inputs}
    peer.run()
    outputs = gradfuse.run(description, inputs, engine="reference").outputs
    assert sorted(map(int, outputs)) == peer.outputs
    for id in peer.outputs:
        actual, expected = (x.astype(np.float64) for x in (outputs[str(id)], peer.array(id)))
        if peer.described[id]["dtype"] in ("s8", "u8"):  # a tie may go either way
            assert np.abs(actual - expected).max() <= 1 and np.mean(actual != expected) < 0.01
        else:
            np.testing.assert_allclose(actual, expected, 1e-4, 2e-5 * np.abs(expected).max())


@needs_onednn
@pytest.mark.parametrize("description", CASES)
def test_op_kind(gradfuse, description):
    hold_against_onednn(gradfuse, description)


@needs_onednn
@pytest.mark.parametrize("path", corpus_files(without=NOT_ON_EVERY_CPU))
def test_corpus_file(gradfuse, path):
    hold_against_onednn(gradfuse, shrunk(path, limit=40_000))


# oneDNN runs these only inside larger patterns, or not at all.
ALONE = [
    (case("Reciprocal", [X], [X]), lambda x: 1 / x),
    (case("Pow", [X], [X], beta=1.5), lambda x: x**1.5),
    (case("BiasAddBackward", [X], [[4]]), lambda dy: dy.sum((0, 1, 2))),
    (case("BiasAddBackprop", [X], [[6]], data_format="NCX"), lambda dy: dy.sum((0, 2, 3))),
]


@pytest.mark.parametrize(("given", "meaning"), ALONE, ids=[given.id for given, _ in ALONE])
def test_op_kind_that_onednn_does_not_run(gradfuse, given, meaning):
    x = np.random.default_rng(3).uniform(0.5, 2, X).astype(np.float32)
    np.testing.assert_allclose(
        gradfuse.run(given.values[0], {"0": x}).outputs["1"], meaning(x), 1e-5
    )


def test_average_that_rounds_up_counts_only_the_stated_padding(gradfuse):
    attributes = sliding([2], [1], [0], kernel=[3], rounding_type="ceil", exclude_pad=False)
    given = case("AvgPool", [[1, 5, 1]], [[1, 3, 1]], **attributes)
    x = np.float32([3, 6, 9, 12, 18]).reshape(1, 5, 1)
    assert gradfuse.run(given.values[0], {"0": x}).outputs["1"].ravel().tolist() == [3, 9, 15]


def test_every_kind_has_a_case(root):
    rules = "".join(path.read_text() for path in root.glob("passes/rules/onednn*.rules"))
    defined = re.findall(r"def onednn_([A-Z]\w*)", rules)
    tested = {given.id for given in CASES + [given for given, _ in ALONE]}
    assert set(defined) - tested == {"Dropout"}  # which the corpus has
