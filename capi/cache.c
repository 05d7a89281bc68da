#include "capi/program.h"

struct creation {
    jit_cache_options options;
    struct cache *cache;
};

static void create(struct context *context, void *data) {
    struct creation *creation = data;
    const jit_cache_options *options = &creation->options;
    struct disk disk = {options->disk ? disk_choose_folder(context, options->directory) : NULL,
                        options->max_disk_bytes ? options->max_disk_bytes : DEFAULT_MAX_DISK_BYTES};
    creation->cache = cache_create(
        context, options->max_programs ? options->max_programs : DEFAULT_MAX_PROGRAMS, disk);
}

jit_status jit_cache_create(const jit_cache_options *options, jit_cache **cache) {
    REQUIRE(cache);
    struct creation creation = {0};
    jit_status status = READ_SIZED(jit_cache_options, &creation.options, options);
    if (status != JIT_OK)
        return status;
    if (creation.options.max_programs < 0)
        return refuse(JIT_ERROR_INVALID, "`max_programs` is %d; expected 0 or more",
                      creation.options.max_programs);
    if (creation.options.directory && !*creation.options.directory)
        return refuse(JIT_ERROR_INVALID, "the cache folder's name is empty");
    status = run_guarded(create, &creation);
    if (status == JIT_OK)
        *cache = (jit_cache *)creation.cache;
    return status;
}

void jit_cache_release(jit_cache *cache) {
    if (!cache)
        return;
    // Programs keep the cache alive, and should not keep all that it holds alive too.
    cache_shrink(cache_of(cache), 0);
    cache_release(cache_of(cache));
}

struct inspection {
    const struct disk *disk;
    jit_cache_info info;
    char *text;
};

static void measure(struct context *context, void *data) {
    struct inspection *inspection = data;
    disk_measure(context, inspection->disk, &inspection->info.disk_entries,
                 &inspection->info.disk_bytes);
}

jit_status jit_cache_query(jit_cache *cache, jit_cache_info *info) {
    REQUIRE(info);
    struct cache_counts counts = cache_counts(cache_of(cache));
    struct inspection inspection = {&cache_of(cache)->disk,
                                    {.memory_hits = counts.memory_hits,
                                     .disk_hits = counts.disk_hits,
                                     .misses = counts.misses,
                                     .kernels_compiled = counts.kernels_compiled,
                                     .kernels_reused = counts.kernels_reused,
                                     .programs = counts.programs,
                                     .directory = cache_of(cache)->disk.folder}};
    jit_status status = run_guarded(measure, &inspection);
    return status == JIT_OK ? WRITE_SIZED(jit_cache_info, info, &inspection.info) : status;
}

static void list(struct context *context, void *data) {
    struct inspection *inspection = data;
    struct text text = {0};
    if (disk_list(context, inspection->disk, &text))
        inspection->text = text_for_caller(context, text_string(&text));
}

jit_status jit_cache_list(jit_cache *cache, char **text) {
    REQUIRE(text);
    struct inspection inspection = {&cache_of(cache)->disk};
    jit_status status = run_guarded(list, &inspection);
    if (status == JIT_OK)
        *text = inspection.text;
    return status;
}

static void clear(struct context *context, void *disk) {
    disk_clear(context, disk);
}

jit_status jit_cache_clear(jit_cache *cache) {
    cache_shrink(cache_of(cache), 0);
    return run_guarded(clear, &cache_of(cache)->disk);
}
