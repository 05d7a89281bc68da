// What the evaluator computes, held against the interpreter, and how often it calls oneDNN.
#include "ir/compare.h"
#include "ir/text.h"
#include "jit/evaluator.h"
#include "passes/pipeline.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

enum {
    MAX_PORTS = 6
};

struct fixture {
    struct context context;
    struct interpreter interpreter;
    struct graph *graph;
    struct tensor inputs[MAX_PORTS], outputs[MAX_PORTS];
    struct evaluator *evaluator;
};

static struct tensor tensor_for(struct fixture *f, const struct node *node) {
    int64_t shape[MAX_RANK];
    assert_true(interpret_shape(&f->interpreter, node, shape));
    struct tensor tensor = tensor_wrap(node->dtype, node->rank, shape, NULL, NULL);
    tensor.data = NEW(&f->context, int64_t, tensor_elements(&tensor));
    return tensor;
}

static void open_graph(struct fixture *f, const char *body) {
    static const int64_t symbols[] = {7, 5, 11};
    const char *text = formatted(&f->context, "gradfuse 1\nsymbol M, K, N\n%s\n", body);
    const struct library *library = rule_set_library(rule_set_builtin(&f->context));
    f->graph = text_parse_graph(&f->context, library, text, strlen(text), "test");
    assert_string_equal(f->context.message, "");
    f->interpreter = (struct interpreter){&f->context, f->graph, symbols, 1};
    unsigned seed = 1;
    for (int i = 0; i < f->graph->inputs.count; i++) {
        struct tensor *input = &f->inputs[i];
        *input = tensor_for(f, f->graph->inputs.items[i].node);
        for (int64_t at = 0; at < tensor_elements(input); at++) {
            union scalar value = {.real = (rand_r(&seed) % 2000 - 1000) / 128.0};
            scalar_store(input->dtype, input->data, at,
                         scalar_cast(DTYPE_F64, input->dtype, value));
        }
    }
    f->evaluator = evaluator_create(&f->context, f->graph, symbols, f->inputs, 2);
    assert_non_null(f->evaluator);
}

static void close_graph(struct fixture *f) {
    assert_string_equal(f->context.message, "");
    evaluator_release(f->evaluator);
    context_release(&f->context);
}

static void assert_right(const char *body, int library_calls) {
    struct fixture f = {0};
    open_graph(&f, body);
    for (int i = 0; i < f.graph->outputs.count; i++)
        f.outputs[i] = tensor_for(&f, f.graph->outputs.items[i].node);
    evaluator_run(f.evaluator, f.outputs);
    assert_string_equal(f.context.message, "");
    struct difference differences[MAX_PORTS];
    assert_true(compare_with_reference(&f.interpreter, f.inputs, f.outputs, differences));
    for (int i = 0; i < f.graph->outputs.count; i++) {
        if (!difference_is_allowed(&differences[i]))
            fail_msg("output %d is wrong in:\n%s", i, body);
    }
    if (evaluator_library_calls(f.evaluator) != library_calls)
        fail_msg("%d calls of oneDNN for:\n%s", evaluator_library_calls(f.evaluator), body);
    close_graph(&f);
}

#define SPELLED(dtype) "input a: " dtype "[M, K, 1]; input b: " dtype "[1, K, N]\n"
#define PRODUCT "sum(f32(a) * f32(b), 1)"

static void a_matmul_with_its_epilogue_is_one_call(void **state) {
    (void)state;
    assert_right(SPELLED("bf16") "input c: bf16[M, 1]; input s: f32[]; input t: f32[]\n"
                                 "output y = bf16(t * f32(c) + s * " PRODUCT ")",
                 1);
    assert_right(SPELLED("f16") "input c: f32[N]\noutput y = f16((" PRODUCT " - c) / 3)", 1);
    assert_right(SPELLED("f32") "input c: f32[M, N]\noutput y = " PRODUCT " + c", 1);
    assert_right(SPELLED("f8_e5m2") "output y = s8(" PRODUCT " * 0.5)", 1);
    assert_right("input a: bf16[M, K]; input b: f32[N, K]; input c: f32[N]\n"
                 "output y = linear(f32(a), b, c)",
                 1);
}

static void any_contraction_is_one_call(void **state) {
    (void)state;
    assert_right("input a: f32[K, 2, M, 3]; input b: f32[3, N, 2, K]; input c: f32[2, 1, 1]\n"
                 "output y = contract(\"kbmj,jnbk->nbm\", a, b) + transpose(c, 0, 1)",
                 1);
    assert_right("input a: f32[2, 3, M, K]; input b: f32[3, K, N]\noutput y = matmul(a, b)", 1);
    assert_right("input a: f32[M, K]; input b: f32[K, 22]\n"
                 "output y = matmul(flip(a, 0), slice(b, 1, 1, 11, 2))",
                 1);
    assert_right("input a: f32[M]; input b: f32[K, N]\n"
                 "output y = matmul(broadcast(a, [M, K], [0]), b)",
                 1);
    assert_right("input a: f32[M]; input b: f32[N]\noutput y = contract(\"m,n->nm\", a, b)", 1);
    assert_right("input a: f32[2, K, M]; input b: f32[2, K]; input c: f32[M]\n"
                 "output y = contract(\"bkm,bk->bm\", a, b) + c",
                 1);
    assert_right("input a: f32[K]\noutput y = contract(\"k,k->\", a, a)", 1);
}

