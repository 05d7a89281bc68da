"""Ways to run the built command: from Python, and from the `# RUN:` lines of a FileCheck file."""

import configparser
import json
import os
import re
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.getenv("GRADFUSE_BUILD_DIR") or ROOT / "build").resolve()
TIMEOUT = 300
CORPUS = [
    Path(folder).resolve()
    for folder in os.getenv("GRADFUSE_GRAPH_CORPUS", "").split(os.pathsep)
    if folder
]

_settings = configparser.ConfigParser(interpolation=None)
_settings.read(BUILD / "tests.ini")
COMPILER = _settings.get("build", "compiler", fallback="cc")
SANITIZERS = _settings.get("build", "sanitizers", fallback="")
STATIC_LLVM = _settings.getboolean("build", "static_llvm", fallback=True)
LLVM_TOOLS = Path(_settings.get("build", "llvm_tools", fallback=""))


def execute(arguments, status=0, **options):
    """Runs a program, and fails the test with its output unless it exits with `status`."""
    arguments = [os.fspath(word) if isinstance(word, Path) else str(word) for word in arguments]
    options["input"] = options.get("input") or ""
    result = subprocess.run(
        arguments, capture_output=True, errors="surrogateescape", timeout=TIMEOUT, **options
    )
    # A sanitizer's report ends a program with the status of bad input.
    sanitized = re.search(r"ERROR: \w+Sanitizer|: runtime error: ", result.stderr)
    if sanitized or status not in (None, result.returncode):
        output = (result.stdout + result.stderr).encode(errors="replace").decode()
        pytest.fail(
            f"{shlex.join(arguments)!a}\nexited with {result.returncode}, not {status}:\n{output}",
            pytrace=False,
        )
    return result


@dataclass
class Run:
    outputs: dict  # by name
    report: dict  # what --json printed


class Command:
    def __init__(self, folder):
        self.folder = folder

    def __call__(self, *arguments, status=0, stdin=None, **options):
        """Runs `gradfuse ARGUMENTS`. `stdin` is text; a `status` of None accepts any."""
        options.setdefault("cwd", self.folder)
        return execute([BUILD / "gradfuse", *arguments], status, input=stdin, **options)

    def run(self, graph, inputs=None, *flags, engine=None, dims=None):
        """Runs a graph, given as a Path, as text or as oneDNN's JSON in a dict, on NumPy arrays."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        if not isinstance(graph, Path):
            text = graph if isinstance(graph, str) else json.dumps(graph)
            graph = folder / "graph"
            graph.write_text(text, encoding="utf-8")
        arguments = ["run", graph, "--json", "--output-dir", folder / "out", *flags]
        for index, (name, array) in enumerate((inputs or {}).items()):
            np.save(folder / f"{index}.npy", array)
            arguments += ["--input", f"{name}={folder}/{index}.npy"]
        for name, extent in (dims or {}).items():
            arguments += ["--dim", f"{name}={extent}"]
        if engine:
            arguments += ["--engine", engine]
        report = json.loads(self(*arguments).stdout)
        return Run({each["name"]: np.load(each["file"]) for each in report["outputs"]}, report)


RUN_LINE = re.compile(r"^[ \t]*# RUN:(.*)$", re.MULTILINE)

# `not` wants the status of bad input, so that a crash does not pass for a refusal.
SHELL_PRELUDE = """
set -eo pipefail
not() { local status=0; "$@" || status=$?; [ $status = 1 ]; }
"""


def has_run_lines(path):
    return RUN_LINE.search(path.read_text(encoding="utf-8", errors="replace")) is not None


class FileCheckFile(pytest.File):
    def collect(self):
        yield FileCheckItem.from_parent(self, name="run")


class FileCheckItem(pytest.Item):
    """Gives the RUN lines to bash, with %s the file, %S its folder and %t a scratch path."""

    def runtest(self):
        lines = RUN_LINE.findall(self.path.read_text(encoding="utf-8", errors="replace"))
        with tempfile.TemporaryDirectory() as folder:
            paths = {"s": self.path, "S": self.path.parent, "t": Path(folder) / "scratch", "%": "%"}
            script = re.sub(
                r"%([sSt%])", lambda match: shlex.quote(str(paths[match[1]])), "\n".join(lines)
            )
            environment = os.environ | {
                "PATH": f"{os.environ['PATH']}{os.pathsep}{LLVM_TOOLS}",
                "GRADFUSE_CACHE_DIR": f"{folder}/cache",
            }
            execute(["bash", "-c", SHELL_PRELUDE + script], cwd=ROOT, env=environment)

    def reportinfo(self):
        return self.path, None, self.path.name
