import json
import re
import socket
import subprocess
import xml.etree.ElementTree as ET

import numpy as np
import pytest
from harness import execute

GRAPH = """gradfuse 1
input x: f32[N, 5]
input w: f32[5, 3]
output y = exp(matmul(x, w)) * exp(sum(w, 0))
"""
RULES = "gradfuse 1\nrule merge approx: exp(a) * exp(b) => exp(a %s b)\n"
SQUARES = "gradfuse 1\ninput a: f32[9]\ninput b: f32[9]\noutput y = exp(a) * exp(b)\n"
COMMANDS = ["run", "compare", "dump", "opt", "grad", "check-rules", "cache"]


@pytest.fixture(autouse=True)
def _files(tmp_path):
    (tmp_path / "g.gf").write_text(GRAPH)
    (tmp_path / "e.gf").write_text(SQUARES)
    (tmp_path / "right.rules").write_text(RULES % "+")
    (tmp_path / "wrong.rules").write_text(RULES % "-")
    np.save(tmp_path / "x.npy", np.ones((4, 5)))


def test_version(gradfuse, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("GRADFUSE_TARGET", "neon")
    lines = r"gradfuse \d+\.\d+\.\d+\nLLVM: \d+\.\d+\.\d+\ntarget: neon\nthreads: 1\n"
    assert re.fullmatch(lines, gradfuse("--version").stdout)
    monkeypatch.setenv("GRADFUSE_TARGET", "z80")
    assert "unknown target 'z80'" in gradfuse("--version", status=1).stderr


def test_help(gradfuse):
    overview = gradfuse("--help").stdout
    assert all(f"\n  {command} " in overview for command in COMMANDS)
    assert gradfuse(status=2).stderr == overview


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_has_every_flag(gradfuse, root, command):
    text = gradfuse(command, "--help").stdout
    assert text.startswith(f"Usage: gradfuse {command} ")
    manual = (root / "docs" / "command-line.md").read_text(encoding="utf-8")
    assert set(re.findall(r"--[a-z-]+", text)) <= set(re.findall(r"--[a-z-]+", manual))


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("walk", 2, "no command 'walk'"),
        ("run", 2, "expects GRAPH"),
        ("run g.gf g.gf", 2, "expects only GRAPH"),
        ("run g.gf --stage plan", 2, "no option --stage"),
        ("run g.gf --threads", 2, "--threads expects N"),
        ("run g.gf --threads 0", 2, "from 1 to"),
        ("run g.gf --repeat=-1", 2, "not '-1'"),
        ("run g.gf --seed 18446744073709551616", 2, "whole number"),
        ("run g.gf --check=yes", 2, "takes no value"),
        ("run g.gf --engine gpu", 2, "jit|eval|reference, not 'gpu'"),
        ("run g.gf --input x", 2, "NAME=FILE.npy"),
        ("run g.gf --input x=x.npy --input x=x.npy", 2, "twice"),
        ("run g.gf --dim N=-1", 2, "NAME=N"),
        ("run g.gf --dim N=1 --dim N=2", 2, "two values"),
        ("compare g.gf", 2, "--without"),
        ("grad g.gf --forward f.gf", 2, "--backward"),
        ("cache drop", 2, "list, size or clear"),
        ("run absent.gf", 1, "absent.gf: "),
        ("run .", 1, "directory"),
        ("run x.npy", 1, "x.npy:1:"),
        ("run g.gf", 1, "add --dim N=N"),
        ("run g.gf --dim M=1", 1, "no symbolic dimension 'M'; it has N"),
        ("run g.gf --input z=x.npy", 1, "no input 'z'; it has x, w"),
        ("run g.gf --input x=absent.npy", 1, "absent.npy: cannot open"),
        ("run g.gf --input x=x.npy --dim N=3", 1, "x.npy: "),
        ("run g.gf --dim N=100000000000000", 1, "cannot allocate"),
        ("run g.gf --dim N=1000000000000000000", 1, "overflow"),
        ("run g.gf --dim N=1 --output-dir x.npy/out", 1, "cannot create the folder"),
        ("run g.gf --dim N=1 --rules absent.rules", 1, "absent.rules: "),
        ("run g.gf --dim N=1 --plugin absent.so", 1, "absent.so"),
        ("run g.gf --dim N=1 --disable nothing", 1, "nothing"),
        ("dump g.gf --stage asm --target z80", 1, "z80"),
        ("dump g.gf --stage graph --target z80", 1, "z80"),
        ("run g.gf --dim N=1 --engine reference --target z80", 1, "z80"),
        ("run -", 1, "<stdin>:1:"),
        ("dump g.gf -o absent/plan", 1, "absent/plan: cannot write"),
        ("dump g.gf -o /dev/full", 1, "No space left"),
        ("grad g.gf --wrt z", 1, "z"),
    ],
)
def test_mistakes(gradfuse, line, status, message):
    result = gradfuse(*line.split(), status=status)
    assert message in result.stderr
    assert not result.stdout


