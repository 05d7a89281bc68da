// An output may share an input's memory if one map writes it, that map reads the input only at the
// element that it is about to write, and nothing reads the input after that map begins.
// An mma that sums into an output only adds to what such a map has put there.
#pragma once

#include "codegen/schedule.h"

// Fills in `in_place`, once the steps are built.
void find_in_place(struct schedule *schedule, const struct plan *plan);
