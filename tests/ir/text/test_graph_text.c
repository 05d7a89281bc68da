// Reading and printing graph text.
#include "tests/support/rewriting.h"

#include <string.h>

#define XY "input x: f32[2, 3]; input y: f32[3]\n"

static void assert_reads_as(const char *text, const char *expected) {
    jit_graph *a = parsed_graph(NULL, text), *b = parsed_graph(NULL, expected);
    assert_same_structure(a, b);
    jit_graph_release(a);
    jit_graph_release(b);
}

static void shorthand_is_made_explicit(void **state) {
    (void)state;
    static const char *const pairs[][2] = {
        {XY "output o = x + y * 2",
         XY "output o = add(x, broadcast(mul(y, broadcast(f32(2), [3], [])), [2, 3], [1]))"},
        {XY "output o = -x ** 2 - x / x * x", XY "output o = (-(x ** 2)) - ((x / x) * x)"},
        {XY "output o = x ** -x ** x", XY "output o = pow(x, neg(pow(x, x)))"},
        {XY "output o = (x > 1) | (x >= x) & ~(x == 2)",
         XY "output o = or(lt(1, x), and(le(x, x), not(eq(x, 2))))"},
        {XY "output o = x * (1 / sqrt(64)) + 0x1.8p1", XY "output o = x * 0.125 + 3"},
        {XY "output o = x // 2", XY "output o = floor_divide(x, 2)"},
        {XY "output o = reshape(x, [-1, 2])", XY "output o = reshape(x, [3, 2])"},
        {XY "output o = reduce(add, bf16(x), [-1])",
         XY "output o = reduce(add, cast(cast(x, bf16), f32), [1])"},
        {XY "output o = x * [7 // 2, -7 // 2, -7 % 3, 2 ** 3][-3] * total(range(4)[1:])",
         XY "output o = x * -4 * 6"},
        {XY "def f(a, by=2):\n\tif by == 2: return a, a\n\treturn a, a * by\n"
            "p, q = f(x, by=3)\noutput o = p +\n  q",
         XY "output o = x + x * 3"},
        {XY "def relu(a) = -a\noutput o = relu(x)", XY "output o = -x"},
        {"input x: f16[S]; output o = x * S", "input x: f16[S]; output o = x * f16(dim(S))"},
        {"input x: f32[S]; output o = select(S > 4, x, -x)",
         "input x: f32[S]; output o = select(s64(4) < dim(S), x, -x)"},
        {"symbol S, T; output o = (S == T) | (S != 3)",
         "symbol S, T; output o = (dim(S) == dim(T)) | (dim(S) != 3)"},
        {"symbol S; output o = 1 if S >= 0 and S + 1 != S and not (S + 1 <= S or S < S) else 2",
         "symbol S; output o = 1"},
        {"symbol S; def f(n) = 1 if n > 4 or n == 2 else 2\noutput o = f(S)",
         "symbol S; output o = 2"},
        {"output o = constant(s8, [2, 1], [[0X10], [0x11]])",
         "output o = constant(s8, [2, 1], [16, 17])"},
        {"input input: f32[]; output = input; sum = sum(output); output o = sum",
         "input input: f32[]; output o = sum(input)"},
    };
    for (int i = 0; i < COUNT_OF(pairs); i++)
        assert_reads_as(pairs[i][0], pairs[i][1]);
}

static void files_as_people_save_them(void **state) {
    (void)state;
    const char text[] = "\xef\xbb\xbf# é\r\ngradfuse 1\r\n\r\n\tinput größe:\tf32[\r\n3]\r\n"
                        "output 出力 = größe\xc2\xa0* 2 # no final line break";
    jit_graph *graph = NULL,
              *clean = parsed_graph(NULL, "input größe: f32[3]\noutput 出力 = größe*2");
    assert_int_equal(jit_graph_parse(NULL, text, strlen(text), "t.gf", &graph), JIT_OK);
    assert_same_structure(graph, clean);
    jit_graph_release(graph);
    jit_graph_release(clean);
}

