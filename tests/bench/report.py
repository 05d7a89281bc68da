"""Results as Markdown tables and an SVG chart."""

import html
import math
import re
import statistics

GROUPS = {
    "finetune": "Fine-tuning SmolLM2-135M with LoRA",
    "generation": "Generation with SmolLM2-135M",
    "models": "Whole models under `torch.compile`",
    "main": "Layers and single ops",
    "own": "Against the machine and ourselves",
    "engine": "The engine",
    "products": "Products on packed weights that come from memory",
    "narrow": "Plain matmuls in bf16 and int8",
    "windows": "Convolutions",
    "onednn": "oneDNN's graph files",
    "sweep": "Shapes that nobody tuned for",
}
SWEEPS = ("products", "narrow", "onednn", "sweep")  # of which the page shows the worst rows
WORST_ROWS = 4
NAMES = {"eager": "PyTorch eager", "inductor": "Inductor", "xla": "XLA", "onednn": "oneDNN"}
NAMES |= {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
PEAKS = {"flops": "FMA", "read_bytes": "memory", "mixed_bytes": "memory"}
PEAKS |= {"bf16_ops": "bf16", "int8_ops": "int8"}
BEGIN, END = "<!-- results -->", "<!-- end of results -->"


def number(value):
    """Three significant digits, with no exponent."""
    return f"{value:.{max(0, 2 - math.floor(math.log10(value)))}f}" if value > 0 else "0"


def named(label):
    return re.sub(r"^\w+", lambda word: NAMES.get(word[0], word[0]), label)


def amount(result, runner):
    facts = result["runners"].get(runner, {})
    if result["measure"] == "scratch" and "scratch_bytes" in facts:
        return f"{number(facts['scratch_bytes'] / 2**20)} MiB"
    if result["measure"] == "memory" and facts:
        return f"{number(facts['peak_mib'])} MiB"
    if "tokens_per_second" in facts:
        return f"{number(facts['tokens_per_second'])} tokens/s"
    if "divergence" in facts:
        return number(facts["divergence"])
    if "ms" not in facts:
        return ""
    return f"{number(facts['ms'])} ms" if facts["ms"] >= 0.1 else f"{number(facts['ms'] * 1e3)} µs"


def meets_bar(result):
    if figure := result.get("figure"):
        higher = figure["higher_is_better"]
        return figure["value"] >= result["bar"] if higher else figure["value"] <= result["bar"]
    return result["ratio"] >= result["bar"]


def verdict(result):
    if result["failures"]:
        return "**failed**"
    if figure := result.get("figure"):
        value = figure["value"]
        text = f"{value if isinstance(value, int) else number(value)} {figure['unit']}".replace(
            " x", "x"
        ).strip()
    elif "ratio" in result:
        text = f"{result['ratio']:.2f}x"
    else:
        return ""
    return text if meets_bar(result) else f"{text} (**missed**)"


def bar_text(result):
    if figure := result.get("figure"):
        return f"{'at least' if figure['higher_is_better'] else 'at most'} {result['bar']:g}"
    return f"{result['bar']:.3g}"


def share_text(result):
    return f"{result['share']:.0%} {PEAKS[result['share_of']]}" if "share" in result else ""


def cells(result):
    ours, fastest = result["runners"].get("gradfuse", {}), result.get("fastest")
    others = [name for name in result["runners"] if name not in ("gradfuse", fastest)]
    peer_mib = result["runners"].get(fastest, {}).get("peak_mib")
    is_run = result["measure"] in ("run", "bandwidth")
    return {
        "Workload": result["title"],
        "gradfuse": amount(result, "gradfuse"),
        "Best peer": f"{amount(result, fastest)}, {named(fastest)}" if fastest else "",
        "Result": verdict(result),
        "Bar": bar_text(result) if verdict(result) else "",
        "Of peak": share_text(result),
        "Compile": f"{number(ours['compile_ms'])} ms" if is_run and "compile_ms" in ours else "",
        "MiB, ours / peer's": " / ".join(
            f"{max(mib, 0):.0f}" for mib in (ours.get("peak_mib"), peer_mib) if is_run and mib
        ),
        "Other peers": "; ".join(
            f"{named(name)} {amount(result, name)}" for name in others if amount(result, name)
        ),
    }


def progress(result):
    shown = [f"{name} {amount(result, name)}" for name in result["runners"] if amount(result, name)]
    shown += [result["title"]] if "figure" in result else []
    shown += [verdict(result).replace("*", ""), share_text(result)]
    lines = [", ".join(filter(None, shown))]
    lines += result["notes"] + result["failures"]
    for kernel in result.get("profile", []):
        rate = kernel["flops"] / max(kernel["milliseconds"], 1e-9) / 1e6
        lines.append(f"{kernel['milliseconds']:9.3f} ms {rate:7.1f} GFLOP/s  {kernel['name']}")
    return "\n".join(f"    {line}" for line in lines if line)


def table(results):
    rows = [cells(result) for result in results]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[c] for c in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def in_order(saved, names):
    def place(key):
        own = [i for i, name in enumerate(names) if key == name]
        own += [i for i, name in enumerate(names) if key.startswith(name + "-")]
        return own[0] if own else len(names)

    return [saved["rows"][key] for key in sorted(saved["rows"], key=place)]


def setting(saved):
    peaks, versions = saved["peaks"], saved.get("versions", {})
    narrow = [kind for kind in ("bf16_ops", "int8_ops") if kind in peaks]
    narrow = "".join(f"{peaks[kind]:.0f} GOP/s of {PEAKS[kind]}, " for kind in narrow)
    return (
        f"{saved['machine']['cpu']}, {saved['machine']['threads']} threads. Measured peaks: "
        f"{peaks['flops']:.0f} GFLOP/s of f32 FMA, {narrow}{peaks['read_bytes']:.1f} GB/s of reads "
        f"({peaks['small_page_bytes']:.1f} without huge pages), and "
        f"{peaks['mixed_bytes']:.1f} GB/s of two reads with a write. "
        + ", ".join(f"{named(runner)} {version}" for runner, version in sorted(versions.items()))
        + "."
    )


def summary(results):
    """A line for a sweep, and a table of its misses or else its worst rows."""
    rated = [result for result in results if "ratio" in result and not result["failures"]]
    rated.sort(key=lambda result: result["ratio"] / result["bar"])
    failed = [result for result in results if result["failures"]]
    if not rated:
        return [table(results)]
    ratios, met = [result["ratio"] for result in rated], sum(map(meets_bar, rated))
    line = (
        f"{met} of {len(rated) + len(failed)} rows meet their bars, and the median result is "
        f"{statistics.median(ratios):.2f}x. These are the worst:"
    )
    return [line, table(failed + rated[: max(len(rated) - met, WORST_ROWS)])]


def markdown(saved, names, summarised=()):
    parts, results = [setting(saved)], in_order(saved, names)
    for group, heading in GROUPS.items():
        members = [result for result in results if result["group"] == group]
        shown = [result for result in members if verdict(result) or amount(result, "gradfuse")]
        if members:
            parts.append(f"### {heading}")
        if shown:
            parts += summary(shown) if group in summarised else [table(shown)]
        if refused := len(members) - len(shown):
            parts.append(f"{refused} more are not timed, since no peer has a real kernel for them.")
    return "\n\n".join(parts)


def chart(results):
    """A bar for each ratio, on a logarithmic axis that starts from parity."""
    left, width, top, pitch = 360, 420, 44, 24
    values = [value for result in results for value in (result["ratio"], result["bar"])]
    low, high = math.floor(math.log2(min(0.5, *values))), math.ceil(math.log2(max(2, *values)))
    bottom = top + pitch * len(results)

    def x(ratio):
        return round(left + width * (math.log2(ratio) - low) / (high - low), 1)

    def text(at, y, words, anchor="start"):
        return f'<text x="{at}" y="{y}" text-anchor="{anchor}">{html.escape(words)}</text>'

    parts = [text(left, 22, "Speed against the fastest peer; the tick is our bar")]
    for power in range(low, high + 1):
        at, colour = x(2**power), "#555" if power == 0 else "#ddd"
        parts.append(f'<path d="M{at} {top - 6}V{bottom}" stroke="{colour}"/>')
        if power % math.ceil((high - low) / 8) == 0:
            parts.append(text(at, bottom + 16, f"{2**power:.3g}x", "middle"))
    for i, result in enumerate(results):
        y, ratio = top + pitch * i, result["ratio"]
        colour = "#2b7bba" if meets_bar(result) else "#e08a2e"
        parts += [
            text(left - 10, y + 13, result["title"], "end"),
            f'<path d="M{x(1)} {y + 9}H{x(ratio)}" stroke="{colour}" stroke-width="16"/>',
            f'<path d="M{x(result["bar"])} {y - 1}v20" stroke="#111" stroke-width="2"/>',
            text(x(max(ratio, result["bar"], 1)) + 6, y + 13, f"{ratio:.2f}x"),
        ]
    size = f'width="{left + width + 60}" height="{bottom + 28}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>", ""])


def write_docs(saved, names, folder):
    page = folder / "performance.md"
    before, found, rest = page.read_text().partition(BEGIN)
    if not found or END not in rest:
        raise SystemExit(f"{page} lacks the lines {BEGIN} and {END}")
    charted = [
        result
        for group in ("finetune", "generation", "models", "main")
        for result in in_order(saved, names)
        if result["group"] == group and result["measure"] == "run" and not result["failures"]
        if result.get("fastest", "").partition(",")[0] in (*NAMES, "llama.cpp")
        if "divergence" not in result["runners"]["gradfuse"]
    ]
    picture = ""
    if charted:
        (folder / "performance.svg").write_text(chart(charted))
        picture = "![Speed against the fastest peer](performance.svg)\n\n"
    results = markdown(saved, names, SWEEPS)
    page.write_text(f"{before}{BEGIN}\n\n{picture}{results}\n\n{END}{rest.partition(END)[2]}")
