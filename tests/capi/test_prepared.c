// What is computed from constant inputs alone: when it is, and the memory that it takes.
#include "jit/host/memory.h"
#include "tests/support/engine.h"

#include <math.h>
#include <pthread.h>

enum {
    SIDE = 512,
    RANK = 4,
    MOST_ROWS = 200,
    WEIGHT_BYTES = SIDE * SIDE * sizeof(float),
    THREADS = 6,
};

static float x[MOST_ROWS * SIDE], w[SIDE * SIDE], up[SIDE * RANK], down[RANK * SIDE];
static atomic_long requests, live_bytes;
static _Thread_local float y[MOST_ROWS * SIDE];

struct pages __real_pages_allocate(size_t size);
void __real_pages_free(struct pages pages);
struct pages __wrap_pages_allocate(size_t size);
void __wrap_pages_free(struct pages pages);

struct pages __wrap_pages_allocate(size_t size) {
    struct pages pages = __real_pages_allocate(size);
    requests++;
    live_bytes += (long)pages.size;
    return pages;
}

void __wrap_pages_free(struct pages pages) {
    live_bytes -= (long)pages.size;
    __real_pages_free(pages);
}

static void fill(float *values, int count, int period) {
    for (int i = 0; i < count; i++)
        values[i] = (float)(i % period - 2);
}

static jit_program *layer_with(const char *result) {
    fill(x, MOST_ROWS * SIDE, 5), fill(w, SIDE * SIDE, 7);
    fill(up, SIDE * RANK, 3), fill(down, RANK * SIDE, 11);
    assert_int_equal(live_bytes, 0);
    requests = 0;
    return program_from(graph_from("input x: f32[R, %d]\ninput w: f32[%d, %d] constant\n"
                                   "input up: f32[%d, %d] constant\n"
                                   "input down: f32[%d, %d] constant\noutput y = %s",
                                   SIDE, SIDE, SIDE, SIDE, RANK, RANK, SIDE, result),
                        COMPILE_OPTIONS(.pack_constants = true));
}

static bool run_layer(const jit_program *program, int rows, const jit_run_options *options) {
    return jit_program_run(program,
                           TENSORS(DENSE(x, rows, SIDE), DENSE(w, SIDE, SIDE),
                                   DENSE(up, SIDE, RANK), DENSE(down, RANK, SIDE)),
                           TENSORS(DENSE(y, rows, SIDE)), options) == JIT_OK;
}

static const char merged[] = "matmul(x, w + matmul(up, down))";

// All sums are of small integers, and so exact.
static bool merged_is_right(const jit_program *program, int rows, const jit_run_options *options) {
    bool right = run_layer(program, rows, options);
    for (int column = 0; column < SIDE; column += 37) {
        float sum = 0;
        for (int k = 0; k < SIDE; k++) {
            float weight = w[(k * SIDE) + column];
            for (int r = 0; r < RANK; r++)
                weight += up[(k * RANK) + r] * down[(r * SIDE) + column];
            sum += x[((rows - 1) * SIDE) + k] * weight;
        }
        right &= y[((rows - 1) * SIDE) + column] == sum;
    }
    return right;
}

static void assert_one_copy(void) {
    assert_in_range(live_bytes, WEIGHT_BYTES, WEIGHT_BYTES * 9 / 8);
}

static void one_copy_serves_any_rows_and_threads(void **state) {
    (void)state;
    jit_program *program = layer_with(merged);
    assert_true(merged_is_right(program, 100, NULL));
    long first = requests;
    static const int rows[] = {MOST_ROWS, 5, 33, 100}, threads[] = {1, 3, 40, 2};
    for (int i = 0; i < 4; i++)
        assert_true(merged_is_right(program, rows[i], RUN_OPTIONS(.threads = threads[i])));
    assert_int_equal(requests, first);
    assert_one_copy(); // the merged weight was dropped once it was packed
    size_t bytes = 0;
    assert_ok(jit_program_workspace(program, RUN_OPTIONS(.threads = 1, .symbols = (int64_t[]){5}),
                                    &bytes));
    assert_in_range(bytes, 0, WEIGHT_BYTES - 1);
    jit_program_release(program);
}

