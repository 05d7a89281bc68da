// The results of `compare` as people read them.
#include "capi/cli/comparison.h"
#include "capi/cli/report.h"
#include "capi/cli/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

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

static const char *verdict_text(struct scope *scope, const struct comparison *comparison) {
    if (comparison->verdict == VERDICT_FASTER || comparison->verdict == VERDICT_SLOWER)
        return ratio_text(scope, 1, comparison->speedup.median, "faster", "slower");
    return verdict_name(comparison->verdict);
}

static const char *interval_text(struct scope *scope, struct interval speedup) {
    return isfinite(speedup.high) ? scope_format(scope, "%.3f to %.3f", speedup.low, speedup.high)
                                  : "unbounded";
}

static const char *share_text(struct scope *scope, const struct experiment *experiment,
                              const struct comparison *comparison, enum side side) {
    double share = 100 * share_of_peak(experiment, comparison, side);
    return isfinite(share) ? scope_format(scope, "%.*f%%", share < 9.95, share) : "-";
}

static void print_costs(struct scope *scope, const struct experiment *experiment) {
    const struct comparison *comparison = experiment->comparisons;
    const struct trial *with = &comparison->trials[WITH], *without = &comparison->trials[WITHOUT];
    double scratch[SIDES] = {(double)with->scratch_bytes, (double)without->scratch_bytes};
    const char *const cells[][4] = {
        {"", "With", "Without", ""},
        {"Kernels", scope_format(scope, "%d", with->info.kernel_count),
         scope_format(scope, "%d", without->info.kernel_count), ""},
        {"Run time", time_text(scope, with->run_ms), time_text(scope, without->run_ms),
         verdict_text(scope, comparison)},
        {"Share of peak", share_text(scope, experiment, comparison, WITH),
         share_text(scope, experiment, comparison, WITHOUT), ""},
        {"Scratch memory", size_text(scope, scratch[WITH]), size_text(scope, scratch[WITHOUT]),
         ratio_text(scope, scratch[WITH], scratch[WITHOUT], "less", "more")},
    };
    print_table("lrrl", (const char *const *)cells, COUNT_OF(cells));
    printf("\nThe speedup is %.3f after %s, and its 95%% interval is %s.\n",
           comparison->speedup.median, count_text(scope, comparison->rounds, "round"),
           interval_text(scope, comparison->speedup));
}

static void print_values(struct scope *scope, const struct comparison *comparison) {
    static const char *const heading[] = {"Output",     "Type",          "Difference",
                                          "Error with", "Error without", "Tolerance"};
    const struct trial *with = &comparison->trials[WITH], *without = &comparison->trials[WITHOUT];
    const char *alignments = with->differences ? "llrrrr" : "llr";
    size_t columns = strlen(alignments);
    int count = with->info.output_count;
    const char **cells = NEW(scope, const char *, (size_t)(count + 1) * columns);
    memcpy((void *)cells, (const void *)heading, columns * sizeof *cells);
    for (int i = 0; i < count; i++) {
        const char **row = cells + (size_t)(i + 1) * columns;
        row[0] = with->output_names[i];
        row[1] = type_text(scope, &with->outputs[i]);
        row[2] = scope_format(scope, "%.1e", comparison->differences[i]);
        if (!with->differences)
            continue;
        row[3] = scope_format(scope, "%.1e", with->differences[i].error);
        row[4] = scope_format(scope, "%.1e", without->differences[i].error);
        row[5] = scope_format(scope, "%.1e", with->differences[i].tolerance);
    }
    print_table(alignments, cells, count + 1);
}

static void print_comparison(struct scope *scope, const struct experiment *experiment) {
    const struct trial *trials = experiment->comparisons->trials;
    print_costs(scope, experiment);
    for (int side = 0; side < SIDES && experiment->options->profile; side++) {
        printf("\n%s:\n", side == WITH ? "With" : "Without");
        print_profile(scope, &trials[side]);
    }
    putchar('\n');
    print_values(scope, experiment->comparisons);
}

