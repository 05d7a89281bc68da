// Two programs on the same inputs: whether they agree, and which is faster.
#include "capi/cli/commands.h"
#include "capi/cli/comparison.h"
#include "capi/cli/destinations.h"
#include "capi/cli/files.h"
#include "capi/cli/load.h"
#include "capi/cli/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    PROFILED_RUNS = 9
};

// The largest difference, relative to the baseline's largest finite value.
static double relative_difference(const jit_tensor *changed, const jit_tensor *baseline) {
    struct scope scope = {0};
    const double *a = dense_copy(&scope, changed, JIT_F64).data;
    const double *b = dense_copy(&scope, baseline, JIT_F64).data;
    double largest = 0, scale = 0;
    for (int64_t i = 0, count = element_count(baseline); i < count; i++) {
        if (isfinite(a[i]) && isfinite(b[i])) {
            largest = fmax(largest, fabs(a[i] - b[i]));
            scale = fmax(scale, fabs(b[i]));
        } else if (a[i] != b[i] && !(isnan(a[i]) && isnan(b[i]))) {
            largest = INFINITY;
        }
    }
    scope_release(&scope);
    return scale > 0 ? largest / scale : largest;
}

// A difference so small that the slow reference need not judge it.
static double negligible(jit_dtype dtype) {
    if (!is_float(dtype))
        return 0;
    return dtype == JIT_F64 ? 1e-14 : 4e-6;
}

static void compare_values(struct scope *scope, const struct options *options,
                           struct comparison *comparison) {
    struct trial *trials = comparison->trials;
    double *differences = comparison->differences =
        NEW(scope, double, trials[WITH].info.output_count);
    bool check = options->check;
    for (int i = 0; i < trials[WITH].info.output_count; i++) {
        differences[i] = relative_difference(&trials[WITH].outputs[i], &trials[WITHOUT].outputs[i]);
        check |= differences[i] > negligible(trials[WITH].outputs[i].dtype);
    }
    for (int side = 0; side < SIDES && check; side++)
        check_trial(scope, &trials[side]);
}

// ---- The two sides ------------------------------------------------------------------------------

// Whether the baseline is the same graph without all that --rules and --plugin add.
static bool drops_added_files(const struct options *options) {
    return options->operands.count == 1 && !options->without && !options->baseline_plan;
}

static void name_sides(struct scope *scope, struct experiment *experiment) {
    const struct options *options = experiment->options;
    const char *subject = drops_added_files(options) ? "the added rules" : options->without;
    const char *plans[SIDES] = {options->plan, options->baseline_plan};
    for (int side = 0; side < SIDES; side++) {
        const char *title = "";
        if (options->operands.count > 1)
            title = scope_format(scope, " with %s", source_name(options->operands.items[side]));
        if (subject)
            title = scope_format(scope, "%s with%s %s", title, side == WITH ? "" : "out", subject);
        if (options->baseline_plan)
            title = plans[side] ? scope_format(scope, "%s with the plan '%s'", title, plans[side])
                                : scope_format(scope, "%s with the usual plan", title);
        experiment->titles[side] = title + 1;
    }
}

static void compile_sides(struct scope *scope, const struct options *options, jit_cache *cache,
                          struct trial trials[SIDES]) {
    const jit_rules *added = load_rules(scope, options);
    const jit_rules *rules[SIDES] = {added, drops_added_files(options) ? NULL : added};
    jit_graph *graphs[SIDES];
    load_graph_pair(scope, options, rules, graphs);
    jit_compile_options settings = compile_options(options);
    settings.cache = cache;
    trials[WITH] = compile_trial(scope, graphs[WITH], &settings);
    settings.disable = join_names(scope, options->disable, options->without);
    settings.plan = options->baseline_plan ? options->baseline_plan : options->plan;
    // The warnings about one graph need not be given twice.
    if (options->operands.count == 1 && options->log_level == JIT_LOG_WARNING)
        settings.log = NULL;
    trials[WITHOUT] = compile_trial(scope, graphs[WITHOUT], &settings);
}

static _Noreturn void refuse_ports(const char *what) {
    stop(EXIT_BAD_INPUT,
         "the graphs differ in %s; expected the same symbols, inputs and outputs, in one order",
         what);
}

static void require_same_port(struct scope *scope, const struct trial trials[SIDES], int index,
                              const int64_t *symbols) {
    int inputs = trials[WITH].info.input_count;
    jit_port ports[SIDES] = {{.size = sizeof *ports}, {.size = sizeof *ports}};
    for (int side = 0; side < SIDES; side++)
        require(
            index < inputs
                ? jit_program_input(trials[side].program, index, symbols, &ports[side])
                : jit_program_output(trials[side].program, index - inputs, symbols, &ports[side]));
    const jit_port *a = &ports[WITH], *b = &ports[WITHOUT];
    size_t bytes = (size_t)a->rank * sizeof *a->shape;
    if (strcmp(a->name, b->name) != 0 || a->dtype != b->dtype || a->rank != b->rank ||
        a->updates != b->updates || memcmp(a->shape, b->shape, bytes) != 0 ||
        memcmp(a->strides, b->strides, bytes) != 0)
        refuse_ports(
            scope_format(scope, "the %s '%s'", index < inputs ? "input" : "output", a->name));
}

