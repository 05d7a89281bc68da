// Refusing, before anything is written, a file that would take the place of another.
#pragma once

#include "capi/cli/options.h"

// Stops if two of `paths`, as write_named_files() takes them, are one file, or if one of them is a
// file that the command reads.
void check_named_files(const struct options *options, struct words paths);
// Stops if one of `paths`, as replace_files() takes them, is a file that the command reads, among
// which are the `arrays`.
void check_replaced_files(const struct options *options, struct words arrays, struct words paths);
