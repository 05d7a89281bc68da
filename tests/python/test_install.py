"""pip installs, used from outside the checkout. They take minutes, so they run only on request."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
GRAPH = "gradfuse 1\ninput x: f32[3]\noutput y = x * 2\n"
PROGRAM = f"""
import importlib.metadata, os, gradfuse, numpy
assert gradfuse.Graph.parse({GRAPH!r}).compile()(numpy.ones(3, "f")).tolist() == [2, 2, 2]
assert gradfuse.version() == importlib.metadata.version("gradfuse")
assert os.path.exists(gradfuse.get_include() + "/gradfuse/jit.h")
assert importlib.metadata.entry_points(group="torch_dynamo_backends", name="gradfuse")
"""

pytestmark = pytest.mark.skipif(
    not os.environ.get("GRADFUSE_TEST_INSTALL"), reason="GRADFUSE_TEST_INSTALL is not set"
)


def test_a_wheel_built_from_a_git_url(tmp_path):
    ours = ("PYTHONPATH", "GRADFUSE_LIBRARY")
    environment = {name: value for name, value in os.environ.items() if name not in ours}

    def run(*command, **options):
        subprocess.run(command, check=True, cwd=tmp_path, env=environment, **options)

    run(sys.executable, "-m", "venv", "venv")
    tools = tmp_path / "venv" / "bin"
    run(tools / "pip", "wheel", "--no-deps", f"git+{ROOT.as_uri()}")
    run(tools / "pip", "install", *tmp_path.glob("gradfuse-*.whl"))
    run(tools / "python", "-c", PROGRAM)
    attention = (ROOT / "examples/attention_backward.gf").read_bytes()
    dims = ["--dim=B=2", "--dim=H=2", "--dim=S=67"]
    run(tools / "gradfuse", "run", "-", *dims, "--check", "--no-cache", input=attention)
