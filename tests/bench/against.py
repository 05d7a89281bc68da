"""Our side of each row on two builds of the library, to tell whether a change costs speed."""

import statistics
import time
from dataclasses import replace

import report
from measure import Bench
from rows import Entry, Row

BAR = 0.97
OTHER = "other"
SECONDS_FOR_A_ROW = 4  # after which a slow row stops short of its turns
LEAST_TURNS = 3


def rows_of(rows):
    """One for each workload that is timed."""
    found = {}
    for row in rows:
        if isinstance(row, Row) and row.measure != "scratch":
            measure = "compile" if row.measure == "compile" else "run"
            changes = {"peers": (Entry(OTHER, row.workload),), "bar": BAR, "needs_peer": True}
            found.setdefault((row.workload, measure), replace(row, measure=measure, **changes))
    return list(found.values())


class Comparison(Bench):
    """The machine's speed drifts, so each ratio is of two short turns that are side by side."""

    def one_pair(self, row, entered, times):
        pair = list(entered.items())
        for entry, worker in pair[:: -1 if len(times[OTHER]) % 2 else 1]:
            with self.quiet(but=worker):
                times[entry.name].append(worker.call(*self.request(row)))

    def take_turns(self, row, entered, result):
        times = {entry.name: [] for entry in entered}
        for _ in range(3):  # a row that seems to lose is given more turns
            deadline = time.monotonic() + SECONDS_FOR_A_ROW
            for turn in range(self.options.turns):
                if turn < LEAST_TURNS or time.monotonic() < deadline:
                    self.one_pair(row, entered, times)
            ratios = sorted(a / b for a, b in zip(times[OTHER], times["gradfuse"], strict=True))
            if statistics.median(ratios) >= BAR:
                break
        for name, each in times.items():
            result["runners"][name]["ms"] = min(each)
        result["ratios"] = ratios

    def score(self, _, result):
        result["ratio"] = statistics.median(result["ratios"])


def line(name, result):
    if "ratio" not in result:
        return f"| {name} | | | {report.verdict(result) or 'not run'} | | |"
    ratios, quarter = result["ratios"], len(result["ratios"]) // 4
    cells = [name, *(report.amount(result, runner) for runner in (OTHER, "gradfuse"))]
    cells += [report.verdict(result), f"{ratios[quarter]:.2f} to {ratios[-1 - quarter]:.2f}"]
    return f"| {' | '.join(cells)} | {len(ratios)} |"


def markdown(results):
    lines = ["| Row | Other build | This build | Speed | Middle half | Turns |", "|---" * 6 + "|"]
    lines += [line(name, result) for name, result in results.items()]
    ratios = [result["ratio"] for result in results.values() if "ratio" in result]
    if ratios:
        losses, mean = sum(ratio < BAR for ratio in ratios), statistics.geometric_mean(ratios)
        lines += ["", f"{losses} of {len(ratios)} rows lose more than {1 - BAR:.0%}."]
        lines[-1] += f" The geometric mean is {mean:.3f}x."
    return "\n".join(lines)


def run(rows, options, note):
    rows, bench, results = rows_of(rows), Comparison(options, {}, note), {}
    try:
        if not bench.worker(OTHER, 0):
            raise SystemExit(f"the build in {options.against} cannot be loaded")
        for number, row in enumerate(rows, 1):
            note(f"[{number}/{len(rows)}] {row.name}")
            results[row.name] = bench.measure(row)
            note(report.progress(results[row.name]))
    finally:
        bench.close()
    return results
