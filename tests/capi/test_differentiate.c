// Differentiation, the checker and the attention layer under bad arguments and failing allocations.
#include "tests/support/engine.h"

#include <string.h>

// NOLINTBEGIN(bugprone-reserved-identifier)
void *__real_heap_allocate(size_t size);
void __real_heap_free(void *memory);

static int allocations_left = -1, live_blocks;

void *__wrap_heap_allocate(size_t size) {
    bool fails = allocations_left == 0;
    allocations_left -= allocations_left >= 0;
    if (fails)
        return NULL;
    live_blocks++;
    return __real_heap_allocate(size);
}

void __wrap_heap_free(void *memory) {
    live_blocks -= memory != NULL;
    __real_heap_free(memory);
}
// NOLINTEND(bugprone-reserved-identifier)

// Fails each allocation of `work` in turn, until it has none left to fail.
static void survives_failures(jit_status (*work)(void), jit_status usual) {
    assert_int_equal(work(), usual);
    int live = live_blocks, refusals = 0;
    for (int spared = 0; spared == 0 || allocations_left < 0; spared++) {
        allocations_left = spared;
        jit_status status = work();
        assert_true(status == JIT_ERROR_MEMORY || status == usual);
        assert_int_equal(live_blocks, live);
        refusals += status == JIT_ERROR_MEMORY;
    }
    allocations_left = -1;
    assert_true(refusals > 0);
}

static jit_status differentiate_a_layer(void) {
    jit_graph *graph = NULL, *forward = NULL, *backward = NULL;
    jit_value *x = NULL, *y = NULL;
    jit_status status = jit_graph_create(NULL, &graph);
    status = status ? status : jit_graph_input(graph, "x", "f32[B, L, 4]", &x);
    jit_attention_layer layer = {sizeof layer, x, x, x, .heads = 2, .scale = 1, .causal = true};
    status = status ? status : jit_graph_attention_layer(graph, &layer, &y, NULL);
    status = status ? status : jit_graph_output(graph, "y", y, NULL);
    status = status ? status : jit_graph_differentiate(graph, NULL, &forward, &backward);
    assert_true(status == JIT_OK ? forward && backward : !forward && !backward);
    jit_graph_release(backward);
    jit_graph_release(forward);
    jit_graph_release(graph);
    return status;
}

// A softmax and its product, and a gradient that needs the softmax again.
static const char traced_text[] = "gradfuse 1\n"
                                  "input q: f32[2, S, 4]; input g: f32[2, S, S]\n"
                                  "s = matmul(q, q, transpose_b=true); p = softmax(s)\n"
                                  "output q; output g; output s; output p\n"
                                  "output o = matmul(p, q); output d = p * g\n";

static jit_status partition_with(const int *operands, int operand_count) {
    unsigned traits[] = {0, JIT_TRAIT_INCOMING, 0, 0, JIT_TRAIT_RESULT, JIT_TRAIT_GRADIENT};
    jit_graph *graph = NULL;
    char *changes = NULL;
    jit_status status = jit_graph_parse(NULL, traced_text, sizeof traced_text - 1, "t", &graph);
    if (status == JIT_OK)
        status = jit_graph_partition(graph, traits, 6, operands, operand_count, NULL, &changes);
    assert_true((status == JIT_OK) == (changes != NULL));
    if (changes) {
        assert_int_equal(traits[0], JIT_TRAIT_SAVED);
        assert_int_equal(traits[2], JIT_TRAIT_COMPUTED);
        assert_int_equal(traits[3], JIT_TRAIT_COMPUTED);
        assert_non_null(strstr(changes, "$6: f32[2, S, 1] = "));
        assert_non_null(strstr(changes, "$7: f32[2, S, 1] = "));
        assert_non_null(strstr(changes, "$3: f32[2, S, S] = "));
    }
    jit_text_release(changes);
    jit_graph_release(graph);
    return status;
}

static jit_status partition_attention(void) {
    return partition_with((const int[]){-1, -1, 0, -1, 2, -1, 3, 0, -1, 3, 1, -1}, 12);
}

static void partitioning(void **state) {
    (void)state;
    survives_failures(partition_attention, JIT_OK);
    assert_int_equal(partition_with((const int[]){-1, -1, 0}, 3), JIT_ERROR_INVALID);
    assert_non_null(strstr(jit_last_error(), "value 2 do not end in -1"));
    assert_int_equal(partition_with((const int[]){-1, 1, -1}, 3), JIT_ERROR_INVALID);
    assert_non_null(strstr(jit_last_error(), "expected an earlier value"));
    assert_int_equal(partition_with((const int[]){-1, -1, -1}, 3), JIT_ERROR_INVALID);
    assert_non_null(strstr(jit_last_error(), "value 2 depends on more than its operands"));
}

static jit_status check_two(void) {
    jit_rules_check_options options = {sizeof options, .only = "exp,drop_double_neg", .trials = 1};
    char *report = NULL;
    jit_status status = jit_rules_check(NULL, &options, &report);
    assert_true((status == JIT_OK) == (report != NULL));
    jit_text_release(report);
    return status;
}

static void differentiating_without_memory(void **state) {
    (void)state;
    survives_failures(differentiate_a_layer, JIT_OK);
}

static void checking_without_memory(void **state) {
    (void)state;
    survives_failures(check_two, JIT_OK);
}

static void bad_arguments(void **state) {
    (void)state;
    jit_graph *graph = graph_from("input n: s32[2]\noutput y = f32(n)"), *joint = NULL;
    jit_attention_layer empty = {sizeof empty};
    jit_rules_check_options negative = {sizeof negative, .trials = -1};
    jit_value *output = NULL;
    int64_t count = 0;
    assert_refused(jit_graph_differentiate(graph, NULL, NULL, NULL), JIT_ERROR_INVALID, "forward");
    assert_refused(jit_graph_differentiate(graph, NULL, &joint, NULL), JIT_ERROR_INVALID,
                   "no float input");
    assert_refused(jit_graph_attention_layer(graph, &empty, &output, NULL), JIT_ERROR_INVALID,
                   "needs a query");
    assert_refused(jit_attention_layer_weight_count(NULL, &count), JIT_ERROR_INVALID, "layer");
    assert_refused(jit_rules_check(NULL, &negative, NULL), JIT_ERROR_INVALID, "trials");
    jit_graph_release(graph);
}

static void values_of_another_graph(void **state) {
    (void)state;
    jit_graph *graph = NULL, *other = NULL;
    jit_value *x = NULL, *output = NULL;
    assert_ok(jit_graph_create(NULL, &graph));
    assert_ok(jit_graph_create(NULL, &other));
    assert_ok(jit_graph_input(other, "x", "f32[1, 2, 4]", &x));
    jit_attention_layer layer = {sizeof layer, x, x, x, .heads = 1, .scale = 1};
    assert_refused(jit_graph_attention_layer(graph, &layer, &output, NULL), JIT_ERROR_INVALID,
                   "graph");
    jit_graph_release(other);
    jit_graph_release(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(differentiating_without_memory), cmocka_unit_test(partitioning),
        cmocka_unit_test(checking_without_memory),        cmocka_unit_test(bad_arguments),
        cmocka_unit_test(values_of_another_graph),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
