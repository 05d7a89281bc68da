"""The benchmark harness itself, on its smallest row and with no peers. Nothing asserts a speed."""

import json
import subprocess
import sys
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
    peaks = {"flops": 1, "read_bytes": 1, "mixed_bytes": 1}
    saved = {"machine": {"cpu": "CPU", "threads": 1}, "peaks": peaks, "rows": {"row": row}}
    report.write_docs(saved, ["row"], tmp_path)
    text = page.read_text()
    assert text.startswith("before\n") and text.endswith("after\n") and "stale" not in text
    assert "| 4.00 ms | 3.00 ms, XLA | 0.75x (**missed**) |" in text
    assert "a < b" in ElementTree.parse(tmp_path / "performance.svg").getroot().itertext()
