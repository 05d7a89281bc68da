"""Times an exported language model beside llama.cpp and OpenVINO, and measures its quality.

It prints JSON. Each runner has a process of its own, and ours has no PyTorch.
"""

import argparse
import importlib.util
import itertools
import json
import math
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path

import machine
import numpy as np

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = Path("/usr/share/common-licenses/GPL-3")
WORK = machine.BUILD / "bench/generation"
# llama.cpp quantises the activations of every quantised format, so we do too.
FORMATS = {
    "bf16": ({}, "BF16"),
    "int8": ({"weights": "int8", "activations": "int8"}, "Q8_0"),
    "int4": ({"weights": "int4", "activations": "int8"}, "Q4_0"),
}
PROMPT, WRITTEN, DEPTH = 512, 64, 2048
CHUNKS = 4  # of the text. As in llama-perplexity, the second half of each is scored


def output_of(*command):
    words = [str(word) for word in command]
    return subprocess.run(words, check=True, text=True, stdout=subprocess.PIPE).stdout


def in_child(options, task):
    command = [sys.executable, __file__, options.format, "--threads", options.threads]
    return json.loads(output_of(*command, "--task", task).splitlines()[-1])


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def is_fresh(path, *sources):
    return path.exists() and all(path.stat().st_mtime > each.stat().st_mtime for each in sources)


# ---- gradfuse ------------------------------------------------------------------------------------


