#include "capi/cli/load.h"

#include "capi/cli/files.h"

#include <stdio.h>

// More than the library accepts, so that the refusal and its limit are the library's.
static size_t graph_bytes_wanted(const char *start, size_t size) {
    (void)start;
    (void)size;
    return (size_t)257 << 20;
}

static void release_rules(void *rules) {
    jit_rules_release(rules);
}

static void release_graph(void *graph) {
    jit_graph_release(graph);
}

static void release_cache(void *cache) {
    jit_cache_release(cache);
}

jit_rules *load_rules(struct scope *scope, const struct options *options) {
    jit_rules *rules = NULL;
    require(jit_rules_create(&rules));
    scope_hold(scope, rules, release_rules);
    for (int i = 0; i < options->rules.count; i++)
        require(jit_rules_load(rules, options->rules.items[i]));
    for (int i = 0; i < options->plugins.count; i++)
        require(jit_rules_load_plugin(rules, options->plugins.items[i]));
    return rules;
}

void hold_graph(struct scope *scope, jit_graph *graph) {
    scope_hold(scope, graph, release_graph);
}

jit_graph *load_graph(struct scope *scope, const struct options *options, const jit_rules *rules) {
    const char *path = options->operands.items[0];
    jit_graph *graph = NULL;
    if (is_standard_stream(path)) {
        struct bytes text = read_file(scope, path, graph_bytes_wanted);
        require(jit_graph_parse(rules, text.data, text.size, source_name(path), &graph));
    } else {
        require(jit_graph_load(rules, path, &graph));
    }
    hold_graph(scope, graph);
    return graph;
}

void load_graph_pair(struct scope *scope, const struct options *options,
                     const jit_rules *const rules[2], jit_graph *graphs[2]) {
    const char *path = NULL;
    struct bytes text = {0};
    for (int i = 0; i < 2; i++) {
        if (i < options->operands.count) {
            path = options->operands.items[i];
            text = read_file(scope, path, graph_bytes_wanted);
        }
        if (jit_graph_parse(rules[i], text.data, text.size, source_name(path), &graphs[i]) !=
            JIT_OK)
            stop(EXIT_BAD_INPUT, "%s%s", jit_last_error(),
                 !rules[i] ? "\nThe graph needs the added files: name a rule with --without." : "");
        hold_graph(scope, graphs[i]);
    }
}

jit_cache *open_cache(struct scope *scope, const struct options *options) {
    jit_cache_options settings = {
        .size = sizeof settings, .disk = !options->no_cache, .directory = options->cache_directory};
    jit_cache *cache = NULL;
    require(jit_cache_create(&settings, &cache));
    scope_hold(scope, cache, release_cache);
    return cache;
}

static void log_message(jit_log_level level, const char *message, void *data) {
    static const char *const names[] = {"warning", "info", "debug"};
    (void)data;
    fprintf(stderr, "gradfuse: %s: %s\n", names[level], message);
}

jit_compile_options compile_options(const struct options *options) {
    return (jit_compile_options){.size = sizeof(jit_compile_options),
                                 .engine = (jit_engine)options->engine,
                                 .target = options->target,
                                 .disable = options->disable,
                                 .plan = options->plan,
                                 .pack_constants = options->pack_constants,
                                 .perf_map = options->perf_map,
                                 .log_level = (jit_log_level)options->log_level,
                                 .log = log_message};
}
