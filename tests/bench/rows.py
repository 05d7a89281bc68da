"""The rows of the benchmark, each with its peers and its bar."""

import itertools
import math
import os
from dataclasses import dataclass, replace
from pathlib import Path

import machine
from masks import Masked
from products import Chain, Linear
from workloads import (
    Attention,
    AttentionBackward,
    Convolutions,
    Decode,
    GraphFile,
    Layer,
    Lines,
    Matmul,
    Mlp,
    Stream,
)


@dataclass(frozen=True)
class Entry:
    """One way to compute a row."""

    runner: str
    workload: object
    label: str = ""
    threads: int = 0  # if not those of the whole run
    timed: bool = True
    compared: bool = True  # whether it must give the values that we do
    given_mask: bool = False  # takes our dropout mask in place of drawing its own
    factor: float = 1  # on its time, if it does less work than the row

    @property
    def name(self):
        return self.label or self.runner


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    group: str
    workload: object
    bar: float
    peers: tuple = ()
    # "run" and "compile" are ratios to the fastest peer, "bandwidth" is a share of the machine's
    # peak, and "scratch" is how many times the memory fits in `allowed_bytes`.
    measure: str = "run"
    allowed_bytes: int = 0
    needs_peer: bool = False
    threads: int = 0  # ours, if not those of the whole run


FRAMEWORKS = ("eager", "inductor", "xla")


def against(name, title, group, workload, bar, runners=FRAMEWORKS):
    random = getattr(workload, "dropout", 0) > 0
    peers = [Entry(runner, workload, compared=not random) for runner in runners]
    if random:
        peers.append(Entry("eager", workload, "eager, our mask", timed=False, given_mask=True))
    return Row(name, title, group, workload, bar, tuple(peers))


def corpus(pattern):
    folders = filter(None, os.environ.get("GRADFUSE_GRAPH_CORPUS", "").split(os.pathsep))
    pattern = f"complex_fusion/*/{pattern}.json"
    return sorted(path for folder in folders for path in Path(folder).glob(pattern))


BIAS_STEP = Attention(4, 12, 1024, 64, mask="learned")


def matmul_rows():
    square = Matmul(1024, 1024, 1024)
    for form in ("nn", "nt", "tn", "tt"):
        title, workload = f"Matmul 1024³, {form.upper()}", replace(square, form=form)
        yield against(f"matmul-{form}", title, "main", workload, 1.0, ("eager", "xla", "onednn"))
    yield against("mlp-step", "MLP step, 2048 x 768 x 3072", "main", Mlp(2048, 768, 3072), 1.1)
    alone = Entry("gradfuse", square, "1 thread", threads=1)
    yield Row("threads", "Matmul 1024³ against one thread", "own", square, 1.7, (alone,))
    plain, spelled = Entry("gradfuse", square, "plain matmul"), replace(square, spelled=True)
    yield Row("spelled", "Matmul as broadcast, multiply, sum", "own", spelled, 1 / 1.05, (plain,))


def narrow_rows():
    """On a CPU with no instructions for a type, oneDNN refuses it or falls back."""
    shapes = [
        (1024, 1024, 1024, "nn"),
        (128, 3072, 768, "nt"),
        (8, 4096, 4096, "nt"),
        (1, 4096, 4096, "nt"),
    ]
    for dtype in ("bf16", "int8", "s8"):
        for m, n, k, form in shapes:
            name, title = (
                f"narrow-{dtype}-{m}x{n}x{k}",
                f"Matmul {m}x{n}x{k}, {form.upper()}, {dtype}",
            )
            row = against(
                name, title, "narrow", Matmul(m, n, k, form, dtype=dtype), 0.8, ["onednn"]
            )
            yield replace(row, needs_peer=True)


