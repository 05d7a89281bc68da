"""Measures this machine's row of codegen/target/tuning.c, by forcing plans on products.

Each field is swept with the others as the table has them now.
"""

import argparse
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from graphs import graphs_of
from machine import ROOT, beyond_caches, cpu_name
from measure import largest_error
from products import Chain
from runners.ours import Programs
from workloads import Matmul

import gradfuse

TARGET = ROOT / "codegen/target"
ALWAYS = 1 << 20  # as the most rows for which a plan does something
LEAST_GAIN = 0.02  # a smaller one may be noise, and the value stays
WIDEST_BLOCK = 2048
MATMUL_TOLERANCE = 2e-5


@dataclass(frozen=True)
class Row:
    name: str
    fields: dict  # the text of each field of struct tuning
    lanes: int
    registers: int

    def value(self, fields):
        return "x".join(self.fields[field] for field in fields.split())


def current_row(target):
    cpus, header, table = (
        re.sub("//.*", "", (TARGET / name).read_text())
        for name in ("cpus.c", "tuning.h", "tuning.c")
    )
    cpu = re.search(rf'\{{"{target}",.*?(\d+),\s*(\d+),\s*&tuning_table\[(\w+)\]', cpus, re.S)
    vector_bytes, registers, name = cpu.groups()
    fields = re.findall(r"(\w+)[,;]", re.search(r"struct tuning \{(.*?)\}", header, re.S)[1])
    values = re.search(rf"\[{name}\]\s*= \{{(.*?)\}}", table, re.S)[1].split(",")
    texts = dict(zip(fields, map(str.strip, values), strict=True))
    return Row(name, texts, int(vector_bytes) // 4, int(registers))


def plan_of(work, forced=""):
    """The fields that the library chooses for the workload's first product."""
    (graph,) = graphs_of(work, work.inputs())
    line = re.search(r"product \d+: (.*)", graph.dump("plan", plan=forced, pack_constants=True))[1]
    return dict(field.split("=") for field in line.split())


def sizes(text):
    return [int(size) for size in text.split("x")]


def with_depth(work, depth, forced, panel):
    """A block of that depth that takes as much of the cache as the library's own does."""
    shallow = (
        replace(work, k=128)
        if isinstance(work, Matmul)
        else replace(work, width=128, least_bytes=1)
    )
    rows, columns, _ = sizes(plan_of(shallow, f"{forced} tile=1x1")["block"])
    columns = min(columns * 128 // depth, WIDEST_BLOCK) // panel * panel
    return f"{forced} block={rows}x{max(columns, panel)}x{depth}"


@dataclass(frozen=True)
class Sweep:
    fields: str  # with spaces between several, whose values have an x between them
    values: tuple
    workloads: tuple
    plan: Callable  # of a workload and a value


def tile_sweeps(row, matmul, chain):
    vectors = row.fields["tile_vectors"]
    # A tile also needs a register for each vector of B, and one for an element of A.
    tiles = [f"{min((row.registers - 1) // v - 1, 8)}x{v}" for v in (2, 3, 4)]
    return [
        Sweep(
            "tile_rows tile_vectors", tiles, (matmul("nn"), matmul("tn")), lambda _, v: f"tile={v}"
        ),
        Sweep(
            "scaled_tile_rows",
            (2, 3, 4, 5, 6),
            (chain("w4", 120, True), chain("w8", 120, True)),
            lambda _, v: f"tile={v}x{vectors}",
        ),
    ]


def block_sweeps(row, matmul, chain):
    height, vectors = sizes(row.value("tile_rows tile_vectors"))

    def rows(work, value):
        _, columns, depth = sizes(plan_of(work)["block"])
        return f"block={value}x{columns}x{depth}"

    def depths(field, values, workloads, forced):
        return Sweep(
            field,
            values,
            workloads,
            lambda w, v: with_depth(w, int(v), forced, vectors * row.lanes),
        )

    tall = [replace(work, m=4 * work.m) for work in (matmul("nn"), matmul("tn"))]
    packed = (128, 160, 256, 384, 512)
    return [
        Sweep("block_rows", (264, 528, 1056, 2112), tall, rows),
        Sweep(
            "strip_tiles",
            (4, 8, 16, 32),
            (matmul("nn"), matmul("tn")),
            lambda _, v: f"strip={int(v) * height}",
        ),
        depths(
            "in_place_depth",
            (256, 512, 1024, 2048),
            (matmul("nn"), matmul("nt")),
            "a=in_place b=packed",
        ),
        depths("direct_depth", packed, (matmul("tn"),), "a=packed b=packed sums=result"),
        depths("scratch_depth", packed, (matmul("tn"),), "a=packed b=packed sums=scratch"),
        depths(
            "panel_depth",
            (128, 256, 512, 1024),
            (chain("f32", 32), chain("f32", 64)),
            f"right=1 b=prepared panel_rows={ALWAYS}",
        ),
    ]


def few_row_sweeps(row, matmul, chain):
    def in_place(work, most):
        if work.m > int(most):
            return "right=1 b=packed"
        few = replace(work, m=min(work.m, int(row.value("unpacked_rows"))))
        plan = plan_of(few, "right=1 b=in_place")
        _, columns, depth = sizes(plan["block"])
        return f"right=1 b=in_place block={work.m}x{columns}x{depth} prefetch={plan['prefetch']}"

    def threshold(field, kind, values):
        return Sweep(
            field,
            values,
            [chain(kind, rows) for rows in values],
            lambda work, most: (
                f"right=1 b=prepared {field}={ALWAYS if work.rows <= int(most) else 0}"
            ),
        )

    some = (32, 64, 128, 192, 256)
    wide = matmul("nn")
    return [
        Sweep(
            "unpacked_rows",
            some,
            [replace(wide, m=rows, n=2 * wide.n + 64) for rows in some],
            in_place,
        ),
        threshold("panel_rows", "f32", some),
        threshold("decoded_rows", "w4", (6, 12, 18, 24, 48)),
        Sweep(
            "prefetch_bytes",
            (0, 1024, 2048, 4096, 8192),
            (chain("bf16", 1), chain("w4", 1), chain("w4", 1, True)),
            lambda _, v: f"b=prepared prefetch={v}",
        ),
    ]


def sweeps(row, quick):
    side = 192 if quick else 1024

    def matmul(form):
        return Matmul(side, side, 2 * side, form)

    def chain(kind, rows, quantized=False):
        """Its weights come from memory, unless the run is quick."""
        return Chain(kind, rows, 2 * side, 4 * side, 1 if quick else beyond_caches(), quantized)

    return [
        sweep
        for group in (tile_sweeps, block_sweeps, few_row_sweeps)
        for sweep in group(row, matmul, chain)
    ]


def check(work, inputs, job, plan):
    outputs = job.outputs()
    if isinstance(work, Matmul):
        a, b = (
            inputs[name].T if form == "t" else inputs[name]
            for name, form in zip("ab", work.form, strict=True)
        )
        expected, tolerance = {"y": a @ b}, MATMUL_TOLERANCE
    else:
        expected, tolerance = work.expected(outputs), work.layer_tolerance
    error = largest_error({name: outputs[name] for name in expected}, expected)
    if error > tolerance:
        sys.exit(f"tune: with `{plan}`, {work} differs from NumPy by {error:.2g}")


def seconds_of(job):
    start = time.perf_counter()
    job.run()
    return time.perf_counter() - start


def time_plans(work, plans, options):
    """Each plan's median. They take turns, so a change in the machine's speed meets them all."""
    inputs = work.inputs()
    threads = options.threads
    jobs = {plan: Programs(work, inputs, threads, plan=plan) for plan in dict.fromkeys(plans)}
    for plan, job in jobs.items():
        check(work, inputs, job, plan)
    for job in jobs.values():  # checking has emptied the caches
        job.run()
    times, end = {plan: [] for plan in jobs}, time.perf_counter() + options.seconds * len(jobs)
    while time.perf_counter() < end or len(times[plans[0]]) < options.turns:
        for plan, job in jobs.items():
            times[plan].append(seconds_of(job))
    return [statistics.median(times[plan]) for plan in plans]


def measure(sweep, current, options):
    """By value: its time over the current value's, as the geometric mean of the workloads."""
    others = [str(value) for value in sweep.values if str(value) != current]
    values = [current, *(others[:1] if options.quick else others)]
    workloads = sweep.workloads[:2][-1:] if options.quick else sweep.workloads
    times = [
        time_plans(work, [sweep.plan(work, value) for value in values], options)
        for work in workloads
    ]
    ratios = {
        value: statistics.geometric_mean(each[i] / each[0] for each in times)
        for i, value in enumerate(values)
    }
    return dict(sorted(ratios.items(), key=lambda item: sizes(item[0])))


def parse_options():
    parser = argparse.ArgumentParser(prog="./dev tune", description=__doc__)
    parser.add_argument("fields", nargs="*", help="sweeps only these fields of struct tuning")
    parser.add_argument(
        "--threads", type=int, default=gradfuse.host_info().threads, help="default: all"
    )
    parser.add_argument(
        "--seconds", type=float, default=1, help="for each plan on each workload (default 1)"
    )
    parser.add_argument(
        "--quick", action="store_true", help="a smoke run on small sizes, whose row means nothing"
    )
    options = parser.parse_args()
    options.turns = 1 if options.quick else 5
    options.seconds *= not options.quick
    return parser, options


def main():
    parser, options = parse_options()
    target = gradfuse.host_info().target
    row = current_row(target)
    chosen = sweeps(row, options.quick)
    known = [field for sweep in chosen for field in sweep.fields.split()]
    if unknown := set(options.fields) - set(known):
        parser.error(f"no plan sets {', '.join(sorted(unknown))}; expected {', '.join(known)}")
    if options.fields:
        chosen = [sweep for sweep in chosen if set(sweep.fields.split()) & set(options.fields)]

    print(f"{cpu_name()}, target {target}, {options.threads} threads")
    print("Times are relative to that of the current value, and * marks the one that is chosen.\n")
    tuned = dict(row.fields)
    for sweep in chosen:
        current = row.value(sweep.fields)
        ratios = measure(sweep, current, options)
        best = min(ratios, key=ratios.get)
        best = best if ratios[best] < 1 - LEAST_GAIN else current
        tuned.update(zip(sweep.fields.split(), best.split("x"), strict=True))
        cells = [f"{'*' * (value == best)}{value}: {ratio:.2f}" for value, ratio in ratios.items()]
        print(f"{sweep.fields:24}{''.join(f'{cell:>13}' for cell in cells)}", flush=True)
    swept = [field for sweep in chosen for field in sweep.fields.split()]
    print(
        f"\nNot measured: {', '.join(field for field in list(tuned)[1:] if field not in swept)}\n"
    )
    print(f"    [{row.name}] = {{{', '.join(tuned.values())}}},")


if __name__ == "__main__":
    main()
