// Counts the library's allocations, and fails each in turn. It defines the heap's two functions
// itself, so the library's own are not linked.
#include "ir/heap.h"
#include "tests/support/engine.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

static atomic_long allocations, allocated_bytes, live, doomed = -1;
static atomic_size_t largest = SIZE_MAX;

void *heap_allocate(size_t size) {
    void *memory = NULL;
    if (allocations++ == doomed || size > largest ||
        posix_memalign(&memory, HEAP_ALIGNMENT, size ? size : 1) != 0)
        return NULL;
    live++;
    allocated_bytes += (long)size;
    return memory;
}

void heap_free(void *memory) {
    live -= memory != NULL;
    free(memory);
}

struct session {
    jit_status (*use)(struct session *session);
    const char *folder;
    jit_compile_options options;
    bool keeps_disk;
    jit_rules *rules;
    jit_graph *graph, *derived;
    jit_evaluator *evaluator;
    jit_program *program;
    char *text;
};

#define TRY(call)                                                                                  \
    do {                                                                                           \
        jit_status status = (call);                                                                \
        if (status != JIT_OK)                                                                      \
            return status;                                                                         \
    } while (0)

static jit_status run_twice(const jit_program *program) {
    float x[] = {1, 2, 3, 4}, w[] = {1, 0, 0, 1}, y[4];
    for (int turned = 0; turned < 2; turned++) {
        TRY(jit_program_run(program,
                            TENSORS(STRIDED(x, turned ? DIMS(1, 2) : NULL, 2, 2), DENSE(w, 2, 2)),
                            TENSORS(DENSE(y, 2, 2)), NULL));
        assert_true(y[0] == 1 && y[1] == x[1 + turned] && y[3] == 4);
    }
    return JIT_OK;
}

static jit_status compile_and_run(struct session *session) {
    const char *text = "gradfuse 1\ninput x: f32[R, 2]\ninput w: f32[2, 2] constant\n"
                       "output y = relu(matmul(x, w))\n";
    jit_cache_options cache = {sizeof cache, .disk = true, .directory = session->folder};
    TRY(jit_cache_create(&cache, &session->options.cache));
    if (!session->keeps_disk)
        TRY(jit_cache_clear(session->options.cache));
    TRY(jit_graph_parse(NULL, text, strlen(text), "test.gf", &session->graph));
    TRY(jit_compile_graph(session->graph, &session->options, &session->program));
    TRY(jit_program_wait(session->program));
    TRY(run_twice(session->program));
    if (!session->keeps_disk)
        return JIT_OK;
    TRY(jit_graph_differentiate(session->graph, NULL, &session->derived, NULL));
    return jit_graph_dump(session->derived, JIT_STAGE_DOT, NULL, &session->text);
}

static jit_status decode(struct session *session) {
    static float x[3 * 256], w[256 * 256], y[3 * 256];
    const char *text = "gradfuse 1\ninput x: f32[R, 256]\ninput w: f32[256, 256] constant\n"
                       "output y = matmul(x, w)\n";
    jit_cache_options cache = {sizeof cache, .disk = true, .directory = session->folder};
    TRY(jit_cache_create(&cache, &session->options.cache));
    TRY(jit_graph_parse(NULL, text, strlen(text), "test.gf", &session->graph));
    TRY(jit_compile_graph(session->graph, &session->options, &session->program));
    size_t bytes = 0;
    TRY(jit_program_workspace(session->program, RUN_OPTIONS(.symbols = DIMS(1)), &bytes));
    return jit_program_run(session->program, TENSORS(DENSE(x, 3, 256), DENSE(w, 256, 256)),
                           TENSORS(DENSE(y, 3, 256)), NULL);
}

static jit_status drop_negations(jit_graph *graph, void *data) {
    (void)data;
    jit_value *const *values = NULL;
    int count = 0;
    TRY(jit_graph_values(graph, &values, &count));
    for (int i = 0; i < count; i++)
        if (strcmp(jit_value_op(values[i]), "neg") == 0)
            TRY(jit_graph_replace(graph, values[i], jit_value_operand(values[i], 0)));
    return JIT_OK;
}

