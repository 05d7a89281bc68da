// Living in a host's process: fork(), exit(), OpenMP, affinity, the float mode and perf.
#include "jit/host/float_mode.h"
#include "jit/host/threads.h"
#include "tests/support/engine.h"

#include <dlfcn.h>
#include <fenv.h>
#include <inttypes.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static bool runs_and_compiles(void *layer) {
    for (jit_engine engine = JIT_ENGINE_JIT; engine <= JIT_ENGINE_REFERENCE; engine++)
        layer_destroy(layer_create(COMPILE_OPTIONS(.engine = engine, .cache = memory_cache(0))));
    return layer_repeats(layer, RUN_OPTIONS(.threads = 2));
}

static bool runs_and_forks_again(void *layer) {
    return runs_and_compiles(layer) && succeeds_in_child(runs_and_compiles, layer);
}

static void a_child_runs_on_threads_and_compiles(void **state) {
    (void)state;
    struct layer *layer = layer_create(NULL);
    assert_true(succeeds_in_child(runs_and_forks_again, layer));
    assert_true(layer_repeats(layer, RUN_OPTIONS(.threads = 2)));
    layer_destroy(layer);
}

static sem_t arrived, gate;
static pid_t parent;

static void stop_in_parent(jit_log_level level, const char *message, void *data) {
    (void)level, (void)message, (void)data;
    if (getpid() != parent)
        return;
    sem_post(&arrived);
    sem_wait(&gate);
}

static bool finishes_the_compile(void *program) {
    return jit_program_wait(program) == JIT_OK && program_info(program).kernel_count == 1 &&
           program_scales_by(program, 11);
}

static bool asks_for_the_same(void *unused) {
    return !unused && origin_of_scaling(11, NULL) == JIT_ORIGIN_MISS;
}

static bool releases(void *program) {
    jit_program_release(program);
    return true;
}

static void a_child_does_not_wait_for_its_parents_compile(void **state) {
    (void)state;
    parent = getpid();
    sem_init(&arrived, 0, 0);
    sem_init(&gate, 0, 0);
    jit_program *program = program_from(
        scaling_graph(11),
        COMPILE_OPTIONS(.background = true, .log_level = JIT_LOG_INFO, .log = stop_in_parent));
    sem_wait(&arrived);
    bool right = succeeds_in_child(finishes_the_compile, program) &&
                 succeeds_in_child(asks_for_the_same, NULL) && succeeds_in_child(releases, program);
    sem_post(&gate);
    assert_true(right && finishes_the_compile(program));
    jit_program_release(program);
}

// The sanitizers' allocators can be left locked by a fork(), and a child's memory counts as lost.
static void skip_under_address_sanitizer(void) {
    if (dlsym(RTLD_DEFAULT, "__asan_init"))
        skip();
}

static atomic_bool stopping;

// Forks again and again while another thread does `chore`.
static bool forks_beside(void *(*chore)(void *data), bool (*in_child)(void *data), void *data) {
    pthread_t thread;
    stopping = false;
    assert_int_equal(pthread_create(&thread, NULL, chore, data), 0);
    bool right = true;
    for (int i = 0; i < 20 && right; i++)
        right = succeeds_in_child(in_child, data);
    stopping = true;
    pthread_join(thread, NULL);
    return right;
}

static void *keep_compiling(void *graph) {
    while (!stopping) {
        jit_program *program = NULL;
        jit_compile_graph(graph, NULL, &program);
        jit_program_release(program);
        jit_cache_clear(NULL);
    }
    return NULL;
}

static bool compiles_a_scaling(void *unused) {
    (void)unused;
    origin_of_scaling(12, NULL);
    return true;
}

static void a_fork_may_come_at_any_point_of_a_compile(void **state) {
    (void)state;
    skip_under_address_sanitizer();
    jit_graph *graph = scaling_graph(12);
    bool right = forks_beside(keep_compiling, compiles_a_scaling, graph);
    jit_graph_release(graph);
    assert_true(right);
}

static atomic_int latest_width = 1;

// Each width makes oneDNN add to its cache, where others wait for an entry that is being made.
static bool evaluates(void *program) {
    enum {
        MAX_WIDTH = 1 << 12
    };
    int width = 1 + latest_width % MAX_WIDTH;
    float x[] = {1, 2, 3, 4}, w[2 * MAX_WIDTH] = {1}, y[2 * MAX_WIDTH];
    return jit_program_run(program, TENSORS(DENSE(x, 2, 2), DENSE(w, 2, width)),
                           TENSORS(DENSE(y, 2, width)), RUN_OPTIONS(.threads = 1)) == JIT_OK &&
           y[0] == 3 && y[width] == 5;
}

static void *keep_evaluating(void *program) {
    while (!stopping && evaluates(program))
        latest_width++;
    return NULL;
}

