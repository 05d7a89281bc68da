// Running a program on the evaluator or on the reference interpreter.
#pragma once

#include "jit/program.h"
#include "jit/run/binding.h"

// The tensors have been bound and checked. An output may be the same tensor as an input.
void run_without_code(struct context *context, const struct program *program,
                      const struct binding_site *site, int threads);
