"""Linear layers in every spelling: the values against NumPy, and what fused."""

import itertools

import numpy as np
import pytest

from gradfuse import Graph, as_tensor

M, N, K = 7, 13, 5


class Case:
    """A graph on seeded inputs of small integers, which every type and order of sums gets right."""

    def __init__(self, types, body):
        lines = [f"input {name}: {kind}" for name, kind in types.items()]
        self.graph = Graph.parse("\n".join(["gradfuse 1", *lines, *body.splitlines(), ""]))
        random = np.random.default_rng(0)
        self.ports = self.graph.compile(engine="reference").inputs
        for port in self.ports:
            setattr(self, port.name, np.asarray(random.integers(-3, 4, port.shape), np.float64))

    def bind(self, engine="jit", out=None):
        program = self.graph.compile(engine=engine)
        self.info, self.scratch = program.info(), program.workspace_bytes(threads=1)
        inputs = {p.name: as_tensor(getattr(self, p.name)).astype(p.dtype) for p in self.ports}
        return program.bind(inputs, {name: inputs[to] for name, to in (out or {}).items()})

    def expect(self, engine="jit", out=None, **expected):
        outputs = self.bind(engine, out)()
        for name, values in expected.items():
            assert np.shape(values) == tuple(outputs[name].shape)
            np.testing.assert_array_equal(np.asarray(outputs[name]), values)

    def fired(self, word):
        return sum(count for name, count in self.info.rewrites.items() if word in name)


def rounded(values, dtype):
    return np.asarray(as_tensor(np.asarray(values)).astype(dtype))


def matrix(rows, columns, transposed=False, dtype="f32"):
    return f"{dtype}[{columns}, {rows}]" if transposed else f"{dtype}[{rows}, {columns}]"


def upright(name, transposed):
    return f"transpose({name})" if transposed else name


both_engines = pytest.mark.parametrize("engine", ["jit", "eval"])

# ---- Matmul recovery


@both_engines
@pytest.mark.parametrize("order", itertools.permutations("mnk"), ids="".join)
@pytest.mark.parametrize(
    "layout", [("mk", "kn"), ("mk", "nk"), ("km", "kn"), ("km", "nk")], ids="-".join
)
def test_every_layout_is_recovered(engine, order, layout):
    size = {"m": M, "n": N, "k": K}

    def spread(name, axes):
        ordered = [axis for axis in order if axis in axes]
        moved = f"permute({name}, {[axes.index(axis) for axis in ordered]})"
        box, places = [size[axis] for axis in order], [order.index(axis) for axis in ordered]
        return f"f32(broadcast({moved}, {box}, {places}))"

    types = {
        name: f"bf16{[size[a] for a in axes]}" for name, axes in zip("ab", layout, strict=True)
    }
    product = f"sum({spread('a', layout[0])} * {spread('b', layout[1])}, {order.index('k')})"
    case = Case(types | {"alpha": "f32[]"}, f"output y = bf16(alpha * {product})")
    spec = ",".join(layout) + "->" + "".join(order).replace("k", "")
    case.expect(engine, y=case.alpha * np.einsum(spec, case.a, case.b))
    if engine == "jit":
        assert (case.fired("matmul"), case.info.kernels) == (1, 1)


@both_engines
@pytest.mark.parametrize("bias", [[N, 1], [N], [N, N], []], ids=str)
@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
def test_scales_and_bias_in_the_linear_layout(engine, bias, dtype):
    """M equals N, so that a bias on the wrong axis still fits."""
    types = {"a": f"{dtype}[{N}, 1, {K}]", "b": f"{dtype}[1, {N}, {K}]", "c": f"{dtype}{bias}"}
    terms = ["alpha * sum(f32(a) * f32(b), 2)", f"beta * broadcast(f32(c), [{N}, {N}])"]
    terms = terms[:: -1 if len(bias) == 1 else 1]
    case = Case(
        types | {"alpha": "f32[]", "beta": "f32[]"}, f"output y = {dtype}({' + '.join(terms)})"
    )
    case.alpha, case.beta = np.array(33.25), np.array(-1.5)
    case.expect(engine, y=rounded(33.25 * (case.a * case.b).sum(2) - 1.5 * case.c, dtype))
    if engine == "jit":
        assert (case.fired("matmul"), case.info.kernels) == (1, 1)


