// Binding, workspaces, engines and the errors of a run.
#include "tests/support/engine.h"

#include <math.h>
#include <stdlib.h>

static const jit_engine engines[] = {JIT_ENGINE_JIT, JIT_ENGINE_EVAL, JIT_ENGINE_REFERENCE};

static void symbols_are_solved_from_expressions(void **state) {
    (void)state;
    for (int e = 0; e < 3; e++) {
        jit_program *program =
            program_from(graph_from("symbol B, S\ninput a: f32[B * S]\ninput b: f32[2 * S + 1]\n"
                                    "output y = concat([f32(iota(B)), a, b], 0)"),
                         COMPILE_OPTIONS(.engine = engines[e]));
        float a[6] = {10, 11, 12, 13, 14, 15}, b[7] = {20, 21, 22, 23, 24, 25, 26}, y[15];
        assert_ok(jit_program_run(program, TENSORS(DENSE(a, 6), DENSE(b, 7)), TENSORS(DENSE(y, 15)),
                                  NULL));
        assert_true(y[1] == 1 && y[2] == 10 && y[14] == 26);
        assert_refused(jit_program_run(program, TENSORS(DENSE(a, 6), DENSE(b, 6)),
                                       TENSORS(DENSE(y, 15)), NULL),
                       JIT_ERROR_INVALID, "input 'b' is f32[6]; expected f32[2*S + 1]");
        assert_refused(jit_program_run(program, TENSORS(DENSE(a, 5), DENSE(b, 7)),
                                       TENSORS(DENSE(y, 15)), NULL),
                       JIT_ERROR_INVALID, "with ");
        jit_program_release(program);
    }
}

static void ports_follow_the_binding(void **state) {
    (void)state;
    jit_program *program =
        program_from(graph_from("input x: f32[B, S] strides [P, 1] constant\ninput z: f32[T]\n"
                                "require S <= 100\noutput y = concat([sum(x, 0), z], 0)"),
                     NULL);
    assert_string_equal(program_info(program).symbol_names[2], "P");
    jit_port port = {sizeof port};
    assert_ok(jit_program_input(program, 0, NULL, &port));
    assert_true(port.shape[0] == JIT_UNBOUND && port.strides[1] == 1 && port.constant);

    int64_t symbols[] = {JIT_UNBOUND, JIT_UNBOUND, JIT_UNBOUND, JIT_UNBOUND};
    jit_tensor skipped = {.rank = -1};
    assert_refused(jit_program_bind(program, TENSORS(DENSE(NULL, 3, 101), skipped), symbols),
                   JIT_ERROR_INVALID, "S = 101");
    assert_true(symbols[0] == JIT_UNBOUND);
    assert_ok(
        jit_program_bind(program, TENSORS(STRIDED(NULL, DIMS(8, 1), 3, 5), skipped), symbols));
    assert_memory_equal(symbols, DIMS(3, 5, 8, JIT_UNBOUND), sizeof symbols);
    symbols[3] = 2;
    assert_ok(jit_program_output(program, 0, symbols, &port));
    assert_true(port.rank == 1 && port.shape[0] == 7);
    assert_string_equal(port.name, "y");
    assert_refused(jit_program_output(program, 1, symbols, &port), JIT_ERROR_INVALID,
                   "no output 1");
    jit_program_release(program);
}

static void a_symbol_that_no_tensor_fixes_must_be_given(void **state) {
    (void)state;
    jit_program *program = program_from(graph_from("symbol N\noutput y = sum(f32(iota(N)))"), NULL);
    float y = 0;
    jit_tensor output = {&y, JIT_F32};
    assert_refused(jit_program_run(program, NULL, 0, &output, 1, NULL), JIT_ERROR_INVALID,
                   "dimension N");
    assert_refused(jit_program_run(program, NULL, 0, &output, 1, RUN_OPTIONS(.symbols = DIMS(-1))),
                   JIT_ERROR_INVALID, "N is -1");
    assert_ok(jit_program_run(program, NULL, 0, &output, 1, RUN_OPTIONS(.symbols = DIMS(5))));
    assert_true(y == 10);
    jit_program_release(program);
}

