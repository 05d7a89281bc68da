"""Fuzzes the readers, starting from the project's own files.

What a run learns is kept in the build folder for the next one.
"""

import argparse
import io
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = Path(os.getenv("GRADFUSE_BUILD_DIR") or ROOT / "build-fuzz").resolve()
MAX_LENGTH = 1 << 13


def project_files(suffix):
    paths = [
        path for folder in ("examples", "tests") for path in (ROOT / folder).rglob(f"*{suffix}")
    ]
    return [path.read_bytes() for path in sorted(paths)]


def graph_seeds():
    return [re.sub(rb"(?m)^\s*#.*\n", b"", text) for text in project_files(".gf")]


def rules_seeds():
    """Each built-in paragraph, under a new name so that it loads beside the original."""
    yield from project_files(".rules")
    for path in sorted((ROOT / "passes" / "rules").glob("*.rules")):
        for paragraph in re.sub(rb"(?m)^#.*\n", b"", path.read_bytes()).split(b"\n\n"):
            yield b"gradfuse 1\n" + re.sub(rb"\b(def|rule) ", rb"\1 my_", paragraph) + b"\n"


def onednn_seeds():
    texts = project_files(".json")
    for corpus in filter(None, os.getenv("GRADFUSE_GRAPH_CORPUS", "").split(os.pathsep)):
        texts += [path.read_bytes() for path in sorted(Path(corpus).rglob("*.json"))]
    for text in texts:
        try:
            yield json.dumps(json.loads(text), separators=(",", ":")).encode()
        except ValueError:
            yield text


def npy_seeds():
    for index, dtype in enumerate(["<f4", ">f8", "<f2", ">i2", "<u2", "<i8", "|u1", "|b1"]):
        for shape in [(), (0, 2), (3,), (2, 1, 3)]:
            file = io.BytesIO()
            array = np.ones(shape, dtype, order="CF"[index % 2])
            np.lib.format.write_array(file, array, version=(index % 3 + 1, 0))
            yield file.getvalue()


def safetensors_seeds():
    for dtype, size in [("F32", 4), ("BF16", 2), ("I64", 8), ("BOOL", 1), ("I16", 2)]:
        header, end = {"__metadata__": {"format": "pt"}}, 0
        for shape in [(), (0, 2), (2, 1, 3)]:
            begin, end = end, end + size * int(np.prod(shape))
            header[f"t{len(shape)}"] = {
                "dtype": dtype,
                "shape": shape,
                "data_offsets": [begin, end],
            }
            text = json.dumps(header, separators=(",", ":")).encode()
            yield len(text).to_bytes(8, "little") + text + bytes(end)


def cache_seeds():
    graphs = [
        "input x: f32[N]\noutput y = x + x",
        "input x: f32[N, 3]\nrequire N <= 9\noutput y = sum(x, 0) + constant(f32, [3], [1, 2, 3])",
    ]
    with tempfile.TemporaryDirectory() as folder:
        for graph in graphs:
            command = [BUILD / "gradfuse", "run", "-", "--dim", "N=2", "--cache-dir", folder]
            text = f"gradfuse 1\n{graph}\n".encode()
            subprocess.run(command, input=text, stdout=subprocess.DEVNULL, check=True)
        return [path.read_bytes() for path in sorted(Path(folder).rglob("*")) if path.is_file()]


SEEDS = {
    "graph": graph_seeds,
    "rules": rules_seeds,
    "onednn": onednn_seeds,
    "npy": npy_seeds,
    "safetensors": safetensors_seeds,
    "cache": cache_seeds,
}


def write_dictionary(path):
    """The names in the built-in rules and the IR's manual, which a blind search would not find."""
    files = [*(ROOT / "passes" / "rules").glob("*.rules"), ROOT / "docs" / "ir.md"]
    text = "".join(re.sub(r"#.*", "", file.read_text(encoding="utf-8")) for file in files)
    words = set(re.findall(r"\w+\(|\b(?:[fsu]|bf)\d+\w*", text, re.ASCII))
    words |= set("input output symbol require strides constant role when let sample =>".split())
    words |= {"2147483648", "9223372036854775807", "-9223372036854775808"}
    path.write_text("".join(f'"{word}"\n' for word in sorted(words)))


def prepare(target):
    """Writes the seeds, and gives the fuzzer's command."""
    folder = BUILD / "fuzz" / target
    corpus, seeds = folder / "corpus", folder / "seeds"
    corpus.mkdir(parents=True, exist_ok=True)
    seeds.mkdir(exist_ok=True)
    for index, data in enumerate(SEEDS[target]()):
        (seeds / str(index)).write_bytes(data)
    write_dictionary(folder / "dictionary")
    command = [BUILD / f"fuzz_{target}", corpus, seeds, *HERE.glob(f"found/{target}")]
    command += [f"-dict={folder}/dictionary", f"-artifact_prefix={folder}/", "-timeout=60"]
    command += ["-rss_limit_mb=4096", "-malloc_limit_mb=1000000"]  # a refusal is the library's job
    return [*command, f"-max_len={MAX_LENGTH}"]


def fuzz(target, seconds, seed):
    command = [*prepare(target), f"-max_total_time={seconds}", f"-seed={seed}"]
    environment = os.environ | {"ASAN_OPTIONS": "allocator_may_return_null=1"}
    result = subprocess.run(command, env=environment, capture_output=True, errors="replace")
    if result.returncode:
        print(re.sub(r"(?m)^#\d+\t.*\n", "", result.stderr), file=sys.stderr)
        print(f"{target}: FAILED; once it is mended, keep the input in tests/fuzz/found/{target}/")
    else:
        runs, taken = re.findall(r"Done (\d+) runs in (\d+) second", result.stderr)[-1]
        edges = re.findall(r"cov: (\d+)", result.stderr)[-1]
        print(f"{target}: {runs} inputs in {taken} s reached {edges} edges, with no finding")
    return result.returncode == 0


def main():
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("seconds", nargs="?", type=int, default=60, help="for each target")
    parser.add_argument("targets", nargs="*", help=f"some of {', '.join(SEEDS)} (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="0, the default, picks a new one")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(SEEDS):
        parser.error(f"there is no target {', '.join(sorted(unknown))}")
    passed = [fuzz(target, options.seconds, options.seed) for target in options.targets or SEEDS]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
