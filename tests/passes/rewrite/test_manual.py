"""Every graph and rule file that the manual shows loads, and every rule in it is true."""

import re

import pytest
from harness import ROOT


def blocks(language):
    return [
        pytest.param(text, id=f"{page.stem}-{index}")
        for page in sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
        if page.exists()
        for index, text in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)
        )
    ]


@pytest.mark.parametrize("text", blocks("gf"))
def test_graph_loads(gradfuse, text):
    assert "output" in gradfuse("opt", "-", stdin=text).stdout


@pytest.mark.parametrize("text", blocks("rules"))
def test_rules_pass_the_checker(gradfuse, tmp_path, text):
    (tmp_path / "shown.rules").write_text(text, "utf-8")
    assert " 0 failed" in gradfuse("check-rules", "shown.rules").stdout


def test_every_definition_is_in_the_manual_or_marked_as_a_helper():
    rules = "".join(path.read_text("utf-8") for path in ROOT.glob("passes/rules/*.rules"))
    manual = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    names = set(re.findall(r"^(?:inline )?def (?!_|onednn_)(\w+)", rules, re.M))
    assert "softmax" in names
    assert names <= set(re.findall(r"\w+", manual))
