"""Benchmarks that are programs of their own, and give several results each."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

import compiled
import finetune
import generation
import machine
import models
import verdicts


@dataclass(frozen=True)
class Suite:
    name: str
    title: str
    group: str


MODEL_TITLES = {"gpt2": "GPT-2", "t5": "T5", "llama": "Llama", "moe": "Qwen3-MoE"}
MODEL_TITLES |= {"resnet": "ResNet-18", "resnet_last": "ResNet-18 (channels last)"}
SUITES = [Suite("engine", "The cache, and the cost of a call", "engine")]
SUITES += [Suite(f"model-{name}", title, "models") for name, title in MODEL_TITLES.items()]
SUITES += [Suite(f"compiled-{name}", row[1], "models") for name, row in compiled.ROWS.items()]
SUITES += [Suite(f"finetune-{name}", row[1], "finetune") for name, row in finetune.ROWS.items()]
SUITES += [Suite("compare", "`compare`", "engine")]
SUITES += [Suite(f"generation-{name}", name, "generation") for name in generation.FORMATS]


def result_of(suite, title, **fields):
    empty = {"runners": {}, "checked": [], "notes": [], "failures": [], "bar": 1, "measure": "run"}
    return empty | {"title": title, "group": suite.group} | fields


def engine_results(suite, options):
    groups = ["hits", "calls", "layers", "growth"] if options.quick else []
    found = machine.json_from([machine.BUILD / "bench_engine", *groups], options.threads)
    return {
        f"engine-{item['name']}": result_of(suite, item["title"], measure="figure", figure=item)
        | {"bar": item["bar"]}
        for item in found
    }


def newest_python():
    """That of the environment with the newest PyTorch and transformers, and with PEFT."""
    newest = os.environ.get("GRADFUSE_TORCH")
    return f"{newest}/bin/python" if newest else sys.executable


def python_for(model):
    """No backend can trace the gradients of experts in the peers' older transformers."""
    return newest_python() if model == "moe" else sys.executable


def model_results(suite, options):
    name = suite.name.removeprefix("model-")
    peers = [peer for peer in options.peers if peer in models.RUNNERS]
    command = [python_for(name), models.__file__, name, "--json", "--threads", str(options.threads)]
    command += ["--rounds", "1" if options.quick else "3", "--runners", *peers, "gradfuse"]
    found = {row["runner"]: row for row in machine.json_from(command, options.threads)}
    ours, results = found["gradfuse"], {}
    # The step is held against the fastest peer, and the rest against the other compiler.
    for key, what, measure, scale, bar, rivals in [
        ("step_ms", "step", "run", 1, models.BARS[name], peers),
        ("first_step_s", "first step", "compile", 1e3, 2, ["inductor"]),
        ("peak_mib", "peak memory", "memory", 1, 1, ["inductor"]),
    ]:
        field = "peak_mib" if measure == "memory" else "ms"
        runners = {runner: {field: row[key] * scale} for runner, row in found.items()}
        result = result_of(suite, f"{suite.title} {what}", measure=measure, bar=bar)
        result |= {"runners": runners, "checked": ["eager"]}
        if rivals := [rival for rival in rivals if rival in found]:
            result["fastest"] = min(rivals, key=lambda rival, key=key: found[rival][key])
            result["ratio"] = found[result["fastest"]][key] / ours[key]
        results[f"{suite.name}-{what.replace(' ', '-')}"] = result
    return results


def compiled_results(suite, options):
    name = suite.name.removeprefix("compiled-")
    command = [sys.executable, compiled.__file__, name, "--threads", str(options.threads)]
    found = machine.json_from(
        [*command, "--rounds", "1" if options.quick else "3"], options.threads
    )
    times = found["ms"]
    peer = next(runner for runner in times if runner != "gradfuse")
    result = result_of(suite, suite.title, bar=compiled.ROWS[name][2], failures=found["failures"])
    result |= {
        "runners": {runner: {"ms": ms} for runner, ms in times.items()},
        "checked": ["eager"],
    }
    return {suite.name: result | {"fastest": peer, "ratio": times[peer] / times["gradfuse"]}}


def finetune_results(suite, options):
    command = [newest_python(), finetune.__file__, suite.name.removeprefix("finetune-")]
    command += [f"--threads={options.threads}", f"--rounds={2 if options.quick else 5}"]
    command += ["--peers", *(peer for peer in options.peers if peer in models.RUNNERS)]
    found = machine.json_from(command, options.threads)
    return {f"{suite.name}-{name}": result_of(suite, **fields) for name, fields in found.items()}


