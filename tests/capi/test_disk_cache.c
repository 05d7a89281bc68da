// The disk cache. A new jit_cache on the same folder stands for a new process.
#include "jit/cache/entry.h"
#include "tests/support/cache_entry.h"
#include "tests/support/engine.h"

#include <glob.h>
#include <limits.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static struct log_book book;

static jit_origin origin_in(const char *folder, int factor) {
    book.text[0] = '\0';
    const jit_compile_options *options =
        COMPILE_OPTIONS(.cache = disk_cache(folder, 0), .log_level = JIT_LOG_INFO,
                        .log = write_in_log_book, .log_data = &book);
    jit_origin origin = origin_of_scaling(factor, options);
    jit_cache_release(options->cache);
    return origin;
}

static const char *path_in(const char *folder, const char *name) {
    static char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

struct file {
    char path[PATH_MAX];
    size_t size;
    char bytes[1 << 17];
};

// The one file that matches.
static struct file *read_file(const char *folder, const char *pattern) {
    glob_t found;
    assert_int_equal(glob(path_in(folder, pattern), 0, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 1);
    struct file *file = calloc(1, sizeof *file);
    (void)snprintf(file->path, sizeof file->path, "%s", found.gl_pathv[0]);
    globfree(&found);
    FILE *stream = fopen(file->path, "rb");
    file->size = fread(file->bytes, 1, sizeof file->bytes, stream);
    assert_true(feof(stream) && fclose(stream) == 0);
    return file;
}

static void write_file(const char *path, const void *bytes, size_t size) {
    FILE *stream = fopen(path, "wb");
    assert_true(stream && fwrite(bytes, 1, size, stream) == size && fclose(stream) == 0);
}

static void a_hit_runs_no_pass_and_emits_nothing(void **state) {
    const jit_compile_options *first = COMPILE_OPTIONS(.cache = disk_cache(*state, 0));
    const jit_compile_options *second = COMPILE_OPTIONS(.cache = disk_cache(*state, 0));
    struct layer *cold = layer_create(first), *warm = layer_create(second);
    jit_program_info before = program_info(cold->program), after = program_info(warm->program);
    assert_true(before.origin == JIT_ORIGIN_MISS && before.rewrite_ms > 0 && before.emit_ms > 0);
    assert_true(after.origin == JIT_ORIGIN_DISK && after.rewrite_ms == 0 && after.emit_ms == 0);
    assert_true(after.kernel_count == before.kernel_count &&
                after.rewrite_count == before.rewrite_count);
    assert_memory_equal(cold->expected, warm->expected, sizeof cold->expected);
    jit_cache_info info = cache_info(second->cache);
    assert_true(info.disk_hits == 1 && info.misses == 0 && info.kernels_compiled == 0);
    layer_destroy(cold);
    layer_destroy(warm);
    jit_cache_release(first->cache);
    jit_cache_release(second->cache);
}

static void another_graph_finds_its_kernel_on_disk(void **state) {
    origin_in(*state, 2);
    jit_cache *cache = disk_cache(*state, 0);
    jit_program *program =
        program_from(graph_from("input x: f32[N]\nrequire N <= 9\noutput y = x * 2"),
                     COMPILE_OPTIONS(.cache = cache));
    assert_true(program_scales_by(program, 2));
    jit_cache_info info = cache_info(cache);
    assert_true(info.misses == 1 && info.kernels_compiled == 0 && info.kernels_reused == 1);
    jit_program_release(program);
    jit_cache_release(cache);
}

static void a_damaged_file_costs_a_compile(void **state) {
    origin_in(*state, 2);
    struct file *program = read_file(*state, "*.program"), *kernel = read_file(*state, "*.kernel");
    for (size_t at = 0; at < program->size; at += program->size / 7) {
        write_file(program->path, program->bytes, at);
        assert_int_equal(origin_in(*state, 2), JIT_ORIGIN_MISS);
        assert_contains(book.text, "it is damaged");
        program->bytes[at] ^= 4;
        write_file(program->path, program->bytes, program->size);
        program->bytes[at] ^= 4;
        write_file(kernel->path, kernel->bytes, kernel->size - 1);
        assert_int_equal(origin_in(*state, 2), JIT_ORIGIN_MISS);
        assert_int_equal(origin_in(*state, 2), JIT_ORIGIN_DISK);
    }
    free(program);
    free(kernel);
}

// Rewrites the program's file with `from` replaced by `to`, and a checksum that holds.
static void alter_entry(const char *folder, const char *from, const char *to) {
    struct file *file = read_file(folder, "*.program");
    char *place = memmem(file->bytes, file->size, from, strlen(from));
    assert_non_null(place);
    for (; place; place = memmem(file->bytes, file->size, from, strlen(from)))
        memcpy(place, to, strlen(from));
    struct entry entry;
    struct context context = {0};
    assert_true(entry_read((struct bytes){file->bytes, file->size}, &entry));
    struct bytes bytes = entry_write(&context, &entry);
    write_file(file->path, bytes.data, bytes.size);
    context_release(&context);
    free(file);
}

static void an_entry_for_another_cpu_llvm_or_build_is_a_miss(void **state) {
    static const char *const lines[] = {"CPU features", "LLVM version", "gradfuse build"};
    origin_in(*state, 2);
    for (int i = 0; i < COUNT_OF(lines); i++) {
        char from[32], to[32], reason[48];
        (void)snprintf(from, sizeof from, "%s: ", lines[i]);
        (void)snprintf(to, sizeof to, "%s:+", lines[i]);
        (void)snprintf(reason, sizeof reason, "with other %s\n", lines[i]);
        alter_entry(*state, from, to);
        assert_int_equal(origin_in(*state, 2), JIT_ORIGIN_MISS);
        assert_contains(book.text, reason);
    }
}

static jit_status count_calls(jit_graph *graph, void *calls) {
    (void)graph;
    ++*(int *)calls;
    return JIT_OK;
}

static int calls_of_pass(const char *folder, jit_pass pass) {
    const char *text = "gradfuse 1\ninput x: f32[N]\noutput y = x * 2\n";
    int calls = 0;
    pass.size = sizeof pass;
    pass.run = count_calls;
    pass.data = &calls;
    jit_rules *rules = NULL;
    jit_graph *graph = NULL;
    assert_ok(jit_rules_create(&rules));
    assert_ok(jit_rules_add_pass(rules, &pass));
    assert_ok(jit_graph_parse(rules, text, strlen(text), "test.gf", &graph));
    jit_rules_release(rules);
    jit_cache *cache = disk_cache(folder, 0);
    jit_program_release(program_from(graph, COMPILE_OPTIONS(.cache = cache)));
    jit_cache_release(cache);
    return calls;
}

static void a_hosts_pass_is_in_the_key(void **state) {
    static const jit_pass passes[] = {{.name = "mine", .version = "1"},
                                      {.name = "mine", .version = "2"},
                                      {.name = "other", .version = "1"},
                                      {.name = "mine", .version = "1", .after = "expand"}};
    origin_in(*state, 2);
    for (int i = 0; i < COUNT_OF(passes); i++) {
        assert_int_equal(calls_of_pass(*state, passes[i]), 1);
        assert_int_equal(calls_of_pass(*state, passes[i]), 0);
    }
}

static void an_object_that_will_not_load_costs_a_compile(void **state) {
    origin_in(*state, 2);
    alter_entry(*state, "\177ELF", "junk");
    assert_int_equal(origin_in(*state, 2), JIT_ORIGIN_MISS);
    assert_contains(book.text, "cannot load generated code");
}

static void the_full_key_is_compared(void **state) {
    origin_in(*state, 2);
    struct file *two = read_file(*state, "*.program");
    assert_int_equal(unlink(two->path), 0);
    origin_in(*state, 3);
    struct file *three = read_file(*state, "*.program");
    assert_int_equal(rename(three->path, two->path), 0);
    assert_int_equal(origin_in(*state, 2), JIT_ORIGIN_MISS);
    assert_contains(book.text, "it holds another key");
    free(two);
    free(three);
}

static void only_a_private_folder_is_trusted(void **state) {
    char *folder = strdup(path_in(*state, "made/on demand é"));
    origin_in(folder, 2);
    struct stat status;
    assert_true(stat(folder, &status) == 0 && (status.st_mode & 0777) == 0700);
    assert_int_equal(chmod(folder, 0770), 0);
    assert_int_equal(origin_in(folder, 2), JIT_ORIGIN_MISS);
    assert_contains(book.text, "it is not private");
    assert_int_equal(chmod(folder, 0755), 0);
    assert_int_equal(origin_in(folder, 2), JIT_ORIGIN_DISK);
    struct file *file = read_file(folder, "*.program");
    assert_int_equal(chmod(file->path, 0602), 0);
    assert_int_equal(origin_in(folder, 2), JIT_ORIGIN_MISS);
    free(file);
    free(folder);
}

static bool compiles_with_no_room(void *folder) {
    (void)omp_get_max_threads(); // LLVM's runtime writes a file as it starts
    return setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100}) == 0 &&
           origin_in(folder, 2) == JIT_ORIGIN_MISS && strstr(book.text, "not writing");
}

