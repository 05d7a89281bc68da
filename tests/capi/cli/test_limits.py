"""Input beyond each limit of docs/limits.md is refused by name, within a memory and a time cap."""

import json
import re
import resource

import pytest
from harness import SANITIZERS

MEMORY_CAP = 3 << 29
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
    "rank": (f"gradfuse 1\ninput x: f32{[1] * 17}", "limit of 16"),
    "JSON rank": (onednn_graph([1] * 17), "limit is 16"),
    "recursion": (HEAD + "def f(t) = f(t) + 1\noutput y = f(x)", "limit of 64"),
    "steps": (HEAD + f"y = [0 for i in range({2**40})]", "limit"),
    "doubling": (
        HEAD + "def f(n) = 1 if n == 0 else f(n - 1) + f(n - 1)\noutput y = x * f(50)",
        "limit",
    ),
    "size": ("gradfuse 1\ninput x: f32[4294967296, 4294967296]\noutput y = x", "overflows"),
    "JSON size": (onednn_graph([2**40, 2**40]), "overflow"),
    "symbolic size": (
        "gradfuse 1\ninput x: f32[N]\noutput y = iota(" + "*".join("N" * 17) + ")",
        "too complex",
    ),
    "input memory": ("gradfuse 1\ninput x: f32[1000000000000]\noutput y = sum(x)", "memory"),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_beyond_a_limit(gradfuse, name):
    text, cause = GRAPHS[name]
    assert cause in gradfuse("run", "-", stdin=text + "\n", status=1, preexec_fn=capped).stderr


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
