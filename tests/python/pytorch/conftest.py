import gc
import importlib.metadata
import os
import re
import sys
from pathlib import Path

import pytest
import torch

# Tracing makes millions of objects, and at the usual pace collecting takes much of its time.
gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def entry_point(tmp_path_factory):
    """Declares the backend of a checkout as an install would, to child processes too."""
    if importlib.metadata.entry_points(group="torch_dynamo_backends", name="gradfuse"):
        return
    project = (Path(__file__).parents[3] / "pyproject.toml").read_text()
    (group,) = re.findall(r"\[project.entry-points.(.*\]\n.*)", project)
    folder = tmp_path_factory.mktemp("site")
    (folder / "gradfuse-0.dist-info").mkdir()
    (folder / "gradfuse-0.dist-info/METADATA").write_text("Name: gradfuse\nVersion: 0\n")
    (folder / "gradfuse-0.dist-info/entry_points.txt").write_text("[" + group.replace('"', ""))
    sys.path.append(str(folder))
    os.environ["PYTHONPATH"] = os.pathsep.join([os.environ.get("PYTHONPATH", ""), str(folder)])
    torch._dynamo.backends.registry._discover_entrypoint_backends.cache_clear()
    torch._dynamo.backends.registry._discover_entrypoint_backends()


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)
