#include "capi/cli/commands.h"
#include "capi/cli/json.h"
#include "capi/cli/load.h"
#include "capi/cli/report.h"
#include "capi/cli/tensor.h"

#include <math.h>
#include <string.h>

enum {
    WITH,
    WITHOUT,
    SIDES,
    DEFAULT_REPEAT = 9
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

static bool same_rewrites(const jit_program_info *a, const jit_program_info *b) {
    if (a->rewrite_count != b->rewrite_count || a->kernel_count != b->kernel_count)
        return false;
    for (int i = 0; i < a->rewrite_count; i++) {
        if (strcmp(a->rewrite_names[i], b->rewrite_names[i]) != 0 ||
            a->rewrite_firings[i] != b->rewrite_firings[i])
            return false;
    }
    return true;
}

static const char *ratio_text(struct scope *scope, double with, double without, const char *less,
                              const char *more) {
    if (with <= 0 || without <= 0 || with == without)
        return "";
    return scope_format(scope, "%.2fx %s", fmax(with, without) / fmin(with, without),
                        with < without ? less : more);
}

static void print_costs(struct scope *scope, const struct trial trials[SIDES]) {
    const struct trial *with = &trials[WITH], *without = &trials[WITHOUT];
    double scratch[SIDES] = {(double)with->scratch_bytes, (double)without->scratch_bytes};
    const char *const cells[][4] = {
        {"", "With", "Without", ""},
        {"Kernels", scope_format(scope, "%d", with->info.kernel_count),
         scope_format(scope, "%d", without->info.kernel_count), ""},
        {"Run time", time_text(scope, with->run_ms), time_text(scope, without->run_ms),
         ratio_text(scope, with->run_ms, without->run_ms, "faster", "slower")},
        {"Scratch memory", size_text(scope, scratch[WITH]), size_text(scope, scratch[WITHOUT]),
         ratio_text(scope, scratch[WITH], scratch[WITHOUT], "less", "more")},
    };
    print_table("lrrl", (const char *const *)cells, COUNT_OF(cells));
}

static void print_values(struct scope *scope, const struct trial trials[SIDES],
                         const double *differences) {
    static const char *const heading[] = {"Output",     "Type",          "Difference",
                                          "Error with", "Error without", "Tolerance"};
    const struct trial *with = &trials[WITH], *without = &trials[WITHOUT];
    const char *alignments = with->differences ? "llrrrr" : "llr";
    size_t columns = strlen(alignments);
    int count = with->info.output_count;
    const char **cells = NEW(scope, const char *, (size_t)(count + 1) * columns);
    memcpy((void *)cells, (const void *)heading, columns * sizeof *cells);
    for (int i = 0; i < count; i++) {
        const char **row = cells + (size_t)(i + 1) * columns;
        row[0] = with->output_names[i];
        row[1] = type_text(scope, &with->outputs[i]);
        row[2] = scope_format(scope, "%.1e", differences[i]);
        if (!with->differences)
            continue;
        row[3] = scope_format(scope, "%.1e", with->differences[i].error);
        row[4] = scope_format(scope, "%.1e", without->differences[i].error);
        row[5] = scope_format(scope, "%.1e", with->differences[i].tolerance);
    }
    print_table(alignments, cells, count + 1);
}

static void print_comparison(struct scope *scope, const struct options *options,
                             const struct trial trials[SIDES], const double *differences) {
    const char *subject = options->without ? options->without : "the added rules";
    printf("With and without %s, as the median of %s each.\n", subject,
           count_text(scope, trials[WITH].repeat, "run"));
    print_inputs(&trials[WITH]);
    print_rewrites(&trials[WITH]);
    if (same_rewrites(&trials[WITH].info, &trials[WITHOUT].info))
        puts("The same rewrites fired on both sides: 'gradfuse opt --explain RULE' tells why.");
    putchar('\n');
    print_costs(scope, trials);
    for (int side = 0; side < SIDES && options->profile; side++) {
        printf("\n%s:\n", side == WITH ? "With" : "Without");
        print_profile(scope, &trials[side]);
    }
    putchar('\n');
    print_values(scope, trials, differences);
    if (trials[WITH].mismatch || trials[WITHOUT].mismatch)
        printf("\nCheck FAILED: %s %s, the outputs differ from the reference interpreter.\n",
               trials[WITH].mismatch ? "with" : "without", subject);
    else if (trials[WITH].differences)
        puts("\nCheck passed: both match the reference interpreter.");
    else
        puts("\nThe values agree.");
}

static json_t *comparison_json(const struct trial trials[SIDES], const double *differences) {
    json_t *report = json_object(), *by_name = json_object();
    for (int i = 0; i < trials[WITH].info.output_count; i++)
        set_json(by_name, trials[WITH].output_names[i], number_json(differences[i]));
    set_json(report, "with", trial_json(&trials[WITH], NULL));
    set_json(report, "without", trial_json(&trials[WITHOUT], NULL));
    set_json(report, "speedup", number_json(trials[WITHOUT].run_ms / trials[WITH].run_ms));
    set_json(report, "differences", by_name);
    return report;
}

static void compile_sides(struct scope *scope, const struct options *options,
                          struct trial trials[SIDES]) {
    const jit_rules *added = load_rules(scope, options);
    const jit_rules *rules[SIDES] = {added, options->without ? added : NULL};
    jit_graph *graphs[SIDES];
    load_graph_twice(scope, options, rules, graphs);
    jit_compile_options settings = compile_options(options);
    settings.cache = open_cache(scope, options);
    trials[WITH] = compile_trial(scope, graphs[WITH], &settings);
    settings.disable = join_names(scope, options->disable, options->without);
    trials[WITHOUT] = compile_trial(scope, graphs[WITHOUT], &settings);
}

enum exit_status compare_command(struct scope *scope, const struct options *options) {
    if (!options->without && !options->rules.count && !options->plugins.count)
        stop(EXIT_BAD_USAGE, "compare expects --without NAME, --rules FILE or --plugin FILE.so");
    check_input_syntax(options);
    struct trial trials[SIDES];
    compile_sides(scope, options, trials);
    struct inputs inputs = prepare_inputs(scope, options, trials[WITH].program);
    for (int side = 0; side < SIDES; side++)
        bind_trial(scope, options, &inputs, &trials[side]);
    time_trials(scope, options, DEFAULT_REPEAT, trials, SIDES);

    double *differences = NEW(scope, double, trials[WITH].info.output_count);
    bool check = options->check;
    for (int i = 0; i < trials[WITH].info.output_count; i++) {
        differences[i] = relative_difference(&trials[WITH].outputs[i], &trials[WITHOUT].outputs[i]);
        check |= differences[i] > negligible(trials[WITH].outputs[i].dtype);
    }
    for (int side = 0; side < SIDES && check; side++)
        check_trial(scope, &trials[side]);

    if (options->json)
        print_json(comparison_json(trials, differences));
    else
        print_comparison(scope, options, trials, differences);
    return trials[WITH].mismatch || trials[WITHOUT].mismatch ? EXIT_BAD_INPUT : EXIT_DONE;
}
