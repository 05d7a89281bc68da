"""Times gradfuse beside PyTorch, Inductor, XLA, oneDNN and ONNX Runtime, and checks values.

Results are merged into one JSON file, so rows may be run a few at a time.
"""

import argparse
import fnmatch
import json
import os
import sys
from pathlib import Path

import against
import machine
import report
import suites
from measure import Bench
from rows import all_rows

PEERS = ["eager", "inductor", "xla", "onednn", "onnxruntime", "llama.cpp", "openvino"]


def parse_options():
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", help="names, prefixes, patterns or groups (default: all)")
    add("--list", action="store_true", help="show the chosen rows and stop")
    add("--peers", default=",".join(PEERS), help="some of %(default)s, or none")
    add("--against", type=Path, metavar="BUILD", help="time only us, beside another build folder")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--turns", type=int, help="medians for each runner (default: 5)")
    add("--seconds", type=float, help="for each median (default: 0.15)")
    add("--quick", action="store_true", help="two short turns, and no interpreter")
    add("--profile", action="store_true", help="show the time of each of our kernels")
    add("--warm", action="store_true", help="only fill the peers' compile caches")
    add("--results", type=Path, default=machine.BUILD / "bench/results.json")
    add("--report", action="store_true", help="measure nothing, and show the saved results")
    add("--write-docs", action="store_true", help="put the saved results in docs/performance.md")
    options = parser.parse_args()
    options.peers = [] if options.peers == "none" else options.peers.split(",")
    if unknown := set(options.peers) - set(PEERS):
        parser.error(f"no peer is called {', '.join(sorted(unknown))}")
    if not 1 <= options.threads <= len(os.sched_getaffinity(0)):
        parser.error("--threads must be from 1 to the number of cores")
    if options.against:
        if not (options.against / "libgradfuse.so").exists() or not machine.checkout_of(
            options.against
        ):
            parser.error(
                f"--against expects a build folder with libgradfuse.so, not {options.against}"
            )
        options.peers = [against.OTHER]
        options.turns = options.turns or (8 if options.quick else 20)
        options.seconds = options.seconds or 0.02
    options.turns = options.turns or (2 if options.quick else 5)
    options.seconds = options.seconds or (0.05 if options.quick else 0.15)
    return parser, options


def matches(row, word):
    return word == row.group or fnmatch.fnmatch(row.name, word) or row.name.startswith(word + "-")


def choose(parser, rows, words):
    for word in words:
        if not any(matches(row, word) for row in rows):
            parser.error(f"no row matches '{word}'; see --list")
    return [row for row in rows if not words or any(matches(row, word) for word in words)]


def note(message):
    print(message, file=sys.stderr, flush=True)


def save(path, saved):
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".tmp")
    draft.write_text(json.dumps(saved, indent=1))
    draft.replace(path)


def run(rows, options, saved):
    """Measures the rows, and gives their results."""
    here = {"cpu": machine.cpu_name(), "threads": options.threads}
    if saved.get("machine", here) != here:
        sys.exit(f"{options.results} is for another CPU or thread count; choose another --results")
    saved["machine"] = here
    peaks = machine.measure_peaks(options.threads)
    # A shared core can only lower a peak of arithmetic, so the best of all runs is the truest.
    for kind, peak in saved.get("peaks", {}).items():
        if not kind.endswith("bytes"):
            peaks[kind] = max(peak, peaks.get(kind, 0))
    saved["peaks"] = peaks
    bench, fresh = Bench(options, saved["peaks"], note), {}
    try:
        for number, row in enumerate(rows, 1):
            note(f"[{number}/{len(rows)}] {row.name}")
            if isinstance(row, suites.Suite):
                with bench.quiet():
                    results = suites.measure(row, options)
            else:
                results = {row.name: bench.measure(row)}
            fresh |= results
            for result in results.values():
                note(report.progress(result))
            if not options.warm:
                saved.setdefault("rows", {}).update(results)
                saved.setdefault("versions", {}).update(bench.versions)
                save(options.results, saved)
    finally:
        bench.close()
    return fresh


def status_of(results):
    return int(any(result["failures"] for result in results.values()))


def main():
    parser, options = parse_options()
    everything = all_rows() + suites.SUITES
    rows = choose(parser, everything, options.rows)
    if options.list:
        print("\n".join(f"{row.group:8} {row.name:60} {row.title}" for row in rows))
        return 0
    if not os.environ.get("GRADFUSE_GRAPH_CORPUS") and not options.rows:
        note("GRADFUSE_GRAPH_CORPUS is not set, so oneDNN's graph files are left out")

    # XLA has no setting for its threads, so every runner is held to the same cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    if options.against:
        results = against.run(rows, options, note)
        print(against.markdown(results))
        return status_of(results)

    saved = json.loads(options.results.read_text()) if options.results.exists() else {}
    if options.report and not saved:
        sys.exit(f"{options.results} has no results yet")
    results = saved["rows"] if options.report else run(rows, options, saved)
    names = [row.name for row in everything]
    if not options.warm:
        print(report.markdown(saved | {"rows": results}, names))
    if options.write_docs:
        report.write_docs(saved, names, machine.ROOT / "docs")
    return status_of(results)


if __name__ == "__main__":
    sys.exit(main())
