"""What other programs rely on: the exported names, and an install that can be moved."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from harness import BUILD, COMPILER, ROOT, SANITIZERS, execute

HERE = Path(__file__).parent
GENERATOR = ["-G", "Ninja"] if shutil.which("ninja") else []
RESULT = "8 11 16 23\n"

pytestmark = pytest.mark.skipif(
    bool(SANITIZERS), reason="a sanitized library is not for installing"
)


def test_the_exported_symbols_are_the_pinned_ones():
    """A name may be added to symbols.txt. None may be removed."""
    listing = execute(["nm", "-D", "--defined-only", BUILD / "libgradfuse.so"]).stdout
    exported = sorted(line.split()[-1] for line in listing.splitlines())
    header = (ROOT / "capi/include/gradfuse/jit.h").read_text()
    assert exported == (HERE / "symbols.txt").read_text().split()
    assert exported == sorted(re.findall(r"(?m)^JIT_API [^(]*?(jit_\w+)\(", header))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    execute(["cmake", "--install", BUILD, "--prefix", folder / "first"])
    return (folder / "first").rename(folder / "moved")


def test_the_installed_command_uses_the_installed_library(prefix):
    command = prefix / "bin" / "gradfuse"
    assert re.search(rf"libgradfuse\.so\.0 => {prefix}/", execute(["ldd", command]).stdout)
    execute([command, "run", "-", "--check"], input="gradfuse 1\ninput x: f32[3]\noutput y = -x\n")


def test_an_outside_program_through_cmake(prefix, tmp_path):
    execute(
        [
            "cmake",
            "-S",
            HERE / "outside",
            "-B",
            tmp_path,
            *GENERATOR,
            f"-DCMAKE_PREFIX_PATH={prefix}",
        ]
    )
    execute(["cmake", "--build", tmp_path])
    assert execute([tmp_path / "outside"]).stdout == RESULT


def test_an_outside_program_through_pkg_config(prefix, tmp_path):
    (folder,) = prefix.glob("**/pkgconfig")
    environment = os.environ | {"PKG_CONFIG_PATH": folder, "LD_LIBRARY_PATH": folder.parent}
    flags = execute(["pkg-config", "--cflags", "--libs", "gradfuse"], env=environment).stdout
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    execute([COMPILER, *strict, HERE / "outside/outside.c", *shlex.split(flags)], cwd=tmp_path)
    assert execute([tmp_path / "a.out"], env=environment).stdout == RESULT


def test_missing_dependencies_are_named_and_an_old_llvm_is_passed_over(tmp_path):
    old = tmp_path / "llvm-config"
    old.write_text("#!/bin/sh\necho 14.0.6\n")
    old.chmod(0o755)
    configure = ["cmake", "-S", ROOT, "-B", tmp_path / "build", *GENERATOR]
    assert "LLVM 19 to 22" in execute([*configure, f"-DLLVM_CONFIG={old}"], status=1).stderr

    configure += ["-DLLVM_CONFIG=", f"-DCMAKE_FIND_ROOT_PATH={tmp_path}"]
    configure += [f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("INCLUDE", "PROGRAM")]
    message = " ".join(execute(configure, status=1).stderr.split())
    assert "apt-get install llvm-19-dev libdnnl-dev libjansson-dev" in message
