#include "capi/cli/report.h"

#include "capi/cli/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    MAX_COLUMNS = 8,
    LABEL_WIDTH = 10,
    LINE_WIDTH = 100
};

// Three significant digits, without an exponent.
static const char *measure_text(struct scope *scope, double value, const char *unit) {
    int decimals = (value < 99.95) + (value < 9.995);
    return scope_format(scope, "%.*f %s", decimals, value, unit);
}

const char *time_text(struct scope *scope, double milliseconds) {
    if (milliseconds < 1)
        return measure_text(scope, milliseconds * 1e3, "us");
    if (milliseconds < 1e3)
        return measure_text(scope, milliseconds, "ms");
    return measure_text(scope, milliseconds / 1e3, "s");
}

const char *size_text(struct scope *scope, double bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    int unit = 0;
    for (; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1024;
    return unit ? measure_text(scope, bytes, units[unit]) : scope_format(scope, "%.0f B", bytes);
}

const char *count_text(struct scope *scope, int count, const char *noun) {
    return scope_format(scope, "%d %s%s", count, noun, count == 1 ? "" : "s");
}

static int character_count(const char *text) {
    int count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

// A name from a file must not steer the terminal.
static void print_plainly(const char *text) {
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++)
        putchar(*byte < ' ' || *byte == 0x7f ? '?' : *byte);
}

void print_table(const char *alignments, const char *const *cells, int row_count) {
    int column_count = (int)strlen(alignments), widths[MAX_COLUMNS] = {0};
    for (int i = 0; i < row_count * column_count; i++) {
        int *width = &widths[i % column_count];
        if (character_count(cells[i]) > *width)
            *width = character_count(cells[i]);
    }
    for (int row = 0; row < row_count; row++) {
        int owed = 0; // spaces wait for a cell, so that no line ends in them
        for (int column = 0; column < column_count; column++) {
            const char *cell = *cells++;
            int padding = widths[column] - character_count(cell);
            owed += alignments[column] == 'r' ? padding : 0;
            if (*cell) {
                printf("%*s", owed, "");
                print_plainly(cell);
                owed = 0;
            }
            owed += (alignments[column] == 'r' ? 0 : padding) + 2;
        }
        putchar('\n');
    }
}

static int print_label(const char *label) {
    return printf("%-*s", LABEL_WIDTH, label);
}

// Adds to a list whose line is `width` wide so far, leaving `spare` room, and gives the new width.
static int print_item(int width, bool is_first, const char *name, int spare) {
    if (!is_first && width + character_count(name) + spare > LINE_WIDTH) {
        puts(",");
        width = print_label("");
    } else if (!is_first) {
        width += printf(", ");
    }
    print_plainly(name);
    return width + character_count(name);
}

void print_rewrites(const struct trial *trial) {
    const jit_program_info *info = &trial->info;
    int width = print_label("Rewrites");
    for (int i = 0; i < info->rewrite_count; i++) {
        width = print_item(width, i == 0, info->rewrite_names[i], 8);
        if (info->rewrite_firings[i] > 1)
            width += printf(" x%d", info->rewrite_firings[i]);
    }
    puts(info->rewrite_count ? "" : "none");
}

void print_inputs(const struct trial *trial) {
    const struct inputs *inputs = trial->inputs;
    int random_count = inputs->random.count;
    print_label("Inputs");
    if (inputs->files.count || !random_count)
        printf("%d from files%s", inputs->files.count, random_count ? ", " : "");
    if (random_count)
        printf("%d random (seed %" PRIu64 ")", random_count, inputs->seed);
    for (int i = 0; i < trial->info.symbol_count; i++)
        printf("%s%s = %" PRId64, i ? ", " : "; ", trial->info.symbol_names[i], inputs->symbols[i]);
    putchar('\n');
    if (!random_count)
        return;
    int width = print_label("Random");
    for (int i = 0; i < random_count; i++)
        width = print_item(width, i == 0, inputs->random.items[i], 3);
    putchar('\n');
}

static const char *range_text(struct scope *scope, const jit_tensor *tensor) {
    int64_t count = element_count(tensor), not_numbers = 0;
    if (count == 0)
        return "empty";
    struct scope copying = {0};
    const double *values = dense_copy(&copying, tensor, JIT_F64).data;
    double low = INFINITY, high = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
        not_numbers += isnan(values[i]) != 0;
        low = values[i] < low ? values[i] : low;
        high = values[i] > high ? values[i] : high;
    }
    scope_release(&copying);
    if (not_numbers == count)
        return "NaN";
    const char *range = low == high ? scope_format(scope, "%.6g", low)
                                    : scope_format(scope, "%.3g to %.3g", low, high);
    return not_numbers ? scope_format(scope, "%s, %" PRId64 " NaN", range, not_numbers) : range;
}

