// Results as people read them.
#pragma once

#include "capi/cli/trial.h"

// Such as "1.25 ms" and "3.50 MiB".
const char *time_text(struct scope *scope, double milliseconds);
const char *size_text(struct scope *scope, double bytes);
// Such as "1 kernel" and "2 kernels".
const char *count_text(struct scope *scope, int count, const char *noun);

// Prints rows of cells in columns. `alignments` has an 'l' or an 'r' for each column.
void print_table(const char *alignments, const char *const *cells, int row_count);

void print_trial(struct scope *scope, const struct trial *trial);
void print_inputs(const struct trial *trial);
void print_rewrites(const struct trial *trial);
void print_profile(struct scope *scope, const struct trial *trial);