static void bad_tensors_are_named(void **state) {
    (void)state;
    jit_program *program = program_from(scaling_graph(2), NULL);
    float x[4] = {0}, y[4] = {7};
    const struct {
        jit_tensor input;
        const char *message;
    } cases[] = {
        {{x, JIT_S32, 1, DIMS(4)}, "input 'x' is s32[4]; expected f32[N]"},
        {{x, (jit_dtype)99, 1, DIMS(4)}, "unknown dtype 99"},
        {{x, JIT_F32, 1, NULL}, "no shape"},
        {{x, JIT_F32, 1000, DIMS(4)}, "rank 1000"},
        {DENSE(x, 2, 2), "is f32[2, 2]"},
        {DENSE(x, -4), "is f32[-4]"},
        {DENSE(x, 3), "output 'y' is f32[4]; expected f32[N] with N = 3"},
        {DENSE(NULL, 4), "input 'x' has no data"},
        {DENSE((char *)x + 1, 4), "not aligned"},
        {STRIDED(x, DIMS(INT64_MIN), 4), "address space"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_refused(jit_program_run(program, &cases[i].input, 1, TENSORS(DENSE(y, 4)), NULL),
                       JIT_ERROR_INVALID, cases[i].message);
    assert_refused(jit_program_run(program, NULL, 0, TENSORS(DENSE(y, 4)), NULL), JIT_ERROR_INVALID,
                   "has 1 input, but was given 0");
    assert_refused(
        jit_program_run(program, TENSORS(DENSE(x, INT64_MAX)), TENSORS(DENSE(y, 4)), NULL),
        JIT_ERROR_LIMIT, "overflows");
    assert_refused(jit_program_run(NULL, NULL, 0, NULL, 0, NULL), JIT_ERROR_INVALID, "`program`");
    assert_true(y[0] == 7);
    jit_program_release(program);
}

static void structs_may_be_older_or_newer(void **state) {
    (void)state;
    jit_program *program = program_from(scaling_graph(2), NULL);
    size_t bytes = 0;
    struct {
        jit_run_options known;
        int64_t unknown;
    } newer = {{sizeof newer}};
    assert_ok(jit_program_workspace(program, RUN_OPTIONS(.symbols = DIMS(3)), &bytes));
    newer.known.symbols = DIMS(3);
    assert_ok(jit_program_workspace(program, &newer.known, &bytes));
    newer.unknown = 1;
    assert_refused(jit_program_workspace(program, &newer.known, &bytes), JIT_ERROR_UNSUPPORTED,
                   "jit_run_options");
    assert_refused(jit_program_workspace(program, &(jit_run_options){0}, &bytes), JIT_ERROR_INVALID,
                   "sizeof(jit_run_options)");
    assert_refused(jit_program_workspace(program, RUN_OPTIONS(.threads = 5000), &bytes),
                   JIT_ERROR_LIMIT, "5000");

    jit_program_info older = {offsetof(jit_program_info, symbol_count), .symbol_count = -5};
    assert_ok(jit_program_query(program, &older));
    assert_true(older.output_count == 1 && older.symbol_count == -5);
    jit_program_release(program);
}

static void sizes_beyond_memory_are_errors(void **state) {
    (void)state;
    jit_program *program =
        program_from(graph_from("symbol N\na = sin(f32(iota(N * 64)))\nm = reshape(a, [N, 64])\n"
                                "p = softmax(matmul(m, m, transpose_b=true), axis=0)\n"
                                "output y = sum(softmax(matmul(p, p), axis=0))"),
                     NULL);
    float y = 0;
    jit_tensor output = {&y, JIT_F32};
    assert_refused(
        jit_program_run(program, NULL, 0, &output, 1, RUN_OPTIONS(.symbols = DIMS(1LL << 40))),
        JIT_ERROR_LIMIT, "overflows");
    assert_ok(jit_program_run(program, NULL, 0, &output, 1, RUN_OPTIONS(.symbols = DIMS(3))));
    assert_true(fabsf(y - 3) < 1e-5F);
    jit_program_release(program);
}

static void the_caller_may_supply_the_workspace(void **state) {
    (void)state;
    struct layer *layer = layer_create(NULL);
    jit_run_options options = {sizeof options, .threads = 2, .symbols = DIMS(LAYER_ROWS)};
    assert_ok(jit_program_workspace(layer->program, &options, &options.workspace_bytes));
    assert_true(options.workspace_bytes >= sizeof layer->expected);
    char *memory = malloc(options.workspace_bytes + 1);
    options.workspace = memset(memory + 1, 0xFF, options.workspace_bytes);
    assert_true(layer_repeats(layer, &options));
    options.workspace_bytes--;
    assert_false(layer_repeats(layer, &options));
    assert_contains(jit_last_error(), "the workspace has");
    free(memory);
    layer_destroy(layer);
}

static void runs_repeat_bit_for_bit(void **state) {
    (void)state;
    struct layer *layer = layer_create(NULL);
    float y[LAYER_ELEMENTS];
    for (int i = 0; i < 20; i++) {
        assert_ok(
            layer_run(layer, layer->program, 1 + 4 * i, y, RUN_OPTIONS(.threads = 1 + i % 3)));
        assert_true(layer_repeats(layer, RUN_OPTIONS(.threads = 2)));
    }
    layer_destroy(layer);
}

static void a_profile_has_an_entry_for_each_kernel(void **state) {
    (void)state;
    struct layer *layer = layer_create(NULL);
    int count = program_info(layer->program).kernel_count;
    struct {
        jit_kernel_profile known;
        int64_t unknown; // as a newer header might have
    } profile[16] = {{{sizeof profile[0]}, -1}};
    assert_in_range(count, 2, 15);
    jit_run_options options = {sizeof options, .threads = 2, .profile = &profile[0].known,
                               .profile_count = count - 1};
    assert_false(layer_repeats(layer, &options));
    assert_contains(jit_last_error(), "expected room for");
    options.profile_count = 16;
    assert_true(layer_repeats(layer, &options));
    double flops = 0;
    for (int i = 0; i < count; i++) {
        const jit_kernel_profile *kernel = &profile[i].known;
        assert_true(*kernel->name && kernel->milliseconds > 0 && kernel->bytes > 0);
        assert_int_equal(profile[i].unknown, 0);
        flops += kernel->flops;
    }
    assert_true(flops >= 4.0 * LAYER_ELEMENTS * LAYER_WIDTH);
    assert_null(profile[count].known.name);
    layer_destroy(layer);
}

static void a_profile_waits_for_the_code(void **state) {
    (void)state;
    jit_program *program = program_from(scaling_graph(41), COMPILE_OPTIONS(.background = true));
    jit_kernel_profile profile = {sizeof profile};
    float x = 2, y = 0;
    assert_ok(jit_program_run(program, TENSORS(DENSE(&x, 1)), TENSORS(DENSE(&y, 1)),
                              RUN_OPTIONS(.profile = &profile, .profile_count = 1)));
    assert_true(y == 82 && profile.bytes > 0);
    jit_program_release(program);
}

static void constants_are_packed_again_when_they_move(void **state) {
    (void)state;
    struct layer *layer = layer_create(COMPILE_OPTIONS(.pack_constants = true));
    struct layer *other = malloc(sizeof *other);
    *other = *layer;
    memset(other->w, 0, sizeof other->w);
    memset(other->expected, 0, sizeof other->expected);
    for (int i = 0; i < 3; i++) {
        assert_true(layer_repeats(layer, RUN_OPTIONS(.threads = 2)));
        assert_true(layer_repeats(other, RUN_OPTIONS(.threads = 2)));
    }
    free(other);
    layer_destroy(layer);
}

static void new_constants_at_an_old_address_are_packed_again(void **state) {
    (void)state;
    enum {
        SIDE = 64
    };
    static float x[SIDE * SIDE], w[SIDE * SIDE], y[SIDE * SIDE];
    jit_program *program = program_from(
        graph_from("input x: f32[64, 64]\ninput w: f32[64, 64] constant\noutput y = linear(x, w)"),
        COMPILE_OPTIONS(.pack_constants = true));
    for (int turn = 1; turn <= 3; turn++) {
        for (int i = 0; i < SIDE * SIDE; i++)
            x[i] = 1, w[i] = (float)turn;
        for (int edit = 0; edit < 2; edit++) {
            assert_ok(jit_program_run(program, TENSORS(DENSE(x, SIDE, SIDE), DENSE(w, SIDE, SIDE)),
                                      TENSORS(DENSE(y, SIDE, SIDE)), NULL));
            assert_true(y[0] == (float)((SIDE * turn) + edit));
            w[1] += 1;
            if (edit == 0)
                assert_ok(jit_program_repack(program));
        }
    }
    jit_program_release(program);
}

static void every_stage_can_be_dumped(void **state) {
    (void)state;
    static const char *const marks[] = {"exp(",   "exp(",   "rows", "cluster_0",
                                        "step 0", "define", "ret"};
    jit_graph *graph = graph_from("input `a\"<b>&\\\\`: f32[N]\noutput y = exp(`a\"<b>&\\\\`)");
    char *text = NULL;
    for (jit_stage stage = JIT_STAGE_GRAPH; stage <= JIT_STAGE_ASSEMBLY; stage++) {
        assert_ok(jit_graph_dump(graph, stage, NULL, &text));
        assert_contains(text, marks[stage]);
        if (stage == JIT_STAGE_DOT)
            assert_contains(text, "\"a\\\"<b>&amp;\\\\\\nf32[N]\"");
        jit_text_release(text);
        assert_refused(jit_graph_dump(graph, stage, COMPILE_OPTIONS(.target = "vax"), &text),
                       JIT_ERROR_INVALID, "vax");
    }
    jit_graph_release(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(symbols_are_solved_from_expressions),
        cmocka_unit_test(ports_follow_the_binding),
        cmocka_unit_test(a_symbol_that_no_tensor_fixes_must_be_given),
        cmocka_unit_test(bad_tensors_are_named),
        cmocka_unit_test(structs_may_be_older_or_newer),
        cmocka_unit_test(sizes_beyond_memory_are_errors),
        cmocka_unit_test(the_caller_may_supply_the_workspace),
        cmocka_unit_test(runs_repeat_bit_for_bit),
        cmocka_unit_test(a_profile_has_an_entry_for_each_kernel),
        cmocka_unit_test(a_profile_waits_for_the_code),
        cmocka_unit_test(constants_are_packed_again_when_they_move),
        cmocka_unit_test(new_constants_at_an_old_address_are_packed_again),
        cmocka_unit_test(every_stage_can_be_dumped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
