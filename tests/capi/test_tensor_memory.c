// Strided, overlapping, empty and far-flung tensors, in runs and in copies.
//
// The attention here has depth 1 and Q = K = 0, so its weights are uniform.
#include "tests/support/engine.h"

#include <math.h>
#include <sys/mman.h>

static float zeros[512], ones[] = {1, 1, 1, 1};

static jit_graph *attention(void) {
    return graph_from("input q: f32[Lq, 1]\ninput k: f32[Lk, 1]\ninput v: f32[Lk, D]\n"
                      "output o = matmul(safe_softmax(matmul(q, k, transpose_b=true)), v)");
}

static jit_program *with_gradients(jit_graph *graph) {
    jit_graph *joint = NULL;
    assert_ok(jit_graph_differentiate(graph, NULL, &joint, NULL));
    jit_graph_release(graph);
    return program_from(joint, NULL);
}

static void count_up(float *values, int count) {
    for (int i = 0; i < count; i++)
        values[i] = (float)i;
}

static void assert_all(const float *values, int count, float expected) {
    for (int i = 0; i < count; i++)
        if (!(fabsf(values[i] - expected) <= 1e-6F * fabsf(expected)))
            fail_msg("element %d is %g; expected %g", i, values[i], expected);
}

static void strides_may_skip_and_repeat(void **state) {
    (void)state;
    jit_program *program = with_gradients(attention());
    float buffer[16], o[2], dq[1], dk[4], dv[8];
    count_up(buffer, 16);
    assert_ok(jit_program_run(
        program,
        TENSORS(DENSE(zeros, 1, 1), DENSE(zeros, 4, 1), STRIDED(buffer, DIMS(4, 2), 4, 2),
                STRIDED(ones, DIMS(0, 0), 1, 2)),
        TENSORS(DENSE(o, 1, 2), DENSE(dq, 1, 1), DENSE(dk, 4, 1), DENSE(dv, 4, 2)), NULL));
    assert_true(o[0] == 6 && o[1] == 8);
    assert_all(dv, 8, 0.25F);
    jit_program_release(program);
}

static void strides_may_run_backwards(void **state) {
    (void)state;
    jit_program *program =
        program_from(graph_from("input x: f32[2, 3] strides [P, 1]\noutput y = x + 10"), NULL);
    float x[6], y[6];
    count_up(x, 6);
    assert_ok(jit_program_run(program, TENSORS(STRIDED(x + 3, DIMS(-3, 1), 2, 3)),
                              TENSORS(STRIDED(y + 4, DIMS(1, -2), 2, 3)), NULL));
    assert_memory_equal(y, ((float[]){15, 12, 14, 11, 13, 10}), sizeof y);
    jit_program_release(program);
}

static void overlap_is_refused_unless_it_is_safe(void **state) {
    (void)state;
    for (jit_engine engine = JIT_ENGINE_JIT; engine <= JIT_ENGINE_REFERENCE; engine++) {
        jit_program *program = program_from(graph_from("input x: f32[16]\noutput y = x + 10"),
                                            COMPILE_OPTIONS(.engine = engine));
        float buffer[32];
        count_up(buffer, 32);
        jit_tensor x = DENSE(buffer, 16), even = STRIDED(buffer, DIMS(2), 16);
        assert_refused(jit_program_run(program, &x, 1, TENSORS(DENSE(buffer + 1, 16)), NULL),
                       JIT_ERROR_INVALID, "output 'y' overlaps input 'x'");
        assert_refused(
            jit_program_run(program, &x, 1, TENSORS(STRIDED(buffer + 20, DIMS(0), 16)), NULL),
            JIT_ERROR_INVALID, "make its elements overlap");
        assert_ok(jit_program_run(program, &x, 1, &x, 1, NULL));
        assert_true(buffer[0] == 10 && buffer[15] == 25 && buffer[16] == 16);
        assert_ok(
            jit_program_run(program, &even, 1, TENSORS(STRIDED(buffer + 1, DIMS(2), 16)), NULL));
        assert_true(buffer[0] == 10 && buffer[1] == 20 && buffer[31] == 40);
        jit_program_release(program);
    }
}