CHAIN_SHAPES = {"large": (4096, 4096), "small": (576, 1536)}
CHAIN_KINDS = [  # name, weights, whether activations are quantised, title, peer, bar
    ("bf16", "bf16", False, "bf16", "onednn", 1),
    ("u8s8", "u8s8", False, "u8 by s8", "onednn", 1),
    ("s8s8", "s8s8", False, "s8 by s8", "onednn", 1),
    ("w4", "w4", False, "int4 groups, exact", "onnxruntime", 1.1),
    ("w4a8", "w4", True, "int4 groups, int8 activations", "onnxruntime", 1.1),
    ("w8", "w8", False, "int8 groups, exact", None, 1),  # the peer has only a slow fallback
    ("w8a8", "w8", True, "int8 groups, int8 activations", "onnxruntime", 1.1),
]


def chain_rows():
    """Rows that share their weights are neighbours, since each runner keeps the latest."""
    for name, kind, quantized, words, peer, bar in CHAIN_KINDS:
        for size, (width, hidden) in CHAIN_SHAPES.items():
            work = Chain(kind, 1, width, hidden, machine.beyond_caches(), quantized)
            prefix, title = (
                f"product-{name}-{size}",
                f"{len(work.shapes)} of {width}x{hidden}, {words}",
            )
            for rows in (1, 4, 8, 32, 128, 512):
                counted = f"{title}, {rows} row{'s' * (rows > 1)}"
                sized, peers = replace(work, rows=rows), [peer] if peer else []
                yield against(f"{prefix}-{rows}", counted, "products", sized, bar, peers)
            if quantized:
                yield from integer_chain_rows(prefix, title, work)


def integer_chain_rows(prefix, title, work):
    yield Row(
        f"{prefix}-memory",
        f"{title}, 1 row against memory",
        "products",
        work,
        0.85,
        (),
        "bandwidth",
    )
    work = replace(work, rows=512)
    wide = replace(work, kind="f32", quantized_activations=False)
    peer = Entry("gradfuse", wide, "as many in f32", compared=False, factor=work.flops / wide.flops)
    bar = 2.5 if any(map(machine.cpu_has, ["avx512_vnni", "avx_vnni", "asimddp"])) else 1.5
    yield Row(f"{prefix}-f32", f"{title}, 512 rows against f32", "products", work, bar, (peer,))


def epilogue_rows():
    for m, n in [(512, 1024), (2048, 2048)]:
        plain = Entry("gradfuse", Linear(m, n, 256), "plain product", compared=False)
        for epilogue, words in [("gelu", "GELU"), ("residual", "a residual")]:
            name, title = (
                f"product-{epilogue}-{m}x{n}",
                f"Linear {m}x{n}x256 with a bias and {words}",
            )
            yield Row(name, title, "products", Linear(m, n, 256, epilogue), 1 / 1.1, (plain,))


def attention_rows():
    plain = Attention(1, 16, 384, 64)
    forward = replace(plain, step=False, mask="fixed")
    title = "Attention forward 1x16x384x64, mask"
    yield against("attention-forward", title, "main", forward, 1.15, (*FRAMEWORKS, "onednn"))
    dropout = Attention(4, 12, 512, 64, dropout=0.1)
    grouped = Attention(1, 16, 2048, 64, key_heads=2, mask="causal")
    # The peers fall far behind in bf16 only where they must emulate it.
    bf16_bar = 1.25 if machine.cpu_has("avx512_bf16") or machine.cpu_has("bf16") else 4
    for name, title, workload, bar in [
        ("step", "step 1x16x384x64", plain, 1.25),
        ("bf16", "step 1x16x384x64, bf16", replace(plain, dtype="bf16"), bf16_bar),
        ("bias", "step 4x12x1024x64, learned bias", BIAS_STEP, 2.6),
        ("dropout", "step 4x12x512x64, dropout", dropout, 3),
        ("gqa", "step 1x16x2048x64, causal, 2 key heads", grouped, 1.3),
        ("layer", "layer step 4x512x768, dropout", Layer(4, 512, 768, 12, 0.1), 1.7),
    ]:
        yield against(f"attention-{name}", f"Attention {title}", "main", workload, bar)
    masked = replace(plain, mask="fixed")
    usual = Entry("gradfuse", masked, "a mild mask", compared=False)
    for name, fill in [("denormal", -95), ("vanishing", -1e30)]:
        title = f"Attention step, half the keys masked by {fill:g}"
        yield Row(f"weights-{name}", title, "own", replace(masked, fill=fill), 0.8, (usual,))


