#include "tests/support/engine.h"

#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

jit_graph *graph_from(const char *format, ...) {
    char *body = NULL, *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&body, format, arguments);
    va_end(arguments);
    assert_true(length >= 0 && asprintf(&text, "gradfuse 1\n%s\n", body) >= 0);
    jit_graph *graph = NULL;
    assert_ok(jit_graph_parse(NULL, text, strlen(text), "test.gf", &graph));
    free(body);
    free(text);
    return graph;
}

jit_program *program_from(jit_graph *graph, const jit_compile_options *options) {
    jit_program *program = NULL;
    assert_ok(jit_compile_graph(graph, options, &program));
    jit_graph_release(graph);
    return program;
}

static jit_cache *cache_with(jit_cache_options options) {
    jit_cache *cache = NULL;
    options.size = sizeof options;
    assert_ok(jit_cache_create(&options, &cache));
    return cache;
}

jit_cache *memory_cache(int max_programs) {
    return cache_with((jit_cache_options){.max_programs = max_programs});
}

jit_cache *disk_cache(const char *folder, uint64_t max_bytes) {
    return cache_with(
        (jit_cache_options){.disk = true, .directory = folder, .max_disk_bytes = max_bytes});
}

jit_cache_info cache_info(jit_cache *cache) {
    jit_cache_info info = {sizeof info};
    assert_ok(jit_cache_query(cache, &info));
    return info;
}

jit_program_info program_info(const jit_program *program) {
    jit_program_info info = {sizeof info};
    assert_ok(jit_program_query(program, &info));
    return info;
}

jit_graph *scaling_graph(int factor) {
    return graph_from("input x: f32[N]\noutput y = x * %d.0", factor);
}

bool program_scales_by(const jit_program *program, int factor) {
    float x[3] = {1, 2, -3}, y[3] = {0}, scale = (float)factor;
    return jit_program_run(program, TENSORS(DENSE(x, 3)), TENSORS(DENSE(y, 3)), NULL) == JIT_OK &&
           y[0] == scale && y[1] == 2 * scale && y[2] == -3 * scale;
}

jit_origin origin_of_scaling(int factor, const jit_compile_options *options) {
    jit_program *program = program_from(scaling_graph(factor), options);
    assert_true(program_scales_by(program, factor));
    jit_origin origin = program_info(program).origin;
    jit_program_release(program);
    return origin;
}

jit_graph *layer_graph(void) {
    return graph_from("input x: f32[R, %d]\ninput w: f32[%d, %d] constant\n"
                      "h = softmax(matmul(x, w), axis=0)\n"
                      "output y = matmul(matmul(h, w, transpose_b=true), w)",
                      LAYER_WIDTH, LAYER_WIDTH, LAYER_WIDTH);
}

#define LAYER_INPUTS(layer, rows)                                                                  \
    TENSORS(DENSE((void *)(layer)->x, rows, LAYER_WIDTH),                                          \
            DENSE((void *)(layer)->w, LAYER_WIDTH, LAYER_WIDTH))

jit_status layer_run(const struct layer *layer, const jit_program *program, int rows, float *y,
                     const jit_run_options *options) {
    return jit_program_run(program, LAYER_INPUTS(layer, rows), TENSORS(DENSE(y, rows, LAYER_WIDTH)),
                           options);
}

struct layer *layer_create(const jit_compile_options *options) {
    struct layer *layer = calloc(1, sizeof *layer);
    for (int i = 0; i < LAYER_ELEMENTS; i++)
        layer->x[i] = sinf((float)i);
    for (int i = 0; i < LAYER_WIDTH * LAYER_WIDTH; i++)
        layer->w[i] = cosf((float)(i * i % 1009)) / 4;
    jit_graph *graph = layer_graph();
    assert_ok(jit_compile_graph(graph, options, &layer->program));
    assert_ok(jit_program_wait(layer->program));
    const jit_run_options *run = RUN_OPTIONS(.threads = 2);
    assert_ok(layer_run(layer, layer->program, LAYER_ROWS, layer->expected, run));
    assert_ok(jit_graph_check(graph, LAYER_INPUTS(layer, LAYER_ROWS),
                              TENSORS(DENSE(layer->expected, LAYER_ROWS, LAYER_WIDTH)),
                              RUN_OPTIONS(.threads = 1), NULL));
    jit_graph_release(graph);
    return layer;
}

void layer_destroy(struct layer *layer) {
    jit_program_release(layer->program);
    free(layer);
}

bool layer_repeats(const struct layer *layer, const jit_run_options *options) {
    float y[LAYER_ELEMENTS] = {0};
    return layer_run(layer, layer->program, LAYER_ROWS, y, options) == JIT_OK &&
           memcmp((const void *)y, (const void *)layer->expected, sizeof y) == 0;
}

void write_in_log_book(jit_log_level level, const char *message, void *book) {
    static const char *const levels[] = {"warning", "info", "debug"};
    char *text = ((struct log_book *)book)->text;
    size_t length = strlen(text);
    (void)snprintf(text + length, sizeof(struct log_book) - length, "%s: %s\n", levels[level],
                   message);
}

bool succeeds_in_child(bool (*work)(void *data), void *data) {
    (void)fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        // A failed assertion must not go on to run the other tests in the child.
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        alarm(60);
        _exit(work(data) ? 0 : 1);
    }
    int status = 0;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

int make_scratch_folder(void **state) {
    const char *base = getenv("TMPDIR");
    char *path = NULL;
    if (asprintf(&path, "%s/gradfuse-test-XXXXXX", base ? base : "/tmp") < 0)
        return -1;
    *state = path;
    return mkdtemp(path) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int remove_scratch_folder(void **state) {
    int result = nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return result;
}
