// A program's inputs, from --input, --dim and --seed.
#pragma once

#include "capi/cli/options.h"

struct inputs {
    jit_tensor *tensors;
    int count;
    struct words files;  // the paths that were read
    struct words random; // the names of the inputs that were made up
    uint64_t seed;
    int64_t *symbols; // every one is bound
};

struct inputs prepare_inputs(struct scope *scope, const struct options *options,
                             const jit_program *program);
// Refuses an --input or --dim that is not of the form NAME=VALUE, before any work is done.
void check_input_syntax(const struct options *options);
