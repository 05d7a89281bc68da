// What the key covers and leaves out, and eviction.
#include "tests/support/engine.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define AB "input a: f32[2]\ninput b: f32[2]\n"

static void graphs_that_differ_slightly_get_their_own_results(void **state) {
    (void)state;
    static const struct {
        const char *text;
        float last;
    } cases[] = {
        {"(a - b) / a", -0.5F},
        {"(a - b) / b", -1.0F / 3},
        {"a * constant(f32, [2], [1, 2]) + b", 14},
        {"a * constant(f32, [2], [1, 3]) + b", 18},
        {"b / (a * 0.0)", INFINITY},
        {"b / (a * -0.0)", -INFINITY},
    };
    jit_cache *cache = memory_cache(0);
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
            jit_program *program = program_from(graph_from(AB "output y = %s", cases[i].text),
                                                COMPILE_OPTIONS(.cache = cache));
            float a[] = {1, 4}, b[] = {1, 6}, y[2];
            assert_ok(jit_program_run(program, TENSORS(DENSE(a, 2), DENSE(b, 2)),
                                      TENSORS(DENSE(y, 2)), NULL));
            assert_true(y[1] == cases[i].last);
            assert_int_equal(program_info(program).origin,
                             round ? JIT_ORIGIN_MEMORY : JIT_ORIGIN_MISS);
            jit_program_release(program);
        }
    }
    jit_cache_release(cache);
}

static void a_hit_keeps_its_own_names_and_order(void **state) {
    (void)state;
    jit_cache *cache = memory_cache(0);
    jit_program_release(program_from(
        graph_from("input a: f32[M, 1]\ninput b: f32[N]\nu = -a\nv = b * 2\n"
                   "output first = u - v\noutput second = concat([v, f32(iota(M * N))], 0)"),
        COMPILE_OPTIONS(.cache = cache)));
    jit_program *program = program_from(
        graph_from("symbol Unused, Columns, Rows\ninput row: f32[Columns]\n"
                   "input column: f32[Rows, 1] strides [1, 77]\ndead = exp(row)\ntwice = row * 2\n"
                   "output joined = concat([twice, f32(iota(Columns * Rows))], 0)\n"
                   "output table = -column - twice"),
        COMPILE_OPTIONS(.cache = cache));
    jit_program_info info = program_info(program);
    assert_int_equal(info.origin, JIT_ORIGIN_MEMORY);
    assert_string_equal(info.symbol_names[2], "Rows");
    jit_port port = {sizeof port};
    assert_ok(jit_program_input(program, 1, NULL, &port));
    assert_string_equal(port.name, "column");
    assert_int_equal(port.strides[1], 77);

    float row[] = {1, 2, 3}, column[] = {10, 20}, joined[9], table[6];
    assert_ok(jit_program_run(program, TENSORS(DENSE(row, 3), DENSE(column, 2, 1)),
                              TENSORS(DENSE(joined, 9), DENSE(table, 2, 3)), NULL));
    assert_memory_equal(joined, ((float[]){2, 4, 6, 0, 1, 2, 3, 4, 5}), sizeof joined);
    assert_memory_equal(table, ((float[]){-12, -14, -16, -22, -24, -26}), sizeof table);
    assert_int_equal(cache_info(cache).misses, 1);
    jit_program_release(program);
    jit_cache_release(cache);
}

#define TENSOR(id) "{\"id\":" #id ",\"dtype\":\"f32\",\"shape\":[2],\"stride\":[1]}"
#define OP(id, kind, input, output)                                                                \
    "{\"id\":" #id ",\"kind\":\"" kind                                                             \
    "\",\"inputs\":[" TENSOR(input) "],\"outputs\":[" TENSOR(output) "]}"

static void the_ids_and_order_of_onednn_ops_are_not_in_the_key(void **state) {
    (void)state;
    static const char *const texts[] = {
        "{\"graph\":[" OP(0, "Exp", 0, 1) "," OP(1, "Tanh", 1, 2) "]}",
        "{\"graph\":[" OP(5, "Tanh", 70, 3) "," OP(9, "Exp", 800, 70) "]}"};
    const jit_compile_options *options = COMPILE_OPTIONS(.cache = memory_cache(0));
    for (int i = 0; i < 2; i++) {
        jit_graph *graph = NULL;
        assert_ok(jit_graph_parse(NULL, texts[i], strlen(texts[i]), "test.json", &graph));
        jit_program_release(program_from(graph, options));
    }
    assert_int_equal(cache_info(options->cache).memory_hits, 1);
    jit_cache_release(options->cache);
}