// The speedup as a mark on a logarithmic line that reaches `reach` either side of 1.
static const char *curve_text(struct scope *scope, double speedup, double reach) {
    enum {
        HALF_WIDTH = 12
    };
    int mark = HALF_WIDTH + (int)lround(HALF_WIDTH * log(speedup) / log(reach));
    char *line = scope_format(scope, "%*s", 1 + (mark > HALF_WIDTH ? mark : HALF_WIDTH), "");
    line[HALF_WIDTH] = '|';
    line[mark] = '*';
    return line;
}

static void print_sweep(struct scope *scope, const struct experiment *experiment) {
    const char *const heading[] = {
        experiment->swept,     "With", "Without", "Of peak", "Verdict", "95% interval",
        "     slower | faster"};
    enum {
        COLUMNS = COUNT_OF(heading)
    };
    double reach = 1.25;
    for (int i = 0; i < experiment->count; i++) {
        double speedup = experiment->comparisons[i].speedup.median;
        reach = fmax(reach, fmax(speedup, 1 / speedup));
    }
    const char **cells = NEW(scope, const char *, (experiment->count + 1) * COLUMNS);
    memcpy((void *)cells, (const void *)heading, sizeof heading);
    for (int i = 0; i < experiment->count; i++) {
        const struct comparison *point = &experiment->comparisons[i];
        const char **row = cells + (size_t)(i + 1) * COLUMNS;
        row[0] = scope_format(scope, "%" PRId64, point->extent);
        row[1] = time_text(scope, point->trials[WITH].run_ms);
        row[2] = time_text(scope, point->trials[WITHOUT].run_ms);
        row[3] = scope_format(scope, "%s, %s", share_text(scope, experiment, point, WITH),
                              share_text(scope, experiment, point, WITHOUT));
        row[4] = has_mismatch(point) ? "WRONG" : verdict_text(scope, point);
        row[5] = interval_text(scope, point->speedup);
        row[6] = curve_text(scope, point->speedup.median, reach);
    }
    print_table("rrrrlll", cells, experiment->count + 1);
}

static void print_conclusion(const struct experiment *experiment) {
    const char *wrong = NULL;
    bool is_checked = true, is_conclusive = true;
    for (int i = 0; i < experiment->count; i++) {
        const struct comparison *each = &experiment->comparisons[i];
        if (has_mismatch(each))
            wrong = experiment->titles[each->trials[WITH].mismatch ? WITH : WITHOUT];
        is_checked &= each->trials[WITH].differences != NULL;
        is_conclusive &= decide(each->speedup) != VERDICT_UNDECIDED;
    }
    putchar('\n');
    if (experiment->peak > 0)
        printf("The peak is %.0f GFLOP/s in f32.\n", experiment->peak / 1e9);
    if (!is_conclusive)
        printf(
            "An interval is still wide, and may hide a difference. A larger %s would narrow it.\n",
            experiment->options->repeat ? "--repeat" : "--seconds");
    if (wrong)
        printf("Check FAILED: %s, the outputs differ from the reference interpreter.\n", wrong);
    else
        puts(is_checked ? "Check passed: both match the reference interpreter."
                        : "The values agree.");
}

void print_experiment(struct scope *scope, const struct experiment *experiment) {
    const struct options *options = experiment->options;
    const struct trial *trials = experiment->comparisons->trials;
    printf("Timed %s, and %s.\n", experiment->titles[WITH], experiment->titles[WITHOUT]);
    if (!experiment->swept)
        print_inputs(&trials[WITH]);
    print_rewrites(&trials[WITH]);
    if (options->operands.count == 1 && !options->baseline_plan &&
        same_rewrites(&trials[WITH].info, &trials[WITHOUT].info))
        puts("The same rewrites fired on both sides: 'gradfuse opt --explain RULE' tells why.");
    putchar('\n');
    if (experiment->swept)
        print_sweep(scope, experiment);
    else
        print_comparison(scope, experiment);
    print_conclusion(experiment);
}