static jit_status build_with_own_rules(struct session *session) {
    const char *rules = "gradfuse 1\ndef twice(x) = x + x\nrule halve exact: twice(x) => x * 2\n";
    TRY(jit_rules_create(&session->rules));
    TRY(jit_rules_parse(session->rules, rules, strlen(rules), "test.rules"));
    TRY(jit_rules_add_pass(session->rules, &(jit_pass){sizeof(jit_pass), .name = "drop",
                                                       .version = "1", .run = drop_negations}));
    TRY(jit_graph_create(session->rules, &session->graph));
    float x[] = {1, 2, 3, 4};
    jit_value *operands[2], *y = NULL;
    TRY(jit_graph_input(session->graph, "x", "f32[R, 2]", &operands[0]));
    TRY(jit_graph_constant(session->graph, &DENSE(x, 2, 2), &operands[1]));
    TRY(jit_graph_apply(session->graph, "-twice(matmul($0, $1))", operands, 2, &y));
    TRY(jit_graph_output(session->graph, "y", y, NULL));
    TRY(jit_graph_optimize(session->graph, NULL, &session->derived, &session->text));
    TRY(jit_evaluator_create(session->graph, TENSORS(DENSE(x, 2, 2)), NULL, &session->evaluator));
    jit_tensor result;
    TRY(jit_evaluator_value(session->evaluator, y, &result));
    assert_true(*(const float *)result.data == -14);
    return JIT_OK;
}

static jit_status read_onednn(struct session *session) {
    const char *text =
        "{\"graph\": [{\"id\": 0, \"kind\": \"SoftMax\", \"inputs\": [{\"id\": 0, \"dtype\": "
        "\"f32\", \"shape\": [2, 3]}], \"outputs\": [{\"id\": 1, \"dtype\": \"f32\", \"shape\": "
        "[2, 3]}]}]}";
    TRY(jit_graph_parse(NULL, text, strlen(text), "test.json", &session->graph));
    return jit_graph_dump(session->graph, JIT_STAGE_ASSEMBLY, NULL, &session->text);
}

static jit_status run_session(struct session session) {
    session.options.size = sizeof session.options;
    jit_status status = session.use(&session);
    jit_text_release(session.text);
    jit_evaluator_release(session.evaluator);
    jit_rules_release(session.rules);
    jit_cache_release(session.options.cache);
    jit_graph_release(session.derived);
    jit_graph_release(session.graph);
    jit_program_release(session.program);
    return status;
}

static void fail_each_allocation(struct session session) {
    doomed = -1;
    assert_ok(run_session(session)); // also reads the built-in rules, which stay
    long before = live, errors = 0;
    for (doomed = 0;; doomed++) {
        allocations = 0;
        jit_status status = run_session(session);
        if (status != JIT_OK && status != JIT_ERROR_MEMORY)
            fail_msg("failing allocation %ld gives: %s", (long)doomed, jit_last_error());
        if (live != before)
            fail_msg("failing allocation %ld leaks %ld blocks", (long)doomed, live - before);
        errors += status != JIT_OK;
        if (allocations <= doomed)
            break;
    }
    assert_true(errors > 5 && errors >= doomed - 2);
    doomed = -1;
}

static void in_a_cold_compile(void **state) {
    fail_each_allocation((struct session){compile_and_run, *state, {.pack_constants = true}});
}

static void in_a_disk_hit_in_the_background(void **state) {
    fail_each_allocation(
        (struct session){compile_and_run, *state, {.background = true}, .keeps_disk = true});
}

static void in_variants_for_few_rows(void **state) {
    fail_each_allocation((struct session){decode, *state, {.pack_constants = true}});
}

static void in_the_engines_without_code(void **state) {
    fail_each_allocation((struct session){compile_and_run, *state, {.engine = JIT_ENGINE_EVAL}});
    fail_each_allocation(
        (struct session){compile_and_run, *state, {.engine = JIT_ENGINE_REFERENCE}});
}

static void in_building_rewriting_and_evaluating(void **state) {
    (void)state;
    fail_each_allocation((struct session){build_with_own_rules});
}

static void in_reading_onednn_and_dumping(void **state) {
    (void)state;
    fail_each_allocation((struct session){read_onednn});
}

// In `part`, # stands for its number and @ for the next.
static long bytes_to_compile(const char *part, int count) {
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    for (int i = 0; i < count; i++) {
        for (const char *at = part; *at; at++)
            (void)(strchr("#@", *at) ? fprintf(stream, "%d", i + (*at == '@'))
                                     : fputc(*at, stream));
    }
    assert_int_equal(fclose(stream), 0);
    jit_cache *cache = memory_cache(0);
    allocated_bytes = 0;
    jit_program_release(
        program_from(graph_from("input h0: f32[8, 8]\n%soutput y = h%d", text, count),
                     COMPILE_OPTIONS(.cache = cache)));
    jit_cache_release(cache);
    free(text);
    return allocated_bytes;
}