// Each is exactly what the printer gives for it.
static void printing_round_trips(void **state) {
    (void)state;
    static const char *const texts[] = {
        "\nsymbol `batch size`, S, T\nrequire S - 2 >= 0\n"
        "input `100`: s4[`batch size`, S] strides [1, 2*`batch size`] constant role index\n"
        "input `a\\`b\\\\\\x0a\\xff`: bool[(S + 31) // 32, min(S, T)]\n"
        "input `f32`: f32[]\n\n"
        "y: s4[`batch size`, S - 2] = slice(`100`, axis=1, start=2, size=S - 2)\n\n"
        "output y strides [S, 1]\noutput again = y\noutput `100`\noutput `f32` = y\n",

        "\ninput x: bf16[3]\ninput c: bool[3]\n\n"
        "a: bf16[3] = x * 0.1\nb: bf16[3] = -0.0 - a\nd: bf16[3] = max(b, -inf)\n"
        "e: bf16[3] = select(c, d, nan)\nf: f64[3] = select(c, f64(0.1), f64(1e-300))\n"
        "g: bool[3] = c & true\nh: s8[] = s8(-128)\ni: s8[] = h + h\nj: s64[] = dim(3)\n"
        "k: bf16[3] = permute(x, [0])\nl: bf16[3] = cast(k, bf16)\n\n"
        "output e\noutput f\noutput g\noutput i\noutput j\noutput l\n",

        "\n\na: f32[] = constant(f32, [], \"0100c07f\")\nb: u64[] = constant(u64, [], "
        "\"ffffffffffffffff\")\nc: s64[] = constant(s64, [], \"0000000000000080\")\n"
        "d: u4[3] = constant(u4, [3], [1, 15, 0])\ne: f16[0, 2] = constant(f16, [0, 2], [])\n"
        "f: bool[2] = constant(bool, [2], [true, false])\n\n"
        "output a\noutput b\noutput c\noutput d\noutput e\noutput f\n",

        "\ninput x: f32[2, 3]\ninput w: f32[3]\n\n"
        "a: f32[2, 3] = layer_norm(x, bias=w, axes=[0, 1], epsilon=-0.0)\n"
        "b: bf16[3, 3] = matmul(a, x, transpose_a=true, dtype=bf16)\n\noutput b\n",

        "\nsymbol S\n\na: s64[] = dim(-9223372036854775807 - 1)\n"
        "b: s64[] = dim(-9223372036854775807*S - S)\n\n"
        "output a\noutput b\n",
    };
    for (int i = 0; i < COUNT_OF(texts); i++) {
        jit_graph *graph = parsed_graph(NULL, texts[i]);
        assert_string_equal(graph_text(graph) + strlen("gradfuse 1\n"), texts[i]);
        jit_graph_release(graph);
    }
}

static void any_nan_is_one_argument(void **state) {
    (void)state;
    assert_reads_as(XY "output o = clamp(x, -nan) + clamp(x, nan)",
                    XY "c = clamp(x, nan); output o = c + c");
}

