"""The Python binding, with no PyTorch."""

import copy
import ctypes
import gc
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import gradfuse
from gradfuse import _library, _structs

INCLUDE = Path(__file__).parents[2] / "capi" / "include"
LINEAR = """gradfuse 1
input x: f32[B, 3]
input w: f32[3, 2]
output y = relu(matmul(x, w))
"""


@pytest.fixture(scope="module")
def linear():
    return gradfuse.Graph.parse(LINEAR).compile()


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


class Foreign:
    """A tensor that is known only through DLPack."""

    def __init__(self, source):
        self.__dlpack__ = source.__dlpack__


def test_every_function_is_bound():
    declared = re.findall(
        r"JIT_API [^;(]*\bjit_(\w+)\(([^;]*)\);", (INCLUDE / "gradfuse/jit.h").read_text()
    )
    counts = {name: 0 if text == "void" else text.count(",") + 1 for name, text in declared}
    del counts["plugin_register"]  # which plugins define
    assert {name: len(text) - 2 for name, text in _library.SIGNATURES.items()} == counts


def test_structs_match_the_header(tmp_path):
    checks = ["#include <gradfuse/jit.h>"]
    for name, struct in vars(_structs).items():
        if isinstance(struct, type) and issubclass(struct, ctypes.Structure) and name != "Sized":
            c_name = "jit" + re.sub("[A-Z]", lambda match: "_" + match[0].lower(), name)
            facts = [f"sizeof({c_name}) == {ctypes.sizeof(struct)}"] + [
                f"offsetof({c_name}, {field}) == {getattr(struct, field).offset}"
                for field, _ in struct._fields_
            ]
            checks += [f'_Static_assert({fact}, "{fact}");' for fact in facts]
    (tmp_path / "layout.c").write_text("\n".join(checks))
    subprocess.run(["cc", "-fsyntax-only", f"-I{INCLUDE}", tmp_path / "layout.c"], check=True)
    names = [_library.decode(_library.jit.dtype_name(code)) for code in range(16)]
    assert names == [*gradfuse.tensor.DTYPES, ""]


def test_pytorch_is_not_imported():
    subprocess.run(
        [sys.executable, "-c", "import gradfuse, sys; sys.exit('torch' in sys.modules)"], check=True
    )


def test_host_info_follows_the_threads_affinity():
    def on_one_cpu():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        return gradfuse.host_info()

    with ThreadPoolExecutor(1) as pool:
        info = pool.submit(on_one_cpu).result()
    assert info.threads == 1
    assert re.fullmatch(r"\d+\.\d+\.\d+", info.llvm_version)
    graph = gradfuse.Graph.parse("gradfuse 1\ninput x: f32[64]\noutput y = -x")
    assert graph.dump("llvm", target=info.target) == graph.dump("llvm")


def test_symbols_strides_and_names(linear):
    w = random(3, 2)
    for x in (random(5, 3), random(3, 7).T, random(8, 6)[::-2, ::2], random(0, 3)):
        close(linear(x, w), np.maximum(x @ w, 0))
    close(linear.run({"w": w, "x": np.eye(3, dtype=np.float32)})["y"], np.maximum(w, 0))
    assert linear.inputs[0].shape == (None, 3)
    assert linear.ports({"B": 4})[1][0].shape == (4, 2)


def test_nothing_is_copied(linear):
    x, w, y = random(4, 3), random(3, 2), np.zeros((4, 2), np.float32)
    call = linear.bind([Foreign(x), w], out=[Foreign(y)])
    x *= -2
    call()
    close(y, np.maximum(x @ w, 0))
    assert call.check()["y"].error < 1e-5
    assert len(call.profile()) == linear.info().kernels