// Arenas free nothing on the way, so this counts most of the work too.
static void ten_times_the_graph_takes_about_ten_times_the_memory(void **state) {
    (void)state;
    static const char *const parts[] = {
        "h@ = h# * 3 - h# * 2\n",
        "input w#: f32[8, 8]\nh@ = softmax(matmul(h#, w#))\n",
        "input a#: f32[N#]\noutput b# = -a#\nh@ = h#\n",
    };
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        long small = bytes_to_compile(parts[i], 200);
        assert_in_range(bytes_to_compile(parts[i], 2000), small, 12 * small);
    }
}

static void a_run_allocates_nothing_once_its_workspace_exists(void **state) {
    (void)state;
    struct layer *layer = layer_create(NULL);
    static float y[LAYER_ELEMENTS];
    static char workspace[4 << 20];
    jit_program *fresh = program_from(layer_graph(), NULL);
    jit_run_options supplied = {sizeof supplied, 2, DIMS(1), workspace, sizeof workspace};
    size_t bytes = 0;
    assert_ok(jit_program_workspace(fresh, &supplied, &bytes));
    supplied.symbols = NULL;
    for (int round = 0; round < 2; round++) {
        allocations = 0;
        for (int rows = 0; rows <= LAYER_ROWS; rows += 3)
            assert_ok(layer_run(layer, layer->program, rows, y, RUN_OPTIONS(.threads = 2)));
        assert_in_range(allocations, 0, round == 0);
    }
    for (int rows = 0; rows <= LAYER_ROWS; rows += 3)
        assert_ok(layer_run(layer, fresh, rows, y, &supplied));
    assert_int_equal(allocations, 0);
    jit_program_release(fresh);
    layer_destroy(layer);
}

static void constants_are_packed_once(void **state) {
    (void)state;
    static float x[2][64 * 64], w[2][64 * 64], y[64 * 64];
    jit_program *program = program_from(
        graph_from("input x: f32[R, 64]\ninput w: f32[64, 64] constant\noutput y = matmul(x, w)"),
        COMPILE_OPTIONS(.pack_constants = true));
    for (int run = 0; run < 6; run++) {
        int rows = 64 - run % 2;
        allocations = 0;
        assert_ok(jit_program_run(program,
                                  TENSORS(DENSE(x[run % 2], rows, 64), DENSE(w[run / 3], 64, 64)),
                                  TENSORS(DENSE(y, rows, 64)), NULL));
        assert_int_equal(allocations > 0, run % 3 == 0);
    }
    jit_program_release(program);
}

static void scratch_that_cannot_be_had_is_an_error(void **state) {
    (void)state;
    struct layer *layer = layer_create(NULL);
    jit_program_release(layer->program);
    layer->program = program_from(layer_graph(), NULL);
    largest = sizeof layer->expected / 2;
    assert_false(layer_repeats(layer, RUN_OPTIONS(.threads = 2)));
    largest = SIZE_MAX;
    assert_contains(jit_last_error(), "bytes of scratch");
    assert_true(layer_repeats(layer, RUN_OPTIONS(.threads = 2)));
    layer_destroy(layer);
}

static void a_small_cache_keeps_memory_level(void **state) {
    (void)state;
    const jit_compile_options *options = COMPILE_OPTIONS(.cache = memory_cache(4));
    long full = 0;
    for (int i = 1; i <= 24; i++) {
        origin_of_scaling(1 + i, options);
        full = i == 4 ? live : full;
    }
    assert_int_equal(live, full);
    jit_cache_release(options->cache);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(in_a_cold_compile),
        IN_FOLDER(in_a_disk_hit_in_the_background),
        IN_FOLDER(in_variants_for_few_rows),
        IN_FOLDER(in_the_engines_without_code),
        cmocka_unit_test(in_building_rewriting_and_evaluating),
        cmocka_unit_test(in_reading_onednn_and_dumping),
        cmocka_unit_test(ten_times_the_graph_takes_about_ten_times_the_memory),
        cmocka_unit_test(a_run_allocates_nothing_once_its_workspace_exists),
        cmocka_unit_test(constants_are_packed_once),
        cmocka_unit_test(scratch_that_cannot_be_had_is_an_error),
        cmocka_unit_test(a_small_cache_keeps_memory_level),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