@pytest.mark.parametrize("engine", ["jit", "eval", "reference"])
def test_run_gives_values_and_a_report(gradfuse, engine):
    random = np.random.default_rng(0)
    x, w = random.normal(size=(7, 5)) / 2, random.normal(size=(5, 3)) / 2
    flags = ["--check", "--profile", "--repeat", 3, "--threads", 2, "--no-cache"]
    result = gradfuse.run(GRAPH, {"x": x, "w": w}, *flags, engine=engine)
    np.testing.assert_allclose(result.outputs["y"], np.exp(x @ w + w.sum(0)), rtol=1e-5)
    report = result.report
    assert {"compile_ms", "run_ms", "scratch_bytes", "rewrites"} <= report.keys()
    assert (report["cache"], report["check"]) == ("miss", "passed")
    assert len(report["profile"]) == report["kernels"]


def test_run_for_people(gradfuse):
    text = gradfuse("run", "g.gf", "--input", "x=x.npy", "--check", "--profile").stdout
    assert "1 from files, 1 random (seed 0); N = 4" in text
    assert "GFLOP/s" in text
    assert re.search(r"\ny +f32\[4, 3\] .* ok\n", text)
    assert "Check passed" in text


@pytest.mark.parametrize("command", [["run"], ["compare", "--rules=right.rules", "--repeat=1"]])
def test_the_inputs_that_were_made_up_are_named(gradfuse, command):
    line = [*command, "g.gf", "--input", "x=x.npy"]
    assert re.search(r"\nRandom +w\n", gradfuse(*line).stdout)
    report = json.loads(gradfuse(*line, "--json").stdout)
    assert report.get("with", report)["random_inputs"] == ["w"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("grad g.gf --forward b.gf --backward b.gf", "are one file"),
        ("grad g.gf --forward b.gf --backward ./b.gf", "'b.gf' and './b.gf' are one file"),
        ("grad g.gf --forward b.gf --backward here/b.gf", "are one file"),
        ("grad g.gf --forward b.gf --backward dangling", "are one file"),
        ("grad g.gf --forward e.gf --backward hard", "are one file"),
        ("grad g.gf --forward - --backward /dev/stdout", "are one file"),
        ("grad g.gf --forward b.gf --backward here/g.gf", "overwrite the input 'g.gf'"),
        ("grad g.gf -o ./g.gf", "overwrite the input"),
        ("opt e.gf -o hard", "overwrite the input"),
        ("dump g.gf --rules right.rules -o right.rules", "overwrite the input 'right.rules'"),
        ("run g.gf --input x=y.npy --output-dir here", "overwrite the input 'y.npy'"),
    ],
)
def test_no_file_takes_the_place_of_another(gradfuse, tmp_path, line, cause):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.iterdir()}

    (tmp_path / "here").symlink_to(".")
    (tmp_path / "dangling").symlink_to("b.gf")
    (tmp_path / "hard").hardlink_to(tmp_path / "e.gf")
    np.save(tmp_path / "y.npy", np.ones((4, 5)))
    before = contents()
    result = gradfuse(*line.split(), status=2)
    assert cause in result.stderr
    assert not result.stdout
    assert contents() == before


def test_a_failed_check_writes_nothing(gradfuse, tmp_path):
    flags = ["--rules", "wrong.rules", "--check", "--json", "--output-dir", "out"]
    result = gradfuse("run", "e.gf", *flags, status=1)
    assert json.loads(result.stdout)["check"] == "failed"
    assert "'y'" in result.stderr
    assert not (tmp_path / "out").exists()