static void require_same_ports(struct scope *scope, const struct trial trials[SIDES],
                               const int64_t *symbols) {
    const jit_program_info *a = &trials[WITH].info, *b = &trials[WITHOUT].info;
    if (a->input_count != b->input_count || a->output_count != b->output_count ||
        a->symbol_count != b->symbol_count)
        refuse_ports("how many they have");
    for (int i = 0; i < a->symbol_count; i++)
        if (strcmp(a->symbol_names[i], b->symbol_names[i]) != 0)
            refuse_ports(scope_format(scope, "the symbol '%s'", a->symbol_names[i]));
    for (int i = 0; i < a->input_count + a->output_count; i++)
        require_same_port(scope, trials, i, symbols);
}

// ---- The experiment -----------------------------------------------------------------------------

// The options with the swept dimension bound.
static struct options options_at(struct scope *scope, const struct experiment *experiment,
                                 int64_t extent) {
    struct options options = *experiment->options;
    if (!experiment->swept)
        return options;
    const char **dims = NEW(scope, const char *, options.dims.count + 1);
    for (int i = 0; i < options.dims.count; i++)
        dims[i] = options.dims.items[i];
    dims[options.dims.count] = scope_format(scope, "%s=%" PRId64, experiment->swept, extent);
    options.dims = (struct words){dims, options.dims.count + 1};
    return options;
}

static void measure(struct scope *scope, const struct experiment *experiment,
                    const struct trial compiled[SIDES], struct comparison *comparison) {
    struct options options = options_at(scope, experiment, comparison->extent);
    struct trial *trials = comparison->trials;
    struct inputs *inputs = NEW(scope, struct inputs, 1);
    *inputs = prepare_inputs(scope, &options, compiled[WITH].program);
    if (options.plot)
        check_replaced_files(&options, inputs->files, (struct words){&options.plot, 1});
    require_same_ports(scope, compiled, inputs->symbols);
    for (int side = 0; side < SIDES; side++) {
        trials[side] = compiled[side];
        bind_trial(scope, &options, inputs, &trials[side]);
        comparison->flops[side] = count_flops(&trials[side]);
    }
    if (options.profile)
        time_trials(scope, &options, PROFILED_RUNS, trials, SIDES);
    run_rounds(scope, &options, comparison);
    compare_values(scope, &options, comparison);
    // The report needs only the tensors' shapes, and a sweep should not hold every size's values.
    scope_discard_pages(scope);
    for (int side = 0; side < SIDES && options.pack_constants; side++)
        require(jit_program_repack(trials[side].program));
}

static void check_usage(const struct options *options) {
    if (drops_added_files(options) && !options->rules.count && !options->plugins.count)
        stop(EXIT_BAD_USAGE, "compare expects a second graph, --without NAME, --baseline-plan "
                             "FIELDS, --rules FILE or --plugin FILE.so");
    if (options->repeat && options->seconds)
        stop(EXIT_BAD_USAGE, "compare expects --repeat or --seconds, not both");
    if (options->plot && (!options->sweep || is_standard_stream(options->plot)))
        stop(EXIT_BAD_USAGE, "--plot expects a file's name, and --sweep");
    if (options->sweep && options->profile && !options->json)
        stop(EXIT_BAD_USAGE, "--profile with --sweep expects --json");
    if (options->plot)
        check_named_files(options, (struct words){(const char *[]){options->plot}, 1});
    check_input_syntax(options);
}

enum exit_status compare_command(struct scope *scope, const struct options *options) {
    check_usage(options);
    struct experiment experiment = {options};
    read_sweep(scope, &experiment);
    name_sides(scope, &experiment);
    jit_cache *cache = open_cache(scope, options);
    struct trial compiled[SIDES];
    compile_sides(scope, options, cache, compiled);
    bool mismatch = false;
    for (int i = 0; i < experiment.count; i++) {
        measure(scope, &experiment, compiled, &experiment.comparisons[i]);
        mismatch |= has_mismatch(&experiment.comparisons[i]);
    }
    if (options->engine == JIT_ENGINE_JIT)
        require(jit_host_peak(options->threads, cache, &experiment.peak));

    if (options->json)
        print_experiment_json(&experiment);
    else
        print_experiment(scope, &experiment);
    if (options->plot) {
        const char *svg = sweep_svg(scope, &experiment);
        write_named_files(scope, &(struct new_file){options->plot, .body = {svg, strlen(svg)}}, 1);
    }
    return mismatch ? EXIT_BAD_INPUT : EXIT_DONE;
}
