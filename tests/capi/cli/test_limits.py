"""Input beyond each limit of docs/limits.md is refused by name, within a memory and a time cap."""

import json
import re
import resource

import pytest
from harness import SANITIZERS

MEMORY_CAP = 2 << 30
SECONDS_CAP = 60  # of CPU time; a refusal that is not quick would take far longer
HEAD = "gradfuse 1\ninput x: f32[2]\n"


def capped():
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS_CAP, SECONDS_CAP))
    if not SANITIZERS:  # which reserve terabytes of addresses
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))


def onednn_graph(shape):
    def tensor(number):
        layout = {"layout_type": "strided", "property_type": "undef"}
        return {"id": number, "dtype": "f32", "shape": shape, "stride": [1] * len(shape), **layout}

    op = {"id": 0, "name": "", "kind": "Exp", "inputs": [tensor(0)], "outputs": [tensor(1)]}
    return json.dumps({"version": "3.0.0", "graph": [op]})


GRAPHS = {
    "brackets": (HEAD + "output y = " + "(" * 10**6, "limit of 200"),
    "operators": (HEAD + "output y = " + "-" * 10**6 + "x", "limit of 200"),
    "JSON nesting": ('{"graph": ' + "[" * 10**6, "depth"),
    "JSON rank": (onednn_graph([1] * 17), "limit is 16"),
    "recursion": (HEAD + "def f(t) = f(t) + 1\noutput y = f(x)", "limit of 64"),
    "steps": (HEAD + f"y = [0 for i in range({2**40})]", "limit"),
    "doubling": (
        HEAD + "def f(n) = 1 if n == 0 else f(n - 1) + f(n - 1)\noutput y = x * f(50)",
        "limit",
    ),
    "size": ("gradfuse 1\ninput x: f32[4294967296, 4294967296]\noutput y = x", "overflows"),
    "JSON size": (onednn_graph([2**40, 2**40]), "overflow"),
    "expressions in calls": (
        HEAD + "def f(t, n) = t if n == 0 else " + "-" * 100 + "f(t, n - 1)\noutput y = f(x, 60)",
        "limit of 600",
    ),
    "input memory": ("gradfuse 1\ninput x: f32[1000000000000]\noutput y = sum(x)", "memory"),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_beyond_a_limit(gradfuse, name):
    text, cause = GRAPHS[name]
    assert cause in gradfuse("run", "-", stdin=text + "\n", status=1, preexec_fn=capped).stderr


def joined(separator, pattern, count):
    return separator.join(pattern.format(i) for i in range(count))


def graph_with_size(size):
    return f"gradfuse 1\nsymbol {joined(', ', 'N{}', 200)}\noutput y = iota({size})\n"


def nested_blocks(count):
    lines = [" " * (1 + depth) + "if true:" for depth in range(count)]
    return "\n".join(["def f(t):", *lines, " " * (1 + count) + "return t"])


def nested_lists(count):
    return "def f(t, n) = t if n == 0 else f([t], n - 1)\n" + f"y = f(0, {count})\noutput z = x"


def tree(first, count):
    """A balanced sum of `count` names, and so of 2 * count - 1 terms."""
    half = count // 2
    return f"({tree(first, half)} + {tree(first + half, count - half)})" if half else f"a{first}"


# Each gives a graph or a rule file of some size, the largest size that is read, and the refusal.
EDGES = {
    "rank": ("gf", lambda n: f"gradfuse 1\ninput x: f32{[1] * n}\noutput y = x", 16, "limit of 16"),
    "terms of a size": ("gf", lambda n: graph_with_size(joined("+", "N{}", n)), 128, "too complex"),
    "degree of a size": ("gf", lambda n: graph_with_size("*".join(["N0"] * n)), 16, "too complex"),
    "depth of a size": (
        "gf",
        lambda n: graph_with_size(joined("", "min(N{}, 1 + ", n) + "N199" + ")" * n),
        63,
        "too complex",
    ),
    "lists": ("gf", lambda n: HEAD + nested_lists(n), 32, "limit of 32"),
    "definitions": (
        "gf",
        lambda n: HEAD + f"def f(t, n) = t if n == 1 else f(t, n - 1)\noutput y = f(x, {n})",
        64,
        "limit of 64",
    ),
    "parameters": ("rules", lambda n: f"def f({joined(', ', 'a{}', n)}) = a0", 64, "at most 64"),
    "rules": (
        "rules",
        lambda n: joined("\n", "rule r{0} exact: sin(a) => a when rank(a) == -{0} - 1", n),
        2**14,
        "at most 16384 rules",
    ),
    "gradients": (
        "rules",
        lambda n: joined("\n", "def g{0}(a) = a\ngrad y = g{0}(a): da = dy", n),
        2**14,
        "at most 16384 gradients",
    ),
    "terms of a pattern": (
        "rules",
        lambda n: f"rule r exact: concat([{joined(', ', 'a{}', n - 3)}], 0) => a0",
        256,
        "at most 256 terms",
    ),
    "lines of a rule": (
        "rules",
        lambda n: "rule r exact:\n sin(a)\n" + " when true\n" * (n - 1) + " => a",
        256,
        "at most 256 lines",
    ),
}


def optimise(gradfuse, graph, rules, status):
    (gradfuse.folder / "test.rules").write_text(f"gradfuse 1\n{rules}\n")
    arguments = ["opt", "-", "--rules", "test.rules"]
    return gradfuse(*arguments, stdin=graph + "\n", status=status, preexec_fn=capped).stderr


@pytest.mark.parametrize("name", EDGES)
def test_a_limit_is_where_it_is_stated(gradfuse, name):
    kind, make, largest, cause = EDGES[name]

    def read(size, status):
        texts = (make(size), "") if kind == "gf" else (HEAD + "output y = x", make(size))
        return optimise(gradfuse, *texts, status)

    read(largest, 0)
    assert cause in read(largest + 1, 1)


RULES = {
    "blocks": (nested_blocks(1000), "limit of 200"),
    # Each sum matches in both orders, and the guard fails only after all of them.
    "matching": (f"rule r exact: {tree(0, 32)} => a0 when rank(a31) == 9", "1048576 steps"),
    "fuel": ("rule grow approx: sin(a) => sin(a * 2)", "keep firing: `grow`"),
}


@pytest.mark.parametrize("name", RULES)
def test_rules_beyond_a_limit(gradfuse, name):
    rules, cause = RULES[name]
    graph = HEAD + joined("", "input a{}: f32[2]\n", 32) + f"output y = sin({tree(0, 32)})"
    assert cause in optimise(gradfuse, graph, rules, 1)


def test_scratch_beyond_the_limit(gradfuse):
    graph = """gradfuse 1
input x: f32[4]
input index: s64[4]
output y = gather(scatter_add(x, [index], [36028797018963968]), [index])
"""
    assert "2^56" in gradfuse("run", "-", stdin=graph, status=1, preexec_fn=capped).stderr


def test_a_npy_header_beyond_the_limit(gradfuse, tmp_path):
    with open(tmp_path / "x.npy", "wb") as file:
        file.write(b"\x93NUMPY\x02\x00" + (2**32 - 1).to_bytes(4, "little"))
        file.truncate(1 << 33)
    arguments = ["run", "-", "--input", "x=x.npy"]
    result = gradfuse(*arguments, stdin=HEAD + "output y = x\n", status=1, preexec_fn=capped)
    assert "limit of 65536 bytes" in result.stderr


@pytest.mark.parametrize("engine", ["jit", "eval", "reference"])
def test_scratch_memory_that_cannot_be_had(gradfuse, engine):
    graph = """gradfuse 1
input x: f32[1000000]
input index: s64[4]
outer = scatter_add(x, [iota(1000000), iota(1000000)], [1000000, 1000000])
output y = gather(outer, [index, index])
"""
    result = gradfuse("run", "-", "--engine", engine, stdin=graph, status=1, preexec_fn=capped)
    assert re.search("out of memory|cannot allocate", result.stderr)


@pytest.mark.parametrize(
    "line", ["run {}", "check-rules {}", "compare {} --without fuse_attention"]
)
@pytest.mark.parametrize("name", ["sparse", "/dev/zero"])
def test_a_file_beyond_the_limit(gradfuse, tmp_path, line, name):
    with open(tmp_path / "sparse", "wb") as file:
        file.truncate(1 << 36)
    result = gradfuse(*line.format(name).split(), status=1, preexec_fn=capped)
    assert "limit of 256 MiB" in result.stderr


def test_too_many_threads(gradfuse):
    result = gradfuse("run", "-", "--threads", 1025, stdin=HEAD + "output y = x\n", status=1)
    assert "1024" in result.stderr


@pytest.mark.skipif(bool(SANITIZERS), reason="millions of values are slow under a sanitizer")
def test_too_many_values(gradfuse):
    # The comment buys the steps that making them takes.
    graph = f"""{HEAD}#{" " * 10**6}
def chain(t, n) = {"-" * 64}t if n == 0 else chain(chain(t, n - 1), n - 1)
output y = chain(x, 17)
"""
    result = gradfuse("run", "-", stdin=graph, status=1, preexec_fn=capped)
    assert "limit of 4194304" in result.stderr
