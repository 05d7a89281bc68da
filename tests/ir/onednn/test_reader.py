"""The quirks of real files, and what bad files are told."""

import json

import numpy as np
import pytest
from graph_files import UNKNOWN, graph, op, tensor

X, Y, Z = tensor(1, "f32", [2, 3]), tensor(2, "f32", [2, 3]), tensor(3, "f32", [2, 3])
VALUES = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
CODES, GROUPS = tensor(1, "s8", [4, 64]), {"qtype": "per_group", "group_shape": [1, 32]}
RESULT = tensor(9)


def test_quirks_change_nothing(gradfuse):
    big = 140664149209152
    stale = tensor(big, "f32", [7]) | {"property_type": "constant"}
    description = graph(
        op(big, "Add", [stale, X], [Z | {"layout_type": "any"}], axis=5),
        op(7, "End", [stale], []),
        {"id": 0, "kind": "ReLU", "inputs": [X], "outputs": [tensor(big)]},
    )
    description |= {"input_ports": [1, 1, 8], "output_ports": [5], "engine_kind": "gpu"}
    text = "\ufeff" + json.dumps(description, indent="\t", sort_keys=True).replace("\n", "\r\n")
    outputs = gradfuse.run(text, {"1": VALUES}).outputs
    assert outputs.keys() == {"3", str(big)}
    np.testing.assert_array_equal(outputs[str(big)], VALUES.clip(0))
    np.testing.assert_array_equal(outputs["3"], VALUES.clip(0) + VALUES)


def test_ports_keep_their_order_strides_and_constness(gradfuse):
    gapped = tensor(2, "f32", [2, 3], [16, 2]) | {"property_type": "constant"}
    description = graph(op(0, "Subtract", [X, gapped], [tensor(3, "f32", [2, 3], [1, 2])]))
    text = json.dumps(description | {"input_ports": [2]})
    lines = gradfuse("dump", "-", "--stage", "graph", stdin=text).stdout.splitlines()
    inputs = [line for line in lines if line.startswith("input")]
    assert inputs == ["input `2`: f32[2, 3] strides [16, 2] constant", "input `1`: f32[2, 3]"]
    assert any(line.startswith("output") and "strides [1, 2]" in line for line in lines)


def test_an_f32_matmul_result_is_not_rounded(gradfuse):
    a, b = tensor(1, "bf16", [1, 2]), tensor(2, "bf16", [2, 1])
    text = json.dumps(graph(op(0, "MatMul", [a, b], [RESULT])))
    inputs = {"1": np.float32([[1, 2**-12]]), "2": np.float32([[1], [1]])}
    assert gradfuse.run(text, inputs).outputs["9"] == 1 + 2**-12


@pytest.mark.parametrize(
    ("mode", "row", "statistic"), [("inf_as_zero", 0, 0), ("none", np.nan, None)]
)
def test_a_closed_softmax_row(gradfuse, mode, row, statistic):
    text = json.dumps(graph(op(0, "SoftMax", [X], [Y, tensor(3, "f32", [2, 1])], mode=mode)))
    outputs = gradfuse.run(text, {"1": np.float32([[0, 0, -np.inf], [-np.inf] * 3])}).outputs
    np.testing.assert_allclose(outputs["2"], [[0.5, 0.5, 0], [row] * 3])
    np.testing.assert_allclose(outputs["3"][0], np.log(2), 1e-6)
    assert statistic is None or outputs["3"][1] == statistic


def test_dropout_gives_its_mask(gradfuse):
    scalars = [tensor(2, "s64", []), tensor(3, "s64", []), tensor(4, "f32", [])]
    text = json.dumps(graph(op(0, "Dropout", [X, *scalars], [RESULT, tensor(10, "u8")])))
    inputs = {"1": VALUES, "2": np.array(42), "3": np.array(7), "4": np.float32(0.375)}
    outputs = gradfuse.run(text, inputs).outputs
    np.testing.assert_array_equal(outputs["10"], [[0, 1, 0], [0, 1, 1]])
    np.testing.assert_allclose(outputs["9"], VALUES * outputs["10"] * 1.6, 1e-6)


def test_scales_and_zero_points_for_a_whole_vocabulary(gradfuse):
    channels = np.arange(260_000)
    scales, zero_points = (channels % 7 + 1) / 8, channels % 300 - 20
    attributes = {"scales": scales.tolist(), "zps": zero_points.tolist(), "qtype": "per_channel"}
    codes = tensor(1, "u8", [1, len(channels)])
    description = graph(op(0, "Dequantize", [codes], [RESULT], **attributes))
    outputs = gradfuse.run(description, {"1": np.full(codes["shape"], 9, "u1")}).outputs
    np.testing.assert_array_equal(outputs["9"][0], (9 - zero_points) * scales)


