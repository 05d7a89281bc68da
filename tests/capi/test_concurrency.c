// Many threads on one cache and one program. This is the test to run under ThreadSanitizer.
#include "codegen/emit.h"
#include "jit/host/threads.h"
#include "tests/support/engine.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>

enum {
    THREADS = 4
};

struct crowd {
    bool (*work)(int index, void *data);
    void *data;
    pthread_barrier_t start;
    atomic_int next, failures;
};

static void *join_crowd(void *data) {
    struct crowd *crowd = data;
    int index = crowd->next++;
    pthread_barrier_wait(&crowd->start);
    crowd->failures += !crowd->work(index, crowd->data);
    return NULL;
}

static void run_crowd(bool (*work)(int index, void *data), void *data) {
    struct crowd crowd = {work, data};
    pthread_t threads[THREADS];
    pthread_barrier_init(&crowd.start, NULL, THREADS);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, join_crowd, &crowd), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&crowd.start);
    assert_int_equal(crowd.failures, 0);
}

struct askers {
    jit_graph *graphs[THREADS]; // of the factors 2 and up
    const jit_compile_options *options;
    jit_program *program;
};

static bool compiles_and_scales(const struct askers *askers, int which) {
    jit_program *program = NULL;
    bool right = jit_compile_graph(askers->graphs[which], askers->options, &program) == JIT_OK &&
                 program_scales_by(program, 2 + which);
    jit_program_release(program);
    return right;
}

static struct askers askers_with(const jit_compile_options *options) {
    struct askers askers = {.options = options};
    for (int i = 0; i < THREADS; i++)
        askers.graphs[i] = scaling_graph(2 + i);
    return askers;
}

static void dismiss(struct askers *askers) {
    for (int i = 0; i < THREADS; i++)
        jit_graph_release(askers->graphs[i]);
    jit_program_release(askers->program);
    jit_cache_release(askers->options->cache);
}

static bool ask_for_the_first(int index, void *askers) {
    (void)index;
    return compiles_and_scales(askers, 0);
}

static void askers_for_one_graph_cause_one_compile(void **state) {
    (void)state;
    struct askers askers = askers_with(COMPILE_OPTIONS(.cache = memory_cache(0)));
    run_crowd(ask_for_the_first, &askers);
    jit_cache_info info = cache_info(askers.options->cache);
    assert_true(info.misses == 1 && info.memory_hits == THREADS - 1 && info.kernels_compiled == 1);
    dismiss(&askers);
}

static bool ask_in_vain(int index, void *data) {
    (void)index;
    return !compiles_and_scales(data, 0) && strstr(jit_last_error(), "no_such_pass");
}

static void each_asker_hears_of_a_failure(void **state) {
    (void)state;
    struct askers askers =
        askers_with(COMPILE_OPTIONS(.cache = memory_cache(0), .disable = "no_such_pass"));
    run_crowd(ask_in_vain, &askers);
    assert_int_equal(cache_info(askers.options->cache).programs, 0);
    dismiss(&askers);
}

// While it is set, each kernel waits to be emitted until another is being emitted too.
static pthread_barrier_t *meeting;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)
__typeof__(emit_kernel) __real_emit_kernel;

bool __wrap_emit_kernel(struct context *context, const struct target *target,
                        const struct tile_kernel *kernel, const char *symbol,
                        struct codegen_unit unit, enum emit_format format, struct text *result) {
    if (meeting)
        pthread_barrier_wait(meeting);
    return __real_emit_kernel(context, target, kernel, symbol, unit, format, result);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-identifier-naming)

static void different_kernels_compile_in_parallel(void **state) {
    (void)state;
    if (threads_allowed() < 2)
        skip();
    pthread_barrier_t pair;
    pthread_barrier_init(&pair, NULL, 2);
    meeting = &pair;
    alarm(60); // one at a time, the first would wait for ever
    jit_cache *cache = memory_cache(0);
    jit_program_release(program_from(
        graph_from("input a: f32[M]\ninput b: f32[N]\noutput y = exp(a)\noutput z = tanh(b)"),
        COMPILE_OPTIONS(.cache = cache)));
    alarm(0);
    meeting = NULL;
    pthread_barrier_destroy(&pair);
    assert_int_equal(cache_info(cache).kernels_compiled, 2);
    jit_cache_release(cache);
}

static bool ask_for_all(int index, void *data) {
    const struct askers *askers = data;
    bool right = true;
    for (int i = 0; i < 12; i++) {
        right &= compiles_and_scales(askers, (index + i) % THREADS);
        if (index == 0 && i % 4 == 0)
            right &= jit_cache_clear(askers->options->cache) == JIT_OK;
    }
    return right;
}

static void eviction_and_clearing_spare_running_programs(void **state) {
    jit_cache *cache = NULL;
    assert_ok(
        jit_cache_create(&(jit_cache_options){sizeof(jit_cache_options), 1, true, *state}, &cache));
    struct askers askers = askers_with(COMPILE_OPTIONS(.cache = cache));
    run_crowd(ask_for_all, &askers);
    dismiss(&askers);
}