static void variants_share_what_they_prepare_alike(void **state) {
    (void)state;
    jit_cache *cache = memory_cache(8);
    jit_program *program = program_from(
        graph_from("input x: f32[%d, %d]\ninput w: f32[%d, %d] constant\noutput y = x + w * w", 64,
                   SIDE, 64, SIDE),
        COMPILE_OPTIONS(.cache = cache, .pack_constants = true));
    fill(x, MOST_ROWS * SIDE, 5), fill(w, SIDE * SIDE, 7);
    requests = 0;
    for (int pitch = SIDE; pitch <= 2 * SIDE; pitch += SIDE) {
        assert_ok(jit_program_run(program,
                                  TENSORS(STRIDED(x, DIMS(pitch, 1), 64, SIDE), DENSE(w, 64, SIDE)),
                                  TENSORS(DENSE(y, 64, SIDE)), NULL));
        assert_true(y[SIDE + 3] == x[pitch + 3] + (w[SIDE + 3] * w[SIDE + 3]));
        assert_int_equal(requests, 2); // the block, and the scratch for filling it
    }
    assert_int_equal(cache_info(cache).misses, 2);
    jit_program_release(program);
    jit_cache_release(cache);
}

// Weights of that form follow a product that is not prepared, and so has a variant for one row.
static void check_one_row_shares(const char *declaration, const char *weights, jit_tensor given,
                                 float (*weight_at)(int index)) {
    static float identity[SIDE * SIDE];
    for (int i = 0; i < SIDE; i++)
        identity[(i * SIDE) + i] = 1;
    jit_cache *cache = memory_cache(8);
    jit_program *program = program_from(
        graph_from("input x: f32[R, %d]\ninput v: f32[%d, %d]\ninput w: %s[%d, %d] constant\n"
                   "output y = linear(abs(matmul(x, v)), %s)",
                   SIDE, SIDE, SIDE, declaration, SIDE, SIDE, weights),
        COMPILE_OPTIONS(.cache = cache, .pack_constants = true));
    float sum = 0;
    for (int k = 0; k < SIDE; k++)
        sum += fabsf(x[k]) * weight_at((9 * SIDE) + k);
    static const int rows[] = {100, 1, 100, 1};
    long first_requests = 0, first_bytes = 0;
    for (int i = 0; i < 4; i++) {
        y[9] = NAN;
        assert_ok(jit_program_run(
            program, TENSORS(DENSE(x, rows[i], SIDE), DENSE(identity, SIDE, SIDE), given),
            TENSORS(DENSE(y, rows[i], SIDE)), NULL));
        assert_true(y[9] == sum);
        if (i == 0)
            first_requests = requests, first_bytes = live_bytes;
        assert_int_equal(requests, first_requests);
        assert_int_equal(live_bytes, first_bytes);
    }
    assert_true(first_bytes >= SIDE * SIDE);
    assert_int_equal(cache_info(cache).misses, 2);
    jit_program_release(program);
    jit_cache_release(cache);
}

static int8_t codes[SIDE * SIDE];

static float plain_weight(int index) {
    return w[index];
}

static float quantised_weight(int index) {
    return (float)codes[index] / 4;
}

static void the_variant_for_one_row_packs_nothing_again(void **state) {
    (void)state;
    fill(x, MOST_ROWS * SIDE, 5), fill(w, SIDE * SIDE, 7);
    for (int i = 0; i < SIDE * SIDE; i++)
        codes[i] = (int8_t)((i % 251) - 125);
    check_one_row_shares("f32", "w", DENSE(w, SIDE, SIDE), plain_weight);
    check_one_row_shares("s8", "dequantize(w, 0.25)",
                         (jit_tensor){codes, JIT_S8, 2, DIMS(SIDE, SIDE)}, quantised_weight);
}

static void new_values_replace_the_old_copy(void **state) {
    (void)state;
    jit_program *program = layer_with(merged);
    for (int turn = 0; turn < 3; turn++) {
        assert_true(merged_is_right(program, 50, NULL));
        assert_one_copy();
        up[5] += 1;
        assert_ok(jit_program_repack(program));
    }
    jit_program_release(program);
}

struct crowd {
    jit_program *program;
    pthread_barrier_t start;
    atomic_int right;
};

static void *join_crowd(void *data) {
    struct crowd *crowd = data;
    pthread_barrier_wait(&crowd->start);
    crowd->right += merged_is_right(crowd->program, MOST_ROWS, RUN_OPTIONS(.threads = 1));
    return NULL;
}

static void runs_that_start_together_prepare_once(void **state) {
    (void)state;
    struct crowd crowd = {layer_with(merged)};
    pthread_t threads[THREADS];
    pthread_barrier_init(&crowd.start, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, join_crowd, &crowd);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&crowd.start);
    assert_int_equal(crowd.right, THREADS);
    assert_int_equal(requests, 2);
    jit_program_release(crowd.program);
}