def mask_rows():
    for mask, words in [("window", "a window of 128"), ("documents", "packed documents")]:
        short = Entry("gradfuse", Masked(mask, 20480), "ten of 20480", compared=False, factor=10)
        title = f"Attention 2x204800x64 under {words}"
        yield Row(f"mask-{mask}", title, "own", Masked(mask, 204800), 10 / 13, (short,))
    causal = Masked("causal", 2048, heads=8)
    predicate = Entry("gradfuse", causal, "the predicate")
    for mask in ("bool", "additive"):
        title = f"Attention 8x2048x64, causal by a tensor, {mask}"
        yield Row(f"mask-{mask}", title, "own", replace(causal, mask=mask), 1 / 1.25, (predicate,))


def quantised_rows():
    peers = tuple(Entry(runner, Decode("f32"), f"{runner}, f32 cache") for runner in FRAMEWORKS)
    yield Row("decode-int8", "One token, 8192 keys in int8", "main", Decode("s8"), 3, peers)
    wider = Entry("gradfuse", Decode("s8"), "int8 cache", compared=False)
    yield Row("decode-int4", "One token, int4 against int8", "own", Decode("s4"), 1 / 1.1, (wider,))
    for packed, whole in zip(corpus("gated-mlp-int4"), corpus("gated-mlp-f32"), strict=False):
        peer = Entry("onednn", GraphFile(str(whole)), "onednn, f32", compared=False)
        yield Row("mlp-int4", "Gated MLP, int4 weights", "main", GraphFile(str(packed)), 4, (peer,))


def line_rows():
    for title, work in [
        ("cumsum of 16 x 131072", Lines("cumsum", 16, 131072)),
        ("topk(40) of 32 x 49152", Lines("topk", 32, 49152, 40)),
        ("sort of 32 x 49152", Lines("sort", 32, 49152)),
    ]:
        yield against(f"lines-{work.kind}", title, "main", work, 1, ["eager"])


def many_thread_rows():
    """The scratch is planned, and nothing is run."""
    for name, title, work in [
        ("bias", "4x12x1024x64, learned bias", BIAS_STEP),
        ("long", "1x8x32768x128, causal", Attention(1, 8, 32768, 128, mask="causal")),
        ("shared", "1x32x4096x128, one key head", Attention(1, 32, 4096, 128, key_heads=1)),
    ]:
        ports = 2 * 4 * sum(map(math.prod, [*work.shapes.values(), work.shapes["q"]]))
        title = f"Scratch of a step {title}, on 64 threads, against its inputs and outputs"
        yield Row(f"scratch-{name}", title, "own", work, 1, (), "scratch", ports, threads=64)


def resource_rows():
    for kind in ("add", "row_sums", "column_sums", "total"):
        title = f"Share of memory bandwidth: {kind.replace('_', ' ')}"
        peers = (Entry("eager", Stream(kind), timed=False),)
        name = "stream-" + kind.replace("_", "-")
        yield Row(name, title, "own", Stream(kind), 0.8, peers, "bandwidth")
    # A quarter of one score tensor at 2048, and at most in proportion to the length from there.
    for length in (2048, 20480):
        title, workload = f"Scratch of a step 1x2x{length}x64", Attention(1, 2, length, 64)
        yield Row(f"scratch-{length}", title, "own", workload, 1, (), "scratch", 2 * 2048 * length)
    peers = (Entry("xla", BIAS_STEP),)
    yield Row(
        "compile-bias", "Cold compile, learned-bias step", "main", BIAS_STEP, 3, peers, "compile"
    )
    for path in corpus("sdpa-plain-training-backward-w-dmask-bf16-f32"):
        peers = (Entry("xla", AttentionBackward(1, 16, 384, 64), compared=False),)
        title = "Cold compile, bf16 backward with a mask gradient"
        yield Row("compile-backward", title, "main", GraphFile(str(path)), 2, peers, "compile")


