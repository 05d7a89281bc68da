"""Whole training steps of models under eager PyTorch, Inductor and gradfuse.

Each runner has a process of its own with empty caches, so its first step and peak memory are its
own. The processes then take turns at the timed steps.
"""

import argparse
import importlib.metadata
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODELS = ("gpt2", "t5", "llama", "moe", "resnet", "resnet_last")
RUNNERS = ("eager", "inductor", "gradfuse")
BARS = {"gpt2": 2.0, "t5": 1.7, "llama": 1.25, "moe": 1.5, "resnet": 1.0, "resnet_last": 1.0}
VOCABULARY, BATCH, LENGTH, TARGET_LENGTH, MOE_LENGTH = 8192, 2, 1024, 128, 512
# ReLU's kinks make a few elements of a gradient differ between any two orders of summing.
TOLERANCE = 5e-3


def build(name):
    import torch
    import transformers

    torch.manual_seed(0)
    tokens = torch.randint(VOCABULARY, (BATCH, LENGTH))
    batch = {"input_ids": tokens, "labels": tokens}
    common = {"vocab_size": VOCABULARY, "use_cache": False, "bos_token_id": 0, "eos_token_id": 0}
    if name == "gpt2":
        config = transformers.GPT2Config(n_layer=4, n_embd=384, n_head=6, **common)
        model = transformers.GPT2LMHeadModel(config)
        model.loss_type = "ForCausalLM"
    elif name == "t5":
        config = transformers.T5Config(num_layers=2, decoder_start_token_id=0, **common)
        model = transformers.T5ForConditionalGeneration(config)
        batch["labels"] = torch.randint(VOCABULARY, (BATCH, TARGET_LENGTH))
    elif name.startswith("resnet"):
        config = transformers.ResNetConfig(
            layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
        )
        layout = torch.channels_last if name == "resnet_last" else torch.contiguous_format
        model = transformers.ResNetForImageClassification(config).to(memory_format=layout)
        images = torch.randn(8, 3, 224, 224).contiguous(memory_format=layout)
        batch = {"pixel_values": images, "labels": torch.randint(1000, (8,))}
    elif name == "moe":
        config = transformers.Qwen3MoeConfig(
            num_hidden_layers=4,
            hidden_size=512,
            num_attention_heads=8,
            num_key_value_heads=2,
            num_experts=64,
            num_experts_per_tok=8,
            moe_intermediate_size=256,
            **common,
        )
        model = transformers.Qwen3MoeForCausalLM(config)
        batch = dict.fromkeys(batch, tokens[:, :MOE_LENGTH].contiguous())
    else:
        config = transformers.LlamaConfig(
            num_hidden_layers=4,
            hidden_size=512,
            intermediate_size=1408,
            num_attention_heads=8,
            num_key_value_heads=2,
            **common,
        )
        model = transformers.LlamaForCausalLM(config)
    return model.train(), batch


def compile_with(runner, model):
    import torch

    if runner == "eager":
        return model
    if runner == "gradfuse":
        if importlib.metadata.entry_points(group="torch_dynamo_backends", name=runner):
            return torch.compile(model, backend=runner)
        from gradfuse.pytorch import backend

        return torch.compile(model, backend=backend)
    return torch.compile(model)


class Worker:
    """One model under one runner. Each method answers one line of standard input."""

    def __init__(self, name, runner, threads):
        import torch

        torch.set_num_threads(threads)
        self.runner = runner
        self.model, self.batch = build(name)

    def step(self, model):
        self.model.zero_grad()
        start = time.perf_counter()
        loss = model(**self.batch).loss
        loss.backward()
        return time.perf_counter() - start, loss.item()

    def first(self):
        start = time.perf_counter()
        self.compiled = compile_with(self.runner, self.model)
        loss = self.step(self.compiled)[1]
        seconds = time.perf_counter() - start
        if self.runner == "inductor":
            from torch._inductor.cpu_vec_isa import pick_vec_isa

            assert pick_vec_isa(), "Inductor is generating scalar code"
        return {"first_step_s": seconds, "loss": loss}

    def time(self):
        return statistics.median(self.step(self.compiled)[0] for _ in range(3)) * 1000

    def peak(self):
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    def error(self):
        """The worst gradient's distance from eager's, with dropout off so that both can agree."""
        self.model.eval()
        gradients = []
        for model in (self.model, self.compiled):
            self.step(model)
            gradients.append([parameter.grad for parameter in self.model.parameters()])
        floor = 1e-3 * max(gradient.norm() for gradient in gradients[0])
        return max(
            float((a - b).norm() / (a.norm() + floor)) for a, b in zip(*gradients, strict=True)
        )


