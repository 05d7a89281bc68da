"""Fine-tunes the pretrained t5-small, in eager PyTorch and with gradfuse, side by side.

The task is made up on the spot: read a list of deliveries, and report one of them in a set form.
Needs gradfuse, torch, transformers and tqdm. The first run downloads the model (240 MB).
"""

import argparse
import multiprocessing
import random
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import torch
import transformers
from tqdm import tqdm

PEOPLE = "Ada Ben Cleo Dan Eva Finn Gus Hana Ivan Jo Kim Leo Mia Ned Olga Paul".split()
GOODS = "apples books chairs drums eggs flags gloves hats lamps maps nails pens".split()
TOWNS = "Berlin Cairo Dublin Lima Madrid Oslo Paris Rome Tokyo Vienna".split()


def example(generator):
    deliveries = [
        (person, generator.randint(2, 99), generator.choice(GOODS), generator.choice(TOWNS))
        for person in generator.sample(PEOPLE, generator.randint(12, len(PEOPLE)))
    ]
    story = " ".join(
        f"On day {day}, {person} packed {count} {goods} and sent them by train to {town}."
        for day, (person, count, goods, town) in enumerate(deliveries, start=1)
    )
    person, count, goods, town = generator.choice(deliveries)
    return f"report on {person}: {story}", f"{town} | {goods} | {count}"


def batches(tokenizer, arguments):
    generator = random.Random(0)
    fixed = {"padding": "max_length", "truncation": True, "return_tensors": "pt"}
    for _ in range(arguments.steps):
        questions, answers = zip(*(example(generator) for _ in range(arguments.batch)), strict=True)
        labels = tokenizer(list(answers), max_length=16, **fixed).input_ids
        labels[labels == tokenizer.pad_token_id] = -100
        yield {**tokenizer(list(questions), max_length=arguments.length, **fixed), "labels": labels}


def finetune(name, arguments):
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    model = transformers.T5ForConditionalGeneration.from_pretrained(
        arguments.model, dropout_rate=arguments.dropout, use_cache=False
    ).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, fused=True)
    if name == "gradfuse":
        model = torch.compile(model, backend="gradfuse")  # the one line that changes

    losses, seconds = [], []
    progress = tqdm(batches(tokenizer, arguments), desc=f"{name:8}", total=arguments.steps)
    for batch in progress:
        start = time.perf_counter()
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
        losses.append(loss.item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}")
    return {
        **{f"loss at step {step}": f"{loss:.4f}" for step, loss in enumerate(losses, start=1)},
        "first step, s": f"{seconds[0]:.2f}",
        "later steps, s": f"{statistics.median(seconds[1:] or seconds):.2f}",
        "peak memory, MiB": f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google-t5/t5-small", help="a name or a folder")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--length", type=int, default=384)
    parser.add_argument("--dropout", type=float, default=0.0, help="with any, the losses differ")
    arguments = parser.parse_args()
    if min(arguments.steps, arguments.batch, arguments.length) < 1:
        parser.error("--steps, --batch and --length must be at least 1")

    results = {}
    for name in ("eager", "gradfuse"):  # a process for each, so that peak memory is its own
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results[name] = pool.submit(finetune, name, arguments).result()
    print(f"\n{'':18}{'eager':>10}{'gradfuse':>10}")
    for row in results["eager"]:
        print(f"{row:18}{results['eager'][row]:>10}{results['gradfuse'][row]:>10}")


if __name__ == "__main__":
    main()
