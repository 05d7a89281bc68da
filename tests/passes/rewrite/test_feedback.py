"""What an author of rules is told, and what a rule or a definition may count on."""

import itertools

import numpy as np
import pytest

import gradfuse as library

TWO_SCALES = """gradfuse 1
input x: f32[4, 8]
input y: f32[4, 8]
output far = exp(x) * y
output near = exp(x) * exp(y)
"""


def write(folder, **files):
    for name, text in files.items():
        suffix = "gf" if "output" in text else "rules"
        header = "" if text.startswith("gradfuse") else "gradfuse 1\n"
        (folder / f"{name}.{suffix}").write_text(f"{header}{text}\n")


@pytest.mark.parametrize("command", ["run", "dump", "opt", "run --engine eval"])
def test_a_rule_that_never_fires_is_reported_with_its_nearest_miss(gradfuse, tmp_path, command):
    rules = """rule merge approx: exp(a) * exp(b) => exp(a + b) when rank(a) == 3
rule absent exact: softmax(a, axis) => a
rule fires exact in fuse: exp(a) * b => -(exp(a) * -b) when op(b) == "input"
rule left_out exact: tanh(a) => a"""
    write(tmp_path, g=TWO_SCALES, r=rules)
    for _ in range(2):  # the second run finds its code in the cache
        result = gradfuse(*command.split(), "g.gf", "--rules", "r.rules", "--disable", "left_out")
        merge, absent = (result.stdout + result.stderr).split("never fired; ")[1:]
        assert merge.startswith(
            "its nearest miss is at near (mul), g.gf:5:22: the guard at r.rules:2"
        )
        assert absent.startswith("no value is a `softmax` when `simplify` runs")


def test_a_rule_that_another_forestalls_is_told_so(gradfuse, tmp_path):
    rules = """rule first approx: exp(a) * exp(b) => exp(a + b) when is_float(a)
rule second approx: exp(a) * exp(b) => exp(b + a)"""
    write(tmp_path, g=TWO_SCALES, r=rules)
    assert "another rule rewrites that first" in gradfuse("dump", "g.gf", "--rules=r.rules").stderr


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("rule r exact: a + b => b + a", "on its own"),
        ("rule r exact: abs(a) => abs(-a) when is_float(a)", "on its own"),
        (
            'rule r exact in canonicalize: abs(a) => abs(--a) when is_float(a) and op(a) != "neg"',
            "among the other rules",
        ),
        (
            "rule r exact: tanh(-a) => -tanh(a)\nrule back exact: -tanh(a) => tanh(-a)",
            "among the other rules",
        ),
    ],
)
def test_the_checker_finds_a_rule_that_never_stops(gradfuse, tmp_path, rule, cause):
    write(tmp_path, r=rule)
    report = gradfuse("check-rules", "r.rules", "--only", "r", status=1).stdout
    assert f"rule r (exact) never stops: {cause}" in report
    (tmp_path / "example.gf").write_text(
        report[report.index("gradfuse 1") : report.index("1 checked")]
    )
    assert "keep firing" in gradfuse("opt", "example.gf", "--rules", "r.rules", status=1).stderr


def fires(requirement, guard, replacement="abs(x)"):
    rules = library.Rules().parse(
        f"gradfuse 1\nrule r approx:\n    exp(x)\n    let M, K = shape(x)\n"
        f"    when {guard}\n    => {replacement}"
    )
    text = f"gradfuse 1\ninput x: f32[M, K]\nrequire {requirement}\noutput y = exp(x)"
    return "never fired" not in library.Graph.parse(text, rules).optimize("r")[1]


@pytest.mark.parametrize(
    ("requirement", "guard"),
    [
        ("K > 0", "K > 0"),
        ("K >= 16", "K > 0 and K * K >= 256 and K // 8 > 1 and min(K, 4) == 4"),
        ("K > 0 and M > 0", "M * K > 0"),
        ("K <= 4096", "K < 8192 and max(K, 64) <= 4096"),
        ("M < K", "K > 0 and M + 1 <= 2 * K"),
        ("M > 2 and 2 * M <= K", "K >= 6"),
        ("K == 8", "K == 8"),
        ("K >= 0", "K % 4 < 4 and K % 4 >= 0 and K // 2 <= K and min(M, K) <= M + 1"),
    ],
)
def test_a_guard_holds_where_it_can_be_proved(requirement, guard):
    assert fires(requirement, guard)