@both_engines
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([2, 3, M, K, 1], [2, 3, 1, K, N]),
        ([2, 1, M, K, 1], [1, 3, 1, K, N]),
        ([2, M, K, 1], [K, N]),
        ([1, K, 1], [1, K, N]),
        ([M, K, 1], [1, K, 1]),
    ],
    ids=str,
)
def test_batches_and_vectors(engine, a, b):
    case = Case({"a": f"f32{a}", "b": f"f32{b}"}, "output y = sum(a * b, -2)")
    case.expect(engine, y=(case.a * case.b).sum(-2))
    assert engine == "eval" or case.fired("matmul") == 1


@both_engines
def test_a_scale_inside_the_sum(engine):
    case = Case({"a": f"f32[{M}, {K}, 1]", "b": f"f32[{K}, {N}]"}, "output y = sum(a * b * 0.5, 1)")
    case.expect(engine, y=(case.a * case.b).sum(1) / 2)
    assert engine == "eval" or case.fired("recover_matmul") == 1


@both_engines
def test_a_zero_beta_keeps_a_nan_in_the_bias(engine):
    types = {"a": f"f32[{M}, {K}, 1]", "b": f"f32[{K}, {N}]", "c": f"f32[{N}]", "beta": "f32[]"}
    case = Case(types, "output y = sum(a * b, 1) + beta * c\noutput z = sum(a * b, 1) + 0 * c")
    case.beta, case.c[2] = np.array(0.0), np.nan
    expected = (case.a * case.b).sum(1) + 0 * case.c
    case.expect(engine, y=expected, z=expected)


@both_engines
def test_another_user_gets_the_product_unrounded(engine):
    types = {"a": f"bf16[{M}, {K}, 1]", "b": f"bf16[{K}, {N}]"}
    case = Case(types, "output p = sum(f32(a) * f32(b), 1)\noutput y = bf16(p)")
    case.a, case.b = case.a + 40, case.b + 9
    product = (case.a * case.b).sum(1)
    assert (product != rounded(product, "bf16")).any()
    case.expect(engine, p=product, y=rounded(product, "bf16"))


@both_engines
@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("sum(a * b, 0)", lambda a, b: (a * b).sum(0)),
        ("sum(a * b)", lambda a, b: (a * b).sum()),
        ("sum(a + b, 1)", lambda a, b: (a + b).sum(1)),
        ("amax(a * b, 1)", lambda a, b: (a * b).max(1)),
        ("sum(abs(a * b), 1)", lambda a, b: abs(a * b).sum(1)),
        ("sum(b * -b, 1)", lambda _, b: (b * -b).sum(1)),
        ("sum(f32(bf16(a) * bf16(b * 61)), 1)", lambda a, b: rounded(a * b * 61, "bf16").sum(1)),
    ],
)
def test_near_misses_are_computed_as_written(engine, text, function):
    case = Case({"a": f"f32[{M}, {K}, 1]", "b": f"f32[1, {K}, {N}]"}, f"output y = {text}")
    case.expect(engine, y=function(case.a, case.b))
    assert case.fired("matmul") == 0


def test_the_product_is_never_stored():
    case = Case({"a": "f32[256, 256, 1]", "b": "f32[256, 256]"}, "output y = sum(a * b, 1)")
    case.expect(y=case.a[..., 0] @ case.b)
    assert case.scratch < 256**3 * 4 / 16


# ---- Matmul-gradient fusion

BACKWARD = {"g": matrix(M, N), "x": matrix(M, K), "w": matrix(K, N)}
DX, DW = "output dx = matmul(g, transpose(w))", "output dw = matmul(transpose(x), g)"


