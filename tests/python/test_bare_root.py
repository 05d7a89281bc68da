"""The wheel on a system that has only Python. `./dev test-root` runs these.

GRADFUSE_TEST_ROOT is a root from debootstrap, which stays as it is: all that is installed goes to a
folder that is mounted in it. The other variables are as for test_wheel.py.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from harness import ROOT, execute

BARE = Path(os.getenv("GRADFUSE_TEST_ROOT", ""))
WHEEL = os.getenv("GRADFUSE_TEST_WHEEL")
DEMO = [
    "gradfuse",
    "run",
    "attention_backward.gf",
    "--dim=B=2",
    "--dim=H=3",
    "--dim=S=67",
    "--check",
]

# The mounts are private to the command, and end with it.
ENTER = """
root=$1 work=$2 packages=$3 user=$4
shift 4
mount -t proc proc "$root/proc"
mount --rbind /dev "$root/dev"
mount --bind "$work" "$root/mnt"
mount --bind -o ro "$packages" "$root/opt"
exec chroot --userspec="$user" "$root" env -i -C /mnt HOME=/mnt PATH=/mnt/venv/bin:/usr/bin "$@"
"""

WITHOUT_ONEDNN = """
import gradfuse, numpy as np
graph = gradfuse.Graph.parse("gradfuse 1\\ninput x: s8[128, 128]\\n"
                             "output y = matmul(x, x)\\noutput z = matmul(f32(x), f32(x))")
for options in ({"background": True}, {"target": "amx"}):
    assert all((y == 128).all() for y in graph.compile(**options)(np.ones((128, 128), np.int8)))
assert "gradfuse/native/lib/openmp/libgomp" in open("/proc/self/maps").read()
"""

TRAINING_STEP = """
import copy, torch, gradfuse
torch.manual_seed(0)
eager = torch.nn.TransformerEncoderLayer(32, 4, 64, dropout=0, batch_first=True)
ours, x, target = copy.deepcopy(eager), torch.randn(2, 19, 32), torch.randn(2, 19, 32)
for model, call in ((eager, eager), (ours, torch.compile(ours, backend="gradfuse"))):
    (call(x) - target).square().mean().backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
torch.testing.assert_close(ours.state_dict(), eager.state_dict())
assert gradfuse.Cache.default().info().misses or gradfuse.Cache(disk=True).info().disk_entries
"""

pytestmark = pytest.mark.skipif(not BARE.name, reason="GRADFUSE_TEST_ROOT is not set")


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("root")
    execute([sys.executable, "-m", "venv", folder / "host"])
    execute([folder / "host/bin/pip", "download", "-d", folder, WHEEL, "onednn-cpu-gomp"])
    shutil.copy(ROOT / "examples/attention_backward.gf", folder)
    return folder


@pytest.fixture(scope="module")
def inside(work):
    (packages,) = Path(os.environ["GRADFUSE_TEST_TORCH"]).glob("lib/python3.*/site-packages")
    enter = [*(["sudo"] if os.geteuid() else []), "unshare", "--mount", "sh", "-ec", ENTER, "sh"]

    def run(*command, status=0):
        return execute(
            [*enter, BARE, work, packages, f"{os.getuid()}:{os.getgid()}", *command], status
        )

    run("python3", "-m", "venv", "venv")
    run("pip", "install", "--no-index", "--find-links=.", "gradfuse")
    return run


def test_the_root_is_bare():
    libraries = ("libLLVM", "libdnnl", "libgomp", "libomp", "libjansson")
    assert not [path for name in libraries for path in BARE.glob(f"usr/lib/**/{name}*")]
    assert not [
        name for name in ("cc", "gcc", "clang", "as", "ld") if (BARE / "usr/bin" / name).exists()
    ]


def test_the_demo_graph(inside):
    assert "LLVM: " in inside("gradfuse", "--version").stdout
    report = json.loads(inside(*DEMO, "--json").stdout)
    assert report["check"] == "passed"
    assert "fuse_attention" in report["rewrites"]


def test_generated_code_needs_no_onednn(inside):
    inside("python", "-c", WITHOUT_ONEDNN)


def test_the_evaluator_says_how_to_get_onednn(inside):
    assert "pip install onednn-cpu-gomp" in inside(*DEMO, "--engine=eval", status=1).stderr
    inside("pip", "install", "--no-index", "--find-links=.", "onednn-cpu-gomp")
    assert "Check passed" in inside(*DEMO, "--engine=eval").stdout
    inside("pip", "uninstall", "-y", "onednn-cpu-gomp")


def test_a_pytorch_training_step(inside):
    inside("env", "PYTHONPATH=/opt", "python", "-c", TRAINING_STEP)