def test_guards_agree_with_trying_every_small_binding():
    requirements = ["K >= 0", "K > 0", "M < K", "3 * K >= 4 and M <= 5", "K // 3 >= M", "M * K > 3"]
    sizes = ["0", "2", "K", "M + 1", "K // 2", "K % 3", "M * K", "min(M, K)", "max(M, 2) - K"]
    bindings = [{"M": m, "K": k} for m, k in itertools.product(range(10), repeat=2)]
    for requirement, (a, b) in itertools.product(requirements, itertools.permutations(sizes, 2)):
        holds = all(eval(f"not ({requirement}) or {a} < {b}", each) for each in bindings)
        is_linear = "M * K" not in f"{requirement} {a} {b}"
        if is_linear or not holds:
            assert fires(requirement, f"{a} < {b}") == holds, (requirement, a, b)


def test_a_replacement_may_need_what_the_graph_requires():
    first = "slice(x, 1, 0, 1)"
    assert fires("K >= 4", "true", first)
    assert not fires("M >= 4", "true", first)


def test_a_guard_that_cannot_be_proved_says_what_would_help(gradfuse, tmp_path):
    write(
        tmp_path,
        g="input x: f32[K]\noutput y = exp(x)",
        r="rule r approx: exp(x) => x when shape(x)[0] > 0",
    )
    assert "0 < K is not known to hold" in gradfuse("opt", "g.gf", "--rules", "r.rules").stdout


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("output y = layernorm(scores)", "layer_norm"),
        ("output y = GELU(scores)", "gelu"),
        ("output y = sqtr(scores)", "sqrt"),
        ("output y = scores * rnak(scores)", "rank"),
        ("output y = sum(scores, keepdims=true)", "keep_dims"),
        ("output y = score", "scores"),
        ("hidden = -scores\noutput hiden", "hidden"),
        ("def f(weight) = wieght\noutput y = f(scores)", "weight"),
        ("output y = frobnicate(scores)", None),
        ("output y = z", None),
    ],
)
def test_a_misspelt_name_gets_a_suggestion(text, meant):
    with pytest.raises(library.InvalidError) as caught:
        library.Graph.parse(f"gradfuse 1\ninput scores: f32[4]\n{text}")
    message = str(caught.value)
    assert f"(did you mean `{meant}`?)" in message if meant else "did you mean" not in message


def test_a_misspelt_rule_gets_a_suggestion(gradfuse, tmp_path):
    write(tmp_path, g=TWO_SCALES)
    for line in ("opt g.gf --disable", "opt g.gf --explain", "check-rules --only"):
        error = gradfuse(*line.split(), "fuse_liner_grad", status=1).stderr
        assert "did you mean `fuse_linear_grad`" in error


def test_a_loop_repeats_a_block(gradfuse, tmp_path):
    rules = """def newton(a, turns):
    x = a
    for i in range(turns):
        for scale, shift in [[0.5, 0], [1, i % 2]]:
            x = x * scale + shift
        if i == 199:
            return x
    return -x"""
    write(tmp_path, r=rules)
    graph = "gradfuse 1\ninput a: f32[3]\noutput y = newton(a, 5000)\noutput z = newton(a, 0)"
    a = np.float32([1, 2, 3])
    outputs = gradfuse.run(graph, {"a": a}, "--rules", "r.rules", engine="eval").outputs
    np.testing.assert_allclose(outputs["y"], 4 / 3, rtol=1e-6)
    np.testing.assert_array_equal(outputs["z"], -a)


def test_a_loop_that_builds_nothing_meets_the_limit_on_steps():
    text = """gradfuse 1
def spin(x):
    for i in range(9999):
        for j in range(9999):
            k = i + j
    return x
output y = spin(1)"""
    with pytest.raises(library.LimitError, match="steps"):
        library.Graph.parse(text)


def test_a_loop_may_be_long():
    text = """gradfuse 1
def many(x):
    for i in range(8000):
        x = softmax(layer_norm(x))
    return x
input x: f32[2]
output y = many(x)"""
    assert len(library.Graph.parse(text).values()) == 16001