def test_types_that_numpy_lacks():
    graph = gradfuse.Graph()
    graph.output(
        "y", graph.apply("$0 * $1", graph.input("x", "bf16[2]"), graph.input("s", "bf16[]"))
    )
    x = gradfuse.as_tensor(np.array([1.00390625, 1.01171875])).astype("bf16")
    y = graph.compile()(x, 2)
    assert (y.dtype, y.numpy().tolist()) == ("bf16", [2, 2.03125])
    assert gradfuse.as_tensor(Foreign(y)).dtype == "bf16"
    nibbles = gradfuse.as_tensor(np.array([1, -1, 7])).astype("s4")
    assert np.asarray(nibbles).tolist() == [1, -1, 7]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([random(2, 4), random(3, 2)], "x"),
        ([np.zeros((2, 3)), random(3, 2)], "f64"),
        ([random(2, 3)], r"expected 2 inputs \(x, w\), not 1"),
        ({"x": random(2, 3)}, "input w was not given"),
        ({"z": random(2, 3)}, "unknown input 'z'; expected one of x, w"),
        (["text", random(3, 2)], "input x: expected a NumPy array or a DLPack tensor, not str"),
        (
            [random(2, 3).astype(">f4"), random(3, 2)],
            "input x: gradfuse has no type for NumPy's >f4",
        ),
    ],
)
def test_bad_inputs(linear, inputs, message):
    with pytest.raises(gradfuse.InvalidError, match=message):
        linear.run(inputs)


def test_other_errors(linear, tmp_path):
    with pytest.raises(gradfuse.InvalidError, match=r"model.gf:2:.*nothing"):
        gradfuse.Graph.parse("gradfuse 1\noutput y = nothing(1)", name="model.gf")
    with pytest.raises(OSError, match="absent"):
        gradfuse.Graph.load(tmp_path / "absent.gf")
    with pytest.raises(gradfuse.InvalidError, match="output y is read-only"):
        linear(random(1, 3), random(3, 2), out=np.broadcast_to(np.float32(0), (1, 2)))
    with pytest.raises(gradfuse.InvalidError, match="a value of this graph"):
        gradfuse.Graph().apply("-$0", gradfuse.Graph().input("x", "f32[]"))
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(linear.graph)


def test_gradients():
    graph = gradfuse.Graph.parse(LINEAR)
    given = {"x": random(4, 3), "w": random(3, 2), "d_y": random(4, 2)}
    expected = given["x"].T @ (given["d_y"] * (given["x"] @ given["w"] > 0))
    close(graph.differentiate(["w"]).compile().run(given)["d_w"], expected)
    for part in graph.differentiate_split(["w"]):
        program = part.compile()
        given |= program.run({port.name: given[port.name] for port in program.inputs})
    close(given["d_w"], expected)


def test_values_and_the_evaluator():
    graph = gradfuse.Graph()
    x = graph.input("x", "f32[N, 2]")
    inner = graph.apply("add($0, $1)", x, graph.constant(np.array([1, 2], np.float32)))
    graph.output("y", graph.apply("exp($0)", inner))
    assert (inner.op, inner.dtype, inner.shape) == ("add", "f32", (None, 2))
    assert x in inner.operands
    assert inner in graph.values()
    result = gradfuse.Evaluator(graph, [np.ones((1, 2), np.float32)])[inner]
    gc.collect()
    assert result.numpy().tolist() == [[2, 3]]
    assert str(gradfuse.Graph.parse(str(graph))) == str(graph)


def test_rules_and_passes():
    def sine_to_cosine(graph):
        for value in graph.values():
            if value.is_op("builtin.sin"):
                graph.replace(value, graph.apply("cos($0)", *value.operands))

    rules = gradfuse.Rules().parse("gradfuse 1\ndef wave(x) = sin(x) * 2\n")
    rules.add_pass("sine_to_cosine", sine_to_cosine, version="1")
    graph = gradfuse.Graph.parse("gradfuse 1\ninput x: f32[3]\noutput y = wave(sin(x))", rules)
    del rules
    assert "cos(" in str(graph.optimize()[0])

    wrong = gradfuse.Rules().parse("gradfuse 1\nrule wrong exact:\n  sin(x) => x\n")
    with pytest.raises(gradfuse.MismatchError, match="wrong"):
        wrong.check(added_only=True)