FRONT_ENDS = {
    "patches": ("ViT's patch embedding", Convolutions((8, 3, 224, 224), ((768, 16, 16, 0),))),
    "whisper": (
        "Whisper's front end",
        Convolutions((1, 80, 3000), ((384, 3, 1, 1), (384, 3, 2, 1)), gelu=True),
    ),
    "causal": (
        "Causal depthwise conv1d",
        Convolutions((2, 1536, 1024), ((1536, 4, 1, 3),), depthwise=True),
    ),
}


def window_rows():
    kinds = itertools.product(FRONT_ENDS, ("forward", "step"), ("first", "last"))
    for name, kind, place in kinds:
        title, work = FRONT_ENDS[name]
        work = replace(work, step=kind == "step", channels_last=place == "last")
        # oneDNN's Graph API lacks some of the gradients. Eager calls its primitives for them.
        runners = ("eager", "inductor") if work.step else ("eager", "inductor", "onednn")
        title = f"{title}, {kind}, channels {place}"
        yield against(f"windows-{name}-{kind}-{place}", title, "windows", work, 1.0, runners)


def corpus_rows():
    for path in corpus("*"):
        row = against(
            f"onednn-{path.stem}", path.stem, "onednn", GraphFile(str(path)), 1, ["onednn"]
        )
        yield replace(row, needs_peer=True)


def sweep_rows():
    """Inductor would only call eager's kernels here, so it is left out."""
    shapes = [(1, 4096, 4096), (7, 3072, 768), (8192, 64, 64), (8192, 17, 1024), (64, 8192, 64)]
    shapes += [(64, 64, 8192), (4096, 1, 1024), (16, 16, 16), (67, 67, 67), (1021, 1031, 509)]
    shapes += [(2483, 713, 5), (33, 1000, 1000), (576, 70, 5815)]
    products = [Matmul(*shape) for shape in shapes]
    products += [Matmul(rows, 4096, 4096, "nt") for rows in (1, 4, 16)]
    products += [Matmul(200, 5, 3000, "tn"), Matmul(216, 140, 527, "tt")]
    products += [Matmul(512, 512, 512, form, pitch=4096) for form in ("nn", "tt")]
    for work in products:
        size = f"{work.m}x{work.n}x{work.k}-{work.form}" + (f"-{work.pitch}" if work.pitch else "")
        title = f"Matmul {work.m}x{work.n}x{work.k}, {work.form.upper()}"
        title += f", rows {work.pitch} apart" if work.pitch else ""
        yield against(
            f"sweep-matmul-{size}", title, "sweep", work, 0.95, ("eager", "xla", "onednn")
        )

    sizes = [(8, 16, 1, 64), (8, 16, 17, 64), (4, 8, 127, 64), (1, 4, 1023, 64), (1, 1, 8192, 64)]
    sizes += [(1, 8, 333, depth) for depth in (32, 80, 96, 128, 256)]
    for size in sizes:
        text = "x".join(map(str, size))
        for kind, runners in [("forward", ("eager", "onednn")), ("step", ("eager",))]:
            work = Attention(*size, step=kind == "step")
            title = f"Attention {kind} {text}"
            yield against(f"sweep-{kind}-{text}", title, "sweep", work, 0.95, runners)

    for heads, queries, keys, depth in [(32, 1, 4096, 128), (1, 17, 8192, 64), (16, 4096, 77, 80)]:
        work = Attention(1, heads, keys, depth, step=False, queries=queries)
        title = f"Attention forward 1x{heads}x{queries}x{depth} over {keys} keys"
        name = f"sweep-forward-{queries}-over-{keys}"
        yield against(name, title, "sweep", work, 0.95, ("eager", "onednn"))


def all_rows():
    makers = [matmul_rows, attention_rows, mask_rows, quantised_rows, resource_rows, narrow_rows]
    makers += [
        many_thread_rows,
        line_rows,
        chain_rows,
        epilogue_rows,
        window_rows,
        corpus_rows,
        sweep_rows,
    ]
    return [row for make in makers for row in make()]
