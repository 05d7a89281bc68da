"""Each runner lives in a process of its own, so that no two share threads, libraries or memory."""

import contextlib
import ctypes
import gc
import importlib
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import machine
from products import Chain
from runners import RefusedError

MODULES = {
    "gradfuse": "ours",
    "other": "ours",
    "eager": "pytorch",
    "inductor": "pytorch",
    "xla": "xla",
    "onednn": "onednn",
    "onnxruntime": "onnx_runtime",
}
# The variables that name the environments of the peers that have their own.
ENVIRONMENTS = {"xla": "GRADFUSE_PEERS_JAX", "onnxruntime": "GRADFUSE_PEERS_ONNX"}


class RunnerError(Exception):
    """A runner failed, or is not installed."""


class Worker:
    """Calls the methods of a Session in another process."""

    def __init__(self, runner, threads, build=None):
        environment = os.environ | {"OMP_NUM_THREADS": str(threads), "JAX_PLATFORMS": "cpu"}
        python, sleef = sys.executable, Path(sys.prefix, "lib/libsleef.so.3")
        if runner in ENVIRONMENTS and (prefix := os.environ.get(ENVIRONMENTS[runner])):
            python = f"{prefix}/bin/python"
        if runner == "other":
            environment["GRADFUSE_LIBRARY"] = str(build.resolve() / "libgradfuse.so")
            environment["PYTHONPATH"] = str(machine.checkout_of(build) / "capi/python")
        # Without it, conda-forge's Inductor silently generates scalar code.
        if runner == "inductor" and sleef.exists():
            environment["LD_PRELOAD"] = str(sleef)
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.log}
        self.process = subprocess.Popen([python, __file__], env=environment, **pipes)
        self.version = self.call("load", runner)

    def call(self, method, *arguments):
        try:
            pickle.dump((method, arguments), self.process.stdin)
            self.process.stdin.flush()
            failure, result = pickle.load(self.process.stdout)
        except (EOFError, BrokenPipeError):
            status = self.process.wait()
            self.log.seek(0)
            last = self.log.read().decode(errors="replace")[-400:].strip()
            raise RunnerError(f"the process ended with status {status}. {last}") from None
        if failure:
            raise (RefusedError if failure == "refused" else RunnerError)(result)
        return result

    @contextlib.contextmanager
    def paused(self):
        """An idle OpenMP thread spins for up to 200 ms, on a core that the next runner needs."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def close(self):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.wait()


def resident_mib(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def return_free_memory():
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", lambda _: None)(0)


class Session:
    def load(self, runner):
        self.module = importlib.import_module(f"runners.{MODULES[runner]}")
        return self.module.version()

    def prepare(self, entry, threads):
        self.finish()
        self.workload = entry.workload
        self.idle_mib = resident_mib("VmRSS")
        self.job = self.module.prepare(entry, entry.workload.inputs(), entry.threads or threads)

    def warm(self):
        """Gives the facts, with the memory that a run holds at its peak, tensors included."""
        self.job.run()
        if isinstance(self.workload, Chain):  # whose weights are kept from row to row
            return self.job.facts()
        return_free_memory()
        try:
            Path("/proc/self/clear_refs").write_text("5")
        except OSError:
            return self.job.facts()
        self.job.run()
        return {"peak_mib": resident_mib("VmHWM") - self.idle_mib} | self.job.facts()

    def expected(self, outputs):
        return self.workload.expected(outputs)

    def finish(self):
        self.job = None
        return_free_memory()

    def __getattr__(self, name):
        return getattr(self.job, name)


def serve():
    # Whatever a peer prints goes to the log, and not among the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    session = Session()
    while sys.stdin.buffer.peek():
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = None, getattr(session, method)(*arguments)
        except RefusedError as error:
            reply = "refused", str(error)
        except Exception as error:
            reply = "failed", f"{type(error).__name__}: {error}"
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    serve()
