"""What other programs rely on: exported names, the layout of types, and a movable install."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from harness import BUILD, COMPILER, ROOT, SANITIZERS, execute

HERE = Path(__file__).parent
INCLUDE = ROOT / "capi" / "include"
HEADER = re.sub(r" *//.*", "", (INCLUDE / "gradfuse" / "jit.h").read_text())
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror"]
GENERATOR = ["-G", "Ninja"] if shutil.which("ninja") else []
RESULT = "8 11 16 23\n"

pytestmark = pytest.mark.skipif(
    bool(SANITIZERS), reason="a sanitized library is not for installing"
)


def test_the_exported_symbols_are_the_pinned_ones():
    """A name may be added to symbols.txt. None may be removed."""
    listing = execute(["nm", "-D", "--defined-only", BUILD / "libgradfuse.so"]).stdout
    exported = sorted(line.split()[-1] for line in listing.splitlines())
    assert exported == (HERE / "symbols.txt").read_text().split()
    declared = set(re.findall(r"(?m)^JIT_API [^(]*?(jit_\w+)\(", HEADER))
    assert declared == {*exported, "jit_plugin_register"}


def header_layout(folder):
    """For each enum its values, and for each struct the offset and size of its fields."""
    lines = []
    for kind, name, body in re.findall(r"(?s)typedef (enum|struct) (\w+) \{(.*?)\}", HEADER):
        if kind == "enum":
            for word in re.findall(r"JIT_\w+", body):
                lines.append(f'printf("{word} %d\\n", {word});')
            continue
        body = re.sub(r"\(\*(\w+)\)\([^;]*|\[\w+\]", r"\1", body)
        for field in re.findall(r"(\w+)[,;]", body):
            facts = f"offsetof({name}, {field}), sizeof(({name} *)0)->{field}"
            lines.append(f'printf("{name}.{field} %zu %zu\\n", {facts});')
        # A later field could hide in padding at the end, where `size` would not tell of it.
        end = f"offsetof({name}, {field}) + sizeof(({name} *)0)->{field}"
        lines.append(f'_Static_assert({end} == sizeof({name}), "{name} ends in padding");')
    source = f"#include <gradfuse/jit.h>\n#include <stdio.h>\nint main(void) {{{''.join(lines)}}}"
    execute([COMPILER, f"-I{INCLUDE}", "-xc", "-"], input=source, cwd=folder)
    return execute([folder / "a.out"]).stdout.splitlines()


def test_enums_and_structs_have_the_pinned_layout(tmp_path):
    """A line may be added to layout.txt. None may be changed or removed."""
    assert header_layout(tmp_path) == (HERE / "layout.txt").read_text().splitlines()


def test_a_plugin_in_cxx_with_hidden_symbols(gradfuse, tmp_path):
    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    source = """#include <gradfuse/jit.h>
        jit_status jit_plugin_register(jit_rules *) {
            jit_pass pass{};
            pass.size = sizeof pass;
            return jit_set_error(JIT_ERROR_UNSUPPORTED, "not on this host");
        }"""
    flags = ["-std=c++11", *STRICT, "-Wno-unused", "-fvisibility=hidden", "-shared", "-fPIC"]
    execute(["c++", *flags, f"-I{INCLUDE}", "-xc++", "-", "-omine.so"], input=source, cwd=tmp_path)
    message = gradfuse("check-rules", "--plugin", "mine.so", status=1).stderr
    assert "mine.so: the plugin failed to register: not on this host" in message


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
    source = HERE / "outside/outside.c"
    execute([COMPILER, "-std=c99", *STRICT, source, *shlex.split(flags)], cwd=tmp_path)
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
