"""Products of 8-bit and 4-bit integers use dot instructions, and are exact."""

import random

import numpy as np
import pytest

RANGES = {"u8": (0, 255), "s8": (-128, 127), "u4": (0, 15), "s4": (-8, 7)}
TARGETS = ["sse2", "avx2", "avx512", "avx512-vnni", "host"]


def product(left, right, m, n, k, form="nn"):
    a = f"[{k}, {m}]" if form[0] == "t" else f"[{m}, {k}]"
    b = f"[{n}, {k}]" if form[1] == "t" else f"[{k}, {n}]"
    labels = ("km" if form[0] == "t" else "mk") + ("," + ("nk" if form[1] == "t" else "kn"))
    return (
        f"gradfuse 1\ninput a: {left}{a}\ninput b: {right}{b} constant\n"
        f'output y = contract("{labels}->mn", a, b)\n'
    )


def mostly_extremes(generator, dtype, shape):
    low, high = RANGES[dtype]
    wide = generator.integers(2 * low - high, 2 * high - low, shape)
    return wide.clip(low, high).astype(np.int8 if low else np.uint8)


@pytest.mark.parametrize(
    ("left", "right", "target", "kind"),
    [
        ("u8", "s8", "avx512-vnni", "vpdpbusd"),
        ("s8", "u8", "avx2-vnni", "vpdpbusd.su"),
        ("s8", "s8", "avx512-vnni", "vpdpbusd.ss"),
        ("u8", "u8", "avx512-vnni", "vpdpbusd.uu"),
        ("u8", "s8", "avx2", "pmaddwd"),
        ("s4", "s4", "sse2", "pmaddwd"),
        ("s8", "s8", "neon", "mul.s32"),
    ],
)
def test_the_instruction(gradfuse, left, right, target, kind):
    text = product(left, right, 64, 64, 64)
    tile = gradfuse("dump", "-", "--stage", "tile", "--target", target, stdin=text).stdout
    assert f"mma {kind} " in tile
    assert gradfuse("dump", "-", "--stage", "asm", "--target", target, stdin=text).stdout


@pytest.mark.parametrize("seed", range(40))
def test_sums_are_exact(gradfuse, seed):
    choose, generator = random.Random(seed), np.random.default_rng(seed)
    left, right = choose.choices(list(RANGES), [3, 6, 1, 1], k=2)
    sizes = dict(zip("MNK", choose.choices([5, 17, 64, 131], k=3), strict=True))
    sizes["K"] = choose.choice([0, 1, 2, 7, 64, 130, 4099])
    names = [choose.choice([name, size, size]) for name, size in sizes.items()]
    form = choose.choice(["nn", "nt", "tn", "tt"])
    a = mostly_extremes(generator, left, (sizes["M"], sizes["K"]))
    b = mostly_extremes(generator, right, (sizes["K"], sizes["N"]))
    inputs = {"a": a.T if form[0] == "t" else a, "b": b.T if form[1] == "t" else b}
    options = ["--target", choose.choice(TARGETS), "--threads", choose.choice([1, 2, 5])]
    options += choose.choice([[], ["--pack-constants"]])
    y = gradfuse.run(product(left, right, *names, form), inputs, *options).outputs["y"]
    np.testing.assert_array_equal(y, a.astype(np.int32) @ b.astype(np.int32))


@pytest.mark.parametrize("target", ["avx2", "host"])
@pytest.mark.parametrize("queries", [2, 53])
def test_two_batched_products_with_a_map_between(gradfuse, target, queries):
    text = f"""gradfuse 1
        input q: s8[2, {queries}, 23]; input k: s8[2, 131, 23]; input v: s8[2, 131, 21]
        scores = contract("bqd,bkd->bqk", q, k)
        output y = contract("bqk,bkd->bqd", s8(scores & 127), v)
    """
    gradfuse.run(text, {}, "--check", "--target", target)
