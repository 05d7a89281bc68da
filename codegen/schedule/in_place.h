// An output may share an input's memory if one map writes it, that map reads the input only at the
// element that it is about to write, and nothing reads the input after that map begins.
// An mma that sums into an output only adds to what such a map has put there.
#pragma once

#include "codegen/schedule.h"

// These take a schedule whose steps are built.

// Marks each output that overwrites the input that it updates while that is still needed. True if
// it has marked one that was not marked yet.
bool find_unsafe_updates(const struct schedule *schedule, const struct plan *plan, bool *is_unsafe);
// Makes steps read each updated input from its output's memory, and sets `awaits_checks`.
void bind_updates(struct schedule *schedule, const struct plan *plan);
// Fills in `in_place`, for the ports that no update is declared for.
void find_in_place(struct schedule *schedule, const struct plan *plan);