static void a_full_or_unusable_folder_costs_a_compile(void **state) {
    assert_true(succeeds_in_child(compiles_with_no_room, *state));
    glob_t found;
    assert_int_equal(glob(path_in(*state, "*"), 0, NULL, &found), GLOB_NOMATCH);
    globfree(&found);

    write_file(path_in(*state, "file"), "", 0);
    assert_int_equal(origin_in(path_in(*state, "file/cache"), 2), JIT_ORIGIN_MISS);
    assert_contains(book.text, "not writing");

    origin_in(*state, 2);
    assert_int_equal(chmod(*state, 0500), 0);
    assert_int_equal(origin_in(*state, 3), JIT_ORIGIN_MISS);
    assert_int_equal(origin_in(*state, 2), JIT_ORIGIN_DISK);
    assert_int_equal(chmod(*state, 0700), 0);
}

static void processes_may_write_and_clear_at_once(void **state) {
    enum {
        WRITERS = 4
    };
    (void)fflush(NULL);
    for (int writer = 0; writer < WRITERS; writer++) {
        if (fork() != 0)
            continue;
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        for (int i = 0; i < 8; i++) {
            origin_in(*state, 2 + i / 2);
            assert_null(strstr(book.text, "damaged"));
            if (writer == 0 && i == 3)
                assert_ok(jit_cache_clear(disk_cache(*state, 0)));
        }
        _exit(0);
    }
    for (int writer = 0, status = 0; writer < WRITERS; writer++)
        assert_true(wait(&status) > 0 && status == 0);
    assert_int_equal(origin_in(*state, 5), JIT_ORIGIN_DISK);
}

