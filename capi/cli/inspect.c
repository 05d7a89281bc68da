// The commands that give text and run nothing: dump, opt, grad and check-rules.
#include "capi/cli/commands.h"
#include "capi/cli/destinations.h"
#include "capi/cli/files.h"
#include "capi/cli/inputs.h"
#include "capi/cli/load.h"

#include <stdio.h>
#include <string.h>

static struct new_file text_file(const char *path, const char *text) {
    return (struct new_file){.path = path, .body = {text, strlen(text)}};
}

static void deliver(struct scope *scope, const struct options *options, const char *text) {
    struct new_file file = text_file(options->output ? options->output : "-", text);
    check_named_files(options, (struct words){&file.path, 1});
    write_named_files(scope, &file, 1);
}

static const char *stage_text(struct scope *scope, const jit_graph *graph, jit_stage stage,
                              const jit_compile_options *settings) {
    char *text = NULL;
    require(jit_graph_dump(graph, stage, settings, &text));
    return scope_text(scope, text);
}

static const char *graph_text(struct scope *scope, const jit_graph *graph) {
    return stage_text(scope, graph, JIT_STAGE_GRAPH, NULL);
}

enum exit_status dump_command(struct scope *scope, const struct options *options) {
    check_input_syntax(options);
    if ((options->threads || options->dims.count) && options->stage != JIT_STAGE_PLAN)
        stop(EXIT_BAD_USAGE, "--threads and --dim expect --stage plan");
    const jit_graph *graph = load_graph(scope, options, load_rules(scope, options));
    jit_compile_options settings = compile_options(options);
    settings.dump_threads = options->threads;
    for (int i = 0; i < options->dims.count; i++)
        settings.dump_dims = join_names(scope, settings.dump_dims, options->dims.items[i]);
    deliver(scope, options, stage_text(scope, graph, (jit_stage)options->stage, &settings));
    return EXIT_DONE;
}

enum exit_status opt_command(struct scope *scope, const struct options *options) {
    const jit_graph *graph = load_graph(scope, options, load_rules(scope, options));
    jit_optimize_options settings = {.size = sizeof settings,
                                     .passes = options->passes,
                                     .disable = options->disable,
                                     .print_each = options->print_each,
                                     .explain = options->explain};
    jit_graph *optimized = NULL;
    char *log = NULL;
    require(jit_graph_optimize(graph, &settings, &optimized, &log));
    hold_graph(scope, optimized);
    fputs(scope_text(scope, log), stdout);
    deliver(scope, options, graph_text(scope, optimized));
    return EXIT_DONE;
}

enum exit_status grad_command(struct scope *scope, const struct options *options) {
    bool pair = options->forward || options->backward;
    if (pair && (!options->forward || !options->backward || options->output))
        stop(EXIT_BAD_USAGE, "a pair expects two files, --forward and --backward, and no --output");
    const jit_graph *graph = load_graph(scope, options, load_rules(scope, options));
    struct words inputs = split_names(scope, options->wrt);
    struct words outputs = split_names(scope, options->of);
    jit_gradient_options settings = {.size = sizeof settings,
                                     .inputs = inputs.items,
                                     .outputs = outputs.items,
                                     .input_count = inputs.count,
                                     .output_count = outputs.count};
    jit_graph *forward = NULL, *backward = NULL;
    require(jit_graph_differentiate(graph, &settings, &forward, pair ? &backward : NULL));
    hold_graph(scope, forward);
    hold_graph(scope, backward);
    if (pair) {
        struct new_file files[] = {text_file(options->forward, graph_text(scope, forward)),
                                   text_file(options->backward, graph_text(scope, backward))};
        check_named_files(options,
                          (struct words){(const char *[]){files[0].path, files[1].path}, 2});
        write_named_files(scope, files, COUNT_OF(files));
    } else {
        deliver(scope, options, graph_text(scope, forward));
    }
    return EXIT_DONE;
}

enum exit_status check_rules_command(struct scope *scope, const struct options *options) {
    jit_rules *rules = load_rules(scope, options);
    for (int i = 0; i < options->operands.count; i++)
        require(jit_rules_load(rules, options->operands.items[i]));
    bool added = options->operands.count || options->rules.count || options->plugins.count;
    jit_rules_check_options settings = {.size = sizeof settings,
                                        .only = options->only,
                                        .added_only = added && !options->all && !options->only,
                                        .trials = options->trials,
                                        .seed = options->seed};
    char *report = NULL;
    jit_status status = jit_rules_check(rules, &settings, &report);
    fputs(scope_text(scope, report), stdout);
    require(status);
    return EXIT_DONE;
}