static void in_place_needs_the_programs_consent(void **state) {
    (void)state;
    jit_program *program = program_from(
        graph_from("input total: f32[2, 2]\ninput x: f32[2, 2]\n"
                   "output sum = total + matmul(x, x)\noutput turned = transpose(x) * 2"),
        NULL);
    float totals[4] = {100, 100, 100, 100}, xs[4] = {1, 2, 3, 4}, others[4];
    jit_tensor total = DENSE(totals, 2, 2), x = DENSE(xs, 2, 2), other = DENSE(others, 2, 2);
    assert_refused(jit_program_run(program, TENSORS(total, x), TENSORS(other, x), NULL),
                   JIT_ERROR_INVALID, "output 'turned' cannot be computed in place of input 'x'");
    assert_refused(jit_program_run(program, TENSORS(x, x), TENSORS(x, other), NULL),
                   JIT_ERROR_INVALID, "output 'sum' cannot be computed in place of input 'x'");
    assert_refused(jit_program_run(program, TENSORS(total, x), TENSORS(other, other), NULL),
                   JIT_ERROR_INVALID, "output 'turned' overlaps output 'sum'");
    assert_ok(jit_program_run(program, TENSORS(total, x), TENSORS(total, other), NULL));
    assert_memory_equal(totals, ((float[]){107, 110, 115, 122}), sizeof totals);
    jit_program_release(program);
}

static void attention_over_nothing_gives_zeros(void **state) {
    (void)state;
    jit_program *program = with_gradients(attention());
    float a[4] = {NAN, NAN, NAN, NAN}, b[4] = {NAN, NAN, NAN, NAN};
    jit_tensor none = DENSE(NULL, 0, 1), four = DENSE(ones, 4, 1);
    assert_ok(jit_program_run(program, TENSORS(none, four, four, none),
                              TENSORS(none, none, DENSE(a, 4, 1), DENSE(b, 4, 1)), NULL));
    assert_all(a, 4, 0);
    assert_all(b, 4, 0);
    a[3] = b[3] = NAN;
    assert_ok(jit_program_run(program, TENSORS(four, none, none, four),
                              TENSORS(DENSE(a, 4, 1), DENSE(b, 4, 1), none, none), NULL));
    assert_all(a, 4, 0);
    assert_all(b, 4, 0);
    jit_program_release(program);
}

static void a_linear_layer_with_no_rows_has_zero_gradients(void **state) {
    (void)state;
    jit_program *program = with_gradients(graph_from(
        "input x: f32[R, 2]\ninput w: f32[2, 2]\ninput b: f32[2]\noutput y = linear(x, w, b)"));
    float dw[4] = {NAN, NAN, NAN, NAN}, db[2] = {NAN, NAN};
    jit_tensor none = DENSE(NULL, 0, 2);
    assert_ok(jit_program_run(program, TENSORS(none, DENSE(ones, 2, 2), DENSE(ones, 2), none),
                              TENSORS(none, none, DENSE(dw, 2, 2), DENSE(db, 2)), NULL));
    assert_all(dw, 4, 0);
    assert_all(db, 2, 0);
    jit_program_release(program);
}

static void offsets_may_pass_32_bits(void **state) {
    (void)state;
    const int64_t apart = (int64_t)1 << 30;
    size_t size = (size_t)(2 * apart + 1) * sizeof(float);
    float *v = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                    -1, 0);
    assert_true(v != MAP_FAILED);
    v[apart] = 1;
    v[2 * apart] = 2;
    jit_program *program = program_from(attention(), NULL);
    float o = 0;
    assert_ok(jit_program_run(
        program, TENSORS(DENSE(zeros, 1, 1), DENSE(zeros, 3, 1), STRIDED(v, DIMS(apart, 1), 3, 1)),
        TENSORS(DENSE(&o, 1, 1)), NULL));
    assert_all(&o, 1, 1);
    jit_program_release(program);
    munmap(v, size);
}

