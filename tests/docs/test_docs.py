"""Runs the commands and snippets of the manual, and the demos in examples/.

What needs PyTorch has "pytorch" in its id, and is skipped where that is not installed.
"""

import os
import re
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from harness import BUILD, COMPILER, ROOT, execute

PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md")])
FENCED = re.compile(r"^([ \t]*)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
C_FLAGS = ["-Wall", "-Werror", "-Wno-unused", f"-I{ROOT}/capi/include"]

# The backend's tests run the Python of its own page.
PYTHON_PAGES = [page for page in PAGES if page.name != "pytorch.md"]

# ./dev would start these tests again, and .ci/run runs its verbs. This one checks that they exist.
DEV = f"""#!/bin/sh
'{ROOT}/dev' help | grep -q "^  $1 " || {{ echo "./dev has no verb '$1'" >&2; exit 2; }}
"""


def blocks(page, language):
    found = FENCED.findall(page.read_text(encoding="utf-8"))
    return [textwrap.dedent(code) for _, kind, code in found if kind == language]


def needs_torch(code):
    return re.search(r"import torch|\btorch\.|torchrun|examples/finetune", code) is not None


def scripts(language, pages):
    """A page's blocks follow on from one another, so they make one script."""
    for page in pages:
        for torch in (False, True):
            if chosen := [code for code in blocks(page, language) if needs_torch(code) == torch]:
                yield pytest.param("\n".join(chosen), id=page.name + "-with-pytorch" * torch)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A stand-in for the repository's root, which commands may write to."""
    for entry in ROOT.iterdir():
        if not entry.name.startswith((".", "build", "examples", "dev")):
            (tmp_path / entry.name).symlink_to(entry)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "build").symlink_to(BUILD)
    (tmp_path / "dev").write_text(DEV)
    (tmp_path / "dev").chmod(0o755)
    monkeypatch.setenv("GRADFUSE_CACHE_DIR", str(tmp_path / ".cache"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PATH", f"{BUILD}{os.pathsep}{os.environ['PATH']}")
    return tmp_path


@pytest.mark.parametrize("script", scripts("sh", PAGES))
def test_shell_blocks(checkout, script):
    if needs_torch(script):
        pytest.importorskip("torch")
    execute(["bash", "-exc", script], cwd=checkout)


@pytest.mark.parametrize("script", scripts("python", PYTHON_PAGES))
def test_python_blocks(checkout, script):
    if needs_torch(script):
        pytest.importorskip("torch")
    execute([sys.executable, "-c", script], cwd=checkout)


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES
        for number, code in enumerate(blocks(page, "c"), 1)
    ],
)
def test_c_blocks(checkout, code):
    """A program is run. Anything else must compile, at file scope or as a function's body."""
    if re.search(r"\bmain\(", code):
        libraries = [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lgradfuse", "-lm"]
        execute([COMPILER, *C_FLAGS, "-xc", "-", *libraries], input=code, cwd=checkout)
        execute([checkout / "a.out"], cwd=checkout)
        return
    command = [COMPILER, *C_FLAGS, "-fsyntax-only", "-xc", "-"]
    headers = "#include <gradfuse/jit.h>\n#include <stdio.h>\n#include <string.h>\n"
    if execute(command, status=None, input=headers + code).returncode:
        execute(command, input=f"{headers}void snippet(void) {{\n{code}}}\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", page.read_text(encoding="utf-8")))
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", linked.read_text(encoding="utf-8"))
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in slugs, f"{target}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_named_sources_exist(page):
    text = page.read_text(encoding="utf-8")
    for path in re.findall(
        r"`((?:ir|passes|codegen|jit|capi|tests|examples)/[^`\s]*\.[^`\s]+)`", text
    ):
        assert list(ROOT.glob(path)), path


@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("examples/*.sh")))
def test_shell_demos(checkout, name):
    assert execute([f"examples/{name}"], cwd=checkout).stdout


@pytest.mark.parametrize("source", sorted(ROOT.glob("examples/*.c")), ids=lambda path: path.name)
def test_c_examples(checkout, gradfuse, source):
    built = BUILD / "examples" / source.stem
    if "jit_plugin_register(" in source.read_text(encoding="utf-8"):
        graph = "gradfuse 1\ninput x: f32[5]\noutput y = exp(x)\n"
        gradfuse("run", "-", "--check", "--plugin", f"{built}.so", stdin=graph)
    else:
        exported = ["tests/capi/package/version1_decoder", "4", "1"]
        assert execute([built, *exported * (source.stem == "generate")], cwd=checkout).stdout
