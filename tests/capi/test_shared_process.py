"""Another LLVM, oneDNN or OpenMP runtime in the process, loaded before or after gradfuse."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import STATIC_LLVM

PREFIX = os.getenv("GRADFUSE_ONEDNN_PREFIX")


def newest(*patterns):
    found = sorted(path for pattern in patterns for path in Path("/usr").glob(pattern))
    if not found:
        pytest.skip(f"nothing matches {patterns}")
    return found[-1]


def other_llvm(package, scope):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    if scope == "global" and not STATIC_LLVM:
        pytest.skip("a shared LLVM binds to the global symbols of another")
    return f"{package}={scope}"


def other_onednn():
    if not PREFIX:
        pytest.skip("GRADFUSE_ONEDNN_PREFIX is not set")
    return f"onednn={PREFIX}/lib/libdnnl.so"


OTHERS = {
    "local llvmlite": lambda: other_llvm("llvmlite", "local"),
    "global llvmlite": lambda: other_llvm("llvmlite", "global"),
    "local Triton": lambda: other_llvm("triton", "local"),
    "global Triton": lambda: other_llvm("triton", "global"),
    "libLLVM": lambda: f"llvm={newest('lib/llvm-*/lib/libLLVM.so')}",
    "system oneDNN": lambda: f"onednn={newest('lib*/libdnnl.so', 'lib/*/libdnnl.so')}",
    "other oneDNN": other_onednn,
    "libgomp": lambda: "openmp=libgomp.so.1",
    "libomp": lambda: f"openmp={newest('lib/llvm-*/lib/libomp.so*')}",
}


@pytest.fixture
def host(root, build_dir):
    library = build_dir / "libgradfuse.so"
    if b"__asan_init" in library.read_bytes():
        pytest.skip("Python cannot load a sanitized library")
    folders = [str(root / "capi/python"), *filter(None, [os.getenv("PYTHONPATH")])]
    settings = {"GRADFUSE_LIBRARY": str(library), "PYTHONPATH": os.pathsep.join(folders)}
    # A conda environment's libraries need its own C++ runtime, as its own Python would load.
    if PREFIX and Path(PREFIX, "lib/libstdc++.so.6").exists():
        settings["LD_PRELOAD"] = f"{PREFIX}/lib/libstdc++.so.6"

    def take(*steps):
        command = [sys.executable, Path(__file__).with_name("shared_process.py"), *steps]
        subprocess.run(command, env=os.environ | settings, check=True, timeout=120)

    return take


@pytest.mark.parametrize("first", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("name", OTHERS)
def test_both_work(host, name, first):
    other = OTHERS[name]()
    host(*([other, "gradfuse"] if first else ["gradfuse", other]) * 2)


def test_loading_in_a_child_of_a_host_that_used_openmp(host):
    host("openmp=libgomp.so.1", "fork", "gradfuse")


def test_one_allowed_cpu_means_one_thread(host, monkeypatch):
    host("one_cpu", "no_threads")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    host("no_threads")
