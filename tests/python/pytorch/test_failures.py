"""A failure of gradfuse's own leaves work to PyTorch in silence, and `explain` tells of it."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from support import compiled, results

import gradfuse
from gradfuse._library import jit
from gradfuse.pytorch import _layouts, _partition, _programs, _translate
from gradfuse.pytorch._ops import TRANSLATIONS

pytestmark = pytest.mark.filterwarnings("error:.*gradfuse")


def model(x, w):
    return F.softplus((x @ w).erf() + 1).sum(1)


def fail(*_, **__):
    raise ZeroDivisionError("too strange")


def fallen(**options):
    """The ops that ran in PyTorch for the planted failure, once the step is seen to be right."""
    fast, record = compiled(model, **options)
    inputs = torch.randn(3, 4), torch.randn(4, 5)
    torch.testing.assert_close(results(fast, *inputs), results(model, *inputs))
    return {item.op for item in record.fallbacks if "too strange" in item.reason}


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("stage", ["translate", "parse", "compile"])
def test_only_the_op_that_fails_runs_in_pytorch(monkeypatch, stage, check):
    parse, compile_graph, texts = gradfuse.Graph.parse, gradfuse.Graph.compile, []

    def parse_or_fail(text, rules, name):
        texts.append(text)
        fails = stage == "parse" and "erf(" in text and name != "joint"
        return fail() if fails else parse(text, rules, name)

    def compile_or_fail(graph, **options):
        return fail() if "erf(" in texts[-1] else compile_graph(graph, **options)

    monkeypatch.setattr(gradfuse.Graph, "parse", parse_or_fail)
    monkeypatch.setattr(gradfuse.Graph, "compile", compile_or_fail)
    if stage == "translate":
        monkeypatch.setitem(TRANSLATIONS, torch.ops.aten.erf.default, fail)
    assert fallen(check=check) == {"aten.erf.default"}


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (jit, "graph_partition"),
        (_partition, "Editable"),
        (_translate, "needing_whole_storage"),
        (_programs, "split"),
        (_programs, "Listing"),
        (gradfuse.Graph, "compile"),
        (gradfuse.Program, "ports"),
        (jit, "program_run"),
    ],
)
def test_any_stage_may_fail(monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, fail)
    assert fallen(dynamic=name == "ports")


@pytest.mark.parametrize("failing", [0, 1])
def test_either_pass_of_attention_may_run_in_pytorch(monkeypatch, failing):
    """Only a program gives or reads the row statistics that the library saves."""

    def function(q):
        q = F.layer_norm(q, [4])
        return (q @ q.mT).softmax(-1) @ q

    run, calls = jit.program_run, itertools.count()
    monkeypatch.setattr(
        jit, "program_run", lambda *a: (fail if next(calls) == failing else run)(*a)
    )
    fast, record = compiled(function)
    q = torch.randn(2, 19, 4)
    torch.testing.assert_close(results(fast, q), results(function, q), rtol=1e-4, atol=1e-4)
    assert [bool(graph.fallbacks) for graph in record.graphs] == [failing == 0, True]


def test_an_op_that_cannot_be_opened_stays_whole(monkeypatch):
    op = torch.ops.aten.softplus.default
    monkeypatch.setitem(_layouts.decompositions_with_layouts(), op, _layouts._opener(op, fail))
    monkeypatch.delitem(TRANSLATIONS, op, raising=False)
    assert [item.op for item in gradfuse.explain(F.softplus, torch.ones(3)).fallbacks] == [str(op)]


def test_a_variant_that_does_not_compile_is_tried_once(monkeypatch):
    attempts = []

    def refuse(*_):
        attempts.append(None)
        raise gradfuse.LimitError("too strange")

    fast, record = compiled(lambda x: x + 1, dynamic=True)
    with monkeypatch.context() as patch:
        patch.setattr(jit, "program_run", refuse)
        assert [fast(torch.ones(2)).tolist() for _ in range(2)] == [[2, 2]] * 2
    assert fast(torch.ones(3)).tolist() == [2, 2, 2]
    assert len(attempts) == len(record.fallbacks) == 1


def test_rules_that_never_end_are_the_users_to_mend(tmp_path):
    path = tmp_path / "loop.rules"
    path.write_text("gradfuse 1\nrule again approx:\n  sin(x) => sin(cos(x))\n")
    with pytest.raises(Exception, match="again"):
        compiled(torch.sin, rules=path)[0](torch.ones(3))


def test_a_folder_that_cannot_be_made_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Exception, match="Not a directory"):
        compiled(torch.sin, dump=tmp_path / "file/graphs")[0](torch.ones(3))


@torch.library.custom_op("tests::mistraced", mutates_args=())
def mistraced(x: torch.Tensor, how: str) -> torch.Tensor:
    return {"type": x.double(), "strides": x.t().contiguous().t(), "shape": x[:1].clone()}[how]


mistraced.register_fake(lambda x, how: torch.empty_like(x))


@pytest.mark.parametrize("how", ["type", "strides", "shape"])
def test_a_fallback_may_differ_from_its_trace(how):
    def function(x):
        y = mistraced(x * 2, how)
        return y.sin() + x, y.reshape(-1) if how == "strides" else y

    x = torch.randn(3, 4)
    torch.testing.assert_close(compiled(function)[0](x), function(x))


def test_batch_norms_statistics_have_another_type_than_is_traced():
    def function(x, weight):
        statistics = torch.zeros_like(weight), torch.ones_like(weight)
        parts = torch.ops.aten._batch_norm_with_update(x, weight, weight, *statistics, 0.1, 1e-5)
        return [part.float() * 2 for part in parts[:3]]

    inputs = torch.randn(4, 3, 5).bfloat16(), torch.randn(3).bfloat16()
    actual, expected = compiled(function)[0](*inputs), function(*inputs)
    torch.testing.assert_close(actual, expected, rtol=2e-2, atol=2e-2)