static bool run_strided(int index, void *data) {
    float x[] = {1, 2, 3, 4, 5}, y[2];
    int64_t stride = index % 2 ? 2 : -2;
    return jit_program_run(((struct askers *)data)->program,
                           TENSORS(STRIDED(x + 2, DIMS(stride), 2)), TENSORS(DENSE(y, 2)),
                           NULL) == JIT_OK &&
           y[0] == 6 && y[1] == 2 * x[2 + stride];
}

static void runs_that_need_one_variant_share_it(void **state) {
    (void)state;
    struct askers askers = askers_with(COMPILE_OPTIONS(.cache = memory_cache(0)));
    assert_ok(jit_compile_graph(askers.graphs[0], askers.options, &askers.program));
    run_crowd(run_strided, &askers);
    assert_int_equal(cache_info(askers.options->cache).misses, 3);
    dismiss(&askers);
}

static bool repeat_layer(int index, void *layer) {
    bool right = index >= 0;
    for (int i = 0; i < 10; i++)
        right &= layer_repeats(layer, RUN_OPTIONS(.threads = 2));
    return right;
}

static void one_program_runs_from_many_threads(void **state) {
    (void)state;
    for (int packs = 0; packs < 2; packs++) {
        struct layer *layer = layer_create(COMPILE_OPTIONS(.pack_constants = packs));
        run_crowd(repeat_layer, layer);
        layer_destroy(layer);
    }
}

struct loop {
    void (*work)(int index, void *state);
    void *state;
    int count;
};

static bool run_iterations(int index, void *data) {
    const struct loop *loop = data;
    for (int i = index; i < loop->count; i += THREADS)
        loop->work(i, loop->state);
    return true;
}

static void hosts_loop(int count, void (*work)(int index, void *state), void *state, void *calls) {
    ++*(int *)calls;
    run_crowd(run_iterations, &(struct loop){work, state, count});
}

static void a_hosts_parallel_for_gives_the_same_bits(void **state) {
    (void)state;
    struct layer *layer = layer_create(NULL);
    int calls = 0;
    assert_true(layer_repeats(
        layer, RUN_OPTIONS(.threads = 2, .parallel_for = hosts_loop, .parallel_data = &calls)));
    assert_true(calls > 0);
    layer_destroy(layer);
}

// A miss is logged before the passes run, so this holds the compile back.
static void wait_at_gate(jit_log_level level, const char *message, void *gate) {
    (void)level, (void)message;
    sem_wait(gate);
}

static bool run_until_ready(int index, void *program) {
    bool right = index >= 0;
    while (!jit_program_ready(program))
        right &= program_scales_by(program, 7);
    return right && program_scales_by(program, 7);
}

static void a_program_runs_while_it_compiles(void **state) {
    (void)state;
    sem_t gate;
    sem_init(&gate, 0, 0);
    const jit_compile_options *options =
        COMPILE_OPTIONS(.cache = memory_cache(0), .background = true, .log_level = JIT_LOG_INFO,
                        .log = wait_at_gate, .log_data = &gate);
    jit_program *program = program_from(scaling_graph(7), options);
    assert_true(program_scales_by(program, 7));
    assert_false(jit_program_ready(program));
    assert_true(program_info(program).input_count == 1 && program_info(program).kernel_count == 0);
    sem_post(&gate);
    run_crowd(run_until_ready, program);
    assert_ok(jit_program_wait(program));
    assert_int_equal(program_info(program).kernel_count, 1);

    jit_program *again = program_from(scaling_graph(7), options);
    assert_true(jit_program_ready(again) && program_info(again).origin == JIT_ORIGIN_MEMORY);
    jit_program_release(again);
    jit_program_release(program);
    sem_post(&gate);
    jit_program_release(program_from(scaling_graph(8), options));
    jit_cache_release(options->cache);
    sem_destroy(&gate);
}

static void a_failure_in_the_background_leaves_the_evaluator(void **state) {
    (void)state;
    jit_program *program = program_from(
        scaling_graph(7), COMPILE_OPTIONS(.background = true, .disable = "no_such_pass"));
    assert_refused(jit_program_wait(program), JIT_ERROR_INVALID, "no_such_pass");
    assert_true(jit_program_ready(program) && program_scales_by(program, 7));
    jit_program_release(program);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(askers_for_one_graph_cause_one_compile),
        cmocka_unit_test(each_asker_hears_of_a_failure),
        cmocka_unit_test(different_kernels_compile_in_parallel),
        IN_FOLDER(eviction_and_clearing_spare_running_programs),
        cmocka_unit_test(runs_that_need_one_variant_share_it),
        cmocka_unit_test(one_program_runs_from_many_threads),
        cmocka_unit_test(a_hosts_parallel_for_gives_the_same_bits),
        cmocka_unit_test(a_program_runs_while_it_compiles),
        cmocka_unit_test(a_failure_in_the_background_leaves_the_evaluator),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
