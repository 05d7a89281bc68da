"""Each of Arm's and AMX's instructions is in the assembly, and is right where the host has it."""

import re

import numpy as np
import pytest
from gradient_check import parse, run
from test_products import WEIGHTS, Layer, random_values

from gradfuse import InvalidError

# The best of a target's instructions for two types comes first.
INSTRUCTIONS = [
    ("neon-dotprod", "s8", "s8", "sdot"),
    ("neon-dotprod", "u8", "u8", "udot"),
    ("neon-dotprod", "s8", "u8", "sdot.su"),
    ("neon-dotprod", "u8", "s8", "udot.us"),
    ("neon-i8mm", "s8", "s8", "smmla"),
    ("neon-i8mm", "u8", "u8", "ummla"),
    ("neon-i8mm", "u8", "s8", "usmmla"),
    ("neon-i8mm", "s8", "u8", "usmmla.su"),
    ("neon-i8mm", "bf16", "bf16", "bfmmla"),
    ("neon-i8mm", "bf16", "bf16", "bfdot"),
    ("amx", "bf16", "bf16", "tdpbf16ps"),
    ("amx", "s8", "s8", "tdpbssd"),
    ("amx", "s8", "u8", "tdpbsud"),
    ("amx", "u8", "s8", "tdpbusd"),
    ("amx", "u8", "u8", "tdpbuud"),
]
each_instruction = pytest.mark.parametrize(("target", "left", "right", "name"), INSTRUCTIONS)


def product(left, right, transposed=False):
    strides = " strides [1, 96]" if transposed else ""
    return parse(
        f"input x: {left}[96, 256]{strides}\ninput w: {right}[256, 64]\n"
        "output y = matmul(x, w, dtype=accumulator(x))"
    )


def busiest_block(assembly, name):
    mnemonic = f"\t{name.split('.')[0]}\t"
    block = max(re.split(r"\n\.LBB", assembly), key=lambda each: each.count(mnemonic))
    return re.split(r"\n\t(?:b\.|j)", block)[0], block.count(mnemonic)


def require(target, left, right, name):
    try:
        product(left, right).compile(target=target, plan=f"instruction={name}")
    except InvalidError as error:
        assert "its types can use" in str(error)
        pytest.skip(f"this CPU has no {name}")


@each_instruction
@pytest.mark.parametrize("transposed", [False, True])
def test_the_inner_loop(target, left, right, name, transposed):
    graph = product(left, right, transposed)
    best = next(row[3] for row in INSTRUCTIONS if row[:3] == (target, left, right))
    assert f"instruction={best} " in graph.dump("plan", target=target, plan="right=1")
    if transposed and "dot" in name:  # which takes any strides
        assert f"\t{name.split('.')[0]}\t" in graph.dump(
            "asm", target=target, plan=f"right=1 instruction={name}"
        )
        return
    assembly = graph.dump("asm", target=target, plan=f"right=1 instruction={name}")
    loop, count = busiest_block(assembly, name)
    if target == "amx":
        assert count == loop.count("tileloadd") == 4 and "tilestored" not in loop
        assert assembly.count("ldtilecfg") == assembly.count("tilerelease") == 1
    elif "mmla" in name:
        assert count == 16 and "[sp" not in loop
    else:
        assert count == 96
        if name != "bfdot":  # which LLVM 22 never takes by lane
            assert "\tdup\t" not in loop and ("." in name or "[sp" not in loop)


@pytest.mark.parametrize("weights", ["s8 groups", "u8 zeros", "u4 zeros"])
@pytest.mark.parametrize("target", ["neon-dotprod", "neon-i8mm"])
def test_quantised_activations_use_dot_products(target, weights):
    layer = WEIGHTS[weights](Layer(0, 7, 40, 256), False).quantizing()
    layer.check(target=target)
    y = f"output y = matmul({layer.left}, {layer.right}, transpose_b=true)"
    graph = parse("\n".join([*layer.lines, y]))
    assert "format=scaled" in graph.dump("plan", target=target, pack_constants=True)
    assert "\tsdot\t" in graph.dump("asm", target=target, pack_constants=True)


@each_instruction
def test_values(target, left, right, name):
    require(target, left, right, name)
    for seed, (m, n, k) in enumerate([(1, 40, 64), (7, 21, 75), (38, 70, 1300), (67, 9, 6)]):
        layer = Layer(seed, m, n, k, left, "M" if seed == 2 else m).plain(right, seed == 1)
        if seed == 3:
            layer.lines[0] += f" strides [1, {m}]"
        options = {"target": target, "plan": f"right=1 instruction={name}", "threads": 3}
        layer.check(epilogue=seed % 2, pack_constants=seed % 2 == 0, **options)


@pytest.mark.parametrize(("target", "name"), [row[::3] for row in INSTRUCTIONS if row[1] == "bf16"])
def test_a_sum_has_the_same_bits_wherever_it_lies(target, name):
    require(target, "bf16", "bf16", name)
    rng = np.random.default_rng(0)
    x, w = random_values(rng, "bf16", (1, 86)), random_values(rng, "bf16", (86, 1))
    graph = parse("input x: bf16[M, 86]\ninput w: bf16[86, N]\noutput y = matmul(x, w, dtype=f32)")
    program = graph.compile(target=target, plan=f"instruction={name}")
    y = run(program, {"x": x.repeat(67, 0), "w": w.repeat(53, 1)})["y"]
    assert len(np.unique(y)) == 1