static void a_hit_that_differs_in_one_declaration_reports_it(void **state) {
    (void)state;
    static const struct {
        const char *input, *symbol, *output, *role;
        int stride;
    } cases[] = {{"x", "N", "y", "data", 1}, {"z", "N", "y", "data", 1},
                 {"x", "M", "y", "data", 1}, {"x", "N", "z", "data", 1},
                 {"x", "N", "y", "fill", 1}, {"x", "N", "y", "data", 9}};
    const jit_compile_options *options = COMPILE_OPTIONS(.cache = memory_cache(0));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        jit_program *program =
            program_from(graph_from("input %s: f32[%s, 1] strides [1, %d] role %s\noutput %s = -%s",
                                    cases[i].input, cases[i].symbol, cases[i].stride, cases[i].role,
                                    cases[i].output, cases[i].input),
                         options);
        jit_port input = {sizeof input}, output = {sizeof output};
        assert_ok(jit_program_input(program, 0, NULL, &input));
        assert_ok(jit_program_output(program, 0, NULL, &output));
        assert_string_equal(input.name, cases[i].input);
        assert_string_equal(output.name, cases[i].output);
        assert_string_equal(program_info(program).symbol_names[0], cases[i].symbol);
        assert_int_equal(input.strides[1], cases[i].stride);
        assert_int_equal(input.role == JIT_ROLE_FILL, *cases[i].role == 'f');
        jit_program_release(program);
    }
    assert_int_equal(cache_info(options->cache).misses, 1);
    jit_cache_release(options->cache);
}

static void ports_and_requirements_are_in_the_key(void **state) {
    (void)state;
    static const char *const texts[] = {
        "input x: f32[N, N]\noutput y = -x",
        "input x: f32[N, M]\noutput y = -x",
        "input x: f32[N, N] constant\noutput y = -x",
        "input x: f32[N, N] strides [1, N]\noutput y = -x",
        "input x: f32[N, N]\noutput y = -x strides [1, N]",
        "input x: f32[N, N]\nrequire N <= 9\noutput y = -x",
        "input x: f32[N, N]\ninput unused: f32[2]\noutput y = -x",
        "input x: f32[N, N]\noutput y = -x\noutput again = -x",
    };
    jit_cache *cache = memory_cache(0);
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++) {
        jit_program_release(
            program_from(graph_from("%s", texts[i]), COMPILE_OPTIONS(.cache = cache)));
        assert_int_equal(cache_info(cache).misses, i + 1);
    }
    jit_cache_release(cache);
}

static void an_edit_makes_the_graph_forget_its_key(void **state) {
    (void)state;
    jit_graph *graph = NULL;
    jit_value *x = NULL, *twice = NULL, *thrice = NULL;
    assert_ok(jit_graph_create(NULL, &graph));
    assert_ok(jit_graph_input(graph, "x", "f32[N]", &x));
    assert_ok(jit_graph_apply(graph, "$0 * 2", &x, 1, &twice));
    assert_ok(jit_graph_apply(graph, "$0 * 3", &x, 1, &thrice));
    assert_ok(jit_graph_output(graph, "y", twice, NULL));
    jit_program *before = NULL;
    assert_ok(jit_compile_graph(graph, NULL, &before));
    assert_ok(jit_graph_replace(graph, twice, thrice));
    jit_program *after = program_from(graph, NULL);
    assert_true(program_scales_by(before, 2) && program_scales_by(after, 3));
    jit_program_release(before);
    jit_program_release(after);
}

static jit_program *with_definition(int factor, const jit_compile_options *options) {
    const char *text = "gradfuse 1\ninput x: f32[N]\noutput y = scale(x)\n";
    char definition[64];
    int length =
        snprintf(definition, sizeof definition, "gradfuse 1\ndef scale(x) = x * %d\n", factor);
    jit_rules *rules = NULL;
    jit_graph *graph = NULL;
    assert_ok(jit_rules_create(&rules));
    assert_ok(jit_rules_parse(rules, definition, (size_t)length, "scale.rules"));
    assert_ok(jit_graph_parse(rules, text, strlen(text), "test.gf", &graph));
    jit_rules_release(rules);
    return program_from(graph, options);
}

static void rules_and_options_are_in_the_key_and_the_log_says_so(void **state) {
    (void)state;
    struct log_book book = {0};
    jit_compile_options options = {sizeof options, .cache = memory_cache(0),
                                   .log_level = JIT_LOG_INFO, .log = write_in_log_book,
                                   .log_data = &book};
    for (int factor = 2; factor < 4; factor++) {
        jit_program *program = with_definition(factor, &options);
        assert_true(program_scales_by(program, factor));
        jit_program_release(program);
    }
    assert_contains(book.text, "info: cache miss: no program in memory has this graph's");
    assert_contains(book.text, "with other rules\n");

    assert_int_equal(origin_of_scaling(5, &options), JIT_ORIGIN_MISS);
    options.disable = "fuse_attention";
    assert_int_equal(origin_of_scaling(5, &options), JIT_ORIGIN_MISS);
    assert_contains(book.text, "with other disabled passes\n");
    options.pack_constants = true;
    assert_int_equal(origin_of_scaling(5, &options), JIT_ORIGIN_MISS);
    assert_int_equal(origin_of_scaling(5, &options), JIT_ORIGIN_MEMORY);
    assert_null(strstr(book.text, "debug"));
    jit_cache_release(options.cache);
}