static void requirements_wait_for_the_symbols(void **state) {
    (void)state;
    static const struct {
        const char *condition, *holds; // for S from 0 to 5
    } cases[] = {
        {"S < 2", "110000"},  {"S >= 2", "001111"},     {"S == 4", "000010"},
        {"S != 4", "111101"}, {"S % 2 == 0", "101010"}, {"S > 0 and S != 2 and S <= 4", "010110"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct context context = {0};
        jit_graph *handle =
            parsed_graph(NULL, formatted(&context, "symbol S; require %s", cases[i].condition));
        const struct graph *graph = handle->graph;
        for (int64_t size = 0; cases[i].holds[size]; size++) {
            int64_t margin = 0;
            for (int j = 0; j < graph->requirements.count && margin >= 0; j++)
                assert_true(dim_evaluate(graph->requirements.items[j], &size, &margin));
            assert_int_equal(margin >= 0, cases[i].holds[size] == '1');
        }
        jit_graph_release(handle);
        context_release(&context);
    }
}

static void errors_give_place_and_cause(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {XY "output o = x + z", "t.gf:3:16: unknown name `z`"},
        {XY "output o = softmux(x)", "t.gf:3:12: unknown op `softmux`"},
        {XY "output é = x + transpose(x)", "t.gf:3:14: add: f32[2, 3] and f32[3, 2] do not"},
        {XY "output o = x + bf16(x)", "t.gf:3:14: add: the operands are f32 and bf16"},
        {XY "output o = matmul(x, x)", "t.gf:3:12: the inner extents of f32[2, 3] and f32[2, 3]"},
        {XY "output o = softmax(x, 2)",
         "t.gf:3:12: axis 2 is out of range for rank 2 (in softmax)"},
        {XY "output o = softmax(x, dim=1)", "t.gf:3:27: softmax(x, axis) has no parameter `dim`"},
        {XY "output o = exp(x, x)", "t.gf:3:19: too many arguments for exp(x)"},
        {XY "output o = pow(x)", "t.gf:3:12: pow(a, b) needs its argument `b`"},
        {XY "output o = s8(x) + 200", "200 is not a value of s8"},
        {XY "output o = s32(x) * 0.5", "0.5 is not a value of s32"},
        {XY "output o = x < y < x", "t.gf:3:18: comparisons do not chain"},
        {XY "output o = x if x > 0 else y", "select() chooses between tensors"},
        {XY "output o = exp(x\noutput p = x", "t.gf:4:1: expected `,` or the `)` for the bracket"},
        {XY "x = y", "t.gf:3:1: `x` is already defined"},
        {XY "a = a + 1", "t.gf:3:5: unknown name `a`"},
        {XY "a: f32[3, 2] = x", "t.gf:3:4: expected f32[3, 2], but got a tensor f32[2, 3]"},
        {XY "a, b = x", "t.gf:3:1: expected 2 values"},
        {XY "output x; output x", "two outputs named 'x'"},
        {XY "output x strides [1]", "t.gf:3:18: expected 2 strides"},
        {XY "def f(a) = a + q", "t.gf:3:16: unknown name `q`"},
        {XY "def f(a):\n  require rank(a) == 1, \"bad \", a\n  return a\noutput o = f(x)",
         "t.gf:6:12: bad f32[2, 3] (in f, at t.gf:4:3)"},
        {XY "rule r exact: x => x", "belong in a .rules file"},
        {"input x: float[2]", "t.gf:2:10: unknown dtype `float`"},
        {"input x: f32[-1]", "extent -1 is negative"},
        {"input x: f32[2.5]", "expected an integer or dim, but got 2.5"},
        {"input x: f32[x]", "`x` is a symbolic dim"},
        {"input 0: f32[2]", "backquotes"},
        {"input x: f32[99999999999, 99999999999]", "overflows"},
        {"a = 99999999999999999999", "t.gf:2:5: this integer does not fit"},
        {"a = 1.2.3", "`1.2.3` is not a number"},
        {"a = 1 // 0", "division by zero"},
        {"a = \"open", "t.gf:2:5: this \" is not closed"},
        {"a = \xff", "unexpected byte 0xff"},
        {"a = constant(f32, [3], [1, 2])", "the shape has 3 elements, but the data has 2"},
        {"a = constant(u4, [1], [16])", "expected a value of u4, but got 16"},
        {"a = constant(u4, [2, 3], [[1, 2], [3, 4], [5, 6]])", "nested as the shape is"},
        {"a = constant(u4, [3], [[1], 2, 3])", "nested as the shape is"},
        {"input c: bool[2]; output o = not(c) & c", "t.gf:2:37: it is unclear how far `not`"},
        {"input x: f32[2] + [3]", "t.gf:2:17: expected the end of the statement"},
        {"input x: f32[2] strides [1] strides [2]", "t.gf:2:29: expected the end"},
        {"input x: f32[2] role data role fill", "t.gf:2:27: expected the end"},
        {"symbol S; a = 1 if S > 4 else 2", "select() chooses between tensors"},
        {"symbol S; require S < 2 or S > 4", "true or false at compile time"},
        {XY "a = contract(\"mk,k->mm\", x, y)", "with no repeats"},
        {XY "a = contract(\"mk,k-\", x, y)", "expected a spec like"},
        {XY "a = contract(\"mk,k->\", x, y)", "'m' of \"mk,k->\" is summed"},
        {XY "a = contract(\"mk,k->mz\", x, y)", "'z' of \"mk,k->mz\" is in neither"},
        {XY "a = contract(\"km,k->m\", x, y)", "disagree on 'k'"},
        {XY "a = gather(x, [iota(2), iota(3)])", "gather: s64[2] and s64[3] do not broadcast"},
        {"require 1 > 2", "t.gf:2:1: this requirement does not hold"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        jit_graph *graph = NULL;
        assert_int_equal(parse_graph_text(NULL, cases[i][0], &graph), JIT_ERROR_INVALID);
        assert_contains(jit_last_error(), cases[i][1]);
        assert_null(graph);
    }
}

static void the_version_is_checked(void **state) {
    (void)state;
    jit_graph *graph = NULL;
    assert_int_equal(jit_graph_parse(NULL, "gradfuse 2", 10, "f", &graph), JIT_ERROR_UNSUPPORTED);
    assert_int_equal(jit_graph_parse(NULL, "", 0, "f", &graph), JIT_ERROR_INVALID);
    assert_contains(jit_last_error(), "f:1:1: expected the line `gradfuse 1` first");
}

// `start`, `count` times `part`, and `end`.
static const char *repeated(struct context *context, const char *start, const char *part, int count,
                            const char *end) {
    struct text text = {0};
    for (int i = 0; i < count; i++)
        append(context, &text, "%s", part);
    return formatted(context, "%s%s%s", start, text_string(&text), end);
}

static void limits_stop_endless_work(void **state) {
    (void)state;
    struct context context = {0};
    const char *texts[] = {
        repeated(&context, "a = ", "(", 100000, ""),
        repeated(&context, "a = ", "-", 100000, "1"),
        repeated(&context, "a = 1", " + 1", 100000, ""),
        repeated(&context, "a = 1", " if true else 1", 100000, ""),
        repeated(&context, "def f(x):", " if true:", 100000, ""),
        repeated(&context, "def f(l):\n", " l = [l, l]\n", 100, " return l\na = f(0)"),
        repeated(&context, "def f(t):\n", " t = t + t\n", 100, " return t\na = f(\"x\")"),
        repeated(&context, "input x: f32[1", ", 1", 16, "]"),
        "def f(x) = f(x)\na = f(1)",
        "def f(n) = 1 if n == 0 else f(n - 1) + f(n - 1)\na = f(50)",
        "a = range(10000000000)",
        "a = [1] * 10000000000",
    };
    for (int i = 0; i < COUNT_OF(texts); i++) {
        jit_graph *graph = NULL;
        assert_int_equal(parse_graph_text(NULL, texts[i], &graph), JIT_ERROR_LIMIT);
        assert_contains(jit_last_error(), "limit");
    }
    context_release(&context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shorthand_is_made_explicit),
        cmocka_unit_test(files_as_people_save_them),
        cmocka_unit_test(printing_round_trips),
        cmocka_unit_test(errors_give_place_and_cause),
        cmocka_unit_test(the_version_is_checked),
        cmocka_unit_test(limits_stop_endless_work),
        cmocka_unit_test(any_nan_is_one_argument),
        cmocka_unit_test(requirements_wait_for_the_symbols),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
