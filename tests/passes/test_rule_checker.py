"""The rule checker passes what is right, and rejects each rule of wrong.rules."""

import re
from pathlib import Path

import numpy as np
import pytest

from gradfuse import Graph, InvalidError, MismatchError, Rules

WRONG = Path(__file__).with_name("wrong.rules")
NAMES = re.findall(r"^(?:rule|grad y =) (\w+)", WRONG.read_text(), re.MULTILINE)
NEVER_FIRE = {"impossible_guard", "ill_typed"}

RIGHT = """gradfuse 1
def cube(x) = x * x * x
grad y = cube(x): dx = dy * 3 * x * x
def binarize(x) = sign(x)
grad y = binarize(x) surrogate: dx = dy
rule distribute reassoc: a * b + a * c => a * (b + c)
rule merge_exponentials approx: exp(a) * exp(b) => exp(a + b)
rule cheaper_gelu approx: gelu(x) => gelu_tanh(x)
rule compose exact: permute(permute(x, p), q) => permute(x, pick(p, q))
rule region_after_permute exact: @f(permute(x, p)) => permute(@f(x), p)
rule sum_of_matmuls reassoc:
    matmul(x, u) + matmul(x, v) => matmul(x, u + v) when shape(u) == shape(v) and bits(u) >= 16
rule scale_a_product reassoc:
    contract(spec, a * c, b) when scalar(c) in [2, 0.5] and is_float(c) and bits(c) >= 16
    => contract(spec, a, b) * scalar(c)
rule at_rank_six exact:
    -permute(x, order) => permute(-x, order) when rank(x) == 6
    sample x: f32[A, B, 1, C, 2, 1], order = [5, 0, 3, 1, 2, 4]
"""


def rejection(name):
    with pytest.raises(MismatchError) as caught:
        Rules(WRONG).check(name)
    return str(caught.value)


def counterexample(report):
    return report[report.index("gradfuse 1") : report.rindex("\n1 checked")]


@pytest.mark.long
def test_every_built_in_rule_and_gradient_passes():
    report = Rules().check()
    assert "grad softmax" in report
    assert report.endswith(" 0 failed\n")


def test_right_rules_pass():
    assert Rules().parse(RIGHT).check(added_only=True).endswith("10 checked, 0 failed\n")


@pytest.mark.parametrize("name", NAMES)
def test_rejects(name):
    report = rejection(name)
    if name in NEVER_FIRE:
        assert "was never instantiated" in report
        return
    assert re.search(rf"wrong.rules:\d+:\d+: \w+ {name}.* is wrong: ", report)
    text = counterexample(report)
    assert text.count("\n") < 20
    Graph.parse(text, Rules(WRONG)).compile(engine="reference")


def test_a_counterexample_shows_the_difference_when_it_is_run():
    rule = "gradfuse 1\nrule softmax_any_axis exact: softmax(x, axis) => softmax(x, -1)"
    graph = Graph.parse(counterexample(rejection("softmax_any_axis")), Rules().parse(rule))
    program = graph.compile(engine="eval")
    dims = dict.fromkeys(program.symbols, 3)
    (port,), _ = program.ports(dims)
    x = np.random.default_rng(0).normal(size=port.shape).astype(np.float32)
    with pytest.raises(MismatchError):
        program.bind([x], dims=dims).check()


def test_a_wrong_gradient_is_shown_at_one_element():
    found = re.search(
        r"= (\S+), dx\S*(?: \S+)* is (\S+), but finite differences give (\S+)\.",
        rejection("forgot_the_factor"),
    )
    assert float(found[3]) == pytest.approx(2 * float(found[2]), rel=1e-4)


def test_the_report_repeats():
    assert rejection("compose_backwards") == rejection("compose_backwards")


def test_refuses_an_unknown_name():
    with pytest.raises(InvalidError, match="no rule or gradient `nothing`"):
        Rules().check("exp,nothing")