// oneDNN picks its code by the sizes, the layout and the way in which each step is broadcast.
static void random_sizes_and_steps(void **state) {
    (void)state;
    static const int extents[] = {1, 2, 3, 16, 17, 64, 67, 130};
    static const char *const dtypes[] = {"f32", "f32", "bf16", "f16"};
    const char *count = getenv("GRADFUSE_TEST_COUNT");
    for (unsigned trial = 0, seed = 1; trial < (count ? strtoul(count, NULL, 10) : 40); trial++) {
        struct context context = {0};
        int bits = rand_r(&seed), size[4] = {1 + rand_r(&seed) % 3};
        for (int i = 1; i < 4; i++)
            size[i] = extents[rand_r(&seed) % COUNT_OF(extents)];
        int b = size[0], m = size[1], n = size[2], k = size[3];
        const char *dtype = dtypes[rand_r(&seed) % COUNT_OF(dtypes)];
        struct text text = {0};
        append(&context, &text, "input a: %s[%d, %d, %d]; input b: %s[%d, %d, %d]\n", dtype, b,
               bits & 1 ? k : m, bits & 1 ? m : k, dtype, b, bits & 2 ? n : k, bits & 2 ? k : n);
        for (int step = 0, axes = bits >> 4; step < 2; step++, axes >>= 3)
            append(&context, &text, "input s%d: f32[%d, %d, %d]\n", step, axes & 1 ? b : 1,
                   axes & 2 ? m : 1, axes & 4 ? n : 1);
        append(&context, &text, "output y = %s(contract(\"b%s,b%s->bmn\", a, b) %s + s1)",
               bits & 4 ? dtype : "f32", bits & 1 ? "km" : "mk", bits & 2 ? "nk" : "kn",
               bits & 8 ? "* s0" : "");
        assert_right(text_string(&text), 1);
        context_release(&context);
    }
}

static void the_rest_needs_no_library(void **state) {
    (void)state;
    assert_right(SPELLED("f64") "output y = sum(a * b, 1) + 1", 0);
    assert_right(SPELLED("s8") "output y = sum(s32(a) * s32(b), 1)", 0);
    assert_right(SPELLED("f32") "output y = amax(a * b, 1)", 0);
    assert_right("input a: f32[M, K]\noutput y = sum(a * exp(a), 1)", 0);
    assert_right("input a: f32[M, 0]; input b: f32[0, N]\noutput y = matmul(a, b) + 1", 0);
    assert_right("input a: f32[0, K]; input b: f32[K, N]\noutput y = matmul(a, b) + 1", 0);
}

static void a_shared_product_is_computed_once(void **state) {
    (void)state;
    assert_right(SPELLED("bf16") "p = " PRODUCT "\noutput y = bf16(p + 1); output z = p * 3", 1);
}

static void it_is_lazy_and_remembers(void **state) {
    (void)state;
    struct fixture f = {0};
    open_graph(&f, "input a: f32[K, K]\noutput p = matmul(a, a); output q = matmul(p, a)\n"
                   "output huge = exp(f32(iota(1099511627776)))");
    const struct port *outputs = f.graph->outputs.items;
    const struct tensor *p = evaluator_value(f.evaluator, outputs[0].node);
    assert_int_equal(evaluator_library_calls(f.evaluator), 1);
    assert_non_null(evaluator_value(f.evaluator, outputs[1].node));
    assert_ptr_equal(evaluator_value(f.evaluator, outputs[0].node), p);

    // A value that was made later, and that no output needs.
    const struct tensor *flipped =
        evaluator_value(f.evaluator, APPLY(f.graph, "transpose(-$0)", outputs[0].node));
    assert_true(((float *)flipped->data)[1] == -((float *)p->data)[5]);
    assert_int_equal(evaluator_library_calls(f.evaluator), 2);

    assert_null(evaluator_value(f.evaluator, text_add_input(f.graph, "late", "f32[2]")));
    assert_non_null(strstr(f.context.message, "an input that the evaluator was not given"));
    context_recover(&f.context);
    close_graph(&f);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_matmul_with_its_epilogue_is_one_call),
        cmocka_unit_test(any_contraction_is_one_call),
        cmocka_unit_test(random_sizes_and_steps),
        cmocka_unit_test(the_rest_needs_no_library),
        cmocka_unit_test(a_shared_product_is_computed_once),
        cmocka_unit_test(it_is_lazy_and_remembers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