def test_random_values_follow_the_seed_and_the_role(gradfuse):
    types = {
        "data": "f32[999]",
        "twin": "f32[999]",
        "positive": "bf16[999] role positive",
        "rate": "f32[] role probability",
        "code": "s4[999]",
        "flag": "bool[999]",
    }
    lines = [f"input {name}: {text}\noutput out_{name} = {name}\n" for name, text in types.items()]

    def values(lines, *flags):
        return gradfuse.run("gradfuse 1\n" + "".join(lines), {}, *flags, engine="reference").outputs

    first = values(lines)
    assert all(np.array_equal(first[name], again) for name, again in values(lines[::-1]).items())
    assert not np.array_equal(first["out_data"], values(lines, "--seed", 1)["out_data"])
    assert abs(np.corrcoef(first["out_data"], first["out_twin"])[0, 1]) < 0.1
    assert first["out_data"].min() < 0 < first["out_data"].max()
    assert first["out_positive"].min() > 0
    assert 0 < first["out_rate"] < 1
    assert set(first["out_code"]) == set(range(-8, 8))
    assert set(first["out_flag"]) == {False, True}


@pytest.mark.parametrize(
    ("stage", "pattern"),
    [
        ("graph", r"matmul\("),
        ("optimized", r"contract\("),
        ("plan", "matmul"),
        ("dot", "digraph"),
        ("tile", "mma|map"),
        ("llvm", "define .*@"),
        ("asm", "fmla"),
    ],
)
def test_dump(gradfuse, stage, pattern):
    assert re.search(pattern, gradfuse("dump", "g.gf", "--stage", stage, "--target=neon").stdout)


def test_a_graph_may_be_a_pipe():
    for command in ["run --check", "compare --without fuse_attention"]:
        execute(["bash", "-c", f'gradfuse {command} <(echo "$0")', SQUARES])


def test_a_dash_is_standard_input_or_output(gradfuse, tmp_path):
    """Some hosts start a program on a socket pair, which has no path to open it by."""
    ours, theirs = socket.socketpair()
    with theirs:
        with ours:
            ours.sendall(SQUARES.encode())
        command = ["gradfuse", "grad", "-", "--forward", "-", "--backward", "b.gf"]
        forward = subprocess.check_output(command, stdin=theirs, cwd=tmp_path, text=True)
    gradfuse("grad", "e.gf", "--forward", "f.gf", "--backward", "b.gf")
    assert forward == (tmp_path / "f.gf").read_text()


def test_opt_writes_the_graph_apart_from_the_log(gradfuse, tmp_path):
    log = gradfuse("opt", "e.gf", "--rules", "right.rules", "--print-each", "-o", "o.gf").stdout
    assert "simplify" in log
    assert (tmp_path / "o.gf").read_text().count("exp(") == 1
    kept = gradfuse("opt", "e.gf", "--rules", "right.rules", "--disable", "merge").stdout
    assert kept.count("exp(") == 2


def test_grad_as_one_graph_and_as_a_pair(gradfuse, tmp_path):
    given = {"a": np.linspace(0, 1, 9), "b": np.ones(9), "d_y": np.full(9, 2.0)}
    expected = 2 * np.exp(given["a"] + 1)
    joint = gradfuse.run(gradfuse("grad", "e.gf", "--wrt", "a").stdout, given).outputs
    assert joint.keys() == {"y", "d_a"}
    np.testing.assert_allclose(joint["d_a"], expected, rtol=1e-5)

    gradfuse("grad", "e.gf", "--forward", "f.gf", "--backward", "b.gf")
    given |= gradfuse.run(tmp_path / "f.gf", {"a": given["a"], "b": given["b"]}).outputs
    names = re.findall(r"(?m)^input `?([^:`]+)", (tmp_path / "b.gf").read_text())
    backward = gradfuse.run(tmp_path / "b.gf", {name: given[name] for name in names}).outputs
    np.testing.assert_allclose(backward["d_b"], expected, rtol=1e-5)


def test_check_rules(gradfuse):
    assert "merge" in gradfuse("check-rules", "right.rules").stdout
    assert "gradfuse 1" in gradfuse("check-rules", "wrong.rules", status=1).stdout


def test_compare(gradfuse):
    report = json.loads(
        gradfuse("compare", "e.gf", "--rules", "right.rules", "--json", "--seconds=1").stdout
    )
    assert report["with"]["rewrites"]["merge"] == 1
    assert "merge" not in report["without"]["rewrites"]
    assert report["differences"]["y"] < 1e-6
    assert report["speedup"] > 0

    text = gradfuse(
        "compare", "e.gf", "--rules=wrong.rules", "--without=merge", "--repeat=1", status=1
    ).stdout
    assert "Check FAILED: with merge" in text
    assert (
        "same rewrites"
        in gradfuse("compare", "e.gf", "--without=fuse_attention", "--repeat=1").stdout
    )


