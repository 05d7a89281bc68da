// Steps that need no barrier between them.
#pragma once

#include "codegen/schedule.h"

// Sets each step's `is_independent`. Takes a schedule that is otherwise complete.
void find_independent_steps(struct context *context, struct schedule *schedule);
