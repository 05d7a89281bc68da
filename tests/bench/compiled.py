"""Parts of a model under `torch.compile`: an optimiser's step, a static cache, flex_attention.

The two sides of each comparison take turns in one process, and their values are checked.
"""

import argparse
import copy
import inspect
import json
import os
import statistics
import time

POSITION, SHORT_CACHE, LONG_CACHE = 400, 512, 32768


def compiled(function):
    """The function, and what tells whether any of it fell back."""
    import torch

    from gradfuse.pytorch import Explanation, backend

    record = Explanation()
    return torch.compile(function, backend=backend, options={"record": record}), record


def take_turns(runs, rounds):
    """The best median of each, in milliseconds."""
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(rounds):
        for name, run in runs.items():
            times = []
            for _ in range(5):
                start = time.perf_counter()
                run()
                times.append(time.perf_counter() - start)
            best[name] = min(best[name], 1e3 * statistics.median(times))
    return best


def failures(records, ours, theirs, tolerance):
    found = [f"{each.op} fell back" for record in records for each in record.fallbacks]
    error = max(
        float((a - b).abs().max() / b.abs().max()) for a, b in zip(ours, theirs, strict=True)
    )
    return found[:1] + ([] if error <= tolerance else [f"our values differ by {error:.2g}"])


def adamw(rounds):
    import torch
    import transformers

    def stepper(parameters, **options):
        optimizer = torch.optim.AdamW(parameters, **options)

        def step():
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()

        return step

    ours = list(transformers.DistilBertModel(transformers.DistilBertConfig()).parameters())
    theirs = copy.deepcopy(ours)
    for a, b in zip(ours, theirs, strict=True):
        a.grad = torch.randn_like(a)
        b.grad = a.grad.clone()
    step, record = compiled(stepper(ours))
    runs = {"gradfuse": step, "eager, fused": stepper(theirs, fused=True)}
    take_turns(runs, 1)
    with torch.no_grad():
        found = failures([record], ours, theirs, 1e-3)
    return {"ms": take_turns(runs, rounds), "failures": found}


def static_cache(rounds):
    """Four layers of the shape of SmolLM2-135M's, and a small vocabulary."""
    import torch
    import transformers

    config = transformers.LlamaConfig(
        num_hidden_layers=4,
        hidden_size=576,
        intermediate_size=1536,
        num_attention_heads=9,
        num_key_value_heads=3,
        vocab_size=1024,
        max_position_embeddings=LONG_CACHE,
    )
    torch.set_grad_enabled(False)
    model = transformers.LlamaForCausalLM(config).eval()
    tokens = torch.randint(config.vocab_size, (1, POSITION + 1))
    renamed = "cache" in inspect.signature(model.forward).parameters
    keyword, prompt = "cache" if renamed else "past_key_values", transformers.DynamicCache()
    model(tokens[:, :POSITION], **{keyword: prompt})
    step, record = compiled(model)

    def writer(length):
        cache = transformers.StaticCache(config, max_cache_len=length)
        for index, layer in enumerate(prompt.layers):
            cache.update(layer.keys, layer.values, index)
        last = tokens[:, POSITION:].clone()

        def write():
            logits = step(last, **{keyword: cache}).logits
            for layer in cache.layers:
                layer.cumulative_length.fill_(POSITION)
            return logits

        return write

    runs = {"gradfuse": writer(LONG_CACHE), f"a cache of {SHORT_CACHE}": writer(SHORT_CACHE)}
    with torch._dynamo.config.patch(automatic_dynamic_shapes=False):
        logits = [run() for run in runs.values()]
    found = failures([record], logits, [model(tokens).logits[:, POSITION:]] * 2, 1e-4)
    return {"ms": take_turns(runs, 10 * rounds), "failures": found}


def flex(rounds):
    """The forward pass, with ALiBi, a soft cap and packed documents."""
    import torch
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    heads, length = 8, 2048
    q, k, v = torch.randn(3, 1, heads, length, 64)
    slopes = 2.0 ** -torch.arange(1, heads + 1)
    documents = (torch.rand(length) < 1 / 400).cumsum(0)

    def packed(_b, _h, i, j):
        return (documents[i] == documents[j]) & (j <= i)

    def score(s, _b, h, i, j):
        return torch.tanh(s / 20) * 20 + slopes[h] * (j - i)

    mask = create_block_mask(packed, None, None, length, length, "cpu")
    torch.set_grad_enabled(False)
    ours, record = compiled(lambda: flex_attention(q, k, v, score, mask))
    runs = {
        "gradfuse": ours,
        "inductor": torch.compile(lambda: flex_attention(q, k, v, score, mask)),
    }
    found = failures([record], [ours()], [runs["inductor"]()], 1e-4)
    return {"ms": take_turns(runs, 3 * rounds), "failures": found}


# Each with its title and its bar.
ROWS = {
    "adamw": (adamw, "Clipping and AdamW, distilbert's parameters", 1.0),
    "flex": (flex, "flex_attention forward 1x8x2048x64, ALiBi, cap, documents", 1.5),
    "static-cache": (
        static_cache,
        f"Token {POSITION} with a static cache of {LONG_CACHE}",
        1 / 1.2,
    ),
}


def main():
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=ROWS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    print(json.dumps(ROWS[arguments.row][0](arguments.rounds)))


if __name__ == "__main__":
    main()
