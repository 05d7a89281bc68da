"""Fine-tuning a pretrained language model with LoRA, under `gradfuse.compile()` and its peers.

Each side has a process of its own with empty caches, so its first step and its memory are its own.
The processes then take turns at the timed steps.
"""

import argparse
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import machine
import models

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANK = 16
# Small models hide the cost of packing. This one has random weights.
WIDE = {"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 32, "head_dim": 64}
WIDE |= {"num_key_value_heads": 4, "num_hidden_layers": 4, "vocab_size": 32000}


@dataclass(frozen=True)
class Side:
    runner: str = "gradfuse"
    layers: int | None = None
    batch: int = 2
    length: int = 256
    weights: str | None = None
    bf16: bool = False
    is_wide: bool = False


def mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def load(side: Side) -> Any:
    import peft
    import torch
    import transformers

    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    depth = {"num_hidden_layers": side.layers} if side.layers else {}
    if side.is_wide:
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**WIDE | depth))
    else:
        kind = transformers.AutoModelForCausalLM
        model = kind.from_pretrained(MODEL, dtype=torch.float32, **depth)
    config = peft.LoraConfig(r=RANK, target_modules="all-linear", task_type="CAUSAL_LM")
    return peft.get_peft_model(model, config).train()


class Worker:
    """One side. Each public method answers one line of standard input."""

    def __init__(self, side: Side) -> None:
        import torch
        import transformers

        self._side, self._model, self._record = side, load(side), None
        self._run, self._steps = self._model, 0
        adapters = [parameter for parameter in self._model.parameters() if parameter.requires_grad]
        self._optimizer = torch.optim.AdamW(adapters, lr=1e-4, fused=True)
        text = "".join(page.read_text() for page in sorted(machine.ROOT.glob("docs/*.md")))
        ids = transformers.AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids
        self._ids = ids[0] % self._model.config.vocab_size
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of loading
        self._loaded_mib = mebibytes("VmRSS")

    def _compile(self) -> None:
        if self._side.runner != "gradfuse":
            self._run = models.compile_with(self._side.runner, self._model)
            return
        import gradfuse.pytorch

        self._record = gradfuse.pytorch.Explanation()
        gradfuse.compile(self._model, weights=self._side.weights, record=self._record)

    def first(self) -> dict[str, float]:
        start = time.perf_counter()
        self._compile()
        return self.step() | {"ms": 1e3 * (time.perf_counter() - start)}

    def step(self, extra: int = 0) -> dict[str, float]:
        import torch

        count = self._side.batch * (self._side.length + extra)
        ids = self._ids.roll(-self._steps * count)[:count].view(self._side.batch, -1)
        self._steps += 1
        start = time.perf_counter()
        with torch.autocast("cpu", enabled=self._side.bf16):
            loss = self._run(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        self._optimizer.step()
        self._optimizer.zero_grad()
        return {"ms": 1e3 * (time.perf_counter() - start), "loss": loss.item()}

    def graphs_for_a_new_length(self) -> int:
        before = len(self._record.graphs)
        self.step(extra=37)
        return len(self._record.graphs) - before

    def fallbacks(self) -> list[str]:
        return [f"{each.op} fell back" for each in self._record.fallbacks] if self._record else []

    def peak(self) -> float:
        return mebibytes("VmHWM") - self._loaded_mib

    def flops(self) -> int:
        """Two products for a frozen weight, three for an adapter, and causal attention's six."""
        import torch

        config, side = self._model.config, self._side
        layers = (part for part in self._model.modules() if isinstance(part, torch.nn.Linear))
        linear = sum(part.weight.numel() * (4 + 2 * part.weight.requires_grad) for part in layers)
        attention = 6 * side.length * config.hidden_size * config.num_hidden_layers
        return side.batch * side.length * (linear + attention)

    def head(self) -> dict[str, float]:
        """The output layer and its loss, with all labels and with every other one."""
        import torch

        head, labels = self._model.get_output_embeddings(), self._ids[: 2 * self._side.length]
        x = torch.randn(len(labels), head.in_features, requires_grad=True)
        half = labels.masked_fill(torch.arange(len(labels)) % 2 == 0, -100)
        times = {}
        for name, targets in ("all", labels), ("half", half):
            start = time.perf_counter()
            loss = torch.nn.functional.cross_entropy(head(x), targets)
            loss.backward()
            times[name] = 1e3 * (time.perf_counter() - start)
            expected = torch.nn.functional.cross_entropy(x @ head.weight.T, targets)
            torch.testing.assert_close(loss, expected, rtol=1e-5, atol=0)
        return times


def serve(side: Side, threads: int) -> None:
    import torch

    answers, sys.stdout = sys.stdout, sys.stderr
    torch.set_num_threads(threads)
    worker = Worker(side)
    for line in sys.stdin:
        print(json.dumps(getattr(worker, line.strip())()), file=answers, flush=True)


class Session:
    """Some sides, each after its first step. The one to judge is called "gradfuse"."""

    def __init__(self, rounds: int) -> None:
        self.processes: dict[str, Any] = {}
        self.first: dict[str, Any] = {}
        self._rounds = rounds

    def ask(self, question: str, name: str = "gradfuse") -> Any:
        return models.ask(self.processes[name], question)

    def ask_all(self, question: str) -> dict[str, Any]:
        return {name: self.ask(question, name) for name in self.processes}

    def best(self, question: str, field: str) -> dict[str, float]:
        turns = [self.ask_all(question) for _ in range(self._rounds)]
        return {name: min(turn[name][field] for turn in turns) for name in self.processes}

    def failures(self, tolerance: float = 1e-4) -> list[str]:
        losses = [first["loss"] for first in self.first.values()]
        differ = not max(losses) - min(losses) <= tolerance * min(losses)
        return self.ask("fallbacks")[:1] + ([f"the losses differ: {losses}"] if differ else [])


@contextlib.contextmanager
def running(sides: dict[str, Side], options: Any) -> Iterator[Session]:
    session = Session(options.rounds)
    with contextlib.ExitStack() as stack:
        for name, side in sides.items():
            print(f"first step of {name}", file=sys.stderr)
            caches = stack.enter_context(tempfile.TemporaryDirectory())
            settings = json.dumps(asdict(replace(side, layers=side.layers or options.layers)))
            command = [
                sys.executable,
                __file__,
                "--serve",
                settings,
                f"--threads={options.threads}",
            ]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = subprocess.Popen(
                command, env=models.environment(side.runner, caches), **pipes
            )
            session.processes[name] = stack.enter_context(process)
            session.first[name] = session.ask("first", name)
        yield session


def comparison(title: str, values: dict[str, float], bar: float, measure: str = "run") -> Any:
    field = "peak_mib" if measure == "memory" else "ms"
    result = {"title": title, "bar": bar, "measure": measure}
    result["runners"] = {name: {field: value} for name, value in values.items()}
    if peers := [name for name in values if name != "gradfuse"]:
        fastest = min(peers, key=values.get)
        result |= {"fastest": fastest, "ratio": values[fastest] / values["gradfuse"]}
    return result


def figure(title: str, value: float, unit: str, bar: float, *, higher_is_better: bool) -> Any:
    shown = {"value": value, "unit": unit, "higher_is_better": higher_is_better}
    return {"title": title, "bar": bar, "measure": "figure", "figure": shown}


def step(options: Any, *, is_wide: bool = False) -> dict[str, Any]:
    title = "LoRA at width 2048" if is_wide else "LoRA"
    sides = {runner: Side(runner, is_wide=is_wide) for runner in (*options.peers, "gradfuse")}
    with running(sides, options) as session:
        times, flops = session.best("step", "ms"), session.ask("flops")
        failures = session.failures()
    share = 100 * flops / times["gradfuse"] / 1e6 / machine.measure_peaks(options.threads)["flops"]
    firsts = {name: first["ms"] for name, first in session.first.items() if name != "eager"}
    return {
        "time": comparison(f"{title}, a step of 2 x 256", times, 1.25) | {"failures": failures},
        "share": figure(f"{title}, share of the FMA peak", share, "%", 78, higher_is_better=True),
        "first": comparison(f"{title}, first step from empty caches", firsts, 10, "compile"),
    }


def wide(options: Any) -> dict[str, Any]:
    found = step(options, is_wide=True)
    return {name: found[name] for name in ("time", "share")}


def start_up(options: Any) -> dict[str, Any]:
    with running({"3 layers": Side(layers=3), "gradfuse": Side()}, options) as session:
        steady = session.best("step", "ms")
        graphs = session.ask("graphs_for_a_new_length")
    times = {name: session.first[name]["ms"] - steady[name] for name in steady}
    return {
        "depth": comparison("LoRA, start-up of 30 layers", times, 1 / 1.5, "compile"),
        "length": figure("LoRA, graphs for a new length", graphs, "", 0, higher_is_better=False),
    }


def ignored(options: Any) -> dict[str, Any]:
    with running({"gradfuse": Side(layers=2)}, options) as session:
        times = {"gradfuse": session.best("head", "half")["gradfuse"]}
        times["all labels"] = session.best("head", "all")["gradfuse"]
    return {"time": comparison("Head and loss, half the labels ignored", times, 1 / 0.6)}


def memory(options: Any) -> dict[str, Any]:
    runners = ["eager", "gradfuse"] if "eager" in options.peers else ["gradfuse"]
    with running({name: Side(name, batch=1, length=2048) for name in runners}, options) as session:
        session.ask_all("step")
        title = "LoRA, memory beyond the weights at 1 x 2048"
        result = comparison(title, session.ask_all("peak"), 3, "memory")
        return {"peak": result | {"failures": session.failures()}}


def variant(options: Any, side: Side, title: str, bar: float, tolerance: float) -> dict[str, Any]:
    with running({"ours in f32": Side(), "gradfuse": side}, options) as session:
        result = comparison(title, session.best("step", "ms"), bar)
        return {"time": result | {"failures": session.failures(tolerance)}}


def int4(options: Any) -> dict[str, Any]:
    return variant(options, Side(weights="int4"), "LoRA, a step on int4 weights", 1 / 1.15, 0.15)


def bf16(options: Any) -> dict[str, Any]:
    if not any(map(machine.cpu_has, ("avx512_bf16", "amx_bf16", "bf16"))):
        return {}
    return variant(options, Side(bf16=True), "LoRA, a step in bf16", 1.7, 0.02)


def loss(options: Any) -> dict[str, Any]:
    with running({"eager": Side("eager"), "gradfuse": Side()}, options) as session:
        steps = [session.first, *(session.ask_all("step") for _ in range(49))]
    worst = max(abs(each["gradfuse"]["loss"] - each["eager"]["loss"]) for each in steps)
    title = "LoRA, the loss's distance from eager's over 50 steps"
    return {"distance": figure(title, worst, "", 1e-3, higher_is_better=False)}


ROWS = {
    "step": (step, "LoRA: a step, its share of the peak, and the first step"),
    "wide": (wide, "LoRA: a step at width 2048"),
    "start": (start_up, "LoRA: start-up at 3 and 30 layers, and a new length"),
    "ignored": (ignored, "The head and loss, with half the labels ignored"),
    "memory": (memory, "LoRA: memory at 1 x 2048 tokens"),
    "int4": (int4, "LoRA: int4 weights against plain ones"),
    "bf16": (bf16, "LoRA: bf16 against f32, where the CPU multiplies it"),
    "loss": (loss, "LoRA: the loss over 50 steps"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("row", nargs="?", choices=ROWS, default="step")
    add("--peers", nargs="*", choices=["eager", "inductor"], default=["eager", "inductor"])
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--rounds", type=int, default=5)
    add("--layers", type=int, help="keep only the first ones")
    add("--serve", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(Side(**options.serve), options.threads)
        return
    print(json.dumps(ROWS[options.row][0](options)))


if __name__ == "__main__":
    main()
