"""scatter_set, and outputs that update inputs."""

import ctypes

import numpy as np
import pytest
from gradient_check import check_gradients, parse, run
from numpy.testing import assert_allclose, assert_array_equal

from gradfuse import Graph, InvalidError, UnsupportedError
from gradfuse._library import jit

RANDOM = np.random.default_rng(0)
ALL = slice(None)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def steps(call):
    return [kernel.name for kernel in call.profile()]


@pytest.fixture(params=["jit", "eval", "reference"])
def engine(request):
    return request.param


ROWS, COLUMNS = np.array([[2, -1, 2]]), np.array([[1], [0]])


@pytest.mark.parametrize(
    ("indices", "where"),
    [
        ("i", ROWS),
        ("[none, i]", (ALL, ROWS)),
        ("[none, i, j]", (ALL, ROWS, COLUMNS)),
        ("[i, none, j]", (ROWS, ALL, COLUMNS)),
        ("[none, none, -2]", (ALL, ALL, -2)),
        ("[i, j, 3]", (ROWS, COLUMNS, 3)),
        ("[]", ()),
    ],
)
def test_scatter_set_is_numpys_assignment(indices, where, engine):
    x = normal(4, 5, 70)
    u, expected, filled = normal(*x[where].shape), x.copy(), x.copy()
    expected[where], filled[where] = u, 7
    graph = parse(f"""input x: f32[4, 5, 70]; input i: s64[1, 3]; input j: s64[2, 1]
        input u: f32{list(u.shape)}
        output y = scatter_set(x, {indices}, u)
        output z = scatter_set(x, {indices}, 7)""")
    results = run(graph.compile(engine=engine), {"x": x, "i": ROWS, "j": COLUMNS, "u": u})
    assert_array_equal(results["y"], expected)
    assert_array_equal(results["z"], filled)


@pytest.mark.parametrize("width", [1, 300])
def test_the_last_of_equal_indices_stays(width):
    program = parse(f"""input x: f32[N, {width}]; input i: s32[K]; input u: f32[K, {width}]
        output x = scatter_set(x, i, u, drop=true) updates x""").compile()
    i, u = RANDOM.integers(-2, 9, 5000, np.int32), normal(5000, width)
    expected = [u[i == row][-1] for row in range(7)]
    for threads in (1, 2, 5):
        assert_array_equal(program(normal(7, width), i, u, threads=threads), expected)


def test_only_the_update_that_stays_has_a_gradient():
    graph = parse("""input x: f64[4, 3]; input i: s64[3]; input u: f64[3, 1]
        output y = sin(scatter_set(x, i, u))""")
    _, results = check_gradients(graph, {"i": np.array([-1, 0, 3])})
    assert results["d_u"][0] == 0


DECODE = """input keys: f32[2, S, 16]; input at: s64[]; input x: f32[2, 1, 16]
    written = scatter_set(keys, [none, at + iota(1)], x * 2)
    p = softmax(causal(matmul(x, written, transpose_b=true), at))
    output y = matmul(p, written)
    output keys = written updates keys
    output at = at + 1 updates at"""


def test_a_cache_is_written_in_place_at_the_cost_of_the_write():
    program = parse(DECODE).compile()
    keys, at, x = normal(2, 5000, 16), np.array(3), normal(2, 1, 16)
    expected = keys.copy()
    expected[:, 3:5] = 2 * x
    call = program.bind([keys, at, x])
    call.check()
    profile = call.profile()
    assert call.outputs["keys"] is keys
    assert at == 5
    assert_array_equal(keys, expected)
    assert "copy" not in [kernel.name for kernel in profile]
    assert [kernel.bytes for kernel in profile if kernel.name == "write"] == [2 * x.nbytes]


def test_an_output_of_its_own_leaves_the_input_alone(engine):
    keys, at, x = normal(2, 9, 16), np.array(3), normal(2, 1, 16)
    before, out = keys.copy(), {"keys": normal(16, 9, 2).T, "at": np.array(0)}
    parse(DECODE).compile(engine=engine).run([keys, at, x], out)
    assert_array_equal(keys, before)
    before[:, 3:4] = 2 * x
    assert_array_equal(out["keys"], before)
    assert (at, out["at"]) == (3, 4)


def test_a_bad_index_changes_no_input(engine):
    program = parse("""input x: f32[6, 4]; input n: s64[]; input i: s64[3]; input j: s64[3]
        output n = n + 1 updates n
        output x = scatter_set(x, i, 1) updates x
        output y = take(iota(5), j)""").compile(engine=engine)
    x, n, good = np.zeros((6, 4), np.float32), np.array(0), np.arange(3)
    for i, j, name in [(good * 3, good, "scatter_set"), (good, good * 3, "take")]:
        with pytest.raises(InvalidError, match=f"{name}: index 6 is out of range"):
            program(x, n, i, j)
        assert not x.any()
        assert n == 0
    program(x, n, good, good)
    assert (x.sum(), n) == (12, 1)


