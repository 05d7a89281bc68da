"""Inputs and outputs as .npy files. The engine plays no part, so the interpreter runs them."""

import io
import os
import resource

import numpy as np
import pytest

VALUES = np.arange(24).reshape(2, 3, 4) - 5


def identity(type_text, output_strides=""):
    return f"gradfuse 1\ninput x: {type_text}\noutput y = x {output_strides}\n"


def saved(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), version=version)
    return file.getvalue()


def with_header(header, body=b""):
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + body


@pytest.fixture
def feed(gradfuse, tmp_path):
    """Gives the bytes of a file to a graph: the output, or with status=1 the message."""

    def run(graph, data, status=0):
        (tmp_path / "données.npy").write_bytes(data)
        flags = ["--engine", "reference", "--input", "x=données.npy", "--output-dir", "out"]
        result = gradfuse("run", "-", *flags, stdin=graph, status=status)
        return result.stderr if status else np.load(tmp_path / "out" / "y.npy")

    return run


@pytest.mark.parametrize(
    ("dtype", "order", "version"),
    [
        ("<f4", "C", 1),
        ("<f4", "F", 2),
        (">f4", "C", 3),
        ("<f8", "C", 1),
        (">f8", "F", 1),
        (">f2", "F", 1),
        ("<i8", "C", 1),
        (">i4", "F", 2),
        (">i2", "C", 1),
        ("<i2", "F", 1),
        ("|i1", "F", 3),
    ],
)
def test_every_way_of_saving_gives_the_same_values(feed, dtype, order, version):
    data = saved(VALUES.astype(dtype, order=order), (version, 0))
    result = feed(identity("f32[2, N, 4]"), data)
    assert result.dtype == np.float32
    np.testing.assert_array_equal(result, VALUES)


@pytest.mark.parametrize(
    ("dtype", "values", "travels_as"),
    [
        ("f64", [1e-300, np.inf], "f8"),
        ("bf16", [1.015625, -np.inf], "f4"),
        ("f16", [65504, 0.5], "f2"),
        ("f8_e4m3", [448, -0.5], "f4"),
        ("f8_e5m2", [57344, 0.75], "f4"),
        ("s64", [-(2**63), 2**63 - 1], "i8"),
        ("u64", np.array([2**64 - 1, 0], "u8"), "u8"),
        ("u32", np.array([65535, 0], ">u2"), "u4"),
        ("s32", [-(2.0**31), 7.0], "i4"),
        ("s8", [-128, 127], "i1"),
        ("u8", [True, False], "u1"),
        ("s4", [-8, 7, 1], "i1"),
        ("u4", [15, 0, 9], "u1"),
        ("bool", [1, 0], "?"),
    ],
)
def test_each_type_keeps_its_extremes(feed, dtype, values, travels_as):
    result = feed(identity(f"{dtype}[N]"), saved(values))
    assert result.dtype == np.dtype(travels_as)
    assert result.tolist() == np.asarray(values).tolist()


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("s8", 128),
        ("u8", -1),
        ("s4", np.int8(8)),
        ("u4", np.uint8(16)),
        ("s32", 2**31),
        ("s64", np.uint64(2**63)),
        ("s64", 2.0**63),
        ("u64", -1),
        ("s32", 1.5),
        ("s32", np.nan),
        ("bool", 2),
    ],
)
def test_an_integer_that_does_not_fit_is_refused(feed, dtype, value):
    array = np.zeros((2, 3), np.asarray(value).dtype, order="F")
    array[0, 2] = value
    message = feed(identity(f"{dtype}[2, 3]"), saved(array), status=1)
    assert "données.npy: element [0, 2]" in message
    assert f"input 'x' is {dtype}: expected whole numbers" in message


