// A program's inputs, from --input, --dim and --seed.
#pragma once

#include "capi/cli/options.h"

struct inputs {
    jit_tensor *tensors;
    int count, given_count;
    int64_t *symbols; // every one is bound
};

struct inputs prepare_inputs(struct scope *scope, const struct options *options,
                             const jit_program *program);
// Refuses an --input or --dim that is not of the form NAME=VALUE, before any work is done.
void check_input_syntax(const struct options *options);