@pytest.mark.parametrize("flips", itertools.product([False, True], repeat=3), ids=str)
def test_backward_is_two_kernels(flips):
    types = {"g": matrix(M, N, flips[0]), "x": matrix(M, K, flips[1]), "w": matrix(K, N, flips[2])}
    g, x, w = map(upright, "gxw", flips)
    body = f"""copy = reshape(reshape({g}, [{M}, 1, {N}]), [{M}, {N}])
output dx = matmul(copy, transpose({w}))
output dw = matmul(transpose({x}), copy)
output db = sum({g}, 0)"""
    case = Case(types, body)
    g, x, w = (a.T if flip else a for a, flip in zip([case.g, case.x, case.w], flips, strict=True))
    case.expect(dx=g @ w.T, dw=x.T @ g, db=g.sum(0))
    assert (case.fired("fuse_linear_grad"), case.info.kernels) == (1, 2)


def test_dx_and_db_are_optional():
    case = Case(BACKWARD, f"{DW}\noutput db = sum(g, 0)")
    case.expect(dw=case.x.T @ case.g, db=case.g.sum(0))
    assert case.info.kernels == 1
    case = Case(BACKWARD, f"{DX}\n{DW}")
    case.expect(dx=case.g @ case.w.T, dw=case.x.T @ case.g)
    assert case.info.kernels == 2


@pytest.mark.parametrize(
    "activation", ["relu(u)", "gelu(u)", "gelu_tanh(u)", "silu(u)", "u * sin(u)"]
)
def test_forward_is_one_kernel(activation):
    types = {"x": matrix(M, K), "w": matrix(K, N), "b": f"f32[{N}]"}
    case = Case(types, f"output u = b + matmul(x * 0.25, w)\noutput y = {activation}")
    case.bind().check()
    assert case.info.kernels == 1


def test_an_erf_gelu_stays_one():
    case = Case({"x": "f32[2, 2]", "w": "f32[2, 2]"}, "output y = gelu(matmul(x, w))")
    case.x, case.w = np.eye(2), np.full((2, 2), -2.7)
    # The tanh form gives -0.008888.
    np.testing.assert_allclose(case.bind()()["y"], -0.00936083, rtol=1e-4)


@pytest.mark.parametrize("activation", ["relu", "gelu", "gelu_tanh", "silu"])
def test_two_layers_backward_are_four_kernels(activation):
    text = f"""gradfuse 1
input x: f32[2, {M}, {K}]; input w1: f32[{N}, {K}]; input b1: f32[{N}]
input w2: f32[3, {N}]; input b2: f32[3]
output y = linear({activation}(linear(x, w1, b1)), w2, b2)
"""
    random, known = np.random.default_rng(1), {}
    for graph, kernels in zip(Graph.parse(text).differentiate_split(), [2, 4], strict=True):
        program = graph.compile()
        for port in program.inputs:
            known.setdefault(port.name, random.standard_normal(port.shape, np.float32))
        call = program.bind([known[port.name] for port in program.inputs])
        call.check()
        known |= call.outputs
        assert program.info().kernels == kernels


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
@pytest.mark.parametrize("transposed", [False, True])
def test_accumulation_in_place(dtype, transposed):
    types = {"g": matrix(300, N, dtype=dtype), "x": matrix(300, K, dtype=dtype)}
    types |= {"total_w": matrix(K, N, transposed), "total_b": f"f32[{N}]"}
    product = "transpose(g), x" if transposed else "transpose(x), g"
    body = (
        f"output dw = total_w + matmul({product}, dtype=f32)\noutput db = sum(f32(g), 0) + total_b"
    )
    case = Case(types, body)
    case.g += 4  # the sums pass 256, where bf16 would start to round them
    dw = case.g.T @ case.x if transposed else case.x.T @ case.g
    out = {"dw": "total_w", "db": "total_b"}
    case.expect(out=out, dw=case.total_w + dw, db=case.total_b + case.g.sum(0))
    assert case.info.kernels == 1


def test_accumulation_has_no_temporary():
    types = {"g": "f32[4, 1024]", "x": "f32[4, 1024]", "total": "f32[1024, 1024]"}
    case = Case(types, "output dw = total + matmul(transpose(x), g)")
    case.expect(out={"dw": "total"}, dw=case.total + case.x.T @ case.g)
    assert case.scratch < 1024 * 1024 * 4 / 4