def figure_of(suite, title, value, unit, bar, *, higher_is_better=False):
    figure = {"value": value, "unit": unit, "higher_is_better": higher_is_better}
    return result_of(suite, f"{suite.title}, {title}", measure="figure", figure=figure, bar=bar)


def generation_speeds(suite, speeds):
    for key, title, bars in [
        ("prompt", "a prompt of 512", {"llama.cpp": 1.5, "openvino": 1}),
        ("writing", "writing", {"llama.cpp": 1.15}),
        ("deep", "writing after 2048", {"llama.cpp": 1.5}),
    ]:
        runners = {
            runner: {"tokens_per_second": 1 / times[key]} for runner, times in speeds.items()
        }
        result = result_of(suite, f"{suite.title}, {title}", runners=runners)
        if rivals := bars.keys() & speeds.keys():  # the one whose bar is hardest to meet
            rival = min(rivals, key=lambda name: speeds[name][key] / bars[name])
            ratio = speeds[rival][key] / speeds["gradfuse"][key]
            result |= {"fastest": rival, "bar": bars[rival], "ratio": ratio}
        yield key, result


def generation_quality(suite, divergences):
    """The values are checked too: no format comes near this divergence unless it is wrong."""
    runners = {runner: {"divergence": value} for runner, value in divergences.items()}
    result = result_of(suite, f"{suite.title}, KL from f32", runners=runners, checked=["eager"])
    if not divergences["gradfuse"] < {"int4": 0.5}.get(suite.title, 0.02):
        result["failures"].append("our logits are far from those of the f32 model")
    if "llama.cpp" in divergences and suite.title != "bf16":
        ratio = divergences["llama.cpp"] / divergences["gradfuse"]
        result |= {"fastest": "llama.cpp", "ratio": ratio}
    return result


def through_generate(suite, found):
    speeds = {runner: found[runner] for runner in ("gradfuse", "Decoder")}
    runners = {runner: {"tokens_per_second": 1 / time} for runner, time in speeds.items()}
    result = result_of(suite, f"{suite.title}, writing through `generate`", runners=runners)
    ratio = speeds["Decoder"] / speeds["gradfuse"]
    return {
        "generate": result | {"fastest": "Decoder", "ratio": ratio, "bar": 1 / 1.4},
        "first-call": figure_of(suite, "first call of `generate`", found["first"], "s", 15),
    }


def generation_results(suite, options):
    command = [newest_python(), generation.__file__, suite.title, "--threads", str(options.threads)]
    peers = [peer for peer in options.peers if peer in ("llama.cpp", "openvino")]
    command += ["--rounds", "1" if options.quick else "3", "--peers", *peers]
    found = machine.json_from(command, options.threads)
    ours, rate = found["speeds"]["gradfuse"], found["read_bytes"]
    share = ours["weight_bytes"] / ours["writing"] / 1e9 / rate
    results = dict(generation_speeds(suite, found["speeds"])) | {
        "share": figure_of(
            suite, "share of the memory's rate", share, "", 0.8, higher_is_better=True
        ),
        "quality": generation_quality(suite, found["divergences"]),
        "first": figure_of(suite, "first token of a process", found["first_token"], "s", 1),
        "memory": figure_of(suite, "memory against weights and cache", ours["memory"], "x", 1.25),
    }
    results |= through_generate(suite, found["generate"])
    return {f"{suite.name}-{key}": result for key, result in results.items()}


def compare_results(suite, options):
    same = [word == "no difference" for word, _ in verdicts.verdicts(1000, options.threads)]
    found = [word == "faster" and s < 10 for word, s in verdicts.verdicts(1050, options.threads)]
    rows = [
        ("same", "runs of 20 that find no difference between equal programs", same),
        ("differs", "runs of 20 that find a difference of 5% within 10 s", found),
    ]
    return {
        f"compare-{key}": figure_of(suite, title, sum(hits), "", 19, higher_is_better=True)
        for key, title, hits in rows
    }


MEASURES = {
    "compare": compare_results,
    "finetune": finetune_results,
    "engine": engine_results,
    "model": model_results,
    "compiled": compiled_results,
    "generation": generation_results,
}


def measure(suite, options):
    # The models are timed from empty caches, so there is nothing to warm.
    if options.warm:
        return {}
    try:
        return MEASURES[suite.name.partition("-")[0]](suite, options)
    except (OSError, subprocess.CalledProcessError, json.JSONDecodeError) as error:
        return {suite.name: result_of(suite, suite.title, failures=[str(error)])}
