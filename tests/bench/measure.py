"""Measuring one row: the runners take turns, and each one's best median counts."""

import contextlib
import math
import os

import machine
import numpy as np
from rows import Entry
from runners import RefusedError
from worker import RunnerError, Worker


def largest_error(ours, theirs):
    """Over the outputs, relative to each one's largest value."""
    if ours.keys() != theirs.keys():
        raise RunnerError(f"it gives {sorted(theirs)}, and we give {sorted(ours)}")
    worst = 0.0
    for name, output in theirs.items():
        expected, actual = np.asarray(output, np.float32), np.asarray(ours[name], np.float32)
        finite = np.isfinite(expected)
        if not np.array_equal(expected[~finite], actual[~finite], equal_nan=True):
            return math.inf
        # A gradient that is 0 on paper, as with one key, is only rounding on either side.
        scale = max(
            float(abs(expected[finite]).max(initial=0)), 0.1 if name.startswith("d_") else 1e-30
        )
        error = float(abs(actual[finite] - expected[finite]).max(initial=0)) / scale
        worst = max(worst, error if math.isfinite(error) else math.inf)
    return worst


def tolerance(work):
    if hasattr(work, "tolerance"):
        return work.tolerance
    text = getattr(work, "dtype", "") + os.path.basename(getattr(work, "path", ""))
    return 4e-2 if any(narrow in text for narrow in ("f16", "fp8", "int8-bs")) else 2e-4


def shares_of_peaks(work, peaks, ms):
    """A CPU with no instructions for a workload's type is held to its f32 peak."""
    amounts = {kind: getattr(work, kind, 0) for kind in ("flops", "read_bytes", "mixed_bytes")}
    if getattr(work, "peak", None) in peaks:
        amounts[work.peak] = amounts.pop("flops")
    return {kind: amount / ms / 1e6 / peaks[kind] for kind, amount in amounts.items() if amount}


class Bench:
    def __init__(self, options, peaks, note):
        self.options, self.peaks, self.note = options, peaks, note
        self.workers, self.missing, self.versions = {}, {}, {}

    def worker(self, runner, copy):
        """None if the runner is not installed."""
        worker = self.workers.get((runner, copy))
        if runner not in self.missing and (not worker or worker.process.poll() is not None):
            try:
                worker = Worker(runner, self.options.threads, self.options.against)
                self.workers[runner, copy] = worker
                self.versions[runner] = worker.version
            except (RunnerError, OSError) as error:
                self.missing[runner] = str(error)
                self.note(f"{runner} is left out: {error}")
        return None if runner in self.missing else worker

    def close(self):
        for worker in self.workers.values():
            worker.close()

    @contextlib.contextmanager
    def quiet(self, but=None):
        with contextlib.ExitStack() as stack:
            for worker in self.workers.values():
                if worker is not but:
                    stack.enter_context(worker.paused())
            yield

    def enter(self, row, result):
        """Prepares each entry that can run, ours last, and gives it with its worker."""
        wanted = [peer for peer in row.peers if peer.runner in (*self.options.peers, "gradfuse")]
        entered = {}
        for entry in [*wanted, Entry("gradfuse", row.workload, threads=row.threads)]:
            ours = entry.name == "gradfuse"
            if ours and row.needs_peer and not entered:
                break
            copy = sum(other.runner == entry.runner for other in entered)
            if not (worker := self.worker(entry.runner, copy)):
                continue
            try:
                worker.call("prepare", entry, self.options.threads)
                runs = row.measure != "scratch" and (entry.timed or row.measure != "run")
                result["runners"][entry.name] = worker.call("warm" if runs else "facts")
                entered[entry] = worker
            except RefusedError as error:
                result["notes"].append(f"{entry.name} refuses it: {error}")
            except RunnerError as error:
                # An older build may lack an op.
                kind = "notes" if entry.runner == "other" else "failures"
                result[kind].append(f"{entry.name}: {error}")
        return entered

    def check(self, row, entered, result):
        *peers, (_, ours) = entered.items()
        compared = [(entry, worker) for entry, worker in peers if entry.compared]
        has_expected = hasattr(row.workload, "expected")
        outputs = ours.call("outputs") if compared or has_expected else None
        if has_expected:
            expected = ours.call("expected", outputs)
            error = largest_error({name: outputs[name] for name in expected}, expected)
            result["checked"].append("NumPy")
            if error > row.workload.layer_tolerance:
                result["failures"].append(f"our values differ from NumPy's by {error:.2g}")
        for entry, worker in compared:
            error = largest_error(outputs, worker.call("outputs"))
            result["checked"].append(entry.name)
            if error > tolerance(row.workload):
                result["failures"].append(f"our values differ from {entry.name}'s by {error:.2g}")
        if not result["checked"] and not self.options.quick:
            ours.call("check")
            result["checked"].append("the reference interpreter")

    def request(self, row):
        return ["compile_ms"] if row.measure == "compile" else ["median_ms", self.options.seconds]

    def take_turns(self, row, entered, result):
        timed = [(entry.name, worker) for entry, worker in entered.items() if entry.timed]
        peaks, factors = {}, {entry.name: entry.factor for entry in entered}
        for turn in range(self.options.turns):
            if row.measure == "bandwidth":  # what memory gives changes by the minute
                with self.quiet():
                    measured = machine.measure_peaks(self.options.threads)
                for kind, peak in measured.items():
                    peaks[kind] = max(peak, peaks.get(kind, 0))
                result["peaks"] = peaks
            best = min(
                result["runners"][name].get("ms", math.inf) for name, _ in timed[:-1] or timed
            )
            for name, worker in timed:
                facts = result["runners"][name]
                # A slow peer that has twice taken double the best peer's time cannot win.
                if turn >= 2 and name != "gradfuse" and facts["ms"] > max(2 * best, 200):
                    continue
                with self.quiet(but=worker):
                    ms = worker.call(*self.request(row)) * factors[name]
                facts["ms"] = min(facts.get("ms", math.inf), ms)

    def score(self, row, result):
        ours = result["runners"]["gradfuse"]
        if row.measure == "scratch":
            result["ratio"] = row.allowed_bytes / max(ours["scratch_bytes"], 1)
            return
        shares = shares_of_peaks(row.workload, result.get("peaks", self.peaks), ours["ms"])
        if row.measure == "bandwidth":
            shares = {kind: share for kind, share in shares.items() if kind.endswith("bytes")}
        if shares and row.measure != "compile":  # the peak that it is nearest is what limits it
            result |= {"share": max(shares.values()), "share_of": max(shares, key=shares.get)}
        times = {name: facts["ms"] for name, facts in result["runners"].items() if "ms" in facts}
        del times["gradfuse"]
        if row.measure == "bandwidth":
            result["ratio"] = result["share"]
        elif times:
            result["fastest"] = min(times, key=times.get)
            result["ratio"] = times[result["fastest"]] / ours["ms"]

    def measure(self, row):
        result = {"title": row.title, "group": row.group, "bar": row.bar, "measure": row.measure}
        result |= {"runners": {}, "checked": [], "notes": [], "failures": []}
        entered = self.enter(row, result)
        try:
            if "gradfuse" in result["runners"] and not self.options.warm:
                if row.measure != "scratch":
                    self.check(row, entered, result)
                    self.take_turns(row, entered, result)
                self.score(row, result)
                if self.options.profile and row.measure != "scratch":
                    result["profile"] = list(entered.values())[-1].call("profile")
            for worker in entered.values():
                worker.call("finish")
        except (RunnerError, RefusedError) as error:
            result["failures"].append(str(error))
        return result