@pytest.mark.parametrize(
    ("text", "function", "fuses"),
    [
        ("sum(g, 0, keep_dims=true)", lambda g: g.sum(0, keepdims=True), True),
        ("sum(transpose(g), 1)", lambda g: g.sum(0), True),
        ("bf16(sum(g, 0))", lambda g: g.sum(0), True),
        ("sum(f64(g), 0)", lambda g: g.sum(0), True),
        ("sum(s32(g * 0.5), 0)", lambda g: np.trunc(g / 2).sum(0), False),
        ("sum(g, 1)", lambda g: g.sum(1), False),
        ("sum(g)", lambda g: g.sum(), False),
        ("amax(g, 0)", lambda g: g.max(0), False),
        (f"sum(reshape(g, [{N}, {M}]), 0)", lambda g: g.reshape(N, M).sum(0), False),
    ],
)
def test_other_sums(text, function, fuses):
    case = Case(BACKWARD, f"{DW}\noutput db = {text}")
    case.expect(dw=case.x.T @ case.g, db=function(case.g))
    assert case.fired("fuse_linear_grad") == fuses


def test_the_right_sum_is_the_second():
    types = {"g": matrix(N, N), "x": matrix(N, K)}
    case = Case(types, f"output rows = sum(g, 1)\n{DW}\noutput db = sum(g, 0)")
    case.expect(rows=case.g.sum(1), dw=case.x.T @ case.g, db=case.g.sum(0))
    assert (case.fired("fuse_linear_grad"), case.info.kernels) == (1, 2)


def test_products_that_are_used_before_the_sum():
    body = f"{DX}\n{DW}\nearly = abs(dw)\noutput db = sum(g, 0)\noutput late = early + db"
    case = Case(BACKWARD, body)
    case.expect(dx=case.g @ case.w.T, late=abs(case.x.T @ case.g) + case.g.sum(0))


def test_operands_that_depend_on_db():
    body = """output db = sum(g, 0)
output dx = matmul(g, transpose(w * db))
output dw = matmul(transpose(x * amax(db)), g)"""
    case = Case(BACKWARD, body)
    db = case.g.sum(0)
    case.expect(db=db, dx=case.g @ (case.w * db).T, dw=(case.x * db.max()).T @ case.g)


@pytest.mark.parametrize("bias", [[1], [5], [1, 1, 5]], ids=str)
def test_bias_gradient_above_rank_two(bias):
    text = f"""gradfuse 1
input x: f32[2, 3, 4]; input w: f32[5, 4]; input b: f32{bias}
output y = b + matmul(x, w, transpose_b=true)
"""
    program = Graph.parse(text).differentiate().compile()
    outputs = program.run([np.ones(port.shape, np.float32) for port in program.inputs])
    np.testing.assert_array_equal(outputs["d_b"], np.full(bias, 30 / np.prod(bias)))
    np.testing.assert_array_equal(outputs["d_w"], np.full((5, 4), 6))
    np.testing.assert_array_equal(outputs["d_x"], np.full((2, 3, 4), 5))


@pytest.mark.parametrize(
    ("shape", "text", "function"),
    [
        ([2, 3, K], "x", lambda x: x),
        ([2, K, 3], "transpose(x)", lambda x: x.swapaxes(1, 2)),
        ([K, 3, 2], "permute(x, [2, 1, 0])", lambda x: x.T),
        ([K, 6], "x", lambda x: x),  # the reshape does more than flatten
    ],
)
def test_x_above_rank_two(shape, text, function):
    body = f"output dw = matmul(transpose(reshape({text}, [6, {K}])), g)\noutput db = sum(g, 0)"
    case = Case({"g": matrix(6, N), "x": f"f32{shape}"}, body)
    case.expect(dw=function(case.x).reshape(6, K).T @ case.g, db=case.g.sum(0))
    assert case.info.kernels == 1


def test_backward_with_no_rows():
    case = Case(
        BACKWARD | {"g": matrix(0, N), "x": matrix(0, K)}, f"{DX}\n{DW}\noutput db = sum(g, 0)"
    )
    case.expect(dx=np.zeros((0, K)), dw=np.zeros((K, N)), db=np.zeros(N))