static void the_least_recently_used_goes_and_a_held_one_survives(void **state) {
    (void)state;
    const jit_compile_options *options = COMPILE_OPTIONS(.cache = memory_cache(2));
    jit_program *held = program_from(scaling_graph(2), options);
    assert_int_equal(origin_of_scaling(3, options), JIT_ORIGIN_MISS);
    assert_int_equal(origin_of_scaling(4, options), JIT_ORIGIN_MISS);
    assert_int_equal(origin_of_scaling(3, options), JIT_ORIGIN_MEMORY);
    assert_int_equal(origin_of_scaling(5, options), JIT_ORIGIN_MISS);
    assert_int_equal(origin_of_scaling(3, options), JIT_ORIGIN_MEMORY);
    assert_int_equal(origin_of_scaling(4, options), JIT_ORIGIN_MISS);
    jit_cache_info info = cache_info(options->cache);
    assert_true(info.programs == 2 && info.memory_hits == 2 && info.misses == 5);
    jit_cache_release(options->cache);

    // Even a compile for new strides works after the cache's handle has gone.
    float x[] = {1, 0, 4}, y[2];
    assert_true(program_scales_by(held, 2));
    assert_ok(jit_program_run(held, TENSORS(STRIDED(x, DIMS(2), 2)), TENSORS(DENSE(y, 2)), NULL));
    assert_true(y[1] == 8);
    jit_program_release(held);
}

static size_t generated_code_bytes(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    assert_non_null(maps);
    size_t bytes = 0;
    for (char line[1024], *end; fgets(line, sizeof line, maps);) {
        size_t low = strtoull(line, &end, 16), high = strtoull(end + 1, &end, 16);
        if (end[3] == 'x' && !strpbrk(line, "/["))
            bytes += high - low;
    }
    (void)fclose(maps);
    return bytes;
}

static void evicted_code_is_unmapped(void **state) {
    (void)state;
    size_t before = generated_code_bytes(), full = 0;
    const jit_compile_options *options = COMPILE_OPTIONS(.cache = memory_cache(16));
    for (int i = 1; i <= 64; i++) {
        origin_of_scaling(100 + i, options);
        full = i == 16 ? generated_code_bytes() : full;
    }
    assert_true(full > before);
    assert_int_equal(generated_code_bytes(), full);
    assert_ok(jit_cache_clear(options->cache));
    assert_int_equal(generated_code_bytes(), before);
    jit_cache_release(options->cache);
}

static jit_graph *stack_of(int layers) {
    char text[4096];
    int length = sprintf(text, "input h0: f32[40, 24]\n");
    for (int i = 0; i < layers; i++)
        length +=
            sprintf(text + length, "input w%d: f32[24, 24]\noutput h%d = tanh(matmul(h%d, w%d))\n",
                    i, i + 1, i, i);
    return graph_from("%s", text);
}

static void identical_kernels_compile_once(void **state) {
    (void)state;
    const jit_compile_options *options = COMPILE_OPTIONS(.cache = memory_cache(0));
    jit_program_release(program_from(stack_of(3), options));
    uint64_t compiled = cache_info(options->cache).kernels_compiled;
    assert_in_range(compiled, 1, 2);
    jit_program_release(program_from(stack_of(24), options));
    jit_cache_info info = cache_info(options->cache);
    assert_true(info.misses == 2 && info.kernels_compiled == compiled && info.kernels_reused >= 12);
    jit_cache_release(options->cache);
}

static void a_long_chain_of_shared_values_compiles(void **state) {
    (void)state;
    jit_graph *graph = NULL;
    jit_value *value = NULL;
    assert_ok(jit_graph_create(NULL, &graph));
    assert_ok(jit_graph_input(graph, "x", "f32[N]", &value));
    for (int i = 0; i < 10000; i++)
        assert_ok(jit_graph_apply(graph, "$0 * 3 - $0 * 2", &value, 1, &value));
    assert_ok(jit_graph_output(graph, "y", value, NULL));
    jit_program *program = program_from(graph, NULL);
    assert_true(program_scales_by(program, 1));
    jit_program_release(program);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(graphs_that_differ_slightly_get_their_own_results),
        cmocka_unit_test(a_hit_keeps_its_own_names_and_order),
        cmocka_unit_test(the_ids_and_order_of_onednn_ops_are_not_in_the_key),
        cmocka_unit_test(a_hit_that_differs_in_one_declaration_reports_it),
        cmocka_unit_test(ports_and_requirements_are_in_the_key),
        cmocka_unit_test(an_edit_makes_the_graph_forget_its_key),
        cmocka_unit_test(rules_and_options_are_in_the_key_and_the_log_says_so),
        cmocka_unit_test(the_least_recently_used_goes_and_a_held_one_survives),
        cmocka_unit_test(evicted_code_is_unmapped),
        cmocka_unit_test(identical_kernels_compile_once),
        cmocka_unit_test(a_long_chain_of_shared_values_compiles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
