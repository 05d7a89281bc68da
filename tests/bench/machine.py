"""What the benchmark runs on, and the C programs that it builds for that."""

import functools
import json
import os
import platform
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BUILD = Path(os.environ.get("GRADFUSE_LIBRARY", ROOT / "build/libgradfuse.so")).resolve().parent
CPU_INFO = Path("/proc/cpuinfo")


def built(source, *flags):
    """The program for a source file of this folder."""
    source = HERE / source
    program = BUILD / "bench" / source.stem
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        program.parent.mkdir(parents=True, exist_ok=True)
        compiler = "cc" if source.suffix == ".c" else "c++"
        subprocess.run([compiler, "-O2", "-fopenmp", source, "-o", program, *flags], check=True)
    return program


def json_from(command, threads):
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    return json.loads(subprocess.check_output(command, env=environment))


def measure_peaks(threads):
    """In billions a second, under the names by which workloads count their work."""
    program = built("peaks.c", "-march=native", "-ffp-contract=fast")
    return json_from([program, str(beyond_caches() >> 20)], threads)


@functools.cache
def beyond_caches():
    """Four times the largest caches that our cores have between them, and at least 128 MiB."""
    caches = {}
    for core in os.sched_getaffinity(0):
        for size in Path(f"/sys/devices/system/cpu/cpu{core}/cache").glob("index*/size"):
            kib, sharers = size.read_text(), size.with_name("shared_cpu_list").read_text()
            caches[sharers] = max(caches.get(sharers, 0), int(kib.strip().rstrip("K")) << 10)
    largest = max(caches.values(), default=0)
    return max(4 * sum(size for size in caches.values() if size == largest), 128 << 20)


def checkout_of(build):
    """The sources of a build folder, or None."""
    cache = build / "CMakeCache.txt"
    found = cache.exists() and re.search("^CMAKE_HOME_DIRECTORY:.*?=(.*)", cache.read_text(), re.M)
    return Path(found[1]) if found else None


def cpu_has(feature):
    return feature in CPU_INFO.read_text().split()


def cpu_name():
    name = re.search(r"model name\s*: (.*)", CPU_INFO.read_text())
    wanted = ["avx2", "avx512f", "avx512_bf16", "avx512_vnni", "amx_tile", "asimd", "bf16"]
    features = ", ".join(filter(cpu_has, wanted))
    return f"{name[1] if name else platform.machine()} ({features})"