def test_a_pass_that_raises_or_keeps_its_graph():
    kept = []

    def faulty(graph):
        kept.extend([graph, graph.values()[0]])
        raise KeyError("lost")

    rules = gradfuse.Rules().add_pass("faulty", faulty, version="1")
    with pytest.raises(gradfuse.InvalidError, match=r"(?s)`faulty`.*KeyError\('lost'\).*in faulty"):
        gradfuse.Graph.parse(LINEAR, rules).compile()
    for use in (kept[0].values, lambda: kept[1].op):
        with pytest.raises(gradfuse.InvalidError, match="graph"):
            use()


def test_a_number_must_fit_an_integer_input():
    program = gradfuse.Graph.parse("gradfuse 1\ninput n: s8[]\noutput y = n").compile()
    assert (program(-128), program(3.0)) == (-128, 3)
    for number in (128, 2.5, float("nan")):
        with pytest.raises(gradfuse.InvalidError, match=f"input n: {number} is not a value of s8"):
            program(number)


@pytest.mark.parametrize(
    ("dtype", "fits", "beyond"),
    [
        ("f64", 2**70, 10**400),
        ("f32", float("inf"), 1e39),
        ("bf16", -(2.0**127), float(np.finfo("f").min)),
        ("f16", 65504, 65520),
        ("f8_e4m3", -448, 465.0),
        ("f8_e4m3", 0.5, float("inf")),
        ("f8_e5m2", 57344, 61440),
        ("u64", 2**64 - 1, 2**64),
        ("s64", -(2**63), -(2**63) - 1),
        ("u4", 15, 16),
        ("bool", 1, 2),
    ],
)
def test_a_number_must_be_in_its_inputs_range(dtype, fits, beyond):
    graph = gradfuse.Graph.parse(f"gradfuse 1\ninput n: {dtype}[]\noutput y = n")
    program = graph.compile(engine="reference")
    assert np.asarray(program(fits)).item() == fits
    with pytest.raises(gradfuse.InvalidError, match=re.escape(f"input n: {beyond} is not a value")):
        program(beyond)


def test_an_option_must_fit_its_field(linear):
    with pytest.raises(gradfuse.InvalidError, match=f"dim B is {2**64 + 3}"):
        linear.ports({"B": 2**64 + 3})
    with pytest.raises(gradfuse.InvalidError, match=f"threads is {2**32 + 1}"):
        linear(random(1, 3), random(3, 2), threads=2**32 + 1)
    with pytest.raises(gradfuse.InvalidError, match="max_disk_bytes is -1"):
        gradfuse.Cache(max_disk_bytes=-1)


def test_new_constants_are_packed_again():
    text = (
        "gradfuse 1\ninput x: f32[64, 64]\ninput w: f32[64, 64] constant\noutput y = linear(x, w)"
    )
    program, x = gradfuse.Graph.parse(text).compile(pack_constants=True), np.ones((64, 64), "f")

    def weights(turn):
        w = np.ones((64, 64), "f")
        w[0, 1] += turn
        return w

    assert [program(x, weights(turn))[0, 0] for turn in range(4)] == [64, 65, 66, 67]
    program.bind([x, weights(4)])  # never run, so the library does not see it
    w = weights(5)
    call = program.bind([x, w])
    assert call()["y"][0, 0] == 69
    w[0, 1] += 1
    program.repack()
    assert call()["y"][0, 0] == 70


class Copying:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.copy().__dlpack__(**options)


class Negated(Foreign):
    """As PyTorch's views are, whose memory holds the opposite values."""

    def __init__(self, array):
        super().__init__(-array)
        self.is_neg, self.resolve_neg = lambda: True, array.copy


@pytest.mark.parametrize("producer", [Copying, Negated])
def test_a_copy_serves_only_as_an_input_of_one_run(linear, producer):
    x, w, y = random(4, 3), random(3, 2), np.zeros((4, 2), "f")
    close(linear(producer(x), w), np.maximum(x @ w, 0))
    with pytest.raises(gradfuse.InvalidError, match="input x is exported as a copy"):
        linear.bind([producer(x), w])
    for out in (producer(y), gradfuse.as_tensor(producer(y))):
        with pytest.raises(gradfuse.InvalidError, match="output y is exported as a copy"):
            linear(x, w, out=out)


