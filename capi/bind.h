// A caller's tensors as the layers below see them.
#pragma once

#include "capi/status.h"
#include "jit/run/binding.h"

static inline const struct view *views_of(const jit_tensor *tensors) {
    return (const struct view *)tensors;
}

// False, with an error, unless there is a tensor for each of `expected` ports. `kind` is "input"
// or "output".
bool check_tensor_count(struct context *context, const char *kind, const jit_tensor *tensors,
                        int count, int expected);

// Reads and checks options that may be NULL. A thread count of 0 becomes what is allowed.
jit_status read_run_options(const jit_run_options *given, jit_run_options *options);
// How many of OpenMP's threads the interpreter may use under options that have been read.
int interpreter_threads(const jit_run_options *options);

// For running a graph without a program: checks the tensors, and gives a value for each symbol, or
// NULL on an error. An `output_count` of -1 stands for outputs that are not known. tensors_of()
// then gives the interpreter's tensors.
const int64_t *bind_caller_tensors(struct context *context, const struct graph *graph,
                                   const jit_tensor *inputs, int input_count,
                                   const jit_tensor *outputs, int output_count,
                                   const int64_t *given_symbols);