def test_a_rule_file_adds_an_op_kind(gradfuse, tmp_path):
    rules = tmp_path / "cube.rules"
    rules.write_text("gradfuse 1\ninline def onednn_Cube(X, alpha=1) = X * X * X * alpha\n")
    text = json.dumps(graph(op(0, "Cube", [X], [Y], alpha=2.0)))
    outputs = gradfuse.run(text, {"1": VALUES}, "--rules", rules).outputs
    np.testing.assert_array_equal(outputs["2"], 2 * VALUES**3)


def test_a_long_chain_in_reverse_order(gradfuse):
    ops = [op(i, "Abs", [tensor(i, "f32", [2, 3])], [tensor(i + 1)]) for i in range(5000)]
    outputs = gradfuse.run(json.dumps(graph(*ops[::-1])), {"0": VALUES}, engine="reference").outputs
    np.testing.assert_array_equal(outputs["5000"], abs(VALUES))


def one(kind, inputs, outputs=(RESULT,), /, **attributes):
    return graph(op(5, kind, inputs, list(outputs), **attributes))


BAD_FILES = [
    ('{"graph": [\n{"id": 1,,', [":2:", "invalid JSON"]),
    ('{"graph": [], "graph": []}', ["duplicate"]),
    ('{"graph": ' + "[" * 100_000, ["invalid JSON"]),
    ("[]", ["expected the file to be a JSON object"]),
    ({}, ['has no "graph"']),
    (graph(), ["is empty"]),
    (graph({"kind": "Abs"}), ["graph[0]", 'has no "id"']),
    (one("Convolution", [X, Y]), ["op 5 (Convolution)", "expected batch, channel and spatial"]),
    (one("MaxPool", [X]), ["op 5 (MaxPool)", 'expected the attribute "kernel"']),
    (one("Interpolate", [X], mode="cubic"), ["op 5", "expected mode to be one of"]),
    (one("BatchNormInference", [X]), ["op 5", "expected 5 inputs, but got 1"]),
    (one("Frobnicate", [X]), ["op 5", 'unknown op kind "Frobnicate"']),
    (one("float", [X]), ["op 5", "unknown op kind"]),
    (one("Abs", [X, Y]), ["op 5", "expected 1 input, but got 2"]),
    (one("MatMul", [X]), ["expected 2 to 3 inputs"]),
    (one("Abs", [X], []), ["at least one output"]),
    (one("Abs", [X], [Y, Z]), ["at most 1 output"]),
    (one("End", [X], [Y]), ["no output"]),
    (one("Abs", [X | {"dtype": "f7"}]), ["op 5", "tensor 1", "f7"]),
    (one("Abs", [X | {"layout_type": "opaque"}]), ["tensor 1", "opaque"]),
    (one("Abs", [X | {"shape": [2, "3"]}]), ["tensor 1", "expected integers"]),
    (one("Abs", [X | {"shape": [1] * 17}]), ["rank 17"]),
    (one("Abs", [X | {"shape": [2, UNKNOWN]}]), ["input 1", "[2, ?]"]),
    (one("Abs", [tensor(1, "f32", [2**62, 2**62], [1, 1])]), ["overflow"]),
    (one("Abs", [X | {"stride": [1]}]), ["tensor 1", "strides [1]"]),
    (one("Abs", [X], [tensor(2, "f32", [3, 2])]), ["op 5", "f32[3, 2]", "f32[2, 3]"]),
    (one("Abs", [X], [tensor(2, "s8")]), ["declared as s8"]),
    (one("Exp", [CODES]), ["op 5", "expected floats"]),
    (one("Add", [X, tensor(1, "f32", [3])]), ["tensor 1", "f32[3]", "f32[2, 3]"]),
    (one("Add", [X, tensor(2, "f32", [4])]), ["op 5", "[2, 3]", "[4]"]),
    (one("Add", [X, tensor(2, "f32", [3])], auto_broadcast="none"), ["equal shapes"]),
    (one("MatMul", [X, Y]), ["op 5", "[2, 3]"]),
    (one("Select", [tensor(7, "boolean", [4, 2, 3]), X, Y]), ["condition"]),
    (one("RMSNorm", [X, tensor(2, "f32", [2])]), ["op 5", "broadcast to f32[2, 3]"]),
    (one("SoftMax", [X], axis=2), ["op 5", "axis"]),
    (one("SoftMax", [X], mode="fast"), ["mode", "fast"]),
    (one("GenIndex", [X]), ['the attribute "axis"']),
    (one("StaticTranspose", [X], order=[0, 0]), ["op 5"]),
    (one("StaticReshape", [X], shape=[4, -1], special_zero=False), ["op 5"]),
    (graph(op(5, "Elu", [X], [Y]) | {"attrs": {"alpha": {"type": "f32", "value": "1"}}}),
     ["alpha"]),
    (graph(op(4, "Abs", [X], [Y]), op(5, "Abs", [X], [Y])), ["op 5", "produced by op 4"]),
    (graph(op(3, "Abs", [Y], [Z]), op(4, "Abs", [X], [Y]), op(5, "Abs", [Y], [X])),
     ["op 4", "cycle"]),
    (one("Quantize", [X], [tensor(2, "s8")], scales=[0.0]), ["other than 0"]),
    (one("Quantize", [X], [tensor(2, "f8_e4m3")], scales=[1.0], zps=[1]), ["zero points"]),
    (one("Dequantize", [CODES], scales=[1.0, 2.0]), ["s8[4, 64]", "[2]"]),
    (one("Dequantize", [CODES], scales=[1.0, 2.0], qtype="per_channel"), ["s8[4, 64]", "[2]"]),
    (one("DynamicDequantize", [CODES, tensor(2, "f32", [2, 4])], **GROUPS),
     ["[4, 64]", "[2, 4]"]),
    (one("DynamicDequantize", [CODES, tensor(2, "f32", [4, 2]), tensor(3, "s8", [4, 1])], **GROUPS),
     ["op 5", "[4, 64]", "[4, 1]"]),
    (one("DynamicDequantize", [CODES, Y], qtype="per_group", group_shape=[32]),
     ["[4, 64]", "[32]"]),
    (one("DynamicDequantize", [CODES, Y], qtype="per_group", group_shape=[1, 0]), ["positive"]),
    (one("DynamicDequantize", [CODES, Y], qtype="per_group"), ["group_shape"]),
]  # fmt: skip