static void a_fork_may_come_while_onednn_works(void **state) {
    (void)state;
    skip_under_address_sanitizer();
    jit_program *program = program_from(
        graph_from("input x: f32[2, 2]\ninput w: f32[2, N]\noutput y = matmul(x, w) + 2"),
        COMPILE_OPTIONS(.engine = JIT_ENGINE_EVAL));
    bool right = forks_beside(keep_evaluating, evaluates, program);
    jit_program_release(program);
    assert_true(right);
}

static bool exits_while_compiling(void *delay) {
    static jit_program *abandoned;
    abandoned =
        program_from(layer_graph(), COMPILE_OPTIONS(.cache = memory_cache(0), .background = true));
    usleep(*(unsigned *)delay);
    exit(abandoned ? 0 : 1);
}

static void a_process_may_exit_while_it_compiles(void **state) {
    (void)state;
    skip_under_address_sanitizer();
    for (unsigned delay = 0; delay < 30000; delay += 5000)
        assert_true(succeeds_in_child(exits_while_compiling, &delay));
}

static void a_run_may_be_inside_the_hosts_region(void **state) {
    (void)state;
    struct layer *layer = layer_create(NULL);
    for (int levels = 2; levels >= 1; levels--) {
        omp_set_max_active_levels(levels);
        int failures = 0;
#pragma omp parallel num_threads(2) reduction(+ : failures)
        {
            failures += levels == 1 && omp_in_parallel() && threads_allowed() != 1;
            // Unequal counts would hang on a barrier that was the host's.
            for (int i = 0; i <= omp_get_thread_num(); i++)
                failures += !layer_repeats(layer, RUN_OPTIONS(.threads = 2));
        }
        assert_int_equal(failures, 0);
    }
    layer_destroy(layer);
}

static void *allowed_on_one_cpu(void *allowed) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    omp_set_num_threads(8);
    if (sched_setaffinity(0, sizeof cpus, &cpus) == 0)
        *(int *)allowed = threads_allowed();
    return NULL;
}

static void the_default_respects_openmp_and_affinity(void **state) {
    (void)state;
    int before = omp_get_max_threads(), allowed = 0;
    omp_set_num_threads(1);
    assert_int_equal(threads_allowed(), 1);
    omp_set_num_threads(MAX_THREADS);
    assert_in_range(threads_allowed(), 1, omp_get_num_procs());
    omp_set_num_threads(before);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, allowed_on_one_cpu, &allowed), 0);
    pthread_join(thread, NULL);
    assert_int_equal(allowed, 1);
}

// The program goes into the cache, and from there to callers in any mode.
static void the_hosts_float_mode_does_not_reach_folded_constants(void **state) {
    (void)state;
    jit_graph *graph = graph_from("output tiny = f32(0x1p-100) * f32(0x1p-40)\n"
                                  "output third = f32(1) / f32(3)");
    uint64_t mode = float_mode();
    float_mode_set(float_mode_for(true));
    fesetround(FE_DOWNWARD);
    jit_program *program = program_from(graph, NULL);
    bool kept = fegetround() == FE_DOWNWARD && (float_mode() & FLOAT_MODE_FLUSH);
    fesetround(FE_TONEAREST);
    float_mode_set(mode);
    float tiny = 0, third = 0;
    assert_ok(
        jit_program_run(program, NULL, 0, TENSORS({&tiny, JIT_F32}, {&third, JIT_F32}), NULL));
    assert_true(kept && tiny == 0x1p-140F && third == 0x1.555556p-2F);
    jit_program_release(program);
}

static void kernels_are_named_for_perf_on_request(void **state) {
    (void)state;
    char path[64], line[256], *end = NULL;
    (void)snprintf(path, sizeof path, "/tmp/perf-%ld.map", (long)getpid());
    unlink(path);
    origin_of_scaling(13, NULL);
    assert_int_not_equal(access(path, F_OK), 0);
    origin_of_scaling(13, COMPILE_OPTIONS(.perf_map = true));
    FILE *map = fopen(path, "r");
    assert_true(map && fgets(line, sizeof line, map) && fclose(map) == 0 && unlink(path) == 0);
    assert_true(strtoumax(line, &end, 16) > 0 && strtoumax(end, &end, 16) > 0);
    assert_contains(end, " gradfuse:rows:");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_child_runs_on_threads_and_compiles),
        cmocka_unit_test(a_child_does_not_wait_for_its_parents_compile),
        cmocka_unit_test(a_fork_may_come_at_any_point_of_a_compile),
        cmocka_unit_test(a_fork_may_come_while_onednn_works),
        cmocka_unit_test(a_process_may_exit_while_it_compiles),
        cmocka_unit_test(a_run_may_be_inside_the_hosts_region),
        cmocka_unit_test(the_default_respects_openmp_and_affinity),
        cmocka_unit_test(the_hosts_float_mode_does_not_reach_folded_constants),
        cmocka_unit_test(kernels_are_named_for_perf_on_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
