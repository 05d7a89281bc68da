"""The wheel of `./dev wheel`, installed outside the checkout. `./dev test-wheel` runs these.

GRADFUSE_TEST_WHEEL is the wheel, and GRADFUSE_TEST_TORCH lists environments that have PyTorch.
"""

import os
import re
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from harness import COMPILER, ROOT, execute

WHEEL = Path(os.getenv("GRADFUSE_TEST_WHEEL", ""))
WITH_TORCH = os.getenv("GRADFUSE_TEST_TORCH", "").split(os.pathsep)
OUTSIDE = ROOT / "tests/capi/package/outside"
HOST = ROOT / "tests/capi/shared_process.py"

pytestmark = pytest.mark.skipif(not WHEEL.name, reason="GRADFUSE_TEST_WHEEL is not set")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    execute([sys.executable, "-m", "venv", folder / "venv"])
    execute([folder / "venv/bin/pip", "install", "--no-deps", "--target", folder / "site", WHEEL])
    return folder / "site"


@pytest.fixture
def python(site, tmp_path):
    def run(*arguments, interpreter=sys.executable, **options):
        settings = {name: value for name, value in os.environ.items() if name != "GRADFUSE_LIBRARY"}
        settings["PYTHONPATH"] = str(site)
        return execute([interpreter, *arguments], env=settings, cwd=tmp_path, **options).stdout

    return run


def test_it_is_a_small_manylinux_wheel():
    assert re.fullmatch(r"gradfuse-[\d.]+-py3-none-manylinux_2_28_\w+\.whl", WHEEL.name)
    assert WHEEL.stat().st_size <= 25_000_000
    verdict = " ".join(execute(["auditwheel", "show", WHEEL]).stdout.split())
    assert int(re.search(r'platform tag: "manylinux_2_(\d+)', verdict)[1]) <= 28


def test_it_has_the_library_once_and_the_notices():
    with zipfile.ZipFile(WHEEL) as wheel:
        sizes = {entry.filename: entry.file_size for entry in wheel.infolist()}
    large = [name for name, size in sizes.items() if size > 1 << 20]
    assert large == ["gradfuse/native/lib/libgradfuse.so.0"]
    notices = [Path(name) for name, size in sizes.items() if "third-party" in name and size > 500]
    projects = "gcc jansson llvmdev onednn uthash xxhash zlib zstd-static third-party"
    assert {path.parent.name for path in notices} == set(projects.split())


def test_only_the_api_is_exported(site):
    listing = execute(
        ["nm", "-Dj", "--defined-only", site / "gradfuse/native/lib/libgradfuse.so.0"]
    )
    assert sorted(listing.stdout.split()) == (OUTSIDE.parent / "symbols.txt").read_text().split()


@pytest.mark.parametrize("way", ["flags", "pkg-config", "cmake"])
def test_a_c_program(python, tmp_path, way):
    include, library, package = (
        python("-c", f"import gradfuse; print(gradfuse.get_{name}())").strip()
        for name in ("include", "library_dir", "cmake_dir")
    )
    if way == "cmake":
        execute(["cmake", "-S", OUTSIDE, "-B", tmp_path, f"-Dgradfuse_DIR={package}"])
        execute(["cmake", "--build", tmp_path])
    else:
        flags = [f"-I{include}", f"-L{library}", "-lgradfuse"]
        if way == "pkg-config":
            query = ["pkg-config", "--cflags", "--libs", f"{library}/pkgconfig/gradfuse.pc"]
            flags = shlex.split(execute(query).stdout)
        flags += [f"-Wl,-rpath,{library}", "-o", tmp_path / "outside"]
        execute([COMPILER, OUTSIDE / "outside.c", *flags])
    assert execute([tmp_path / "outside"]).stdout == "8 11 16 23\n"


@pytest.mark.parametrize("first", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("environment", WITH_TORCH, ids=lambda path: Path(path).name)
def test_it_shares_pytorchs_openmp(python, environment, first):
    steps = ["torch", "gradfuse=jit"] if first else ["gradfuse=jit", "torch"]
    python(HOST, *steps, "one_pool", interpreter=f"{environment}/bin/python")


def test_it_shares_a_runtime_that_a_wheel_has_renamed(python, site, tmp_path):
    """As PyTorch's wheels have had it, in a stand-in."""
    runtime = tmp_path / "torch.libs/libgomp-0123abcd.so.1"
    for folder in ("torch", "torch.libs"):
        (tmp_path / folder).mkdir()
    (tmp_path / "torch/__init__.py").touch()
    shutil.copy(site / "gradfuse/native/lib/openmp/libgomp.so.1", runtime)
    execute(["patchelf", "--set-soname", runtime.name, runtime])
    program = f"""import ctypes, gradfuse
gradfuse.version()
ctypes.CDLL("{runtime}").omp_set_num_threads(1)
print(gradfuse.host_info().threads)"""
    assert python("-c", program) == "1\n"


@pytest.mark.parametrize("first", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("scope", ["local", "global"])
@pytest.mark.parametrize("package", ["triton", "llvmlite"])
def test_beside_another_llvm(python, package, scope, first):
    steps = [f"{package}={scope}", "gradfuse=jit"]
    interpreter = f"{WITH_TORCH[0]}/bin/python"
    python(HOST, *(steps if first else steps[::-1]) * 2, interpreter=interpreter)