def prepare(options):
    """Exports the model, and finds the f32 model's log-probabilities over the text."""
    import torch
    import transformers

    from gradfuse.pytorch import export_decoder

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    export_decoder(model, WORK / options.format, **FORMATS[options.format][0])
    if not (WORK / "reference.npz").exists():
        ids = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT.read_text()).input_ids
        chunks = torch.tensor(ids[: CHUNKS * PROMPT]).view(CHUNKS, PROMPT)
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        with torch.no_grad():
            logits = [model(chunk[None]).logits[0, PROMPT // 2 : -1] for chunk in chunks]
        np.savez(
            WORK / "reference.npz", tokens=chunks, expected=torch.stack(logits).log_softmax(-1)
        )


def load(options):
    import gradfuse

    length = DEPTH + WRITTEN
    return gradfuse.Decoder(WORK / options.format, max_length=length, threads=options.threads)


def peak_bytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def first_token(options):
    load(options)(range(1, 9))
    return time.time()


def our_speed(options):
    import gradfuse

    gradfuse.version()  # loads the library, which is no part of the model's memory
    idle, decoder = peak_bytes(), load(options)
    tokens = np.random.default_rng(0).integers(1000, 20000, DEPTH + WRITTEN)

    def write():
        return statistics.mean(seconds(decoder, [token]) for token in tokens[-WRITTEN:])

    decoder(tokens[:PROMPT]), decoder([1]), decoder.reset()
    times = {"writing": write()}
    decoder.reset()
    times["prompt"] = seconds(decoder, tokens[:PROMPT]) / PROMPT
    decoder(tokens[PROMPT:DEPTH])
    times["deep"] = write()
    weights = (WORK / options.format / "model.safetensors").stat().st_size
    memory = (peak_bytes() - idle) / (weights + len(decoder._memory))
    return times | {"weight_bytes": weights, "memory": memory}


def our_generate(options):
    """Writing through transformers, in turns with Decoder. The disk cache starts empty."""
    import torch
    import transformers

    import gradfuse

    torch.set_num_threads(options.threads)
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    prompt = torch.arange(1000, 1008)[None]

    def generate(count):
        model.generate(prompt, max_new_tokens=count, eos_token_id=None, pad_token_id=0)

    gradfuse.compile(model, cache=gradfuse.Cache(), **FORMATS[options.format][0])
    first = seconds(generate, 2)
    decoder = load(options)

    def decode(count):
        decoder.reset()
        decoder(prompt[0])
        for token in range(count - 1):
            decoder([token])

    counts, best = (2, 2 + WRITTEN), {}
    for _, run, count in itertools.product(range(2 * options.rounds), (generate, decode), counts):
        best[run, count] = min(seconds(run, count), best.get((run, count), math.inf))
    ours, theirs = ((best[run, counts[1]] - best[run, 2]) / WRITTEN for run in (generate, decode))
    return {"first": first, "gradfuse": ours, "Decoder": theirs}


def our_divergence(options):
    decoder, reference, terms = load(options), np.load(WORK / "reference.npz"), []
    for tokens, rows in zip(reference["tokens"], reference["expected"], strict=True):
        decoder.reset()
        decoder(tokens[: PROMPT // 2])
        for token, expected in zip(tokens[PROMPT // 2 :], rows.astype(np.float64), strict=False):
            logits = decoder([token]).astype(np.float64)
            logits -= logits.max()
            terms.append(
                np.sum(np.exp(expected) * (expected - logits)) + np.log(np.exp(logits).sum())
            )
    return statistics.mean(terms)


# ---- The peers -----------------------------------------------------------------------------------


def llama_file(name):
    folder = os.environ.get("GRADFUSE_LLAMA_CPP")
    return Path(folder, name) if folder else None


def gguf(kind):
    return llama_file(f"{MODEL.rpartition('/')[2]}-{kind}.gguf")


def llama_speed(options):
    def run(*flags):
        command = [llama_file("llama-bench"), "-m", gguf(FORMATS[options.format][1]), "-o", "json"]
        (row,) = json.loads(output_of(*command, "-t", options.threads, "-r", 1, *flags))
        return 1 / row["avg_ts"]

    return {
        "prompt": run("-p", PROMPT, "-n", 0),
        "writing": run("-p", 0, "-n", WRITTEN),
        "deep": run("-p", 0, "-n", WRITTEN, "-d", DEPTH),
    }


def llama_divergence(options):
    base = WORK / "llama_cpp.logits"
    command = [llama_file("llama-perplexity"), "-t", options.threads, "-c", PROMPT, "-b", PROMPT]
    command += ["--chunks", CHUNKS, "--kl-divergence-base", base]
    if not base.exists():
        output_of(*command, "-m", gguf("F32"), "-f", TEXT, "-ctk", "f32", "-ctv", "f32")
    text = output_of(*command, "-m", gguf(FORMATS[options.format][1]), "--kl-divergence")
    return float(re.search(r"Mean +KLD: +(\S+)", text)[1])


def openvino_speed(options):
    """OpenVINO GenAI reads llama.cpp's files, but for that in bf16. Its times include an argmax."""
    import openvino
    import openvino_genai

    path = gguf(FORMATS[options.format][1].replace("BF16", "F16"))
    pipeline = openvino_genai.LLMPipeline(str(path), "CPU", INFERENCE_NUM_THREADS=options.threads)
    generator = np.random.default_rng(0)

    def run(length, count):
        tokens = openvino.Tensor(generator.integers(1000, 20000, (1, length)))
        return pipeline.generate(tokens, max_new_tokens=count, ignore_eos=True).perf_metrics

    run(PROMPT, 2)
    return {
        "prompt": run(PROMPT, 1).get_ttft().mean / 1e3 / PROMPT,
        "writing": run(1, WRITTEN).get_tpot().mean / 1e3,
        "deep": run(DEPTH, WRITTEN).get_tpot().mean / 1e3,
    }


TASKS = [prepare, first_token, our_speed, our_divergence, llama_speed, llama_divergence]
TASKS = {task.__name__: task for task in (*TASKS, our_generate, openvino_speed)}


def measure(options):
    """Speeds are seconds for each token, and the best of the rounds."""
    exporter = (machine.ROOT / "capi/python/gradfuse/pytorch").rglob("*.py")
    if not is_fresh(WORK / options.format / "model.gf", *exporter) or not is_fresh(
        WORK / "reference.npz"
    ):
        in_child(options, "prepare")
    divergences = {"gradfuse": in_child(options, "our_divergence")}  # which fills the disk cache
    tasks = {"gradfuse": "our_speed"}
    if gguf("F32") and "llama.cpp" in options.peers:
        tasks["llama.cpp"] = "llama_speed"
        divergences["llama.cpp"] = in_child(options, "llama_divergence")
    if gguf("F32") and "openvino" in options.peers and importlib.util.find_spec("openvino_genai"):
        tasks["openvino"] = "openvino_speed"
    speeds, waits, rates = {}, [], []
    for _ in range(options.rounds):
        rates.append(machine.measure_peaks(options.threads)["read_bytes"])
        for runner, task in tasks.items():
            found = in_child(options, task)
            speeds[runner] = {k: min(v, speeds.get(runner, found)[k]) for k, v in found.items()}
        start = time.time()
        waits.append(in_child(options, "first_token") - start)
    found = {"speeds": speeds, "divergences": divergences, "first_token": min(waits)}
    return found | {"read_bytes": max(rates), "generate": in_child(options, "our_generate")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", choices=FORMATS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peers", nargs="*", default=["llama.cpp", "openvino"])
    parser.add_argument("--task", choices=TASKS, help="do only this, in this process")
    options = parser.parse_args()
    print(json.dumps(TASKS.get(options.task, measure)(options)))


if __name__ == "__main__":
    main()
