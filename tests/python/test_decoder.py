"""A stored export, run with no PyTorch. Never write its files again: they must go on loading."""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import BUILD, ROOT, execute
from numpy.testing import assert_allclose, assert_array_equal

from gradfuse import Decoder, FileError, Graph, InvalidError, LimitError, UnsupportedError
from gradfuse import load_tensors as load

FOLDER = ROOT / "tests/capi/package/version1_decoder"
# What PyTorch gives for the same weights: the logits after each token, and a greedy continuation.
EXPECTED = load(FOLDER / "expected.npz")
TOKENS, LOGITS = EXPECTED["tokens"], EXPECTED["logits"]
SMAPS = Path("/proc/self/smaps")


def assert_follows(logits, count):
    assert logits.dtype == np.float32
    assert_allclose(logits, LOGITS[count - 1], atol=2e-5)


@pytest.mark.parametrize("ends", [[12], [1, 2, 12], [5, 6, 9, 12], [3, 11, 12]])
def test_tokens_may_come_in_any_parts(ends):
    decoder = Decoder(FOLDER, max_length=12)
    results = [decoder(TOKENS[decoder.length : end]) for end in ends]
    for logits, end in zip(results, ends, strict=True):
        assert_follows(logits, end)
    decoder.reset()
    assert_follows(decoder(TOKENS[:7].tolist()), 7)


def test_a_long_prompt_is_read_in_chunks():
    tokens = np.random.default_rng(0).integers(64, size=1030)
    whole, parts = (Decoder(FOLDER, max_length=1100, threads=n) for n in (1, 2))
    *_, last = map(parts, np.split(tokens, 10))
    assert_allclose(whole(tokens), last, atol=2e-5)


@pytest.mark.parametrize(
    ("tokens", "error", "message"),
    [
        ([1] * 7, LimitError, "7 more tokens do not fit .* 6 of its max_length of 12"),
        ([1, 64], InvalidError, "64 is not from 0 to 63"),
        ([-1], InvalidError, "-1 is not"),
        ([], InvalidError, "at least one"),
        ([1.0], InvalidError, r"not float64\[1\]"),
        ([[1], [2]], InvalidError, "one sequence"),
    ],
)
def test_refused_tokens_lose_nothing(tokens, error, message):
    decoder = Decoder(FOLDER, max_length=12)
    decoder(TOKENS[:6])
    with pytest.raises(error, match=message):
        decoder(tokens)
    assert_follows(decoder(TOKENS[6:]), 12)


def test_what_is_no_decoder_is_refused(tmp_path):
    assert Decoder(FOLDER).max_length == 48
    with pytest.raises(InvalidError, match="max_length is 0"):
        Decoder(FOLDER, max_length=0)
    with pytest.raises(FileError, match=r"model\.gf"):
        Decoder(tmp_path)
    shutil.copy(FOLDER / "model.gf", tmp_path)
    data = (FOLDER / "model.safetensors").read_bytes()
    for old, new, error, message in [
        (b'"gradfuse":"1"', b'"gradfuse":"2"', UnsupportedError, "version 2 of gradfuse's format"),
        (b'"u4"', b'"u3"', InvalidError, "bad type in the metadata"),
        (b'"U8"', b'"I8"', InvalidError, "expected it to be U8"),
        (b"input_layernorm", b"inner_layernorm", InvalidError, "lacks .*input_layernorm"),
        (b'"max_length"', b'"min_length"', InvalidError, "holds no decoder"),
    ]:
        (tmp_path / "model.safetensors").write_bytes(data.replace(old, new, 1))
        with pytest.raises(error, match=message):
            Decoder(tmp_path)


@pytest.mark.parametrize("outputs", [0, 1, 5])
def test_a_graph_that_is_cut_short_is_refused(tmp_path, outputs):
    lines = (FOLDER / "model.gf").read_text().split("\noutput")
    (tmp_path / "model.gf").write_text("\noutput".join(lines[: outputs + 1]))
    shutil.copy(FOLDER / "model.safetensors", tmp_path)
    with pytest.raises(InvalidError, match="holds no decoder"):
        Decoder(tmp_path)


def test_it_never_imports_pytorch():
    script = f"import sys, gradfuse; gradfuse.Decoder('{FOLDER}')([1]); print(*sys.modules)"
    assert "torch" not in execute([sys.executable, "-c", script]).stdout.split()


def test_the_command_runs_it(gradfuse):
    inputs = {"tokens": TOKENS, "position": np.array(0)}
    flags = ["--input", FOLDER / "model.safetensors"]
    outputs = gradfuse.run(FOLDER / "model.gf", inputs, *flags, dims={"S": 12}).outputs
    assert_follows(outputs["logits"], 12)
    assert outputs["position"] == 12


def test_the_c_example_writes_pytorchs_tokens():
    program = BUILD / "examples/generate"
    written = execute([program, FOLDER, "8", *map(str, TOKENS)]).stdout
    assert list(map(int, written.split())) == EXPECTED["greedy"].tolist()
    assert "64" in execute([program, FOLDER, "8", "64"], status=1).stderr


def resident_kib(path):
    found = re.search(re.escape(str(path)) + r"\n.*?Rss: +(\d+)", SMAPS.read_text(), re.DOTALL)
    return int(found[1])


@pytest.mark.skipif(not Path("/proc/self/pagemap").exists(), reason="Linux hides the pages")
def test_fixed_constants_let_go_of_the_file_and_keep_what_was_written(tmp_path):
    stored = np.random.default_rng(0).integers(-4, 4, (3, 512, 512)).astype(np.float32)
    size, path = stored[0].nbytes, tmp_path / "w.safetensors"
    header = {
        f"w{i}": {"dtype": "F32", "shape": [512, 512], "data_offsets": [i * size, (i + 1) * size]}
        for i in range(3)
    }
    path.write_bytes((504).to_bytes(8, "little") + json.dumps(header).ljust(504).encode())
    with path.open("ab") as file:
        file.write(stored.tobytes())
    program = Graph.parse(
        "gradfuse 1\ninput x: f32[8, 512]\n"
        + "".join(f"input w{i}: f32[512, 512] constant\n" for i in range(3))
        + "".join(f"output y{i} = linear(x, w{i})\n" for i in range(3))
    ).compile(pack_constants=True, fixed_constants=True)
    inputs = load(path) | {"x": np.ones((8, 512), np.float32)}
    for edit in (7, 9):
        inputs["w1"][100] = stored[1, 100] = edit
        program.repack()
        for _ in range(2):
            outputs = program.run(inputs)
            assert_array_equal([y[0] for y in outputs.values()], stored.sum(2))
            assert resident_kib(path) < 3 * size / 1024 / 8
    assert_array_equal(inputs["w1"], stored[1])
