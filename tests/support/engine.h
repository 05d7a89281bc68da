// Short ways to build, compile and run graphs through the public API. Each fails the test on an
// error, unless it gives a status or a bool.
#pragma once

#include <gradfuse/jit.h>

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != JIT_OK)                                                                      \
            fail_msg("%s: %s", #call, jit_last_error());                                           \
    } while (0)

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        if (!strstr(text, part))                                                                   \
            fail_msg("\"%s\" lacks \"%s\"", text, part);                                           \
    } while (0)

#define assert_refused(call, status, part)                                                         \
    do {                                                                                           \
        assert_int_equal(call, status);                                                            \
        assert_contains(jit_last_error(), part);                                                   \
    } while (0)

#define DIMS(...) ((const int64_t[]){__VA_ARGS__})
#define STRIDED(data, strides, ...)                                                                \
    ((jit_tensor){data, JIT_F32, (int)(sizeof DIMS(__VA_ARGS__) / sizeof(int64_t)),                \
                  DIMS(__VA_ARGS__), strides})
#define DENSE(data, ...) STRIDED(data, NULL, __VA_ARGS__)

// An array of tensors and its length, as two arguments.
#define TENSORS(...)                                                                               \
    (jit_tensor[]){__VA_ARGS__}, (int)(sizeof((jit_tensor[]){__VA_ARGS__}) / sizeof(jit_tensor))

#define COMPILE_OPTIONS(...) (&(jit_compile_options){sizeof(jit_compile_options), __VA_ARGS__})
#define RUN_OPTIONS(...) (&(jit_run_options){sizeof(jit_run_options), __VA_ARGS__})

// Graph text without its first line.
jit_graph *graph_from(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Releases the graph.
jit_program *program_from(jit_graph *graph, const jit_compile_options *options);

jit_cache *memory_cache(int max_programs);
jit_cache *disk_cache(const char *folder, uint64_t max_bytes);
jit_cache_info cache_info(jit_cache *cache);
jit_program_info program_info(const jit_program *program);

// y = x * factor for a vector of any length. Each factor has a kernel of its own.
jit_graph *scaling_graph(int factor);
// Whether a run on a few elements gives that.
bool program_scales_by(const jit_program *program, int factor);
// Compiles, checks and releases it.
jit_origin origin_of_scaling(int factor, const jit_compile_options *options);

// Three matmuls and a softmax, large enough for threads and for scratch, with its tensors
// and the result of a run on two threads.
enum {
    LAYER_ROWS = 97,
    LAYER_WIDTH = 160,
    LAYER_ELEMENTS = LAYER_ROWS * LAYER_WIDTH
};

struct layer {
    jit_program *program;
    float x[LAYER_ELEMENTS], w[LAYER_WIDTH * LAYER_WIDTH], expected[LAYER_ELEMENTS];
};

jit_graph *layer_graph(void);
// The result has been held against the reference.
struct layer *layer_create(const jit_compile_options *options);
void layer_destroy(struct layer *layer);
jit_status layer_run(const struct layer *layer, const jit_program *program, int rows, float *y,
                     const jit_run_options *options);
// Whether a run gives the same bits again. `options` must come to two threads.
bool layer_repeats(const struct layer *layer, const jit_run_options *options);

// Collects log messages, as the `log` option with a pointer to one of these.
struct log_book {
    char text[8192];
};

void write_in_log_book(jit_log_level level, const char *message, void *book);

// Runs `work` in a forked child, and tells whether it gave true within a minute.
bool succeeds_in_child(bool (*work)(void *data), void *data);

// A cmocka set-up and tear-down: the state is the path of a new, empty folder.
int make_scratch_folder(void **state);
int remove_scratch_folder(void **state);

#define IN_FOLDER(test)                                                                            \
    cmocka_unit_test_setup_teardown(test, make_scratch_folder, remove_scratch_folder)