def serve(name, runner, threads):
    answers, sys.stdout = sys.stdout, sys.stderr
    worker = Worker(name, runner, threads)
    for line in sys.stdin:
        print(json.dumps(getattr(worker, line.strip())()), file=answers, flush=True)


def environment(runner, caches):
    variables = os.environ | {
        "TORCHINDUCTOR_CACHE_DIR": f"{caches}/inductor",
        "GRADFUSE_CACHE_DIR": f"{caches}/gradfuse",
        "TMPDIR": caches,  # Inductor keeps its precompiled headers here
    }
    sleef = Path(sys.prefix, "lib", "libsleef.so.3")
    if runner == "inductor" and sleef.exists():
        variables["LD_PRELOAD"] = str(sleef)
    return variables


def start(name, runner, threads, caches):
    command = [sys.executable, __file__, name, "--serve", runner, "--threads", str(threads)]
    pipe, variables = subprocess.PIPE, environment(runner, caches)
    return subprocess.Popen(command, env=variables, stdin=pipe, stdout=pipe, text=True)


def ask(process, question):
    print(question, file=process.stdin, flush=True)
    answer = process.stdout.readline()
    if not answer:
        sys.exit(f"{' '.join(process.args)} failed")
    return json.loads(answer)


def measure(name, runners, threads, rounds):
    with tempfile.TemporaryDirectory() as caches:
        processes, rows = {}, {}
        for runner in runners:
            print(f"{name}: first step of {runner}", file=sys.stderr)
            processes[runner] = start(name, runner, threads, caches)
            rows[runner] = {"model": name, "runner": runner} | ask(processes[runner], "first")
        print(f"{name}: timing", file=sys.stderr)
        times = [{r: ask(p, "time") for r, p in processes.items()} for _ in range(rounds)]
        for runner, process in processes.items():
            rows[runner] |= {
                "step_ms": min(turn[runner] for turn in times),
                "peak_mib": ask(process, "peak"),
                "error": ask(process, "error") if runner == "gradfuse" else None,
            }
            process.communicate()
    return list(rows.values())


def show(rows):
    print(f"{'model':6} {'runner':9} {'step ms':>8} {'first s':>8} {'peak MiB':>9}  ratio")
    for row in rows:
        line = "{model:6} {runner:9} {step_ms:8.0f} {first_step_s:8.1f} {peak_mib:9.0f}".format(
            **row
        )
        peers = [p["step_ms"] for p in rows if p["model"] == row["model"] and p is not row]
        if row["runner"] == "gradfuse" and peers:
            line += f"  {min(peers) / row['step_ms']:.2f}x (bar {BARS[row['model']]}x)"
        print(line + ("" if row["error"] is None else f"  error {row['error']:.1e}"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help=", ".join(MODELS))
    parser.add_argument("--runners", nargs="+", choices=RUNNERS, default=RUNNERS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--serve", choices=RUNNERS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(MODELS):
        parser.error(f"unknown model {', '.join(unknown)}")
    if arguments.serve:
        serve(arguments.models[0], arguments.serve, arguments.threads)
        return
    rows = [
        row
        for name in arguments.models
        for row in measure(name, arguments.runners, arguments.threads, arguments.rounds)
    ]
    if arguments.json:
        print(json.dumps(rows))
    else:
        show(rows)
    if wrong := [row["model"] for row in rows if not (row["error"] or 0) <= TOLERANCE]:
        sys.exit(f"wrong gradients for {', '.join(wrong)}")


if __name__ == "__main__":
    main()