@pytest.mark.parametrize(
    ("dtype", "value", "shown"),
    [
        ("bf16", np.finfo("f").min, "-3.40282347e+38"),
        ("f32", 1e39, "1e+39"),
        ("f16", np.int32(65520), "65520"),
        ("f8_e4m3", np.float16(465), "465"),
        ("f8_e4m3", -np.inf, "-inf"),
        ("f8_e5m2", np.uint16(61440), "61440"),
    ],
)
def test_a_value_beyond_a_float_type_is_refused(feed, dtype, value, shown):
    array = np.zeros((2, 3), np.asarray(value).dtype, order="F")
    array[0, 2] = value
    message = feed(identity(f"{dtype}[2, 3]"), saved(array), status=1)
    assert f"données.npy: element [0, 2] is {shown}, but input 'x' is {dtype}" in message


def test_what_only_rounds_is_accepted(feed):
    result = feed(identity("f16[N]"), saved([65519, -np.inf, np.nan, 1e-30]))
    np.testing.assert_array_equal(result, [65504, -np.inf, np.nan, 0])


def raw(descr, body):
    header = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': (2,), }}"
    return with_header(header, bytes.fromhex(body))


@pytest.mark.parametrize(
    ("descr", "body", "dtype", "values"),
    [
        ("<V2", "80bf 0040", "bf16", [-1, 2]),
        ("|V2", "80bf 0040", "bf16", [-1, 2]),
        (">V2", "bf80 4000", "bf16", [-1, 2]),
        ("<V1", "b8 40", "f8_e4m3", [-1, 2]),
        ("<f1", "bc 40", "f8_e5m2", [-1, 2]),
        ("|V1", "bc 40", "f8_e5m2", [-1, 2]),
        ("<f1", "bc 40", "f32", [-1, 2]),
        ("<V1", "0f 02", "s4", [-1, 2]),
        ("|V1", "f8 07", "s4", [-8, 7]),
        ("<V1", "0f 02", "u4", [15, 2]),
    ],
)
def test_the_types_of_ml_dtypes(feed, descr, body, dtype, values):
    assert feed(identity(f"{dtype}[2]"), raw(descr, body)).tolist() == values


@pytest.mark.parametrize(
    ("descr", "body", "dtype", "cause"),
    [
        ("<V2", "80bf 0040", "f16", "cannot be the f16 of input 'x'"),
        ("<V1", "b8 40", "bf16", "cannot be the bf16"),
        ("<V1", "b8 40", "f8_e5m2", "cannot be the f8_e5m2"),
        ("<V1", "0f 02", "s8", "cannot be the s8"),
        ("<V1", "b8 40", "s4", "expected whole numbers from -8 to 7"),
    ],
)
def test_bare_bytes_of_another_type_are_refused(feed, descr, body, dtype, cause):
    assert cause in feed(identity(f"{dtype}[2]"), raw(descr, body), status=1)


@pytest.mark.parametrize("dtype", ["f32", "bf16", "s4"])
@pytest.mark.parametrize("strides", ["[1, 3]", "[17, 3]", "[-5, 1]", "[1073741824, -1]"])
def test_declared_strides_keep_logical_values(feed, dtype, strides):
    values = np.arange(15).reshape(3, 5) - 8
    graph = identity(f"{dtype}[3, 5] strides {strides}", "strides [1, 7]")
    np.testing.assert_array_equal(feed(graph, saved(values)), values)


@pytest.mark.parametrize(
    ("strides", "values"), [("[0, 1]", [[1, 2], [1, 2]]), ("[1, 1]", [[1, 2], [2, 3]])]
)
def test_elements_that_share_memory_must_agree(feed, strides, values):
    graph = identity(f"f32[2, 2] strides {strides}")
    np.testing.assert_array_equal(feed(graph, saved(values)), values)
    assert "different values" in feed(graph, saved([[1, 2], [3, 4]]), status=1)


def test_scalars_and_empty_tensors(feed):
    assert feed(identity("f32[]"), saved([2.5])).shape == ()
    assert feed(identity("f32[1]"), saved(2.5)).tolist() == [2.5]
    assert feed(identity("f32[N, 3]"), saved(np.zeros((0, 3)))).shape == (0, 3)