static void print_outputs(struct scope *scope, const struct trial *trial) {
    static const char *const heading[] = {"Output", "Type", "Values", "Error", "Tolerance", ""};
    const char *alignments = trial->differences ? "lllrrl" : "lll";
    size_t columns = strlen(alignments);
    int count = trial->info.output_count;
    const char **cells = NEW(scope, const char *, (size_t)(count + 1) * columns);
    memcpy((void *)cells, (const void *)heading, columns * sizeof *cells);
    for (int i = 0; i < count; i++) {
        const char **row = cells + (size_t)(i + 1) * columns;
        row[0] = trial->output_names[i];
        row[1] = type_text(scope, &trial->outputs[i]);
        row[2] = range_text(scope, &trial->outputs[i]);
        if (!trial->differences)
            continue;
        const jit_difference *difference = &trial->differences[i];
        row[3] = scope_format(scope, "%.1e", difference->error);
        row[4] = scope_format(scope, "%.1e", difference->tolerance);
        row[5] = difference->error <= difference->tolerance ? "ok" : "WRONG";
    }
    print_table(alignments, cells, count + 1);
}

static const char *rate_text(struct scope *scope, double amount, double milliseconds) {
    return amount > 0 && milliseconds > 0 ? scope_format(scope, "%.1f", amount / milliseconds / 1e6)
                                          : "-";
}

void print_profile(struct scope *scope, const struct trial *trial) {
    static const char *const heading[] = {"Kernel", "Time", "Share", "GFLOP/s",
                                          "Moved",  "GB/s", "For"};
    enum {
        COLUMNS = COUNT_OF(heading)
    };
    int count = trial->info.kernel_count;
    double total = 0;
    for (int i = 0; i < count; i++)
        total += trial->profile[i].milliseconds;
    const char **cells = NEW(scope, const char *, (count + 1) * COLUMNS);
    memcpy((void *)cells, (const void *)heading, sizeof heading);
    for (int i = 0; i < count; i++) {
        const jit_kernel_profile *kernel = &trial->profile[i];
        const char **row = cells + (size_t)(i + 1) * COLUMNS;
        row[0] = kernel->name;
        row[1] = time_text(scope, kernel->milliseconds);
        row[2] = scope_format(scope, "%.0f%%", total > 0 ? 100 * kernel->milliseconds / total : 0);
        row[3] = rate_text(scope, kernel->flops, kernel->milliseconds);
        row[4] = size_text(scope, kernel->bytes);
        row[5] = rate_text(scope, kernel->bytes, kernel->milliseconds);
        row[6] = kernel->value;
    }
    print_table("lrrrrrl", cells, count + 1);
}

void print_trial(struct scope *scope, const struct trial *trial) {
    static const char *const origins[] = {"", ", from the memory cache", ", from the disk cache"};
    const jit_program_info *info = &trial->info;
    print_inputs(trial);
    print_rewrites(trial);
    print_label("Compile");
    printf("%s for %s%s\n", time_text(scope, info->compile_ms),
           count_text(scope, info->kernel_count, "kernel"), origins[info->origin]);
    print_label("Run");
    printf("%s", time_text(scope, trial->run_ms));
    if (trial->repeat > 1)
        printf(" (median of %d)", trial->repeat);
    printf(", with %s of scratch memory\n\n", size_text(scope, (double)trial->scratch_bytes));
    if (trial->profile) {
        print_profile(scope, trial);
        putchar('\n');
    }
    print_outputs(scope, trial);
    if (trial->differences)
        printf("\nCheck %s the reference interpreter.\n",
               trial->mismatch ? "FAILED: the outputs differ from" : "passed: the outputs match");
}