def test_what_is_immutable_is_no_output():
    class Frozen(bytes):
        def __dlpack__(self):
            return storage.__dlpack__()

    storage = np.zeros((), "f")
    program = gradfuse.Graph.parse("gradfuse 1\ninput x: f32[]\noutput y = x + 1").compile()
    for out in (Frozen(), np.float32(0)):
        with pytest.raises(gradfuse.InvalidError, match="output y is read-only"):
            program(1.0, out=out)


def test_a_mask_is_not_dropped(linear):
    x, w = np.ma.array(random(2, 3)), random(3, 2)
    close(linear(x, w), np.maximum(x.data @ w, 0))
    x[0, 0] = np.ma.masked
    with pytest.raises(gradfuse.InvalidError, match="input x: the array has masked elements"):
        linear(x, w)


def test_attention_layer():
    graph = gradfuse.Graph()
    x = graph.input("x", "f32[1, 5, 4]")
    layer = gradfuse.AttentionLayer(query=x, key=x, value=x, heads=1, output_width=4)
    assert layer.weight_count() == 16
    graph.output("y", layer.build(graph.constant(np.eye(4, dtype=np.float32).ravel()))[0])
    rows = random(5, 4)
    weights = np.exp(rows @ rows.T / 2)
    close(graph.compile()(rows[None])[0], weights / weights.sum(1, keepdims=True) @ rows)


def test_disk_cache(tmp_path):
    graph, messages = gradfuse.Graph.parse(LINEAR), []
    first, second = (gradfuse.Cache(tmp_path / "cache") for _ in range(2))
    options = {"log": lambda level, message: messages.append(level), "log_level": "info"}
    origins = [graph.compile(cache=c, **options).info().origin for c in (first, first, second)]
    assert origins == ["miss", "memory", "disk"]
    assert "info" in messages
    assert second.info().disk_hits == 1
    assert second.entries()
    second.clear()
    assert not second.entries()


def test_threads_share_a_program(linear):
    w, batches = random(3, 2), [random(rows, 3) for rows in range(1, 40)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(batches, pool.map(lambda x: linear(x, w), batches), strict=True):
            close(y, np.maximum(x @ w, 0))


def test_the_callers_threads_and_workspace(linear):
    def parallel_for(count, work):
        threads = [threading.Thread(target=work, args=(index,)) for index in range(count)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    x, w = random(50_000, 3), random(3, 2)
    workspace = gradfuse.Tensor.empty([linear.workspace_bytes({"B": len(x)}, threads=2)], "u8")
    y = linear(x, w, threads=2, parallel_for=parallel_for, workspace=workspace)
    close(y, np.maximum(x @ w, 0))


def test_a_program_that_needs_no_workspace_takes_an_empty_one():
    program = gradfuse.Graph.parse("gradfuse 1\ninput x: f32[3]\noutput y = x * 2\n").compile()
    x, workspace = random(3), np.empty(program.workspace_bytes(), np.uint8)
    assert workspace.size == 0
    close(program(x, workspace=workspace), x * 2)


def test_a_failure_in_the_callers_threads_is_raised(linear):
    def parallel_for(count, work):
        raise RuntimeError("the pool has shut down")

    with pytest.raises(RuntimeError, match="shut down"):
        linear(random(50_000, 3), random(3, 2), threads=2, parallel_for=parallel_for)


def test_a_profile_names_values_in_the_terms_of_its_own_graph():
    cache = gradfuse.Cache()
    for first, second in (("hidden", "total"), ("h", "t")):
        program = gradfuse.Graph.parse(f"""gradfuse 1
input x: f32[8, 300]; input w: f32[300, 300]
{first} = linear(x, w)
{second} = cumsum(relu({first}), 0)
output y = {second}""").compile(cache=cache)
        call = program.bind([np.ones(port.shape, np.float32) for port in program.inputs])
        assert [(each.name, each.value) for each in call.profile()] == [
            ("matmul", first),
            ("scan", second),
        ]