def test_a_header_as_other_writers_spell_it(feed):
    header = '{"shape":(2L,),\t"fortran_order":False,"descr":"<f4"}\r\n'
    assert feed(identity("f32[2]"), with_header(header, np.ones(2, "f").tobytes())).sum() == 2


GOOD = saved(np.ones((2, 3), "f"))
HUGE = "{'descr': '<f4', 'fortran_order': False, 'shape': (%s), }"
BAD_FILES = {
    "not a .npy file": b"1,2,3\n",
    "zip archive": b"PK\x03\x04",
    "version 4.0": b"\x93NUMPY\x04\x00" + GOOD[8:],
    "ends inside its header": GOOD[:40],
    "cut short": GOOD[:-1],
    "goes on past": GOOD + b"\0",
    "type '<c8'": saved(np.ones((2, 3), "c8")),
    "type '|O'": saved(np.array([None])),
    "records": saved(np.zeros(2, "i4,f4")),
    "damaged header": GOOD.replace(b"(2, 3)", b"(2,-3)"),
    "size overflows": with_header(HUGE % "4294967296, 4294967296"),
    "needs 4000000000000 bytes": with_header(HUGE % "1000000, 1000000"),
    "limit of 16": saved(np.ones([1] * 17)),
    "[3, 2]": saved(np.ones((3, 2))),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_wrong_file_is_named_with_the_cause(feed, cause):
    message = feed(identity("f32[2, 3]"), BAD_FILES[cause], status=1)
    assert "données.npy: " in message
    assert cause in message


def test_an_endless_file_is_refused(gradfuse):
    result = gradfuse("run", "-", "--input", "x=/dev/zero", stdin=identity("f32[2]"), status=1)
    assert "not a .npy file" in result.stderr


def test_names_stay_in_the_folder_and_apart(gradfuse, tmp_path):
    names = ["../up", "/tmp/a", "a/b", "a%2Fb", "..", 'q"\\\\', "é\\x0a", "n" * 300, "n" * 301]
    lines = [f"output `{name}` = x + {index}" for index, name in enumerate(names)]
    graph = "\n".join(["gradfuse 1", "input x: s32[]", *lines, ""])
    result = gradfuse.run(graph, {"x": np.int32(0)}, engine="reference")
    assert [int(value) for value in result.outputs.values()] == list(range(len(names)))
    assert {'q"\\', "é\n", "../up"} <= result.outputs.keys()
    (folder,) = tmp_path.glob("*/out")
    assert len(list(folder.iterdir())) == len(names)
    assert {os.path.dirname(each["file"]) for each in result.report["outputs"]} == {str(folder)}


def test_an_input_name_may_hold_an_equals_sign(gradfuse):
    graph = "gradfuse 1\ninput a: s32[]\ninput `a=b`: s32[]\noutput y = a - `a=b`\n"
    assert gradfuse.run(graph, {"a": 5, "a=b": 3}, engine="reference").outputs["y"] == 2


def test_a_link_in_the_folder_is_replaced_and_not_followed(feed, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "other").write_text("kept")
    (tmp_path / "out" / "y.npy").symlink_to(tmp_path / "other")
    assert feed(identity("f32[]"), saved(1.0)) == 1
    assert (tmp_path / "other").read_text() == "kept"


def test_a_failed_write_leaves_every_earlier_file_whole(gradfuse, tmp_path):
    graph = "gradfuse 1\ninput x: f32[N]\noutput small = sum(x)\noutput large = x\n"
    run = ["run", "-", "--engine", "reference", "--output-dir", "a/b"]
    gradfuse(*run, "--dim", "N=4", stdin=graph)
    before = {path: path.read_bytes() for path in (tmp_path / "a/b").iterdir()}

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    result = gradfuse(*run, "--dim", "N=4096", stdin=graph, status=1, preexec_fn=limit)
    assert "a/b/large.npy: cannot write it" in result.stderr
    assert {path: path.read_bytes() for path in (tmp_path / "a/b").iterdir()} == before