@pytest.mark.parametrize(("file", "words"), BAD_FILES, ids=[words[-1] for _, words in BAD_FILES])
def test_bad_file(gradfuse, file, words):
    text = file if isinstance(file, str) else json.dumps(file)
    message = gradfuse("run", "-", "--no-cache", stdin=text, status=1).stderr
    assert all(word in message for word in words), message


def run_one(gradfuse, kind, arrays, outputs, **attributes):
    names = {"float32": "f32", "int32": "s32"}
    inputs = [tensor(id, names[x.dtype.name], x.shape) for id, x in enumerate(arrays)]
    results = [tensor(20 + id, dtype) for id, dtype in enumerate(outputs)]
    given = {str(id): x for id, x in enumerate(arrays)}
    run = gradfuse.run(one(kind, inputs, results, **attributes), given)
    return [run.outputs[str(result["id"])] for result in results]


@pytest.mark.parametrize("shape", [(4,), (3, 1), (3, 4), (2, 1, 4), (1,), (), (12,)])
def test_a_norms_weights_broadcast(gradfuse, shape):
    random = np.random.default_rng(0)
    x, dy, gamma, beta = (np.float32(random.normal(size=s)) for s in [(2, 3, 4)] * 2 + [shape] * 2)
    g, b = (v.reshape(3, 4) if shape == (12,) else v for v in (gamma, beta))
    mean, variance = x.mean((1, 2)), x.var((1, 2))
    normal = (x - mean[:, None, None]) / np.sqrt(variance[:, None, None] + 1e-5)

    def run(kind, *arrays, count=1):
        return run_one(gradfuse, kind, arrays, ["f32"] * count, begin_norm_axis=1)

    rms = np.sqrt((x * x).mean((1, 2), keepdims=True) + 1e-5)
    np.testing.assert_allclose(run("RMSNorm", x, gamma)[0], x / rms * g, atol=1e-5)
    np.testing.assert_allclose(run("LayerNorm", x, gamma, beta)[0], normal * g + b, atol=1e-5)
    _, dgamma, dbeta = run("LayerNormBackward", x, dy, mean, variance, gamma, count=3)
    assert dgamma.shape == dbeta.shape == shape
    # The result is linear in both, so this holds for any gamma and beta.
    expected = (dy * (normal * g + b)).sum()
    np.testing.assert_allclose((dgamma * gamma + dbeta * beta).sum(), expected, atol=1e-4)


@pytest.mark.parametrize(("kind", "sign"), [("Add", 1), ("Subtract", -1)])
def test_integers_mix_with_floats(gradfuse, kind, sign):
    whole, halves = np.int32([1, 2, -7]), np.float32([0.5, 0.5, 1.25])
    for other, dtype in [(halves, "f32"), (halves, "s32"), (whole * 3, "f32")]:
        (result,) = run_one(gradfuse, kind, [whole, other], [dtype])
        expected = whole + sign * other
        np.testing.assert_array_equal(result, np.rint(expected) if dtype == "s32" else expected)


@pytest.mark.parametrize(("kind", "options"), [("LayerNorm", {}), ("GroupNorm", {"groups": 1})])
def test_a_constant_row_is_its_own_mean(gradfuse, kind, options):
    x = np.full((2, 768), 1000000.1, np.float32)
    _, mean, variance = run_one(gradfuse, kind, [x], ["f32"] * 3, use_affine=False, **options)
    np.testing.assert_array_equal(mean, x[0, 0])
    np.testing.assert_array_equal(variance, 0)


def test_a_length_keeps_its_range(gradfuse):
    x = np.float32([[3e25, 4e25], [3e-30, 4e-30]])
    (length,) = run_one(gradfuse, "ReduceL2", [x], ["f32"], axes=[1])
    np.testing.assert_allclose(length, [5e25, 5e-30], rtol=1e-6)