static void a_growing_length_needs_few_compiles(void **state) {
    (void)state;
    jit_cache *cache = memory_cache(0);
    jit_program *program = program_from(
        graph_from("input q: f32[2, 1, 1]\ninput k: f32[2, L, 1]\ninput v: f32[2, L, 1]\n"
                   "output o = matmul(softmax(matmul(q, k, transpose_b=true)), v)"),
        COMPILE_OPTIONS(.cache = cache));
    static float keys[1024], whole[1024], copy[1024];
    count_up(whole, 512);
    count_up(whole + 512, 512);
    for (int length = 1; length <= 512; length++) {
        count_up(copy, length);
        count_up(copy + length, length);
        for (int sliced = 0; sliced < 2; sliced++) {
            const int64_t *strides = sliced ? DIMS(512, 1, 1) : NULL;
            float o[2];
            assert_ok(
                jit_program_run(program,
                                TENSORS(DENSE(zeros, 2, 1, 1), STRIDED(keys, strides, 2, length, 1),
                                        STRIDED(sliced ? whole : copy, strides, 2, length, 1)),
                                TENSORS(DENSE(o, 2, 1, 1)), NULL));
            for (int head = 0; head < 2; head++)
                assert_true(fabsf(o[head] - (float)(length - 1) / 2) <= 1e-5F * (float)length);
        }
    }
    assert_in_range(cache_info(cache).misses, 2, 3);
    jit_program_release(program);
    jit_cache_release(cache);
}

static void copies_convert_follow_strides_and_may_overlap(void **state) {
    (void)state;
    int64_t shape[] = {2, 3}, transposed[] = {1, 2}, five[] = {5};
    float values[] = {1, -1, 2.9F, 99, -99, 0};
    uint8_t packed[3] = {0};
    jit_tensor from = {values, JIT_F32, 2, shape};
    assert_int_equal(jit_tensor_copy(&from, &(jit_tensor){packed, JIT_S4, 2, shape, transposed}),
                     0);
    assert_memory_equal(packed, "\x71\x8F\x02", 3);
    assert_int_equal(jit_tensor_copy(&(jit_tensor){values, JIT_F32, 1, five},
                                     &(jit_tensor){values + 1, JIT_F32, 1, five}),
                     JIT_OK);
    assert_memory_equal(values, ((float[]){1, 1, -1, 2.9F, 99, -99}), sizeof values);
}

static void bad_copies_are_refused(void **state) {
    (void)state;
    float values[6], room[6];
    int64_t shape[] = {2, 3};
    const jit_tensor good = {values, JIT_F32, 2, shape};
    const jit_tensor bad[] = {
        {room, JIT_F32, 2, (int64_t[]){3, 2}},
        {room, JIT_F32, 2, (int64_t[]){-2, 3}},
        {NULL, JIT_F32, 2, shape},
        {room, (jit_dtype)99, 2, shape},
        {room, JIT_F32, 99, shape},
        {room, JIT_F32, 2, NULL},
    };
    for (size_t i = 0; i < sizeof bad / sizeof bad[0]; i++) {
        assert_int_equal(jit_tensor_copy(&good, &bad[i]), JIT_ERROR_INVALID);
        assert_int_equal(jit_tensor_copy(&bad[i], &good), JIT_ERROR_INVALID);
    }
    jit_tensor folded = {room, JIT_F32, 2, shape, (int64_t[]){0, 1}};
    assert_int_equal(jit_tensor_copy(&good, &folded), JIT_ERROR_INVALID);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(strides_may_skip_and_repeat),
        cmocka_unit_test(strides_may_run_backwards),
        cmocka_unit_test(overlap_is_refused_unless_it_is_safe),
        cmocka_unit_test(in_place_needs_the_programs_consent),
        cmocka_unit_test(attention_over_nothing_gives_zeros),
        cmocka_unit_test(a_linear_layer_with_no_rows_has_zero_gradients),
        cmocka_unit_test(offsets_may_pass_32_bits),
        cmocka_unit_test(a_growing_length_needs_few_compiles),
        cmocka_unit_test(copies_convert_follow_strides_and_may_overlap),
        cmocka_unit_test(bad_copies_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
