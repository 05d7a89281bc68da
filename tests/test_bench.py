"""The benchmark harness itself, on its smallest row and with no peers. Nothing asserts a speed."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

ROW = "sweep-matmul-16x16x16-nn"


@pytest.fixture
def harness(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "tests/bench")


def bench(root, *arguments):
    command = [sys.executable, root / "tests/bench/run.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_results_are_checked_and_merged(root, tmp_path):
    results = tmp_path / "results.json"
    for row in (ROW, "scratch-2048"):
        options = ["--peers", "none", "--turns", "1", "--seconds", "0.01", "--results", results]
        done = bench(root, row, *options, *([] if row == ROW else ["--quick"]))
        assert done.returncode == 0, done.stderr
    rows = json.loads(results.read_text())["rows"]
    assert rows[ROW]["checked"] == ["the reference interpreter"]
    assert rows["scratch-2048"]["ratio"] > 1
    report = bench(root, "--report", "--results", results).stdout
    assert "Matmul 16x16x16" in report
    assert "Scratch of a step" in report


def test_an_unknown_row_is_named(root):
    done = bench(root, "matmull")
    assert done.returncode == 2
    assert "no row matches 'matmull'" in done.stderr


def test_two_builds_take_turns(root):
    build = Path(os.environ["GRADFUSE_LIBRARY"]).parent
    done = bench(root, ROW, "--against", build, "--turns", "2", "--seconds", "0.002")
    assert done.returncode == 0, done.stderr
    assert re.search(rf"\| {ROW} \| .*s \| .*s \| [0-9.]+x", done.stdout)
    done = bench(root, ROW, "--against", root / "docs")
    assert done.returncode == 2
    assert "--against expects a build folder" in done.stderr


@pytest.mark.usefixtures("harness")
@pytest.mark.parametrize("kind", ["f32", "bf16", "u8s8", "s8s8", "w4", "w8"])
def test_a_chain_is_what_numpy_computes_and_stays_in_range(kind):
    from measure import largest_error
    from products import Chain
    from runners.ours import Programs

    work = Chain(kind, 3, 128, 192, 1)
    work = replace(work, least_bytes=3 * work.layer_bytes)
    assert len(work.shapes) == 4
    outputs = Programs(work, work.inputs(), 1).outputs()
    last = outputs.pop("y")
    assert largest_error(outputs, work.expected(outputs)) <= work.layer_tolerance
    assert 0.5 < last.std() / outputs["first"].std() < 2


@pytest.mark.usefixtures("harness")
def test_wrong_values_are_noticed():
    from measure import largest_error

    right = np.array([1, -2, np.inf], np.float32)
    assert largest_error({"y": right}, {"y": right}) == 0
    assert largest_error({"y": right + np.float32([0.5, 0, 0])}, {"y": right}) == 0.25
    assert largest_error({"y": np.float32([np.nan, -2, np.inf])}, {"y": right}) == np.inf
    assert largest_error({"y": np.float32([1, -2, 3])}, {"y": right}) == np.inf


@pytest.mark.usefixtures("harness")
def test_the_page_keeps_its_text_and_shows_losses(tmp_path):
    import report

    page = tmp_path / "performance.md"
    page.write_text(f"before\n{report.BEGIN}\nstale\n{report.END}\nafter\n")
    row = {"title": "a < b", "group": "main", "bar": 1, "measure": "run", "failures": []}
    row |= {"runners": {"gradfuse": {"ms": 4}, "xla": {"ms": 3}}, "fastest": "xla", "ratio": 0.75}
    peaks = {"flops": 1, "read_bytes": 1, "small_page_bytes": 1, "mixed_bytes": 1}
    saved = {"machine": {"cpu": "CPU", "threads": 1}, "peaks": peaks, "rows": {"row": row}}
    report.write_docs(saved, ["row"], tmp_path)
    text = page.read_text()
    assert text.startswith("before\n") and text.endswith("after\n") and "stale" not in text
    assert "| 4.00 ms | 3.00 ms, XLA | 0.75x (**missed**) |" in text
    assert "a < b" in ElementTree.parse(tmp_path / "performance.svg").getroot().itertext()


@pytest.mark.usefixtures("harness")
def test_a_sweep_is_a_line_and_all_its_misses():
    import report

    row = {"bar": 1, "measure": "run", "failures": [], "runners": {}}
    ratios = [3, 0.5, 0.9, 1.5, 0.6, 0.7, 0.8]
    line, table = report.summary([row | {"title": "row", "ratio": ratio} for ratio in ratios])
    assert line.startswith("2 of 7 rows") and "median result is 0.80x" in line
    assert re.findall(r"(\S+)x \(", table) == ["0.50", "0.60", "0.70", "0.80", "0.90"]


def test_tuning_prints_a_row_for_the_table(root):
    command = [sys.executable, root / "tests/bench/tune.py", "--quick"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    name, fields = re.search(r"(\[CPUS_\w+\]) = \{(.*)\},\n$", done.stdout).groups()
    table = (root / "codegen/target/tuning.c").read_text()
    assert re.search(rf"{re.escape(name)} *= \{{(.*)\}}", table)[1].count(",") == fields.count(",")
    assert re.search(r"^strip_tiles .*\*\d+: \d\.\d\d", done.stdout, re.M)
