"""How often `gradfuse compare` gives the right verdict, and how soon."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import machine
import numpy as np

RUNS = 20
GRAPH = """gradfuse 1
input a: f32[512, 1050]
input b: f32[1050, 512]
output y = matmul(slice(a, 1, 0, {0}), slice(b, 0, 0, {0}))
"""


def verdicts(depth, threads):
    """Of a product of depth 1000 against one of this depth, each with the seconds that it took."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in ("graph.gf", "baseline.gf")]
        for path, each in zip(paths, (1000, depth), strict=True):
            path.write_text(GRAPH.format(each))
        zeros = Path(folder, "b.npy")  # so that both depths give the same values
        np.save(zeros, np.float32(np.arange(1050) < 1000)[:, None].repeat(512, 1))
        command = [machine.BUILD / "gradfuse", "compare", *paths, "--json", f"--input=b={zeros}"]
        for _ in range(RUNS):
            start = time.perf_counter()
            report = json.loads(subprocess.check_output([*command, f"--threads={threads}"]))
            yield report["verdict"], time.perf_counter() - start