// A pool that steals work may start another run on the thread that is preparing.
static void loop_that_runs_again(int count, void (*work)(int index, void *state), void *state,
                                 void *data) {
    jit_program **again = data, *program = *again;
    *again = NULL;
    if (program)
        assert_true(merged_is_right(program, MOST_ROWS, RUN_OPTIONS(.threads = 1)));
    for (int i = 0; i < count; i++)
        work(i, state);
}

static void nobody_waits_for_a_hosts_pool(void **state) {
    (void)state;
    jit_program *program = layer_with(merged), *again = program;
    assert_true(merged_is_right(
        program, MOST_ROWS,
        RUN_OPTIONS(.threads = 2, .parallel_for = loop_that_runs_again, .parallel_data = &again)));
    assert_int_equal(requests, 4);
    assert_one_copy();
    jit_program_release(program);
}

static void constant_outputs_are_written_on_every_run(void **state) {
    (void)state;
    jit_program *program = program_from(
        graph_from("input w: f32[N, 3] constant\noutput sums = sum(w, 0)\noutput same = w"),
        COMPILE_OPTIONS(.pack_constants = true));
    float values[] = {1, 2, 3, 10, 20, 30, 100, 200, 300};
    for (int run = 0; run < 4; run++) {
        int rows = 2 + (run / 2);
        float sums[3] = {0}, same[9] = {0};
        assert_ok(jit_program_run(program, TENSORS(DENSE(values, rows, 3)),
                                  TENSORS(DENSE(sums, 3), DENSE(same, rows, 3)), NULL));
        assert_true(sums[1] == (rows == 2 ? 22 : 222) && same[5] == 30);
    }
    jit_program_release(program);
}

static void a_bad_constant_index_fails_every_run(void **state) {
    (void)state;
    jit_program *program =
        program_from(graph_from("input table: f32[N]\ninput ids: s32[20] constant\n"
                                "output y = embedding(unsqueeze(table, 1), ids)"),
                     COMPILE_OPTIONS(.pack_constants = true));
    int32_t ids[20] = {[13] = 6};
    jit_tensor indices = {ids, JIT_S32, 1, DIMS(20)};
    requests = 0;
    for (int run = 0; run < 6; run++) {
        int size = run % 3 == 2 ? 7 : 6;
        assert_int_equal(jit_program_run(program, TENSORS(DENSE(x, size), indices),
                                         TENSORS(DENSE(y, 20, 1)), NULL),
                         size == 7 ? JIT_OK : JIT_ERROR_INVALID);
        assert_int_equal(requests, 2);
    }
    jit_program_release(program);
}

static void a_constant_scalar_may_move(void **state) {
    (void)state;
    jit_program *program = program_from(
        graph_from("input x: f32[64]\ninput w: f32[64] constant\ninput s: f32[3] constant\n"
                   "output y = x + w * sum(s)"),
        COMPILE_OPTIONS(.pack_constants = true));
    float scales[][3] = {{1, 1, 1}, {1, 1, 1}, {1, 2, 1}, {1, 2, 2}};
    requests = 0;
    w[1] = 2, x[1] = 0;
    for (int run = 0; run < 4; run++) {
        assert_ok(jit_program_run(program,
                                  TENSORS(DENSE(x, 64), DENSE(w, 64), DENSE(scales[run], 3)),
                                  TENSORS(DENSE(y, 64)), NULL));
        assert_true(y[1] == 2 * (scales[run][0] + scales[run][1] + scales[run][2]));
        assert_int_equal(requests, run ? 2 * run : 2);
    }
    jit_program_release(program);
}

static void large_blocks_are_aligned_to_huge_pages(void **state) {
    (void)state;
    const size_t huge = 2 << 20;
    struct pages small = pages_allocate(1000), large = pages_allocate((2 * huge) + 1000);
    assert_int_equal(small.size, 1000);
    assert_int_equal((uintptr_t)large.bytes % huge, 0);
    assert_in_range(large.size, (2 * huge) + 1000, (2 * huge) + (64 << 10));
    memset(large.bytes, 1, large.size);
    pages_free(small);
    pages_free(large);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_copy_serves_any_rows_and_threads),
        cmocka_unit_test(variants_share_what_they_prepare_alike),
        cmocka_unit_test(the_variant_for_one_row_packs_nothing_again),
        cmocka_unit_test(new_values_replace_the_old_copy),
        cmocka_unit_test(runs_that_start_together_prepare_once),
        cmocka_unit_test(nobody_waits_for_a_hosts_pool),
        cmocka_unit_test(constant_outputs_are_written_on_every_run),
        cmocka_unit_test(a_bad_constant_index_fails_every_run),
        cmocka_unit_test(a_constant_scalar_may_move),
        cmocka_unit_test(large_blocks_are_aligned_to_huge_pages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
