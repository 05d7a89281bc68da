"""Inputs by name from .safetensors and .npz files, in the command and in Python."""

import gc
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gradfuse import FileError, Graph, InvalidError, UnsupportedError, load_tensors

GRAPH = """gradfuse 1
input `a.w`: f32[N, 3]; input b: bf16[3]; input n: s64[]
output y = `a.w` + f32(b)
output n = n + 1 updates n
"""
W, B = np.arange(6, dtype="<f4").reshape(2, 3), np.array([0x3F80, 0x4000, 0xC040], "<u2")
TENSORS = {"n": ("I64", np.array(4)), "a.w": ("F32", W), "b": ("BF16", B), "other": ("I16", B)}
Y = W + np.array([1, 2, -3])


def contents(header, data=b"", padding=0):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    text += b" " * (-len(text) % 8 + padding)
    return len(text).to_bytes(8, "little") + text + data


def save(path, tensors=TENSORS, padding=0):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, (dtype, array) in tensors.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    path.write_bytes(contents(header, data, padding))
    return path


@pytest.mark.parametrize("padding", [0, 3])
def test_both_read_inputs_by_name(gradfuse, tmp_path, padding):
    path = save(tmp_path / "m.safetensors", padding=padding)
    before = path.read_bytes()
    program = Graph.parse(GRAPH).compile()
    command = gradfuse.run(GRAPH, None, "--check", "--input", path).outputs
    for outputs in (command, program.run(program.load_inputs(path))):
        assert_array_equal(outputs["y"], Y)
        assert outputs["n"] == 5
    assert path.read_bytes() == before


def test_a_tensor_is_a_view_of_the_mapping_and_keeps_it(tmp_path):
    path = save(tmp_path / "m.safetensors")

    def mappings():
        gc.collect()
        lines = [
            line for line in Path("/proc/self/maps").read_text().splitlines() if str(path) in line
        ]
        return [range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in lines]

    w = load_tensors(path, ["a.w"])["a.w"]
    assert w.ctypes.data in mappings()[0]
    assert_array_equal(w, W)
    del w
    assert not mappings()


def test_the_command_joins_files_and_converts(gradfuse, tmp_path):
    first = save(tmp_path / "1.safetensors", {"a.w": ("F64", W.astype(float)), "n": TENSORS["n"]})
    second = save(tmp_path / "2.safetensors", {"b": TENSORS["b"]})
    outputs = gradfuse.run(GRAPH, {"n": 7}, "--input", first, "--input", f"b={second}").outputs
    assert_array_equal(outputs["y"], Y)
    assert outputs["n"] == 8
    unrelated = save(tmp_path / "3.safetensors", {"other": TENSORS["b"]})
    for paths, status, message in [
        ([first, first], 2, "give input 'a.w'"),
        ([unrelated], 1, "none of its tensors has the name of an input"),
        ([f"n={second}"], 1, "there is no tensor 'n'"),
    ]:
        flags = [word for path in paths for word in ("--input", path)]
        assert message in gradfuse("run", "-", *flags, stdin=GRAPH, status=status).stderr


def entry(shape=(2,), offsets=(0, 8), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "it has 0 bytes"),
        (b"\xff" * 20, "the header claims 18446744073709551615 bytes, but only 12 follow"),
        (contents(b'{"x": '), "the header is not JSON"),
        (contents(b'{"x": {}, "x": {}}'), "duplicate"),
        (contents([]), "expected the header to be a JSON object"),
        (contents({"x": 1}), 'has no "dtype"'),
        (contents({"x": entry()}, bytes(7)), "ends at byte 8 of the data, which has only 7"),
        (contents({"x": entry()}, bytes(9)), "take 8 bytes, but the file has 9"),
        (contents({"x": entry([3])}, bytes(8)), "has 8 bytes; expected 12"),
        (contents({"x": entry([-2])}, bytes(8)), 'bad "shape"'),
        (contents({"x": entry([2**62 + 2])}, bytes(8)), "overflows 64 bits"),
        (contents({"x": entry(offsets=[8, 0])}, bytes(8)), 'bad "data_offsets"'),
        (contents({"x": entry(), "y": entry()}, bytes(8)), "'y' starts at byte 0 .* expected 8"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_truncated_or_lying_header_is_refused(tmp_path, data, message):
    path = tmp_path / "bad.safetensors"
    path.write_bytes(data)
    with pytest.raises(InvalidError, match=f"bad.safetensors: .*{message}"):
        load_tensors(path)


def test_what_cannot_be_read_is_named(tmp_path):
    with pytest.raises(UnsupportedError, match=r"'other' cannot be read: .* no type for I16"):
        load_tensors(save(tmp_path / "m.safetensors"))
    for path in (tmp_path, tmp_path / "missing.safetensors", tmp_path / "missing.npz"):
        with pytest.raises(FileError, match=path.name):
            load_tensors(path)


def test_python_reads_npz(tmp_path):
    path = tmp_path / "m.npz"
    np.savez_compressed(path, x=W.astype(">f4"), other=np.array([{}]))
    program = Graph.parse("gradfuse 1\ninput x: f32[2, 3]\noutput y = -x").compile()
    assert_array_equal(program.run(program.load_inputs(path))["y"], -W)
    with pytest.raises(InvalidError, match="an earlier file gives input x too"):
        program.load_inputs(path, path)
    for data in (path.read_bytes(), path.read_bytes()[:-30]):  # a pickle, and a cut
        path.write_bytes(data)
        with pytest.raises(InvalidError, match=r"m\.npz: expected a whole"):
            load_tensors(path)