@pytest.mark.parametrize(
    ("outputs", "copies"),
    [
        ("output a = a * 2 + b updates a; output y = matmul(a, b)", 0),
        ("output a = a - 0.1 * matmul(b, b) updates a; output y = sum(a * b, 0)", 0),
        ("output a = softmax(a) updates a", None),
        ("output a = scatter_set(a, i, take(a, i) + 1) updates a", 0),
        ("output a = scatter_set(scatter_set(a, i, 1), [none, i], 2) updates a", 0),
        ("output a = reshape(scatter_set(reshape(a, [-1]), i, 1), [N, N]) updates a", 0),
        ("output a = concat([slice(a, 0, 0, N - 2), slice(b, 0, 0, 2)], 0) updates a", 0),
        ("output a = concat([-slice(a, 0, 0, N - 2), 2 * slice(a, 0, N - 2, 2)], 0) updates a", 0),
        ("output a = scatter_set(a * 2, i, 1) updates a", 0),
        ("output a = a + matmul(softmax(matmul(b, b)), b) updates a", 0),
        ("output a updates a", 0),
        ("output a = flip(a, 0) updates a", 1),
        ("output a = transpose(a) updates a", 1),
        ("output a = matmul(a, b) updates a", None),
        ("output a = b updates a; output b = a updates b", None),
        ("c = scatter_set(a, i, 0); output a = c updates a; output y = matmul(c, a)", 1),
    ],
)
def test_any_update_is_right_and_copies_only_if_it_must(outputs, copies):
    text = f"input a: f32[N, N]; input b: f32[N, N]; input i: s64[4]\n{outputs}"
    call = parse(text).compile().bind([normal(70, 70), normal(70, 70), np.array([3, 1, 3, -1])])
    call.check()
    assert copies in (None, steps(call).count("copy"))


@pytest.mark.parametrize("declaration", ["", "updates y"])
def test_a_run_in_place_takes_the_variant_for_short_sides(declaration):
    messages = []
    program = parse(f"""input y: f32[M, 512]; input x: f32[M, 256]; input w: f32[256, 512]
        output y = y + matmul(x, w) {declaration}""").compile(
        log=lambda _, message: messages.append(message), log_level="info"
    )
    y, x, w = normal(1, 512), normal(1, 256), normal(256, 512)
    expected = y + x @ w
    program(y, x, w, out=y)
    assert_allclose(y, expected, atol=1e-4)
    assert any("needs a variant" in message for message in messages)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (
            "output y = sum(x) updates x",
            r"cannot update input 'x': it is f32\[\]; expected f32\[3\]",
        ),
        ("output y = -x updates x; output z = x updates x", "output 'y' does already"),
        ("output y = x updates c", "marked constant"),
        ("h = -x; output y = x updates h", "`h` is not an input"),
        ("output y = scatter_set(x, [0, 0], 1)", "at most 1 indices"),
        ("output y = scatter_set(x, 0, f64(sum(x)))", "must have the dtype"),
    ],
)
def test_a_bad_declaration_is_refused(outputs, message):
    with pytest.raises(InvalidError, match=message):
        parse(f"input x: f32[3]; input c: f32[3] constant\n{outputs}")


def test_an_update_is_built_printed_and_keyed():
    graph = Graph()
    x = graph.input("x", "f32[2, 2]")
    graph.update("y", graph.apply("transpose($0)", x), x)
    assert "output y updates x" in str(graph)
    plain = Graph.parse(str(graph).replace(" updates x", "")).compile()
    program = Graph.parse(str(graph)).compile()
    assert [plain.outputs[0].updates, program.outputs[0].updates] == [None, 0]
    values = np.array([[1, 2], [3, 4]], np.float32)
    program(values)
    assert values.tolist() == [[1, 3], [2, 4]]
    values.flags.writeable = False
    with pytest.raises(InvalidError, match="updated in place, is read-only"):
        program(values)


def test_a_port_is_found_by_name():
    program, index = parse(DECODE).compile(engine="reference"), ctypes.c_int()
    for find, expected in [(jit.program_find_input, 0), (jit.program_find_output, 1)]:
        find(program.handle, b"keys", ctypes.byref(index))
        assert index.value == expected
        with pytest.raises(InvalidError, match="put 'values'"):
            find(program.handle, b"values", ctypes.byref(index))


def test_an_optimiser_has_one_kernel_for_each_parameter():
    lines = [
        f"""input p{i}: f32[9, 40]; input g{i}: f32[9, 40]; input m{i}: f32[9, 40]
        output m{i} = 0.9 * m{i} + g{i} updates m{i}
        output p{i} = p{i} - (0.9 * m{i} + g{i}) updates p{i}"""
        for i in range(40)
    ]
    assert parse("\n".join(lines)).compile().info().kernels == 40


def test_a_pair_cannot_need_what_is_overwritten():
    with pytest.raises(UnsupportedError, match="needs input `x`, which output `y` updates"):
        parse("input x: f32[3]; output y = sin(x) updates x").differentiate_split()


def test_the_command_updates_the_given_values_once(gradfuse):
    text = "gradfuse 1\ninput x: f32[3]\noutput x = x + 1 updates x"
    outputs = gradfuse.run(text, {"x": np.arange(3)}, "--check", "--repeat", "3").outputs
    assert outputs["x"].tolist() == [1, 2, 3]