static void the_folder_stays_within_its_limit(void **state) {
    write_file(path_in(*state, "notes.txt"), "mine", 4);
    origin_in(*state, 2);
    jit_cache *cache = disk_cache(*state, 0);
    uint64_t limit = 4 * cache_info(cache).disk_bytes;
    const jit_compile_options *options = COMPILE_OPTIONS(.cache = disk_cache(*state, limit));
    for (int factor = 3; factor < 12; factor++) {
        usleep(12000); // files' times are coarse
        assert_int_equal(origin_in(*state, 2), JIT_ORIGIN_DISK);
        origin_of_scaling(factor, options);
        assert_true(cache_info(cache).disk_bytes <= limit);
    }
    assert_int_equal(origin_in(*state, 11), JIT_ORIGIN_DISK);
    assert_int_equal(origin_in(*state, 3), JIT_ORIGIN_MISS);

    char *list = NULL;
    assert_ok(jit_cache_list(cache, &list));
    uint64_t lines = 0;
    for (const char *at = list; *at; at++)
        lines += *at == '\n';
    assert_int_equal(lines, cache_info(cache).disk_entries);
    assert_contains(list, "1 kernel: rows");
    jit_text_release(list);
    assert_ok(jit_cache_clear(cache));
    assert_int_equal(cache_info(cache).disk_entries, 0);
    assert_int_equal(access(path_in(*state, "notes.txt"), F_OK), 0);
    jit_cache_release(cache);
    jit_cache_release(options->cache);
}