# ---- Low-rank adapters


def adapted_layer(rows, columns, depth, rank, base="f32", adapter="f32", body="output y = h"):
    types = {"x": f"{base}[{rows}, {depth}]", "w": f"{base}[{columns}, {depth}]"}
    types |= {"a": f"{adapter}[{rank}, {depth}]", "b": f"{adapter}[{columns}, {rank}]"}
    update = f"f32(linear(linear({adapter}(x), a), b)) * 0.5"
    case = Case(types, f"h = {base}(f32(linear(x, w)) + {update})\n{body}")
    update = rounded(rounded(case.x @ case.a.T, adapter) @ case.b.T, adapter)
    return case, rounded(rounded(case.x @ case.w.T, base) + update * 0.5, base)


@pytest.mark.parametrize(
    ("base", "adapter"), [("f32", "f32"), ("bf16", "f32"), ("bf16", "bf16"), ("f16", "f16")]
)
@pytest.mark.parametrize(
    "sizes", [(1, 70, 40, 3), (3, 9, 2100, 8), (37, 50, 33, 1), (205, 331, 130, 17)], ids=str
)
def test_an_update_joins_the_deep_product_with_its_own_roundings(sizes, base, adapter):
    case, h = adapted_layer(*sizes, base, adapter)
    case.expect(y=h)
    assert case.info.kernels == 2


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_an_update_of_a_transposed_result(dtype):
    case, h = adapted_layer(70, 45, 160, 5, dtype, body="output y = transpose(h)")
    case.expect(y=h.T)
    assert case.info.kernels == 2


def test_a_sum_of_adapted_layers_takes_one_kernel_for_each():
    types = dict.fromkeys("gh", "f32[50, 40]") | dict.fromkeys("vw", "f32[40, 21]")
    types |= dict.fromkeys("tu", "f32[50, 3]") | dict.fromkeys("ab", "f32[3, 21]")
    case = Case(types, "output y = matmul(t, a) + matmul(g, v) + matmul(u, b) + matmul(h, w)")
    case.expect(y=case.t @ case.a + case.g @ case.v + case.u @ case.b + case.h @ case.w)
    assert case.info.kernels == 2


def test_an_update_that_needs_the_deep_product_keeps_its_kernel():
    types = {"x": "f32[9, 40]", "w": "f32[40, 11]", "a": "f32[11, 2]", "b": "f32[2, 11]"}
    case = Case(types, "h = matmul(x, w)\noutput y = h + matmul(matmul(h, a), b)")
    h = case.x @ case.w
    case.expect(y=h + h @ case.a @ case.b)
    assert case.info.kernels == 3


def test_an_update_whose_operands_divide_the_axes_otherwise_keeps_its_kernel():
    types = {"x": "f32[5, 6, 40]", "w": "f32[40, 7]", "u": "f32[5, 2]", "b": "f32[2, 6, 7]"}
    case = Case(types, 'output y = contract("abk,kc->abc", x, w) + contract("ar,rbc->abc", u, b)')
    case.expect(y=case.x @ case.w + np.einsum("ar,rbc->abc", case.u, case.b))
    assert case.info.kernels == 2


@pytest.mark.parametrize(
    ("dtype", "scale", "firings"), [("f32", 1.5, 2), ("bf16", 2, 2), ("bf16", 1.01, 0)]
)
def test_a_scale_leaves_an_adapters_gradient_unless_it_rounds(dtype, scale, firings):
    types = {"g": f"{dtype}[30, 20]", "u": f"{dtype}[30, 4]", "b": f"{dtype}[20, 4]"}
    case = Case(
        types,
        f"""scaled = {dtype}(f32(g) * {scale})
output db = matmul(scaled, u, transpose_a=true, dtype=f32)
output du = matmul(scaled, b, dtype=f32)
output rest = -g""",
    )
    scaled = rounded(case.g * scale, dtype)
    case.expect(db=scaled.T @ case.u, du=scaled @ case.b)
    assert case.fired("operand_scale") == firings