def test_compare_gives_its_samples_and_what_follows_from_them(gradfuse):
    report = json.loads(gradfuse("compare", "e.gf", "e.gf", "--repeat=21", "--json").stdout)
    samples = [np.array(report[side]["samples_ms"]) for side in ("with", "without")]
    ratios = np.sort(samples[1] / samples[0])
    assert len(ratios) == 21
    assert [report["speedup"], *report["interval"]] == pytest.approx(ratios[[10, 3, 17]])
    side = report["with"]
    assert side["run_ms"] == pytest.approx(np.median(samples[0]))
    assert side["flops"] > 0
    rate = 1e3 * side["flops"] / side["run_ms"]
    assert side["share_of_peak"] == pytest.approx(rate / report["peak_flops"])

    report = json.loads(gradfuse("compare", "e.gf", "e.gf", "--repeat=3", "--json").stdout)
    assert (report["verdict"], report["interval"]) == ("undecided", [0, None])


def test_compare_two_graphs_or_plans(gradfuse, tmp_path):
    text = "gradfuse 1\ninput x: f32[N, 8]\noutput y = {}"
    for name, body in {"a": "-exp(x)", "b": "-barrier(exp(x))", "c": "f64(x)"}.items():
        (tmp_path / f"{name}.gf").write_text(text.format(body))
    line = ["compare", "a.gf", "--dim=N=5", "--repeat=2"]
    assert re.search(r"\nKernels +1 +2\n", gradfuse(*line, "b.gf", "--profile").stdout)
    assert "differ in the output 'y'" in gradfuse(*line, "c.gf", status=1).stderr
    assert "rows 0 cannot" in gradfuse(*line, "--baseline-plan=0: tile=1x1", status=1).stderr


def test_compare_sweeps_and_draws(gradfuse, tmp_path):
    (tmp_path / "<&>.gf").write_text((tmp_path / "g.gf").read_text())
    line = ["compare", "g.gf", "<&>.gf", "--sweep=N=2..9,20", "--repeat=2"]
    report = json.loads(gradfuse(*line, "--json", "--plot=curve.svg").stdout)
    assert [point["extent"] for point in report["points"]] == [2, 4, 8, 9, 20]
    assert report["points"][3]["without"]["outputs"][0]["shape"] == [9, 3]
    drawing = ET.parse(tmp_path / "curve.svg").getroot()
    assert [len(each.get("points").split()) for each in drawing.findall("{*}polyline")] == [5] * 3
    assert "with <&>.gf" in drawing.itertext()
    assert len(re.findall(r"(?m)^ *\d+ .*undecided.*\*", gradfuse(*line).stdout)) == 5


@pytest.mark.parametrize(
    "flags",
    [
        "--sweep=N",
        "--sweep=N=4,2",
        "--sweep=N=8..4",
        "--sweep=N=0..4",
        "--plot=curve.svg",
        "--sweep=N=2 --plot=g.gf",
        "--repeat=2 --seconds=2",
    ],
)
def test_compare_refuses_bad_usage(gradfuse, flags):
    assert not gradfuse("compare", "g.gf", "g.gf", *flags.split(), status=2).stdout


def test_cache(gradfuse, monkeypatch, tmp_path):
    def report(*arguments):
        return json.loads(gradfuse(*arguments, "--json").stdout)

    monkeypatch.setenv("GRADFUSE_CACHE_DIR", str(tmp_path / "mine"))
    assert report("run", "e.gf", "--no-cache")["cache"] == "miss"
    assert report("cache", "size")["entries"] == 0
    assert [report("run", "e.gf")["cache"] for _ in range(2)] == ["miss", "disk"]
    assert report("run", "e.gf", "--cache-dir", "other")["cache"] == "miss"
    listed = report("cache", "list")
    assert len(listed["list"]) == listed["entries"] > 0
    assert gradfuse("cache", "list").stdout.splitlines() == listed["list"]
    assert gradfuse("cache", "clear").stdout.startswith(f"Removed {listed['entries']} ")
    assert "gradfuse: info: " in gradfuse("run", "e.gf", "--log", "info").stderr
    assert report("run", "e.gf", "--cache-dir", "other")["cache"] == "disk"


def test_a_size_that_an_op_refuses_names_that_op(gradfuse, tmp_path):
    path = tmp_path / "thirds.gf"
    path.write_text("gradfuse 1\ninput x: f32[N]\noutput y = reshape(x, [N // 3, 3])\n")
    message = gradfuse("run", path, "--dim", "N=7", status=1).stderr
    assert "thirds.gf:3:" in message
    assert "f32[7] and f32[2, 3]" in message