static void a_large_folder_is_trimmed_with_room_to_spare(void **state) {
    enum {
        FILES = 600,
        FILE_BYTES = 200,
        LIMIT = 100000
    };
    for (int i = 0; i < FILES; i++) {
        char name[80], bytes[FILE_BYTES] = {0};
        (void)snprintf(name, sizeof name, "%032x-%016x.kernel%s", i, i,
                       i % 2 ? ".1-1.partial" : "");
        write_file(path_in(*state, name), bytes, sizeof bytes);
    }
    const jit_compile_options *options = COMPILE_OPTIONS(.cache = disk_cache(*state, LIMIT));
    origin_of_scaling(2, options);
    assert_in_range(cache_info(options->cache).disk_bytes, LIMIT / 2, LIMIT / 8 * 7);
    assert_int_equal(origin_in(*state, 2), JIT_ORIGIN_DISK);
    jit_cache_release(options->cache);
}

static void assert_default_folder(const char *expected) {
    jit_cache *cache = disk_cache(NULL, 0);
    assert_string_equal(cache_info(cache).directory, expected);
    jit_cache_release(cache);
}

static void the_default_folder_follows_the_environment(void **state) {
    setenv("HOME", *state, 1);
    setenv("XDG_CACHE_HOME", "relative/is/ignored", 1);
    setenv("GRADFUSE_CACHE_DIR", "", 1);
    assert_default_folder(path_in(*state, ".cache/gradfuse"));
    setenv("XDG_CACHE_HOME", *state, 1);
    assert_default_folder(path_in(*state, "gradfuse"));
    setenv("GRADFUSE_CACHE_DIR", *state, 1);
    assert_default_folder(*state);
    assert_null(cache_info(NULL).directory);
}

static void the_reader_survives_any_change_to_one_word(void **state) {
    jit_cache *cache = disk_cache(*state, 0);
    jit_program_release(program_from(layer_graph(), COMPILE_OPTIONS(.cache = cache)));
    jit_cache_release(cache);
    struct file *file = read_file(*state, "*.program");
    assert_true(exercise_cache_entry(file->bytes, file->size));
    static const int64_t values[] = {-1, 2, 1000, INT64_MAX, INT64_MIN};
    int refused = 0;
    for (size_t at = 0; at < 4096; at += sizeof(int64_t)) {
        int64_t original = 0;
        memcpy(&original, file->bytes + at, sizeof original);
        for (int i = 0; i < COUNT_OF(values); i++) {
            memcpy(file->bytes + at, &values[i], sizeof *values);
            refused += !exercise_cache_entry(file->bytes, file->size);
        }
        memcpy(file->bytes + at, &original, sizeof original);
    }
    assert_true(refused > 100);
    free(file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(a_hit_runs_no_pass_and_emits_nothing),
        IN_FOLDER(another_graph_finds_its_kernel_on_disk),
        IN_FOLDER(a_damaged_file_costs_a_compile),
        IN_FOLDER(an_entry_for_another_cpu_llvm_or_build_is_a_miss),
        IN_FOLDER(a_hosts_pass_is_in_the_key),
        IN_FOLDER(an_object_that_will_not_load_costs_a_compile),
        IN_FOLDER(the_full_key_is_compared),
        IN_FOLDER(only_a_private_folder_is_trusted),
        IN_FOLDER(a_full_or_unusable_folder_costs_a_compile),
        IN_FOLDER(processes_may_write_and_clear_at_once),
        IN_FOLDER(the_folder_stays_within_its_limit),
        IN_FOLDER(a_large_folder_is_trimmed_with_room_to_spare),
        IN_FOLDER(the_default_folder_follows_the_environment),
        IN_FOLDER(the_reader_survives_any_change_to_one_word),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
