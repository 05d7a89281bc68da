"""Fine-tunes a chat model with LoRA, in eager PyTorch and with gradfuse, side by side.

Each line of CHATS is {"messages": [{"role": ..., "content": ...}, ...]}, and the model learns the
assistant's turns. Needs gradfuse, torch, transformers, peft and tqdm.
"""

import argparse
import json
import multiprocessing
import random
import resource
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

import gradfuse

IGNORED = -100
Example = tuple[list[int], list[int]]  # tokens, and their labels


def read_chats(path: Path) -> list[Any]:
    chats = []
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        if not line.strip():
            continue
        try:
            messages = json.loads(line)["messages"]
            chats.append([{"role": turn["role"], "content": turn["content"]} for turn in messages])
        except (ValueError, KeyError, TypeError):
            sys.exit(f'{path}:{number}: expected {{"messages": [{{"role": ..., "content": ...}}]}}')
    return chats


def encode(tokenizer: Any, chat: list[Any], length: int) -> Example:
    def tokens(turns: list[Any], **settings: Any) -> list[int]:
        return tokenizer.apply_chat_template(turns, return_dict=False, **settings)

    ids = tokens(chat)
    labels = [IGNORED] * len(ids)
    for index, turn in enumerate(chat):
        if turn["role"] == "assistant" and index:
            start = len(tokens(chat[:index], add_generation_prompt=True))
            end = len(tokens(chat[: index + 1]))
            labels[start:end] = ids[start:end]
    return ids[:length], labels[:length]


def read_examples(tokenizer: Any, arguments: argparse.Namespace) -> list[Example]:
    if tokenizer.chat_template is None:
        sys.exit(f"{arguments.model} has no chat template")
    chats = filter(None, read_chats(arguments.chats))
    examples = (encode(tokenizer, chat, arguments.length) for chat in chats)
    taught = [(ids, labels) for ids, labels in examples if set(labels) != {IGNORED}]
    if not taught:
        sys.exit(f"{arguments.chats}: no chat has an answer in its first {arguments.length} tokens")
    return taught


def batches(examples: list[Example], size: int) -> Iterator[tuple[Any, Any, int]]:
    """Padding comes last, where causal attention needs no mask for it."""
    generator, queue = random.Random(0), []
    while True:
        while len(queue) < size:
            queue += generator.sample(examples, len(examples))
        ids, labels = ([torch.tensor(example[i]) for example in queue[:size]] for i in (0, 1))
        del queue[:size]
        yield pad_sequence(ids, True), pad_sequence(labels, True, IGNORED), sum(map(len, ids))


def finetune(name: str, examples: list[Example], arguments: argparse.Namespace) -> dict[str, str]:
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    config = peft.LoraConfig(r=arguments.rank, target_modules="all-linear", task_type="CAUSAL_LM")
    model = peft.get_peft_model(model, config).train()
    if name == "gradfuse":
        gradfuse.compile(model, weights=arguments.weights)  # the one line that changes
    adapters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(adapters, lr=arguments.rate, fused=True)

    losses, seconds, tokens = [], [], []
    progress = tqdm(range(arguments.steps), desc=f"{name:8}")
    for _, (ids, labels, count) in zip(progress, batches(examples, arguments.batch), strict=False):
        start = time.perf_counter()
        with torch.autocast("cpu", enabled=arguments.bf16):
            loss = model(input_ids=ids, labels=labels, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
        tokens.append(count)
        losses.append(loss.item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}")
    if name == "gradfuse" and arguments.output:
        model.save_pretrained(arguments.output)
    shown = sorted({1, (len(losses) + 1) // 2, len(losses)})
    return {
        **{f"loss at step {step}": f"{losses[step - 1]:.4f}" for step in shown},
        "first step, s": f"{seconds[0]:.1f}",
        "then tokens a second": f"{sum(tokens[1:] or tokens) / sum(seconds[1:] or seconds):.0f}",
        "peak memory, MiB": f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f}",
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", help="a name or a folder, such as HuggingFaceTB/SmolLM2-135M-Instruct")
    add("chats", type=Path, help="a JSONL file, such as examples/chats.jsonl")
    add("--steps", type=int, default=10)
    add("--batch", type=int, default=4)
    add("--length", type=int, default=1024, help="the most tokens of a chat")
    add("--rank", type=int, default=16)
    add("--rate", type=float, default=5e-4, help="the learning rate")
    add("--weights", choices=["int8", "int4", "nf4"], help="quantise gradfuse's frozen layers")
    add("--bf16", action="store_true", help="multiply in bf16")
    add("--no-eager", action="store_true", help="leave out the run to compare with")
    add("--output", type=Path, help="a folder for the adapter")
    arguments = parser.parse_args()
    if min(arguments.steps, arguments.batch, arguments.length, arguments.rank) < 1:
        parser.error("--steps, --batch, --length and --rank must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
        examples = read_examples(tokenizer, arguments)
    except (OSError, UnicodeDecodeError) as error:
        sys.exit(str(error))
    results = {}
    for name in ["gradfuse"] if arguments.no_eager else ["eager", "gradfuse"]:
        # A process for each, so that peak memory is its own.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results[name] = pool.submit(finetune, name, examples, arguments).result()
    print(f"\n{'':22}" + "".join(f"{name:>10}" for name in results))
    for row in results["gradfuse"]:
        print(f"{row:22}" + "".join(f"{result[row]:>10}" for result in results.values()))


if __name__ == "__main__":
    main()
