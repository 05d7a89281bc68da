"""Added names hide built-in ones, so that no later built-in can break a stored file."""

import re

import numpy as np
import pytest

x = np.random.default_rng(2).normal(size=(3, 5)).astype(np.float32)
softmax = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
X = "gradfuse 1\ninput x: f32[3, 5]\n"


@pytest.fixture
def rules(tmp_path):
    def flags(*texts):
        for index, text in enumerate(texts):
            (tmp_path / f"{index}.rules").write_text(f"gradfuse 1\n{text}\n")
        return [f"--rules={index}.rules" for index in range(len(texts))]

    return flags


def assert_outputs(run, **expected):
    for name, values in expected.items():
        np.testing.assert_allclose(run.outputs[name], values, rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("engine", ["reference", "eval", "jit"])
@pytest.mark.parametrize("in_graph", [False, True])
def test_a_definition_hides_any_kind_of_name(gradfuse, rules, engine, in_graph):
    own = """
def relu(x) = builtin.relu(x) + 1
def exp(x) = x * 3
def shape(x) = -x
def add(x) = x * 5
def cast(x) = x * 7
"""
    uses = """
output a = relu(x)
output b = builtin.relu(x)
output c = exp(x) + shape(x) + add(x) + cast(x)
output d = softmax(x)
output e = f32(f64(x) + 1)
"""
    graph, flags = (X + own + uses, []) if in_graph else (X + uses, rules(own))
    run = gradfuse.run(graph, {"x": x}, *flags, engine=engine)
    assert_outputs(run, a=x.clip(0) + 1, b=x.clip(0), c=14 * x, d=softmax, e=x + 1)


def test_hiding_every_name_changes_nothing_built_in(gradfuse, rules, root):
    text = "".join(path.read_text() for path in (root / "passes" / "rules").glob("*.rules"))
    names = set(re.findall(r"\b([A-Za-z_]\w*)\(", text)) | {"input", "call", "and", "mod"}
    flags = rules("\n".join(f"def `{name}`(x) = x" for name in sorted(names)))
    graph = """gradfuse 1
input x: f32[S, 8]
input w: f32[8, 8]
h = builtin.gelu(builtin.linear(x, w)) % 2
output y = builtin.softmax(builtin.slice(h, 0, 0, builtin.min(S, 2)))
"""
    steps = [["dump", "--stage=graph"], ["grad"], ["opt"]]
    plain = graph.replace("builtin.", "")
    for step in steps:
        graph = gradfuse(*step, "-", *flags, stdin=graph).stdout
        plain = gradfuse(*step, "-", stdin=plain).stdout
        assert "builtin.min(" in graph
        assert graph.replace("builtin.", "") == plain
        assert gradfuse("dump", "--stage=graph", "-", *flags, stdin=graph).stdout == graph


def test_rules_and_gradients_follow_the_definition_not_the_name(gradfuse, rules):
    flags = rules(
        "rule old approx: relu(x) => abs(x)",
        'def relu(x) = x * x\nrule new approx: -relu(x) => x when op(relu(x)) == "relu"',
    )
    graph = X + "output a = relu(x)\noutput b = builtin.relu(x)\noutput c = -relu(x)"
    assert_outputs(gradfuse.run(graph, {"x": x}, *flags), a=x * x, b=abs(x), c=x)
    joint = gradfuse("grad", "-", "--of=a", *flags, stdin=graph).stdout
    assert_outputs(gradfuse.run(joint, {"x": x, "d_a": np.ones_like(x)}, *flags), d_x=2 * x)


def test_op_speaks_the_names_of_its_own_file(gradfuse, rules):
    flags = rules("def before(x) = op(x)", "def relu(x) = x * x")
    graph = X + (
        "own, ours = relu(x), builtin.relu(x)\n"
        'require [op(own), op(ours)] == ["relu", "builtin.relu"]\n'
        'require [before(own), before(ours)] == ["added.relu", "relu"]\n'
        "output own"
    )
    assert_outputs(gradfuse.run(graph, {"x": x}, *flags, engine="reference"), own=x * x)


def test_an_added_gradient_replaces_the_built_in_one(gradfuse, rules):
    flags = rules("grad y = relu(x): dx = dy * 9")
    joint = gradfuse("grad", "-", *flags, stdin=X + "output y = relu(x)").stdout
    assert_outputs(gradfuse.run(joint, {"x": x, "d_y": x}, engine="reference"), d_x=9 * x)


def test_the_onednn_reader_keeps_its_definitions(gradfuse, rules):
    def tensor(id):
        return {"id": id, "dtype": "f32", "shape": [3, 5], "stride": [5, 1]} | {
            "layout_type": "strided",
            "property_type": "variable",
        }

    op = {"id": 0, "name": "", "kind": "ReLU", "inputs": [tensor(1)], "outputs": [tensor(2)]}
    flags = rules("def relu(x) = x\ninline def onednn_ReLU(X) = -X")
    run = gradfuse.run({"version": "3.0.0", "graph": [op]}, {"1": x}, *flags, engine="reference")
    assert_outputs(run, **{"2": x.clip(0)})


@pytest.mark.parametrize("name", ["recover_matmul", "fold_constants", "canonicalize"])
def test_a_rule_may_have_a_built_in_name(gradfuse, rules, name):
    flags = rules(f"rule {name} approx: exp(a) * exp(b) => exp(a + b)")
    graph = X + (
        "output y = exp(x) * exp(x * 2) + exp(f32(1))\n"
        "output z = sum(unsqueeze(x, 0) * unsqueeze(x, 1), 2)"
    )

    def fired(*more):
        return set(gradfuse.run(graph, {"x": x}, *flags, *more, engine="eval").report["rewrites"])

    everything = fired()
    assert name in everything
    assert (f"builtin.{name}" in everything) == (name != "canonicalize")
    assert fired("--disable", name) == everything - {name}
    assert {name} <= fired("--disable", f"builtin.{name}") < everything


@pytest.mark.parametrize("text", ["def relu(x) = x", "rule simplify exact: -(-x) => x"])
def test_two_added_files_may_not_share_a_name(gradfuse, rules, text):
    error = gradfuse("opt", "-", *rules(text, text), stdin=X + "output x", status=1).stderr
    assert re.search(r"1\.rules:2:\d+: .*already.* at 0\.rules:2", error)


def test_likely_additions_stay_free_as_names(gradfuse):
    names = ["builtin", "s16", "u16", "f4_e2m1", "f8_e8m0", "c64", "while"]
    graph = X + "".join(f"output {name} = x + 1\n" for name in names)
    run = gradfuse.run(graph, {"x": x}, engine="reference")
    assert_outputs(run, **dict.fromkeys(names, x + 1))
