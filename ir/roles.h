// Telling from the way an input is used what values suit it.
#pragma once

#include "ir/graph.h"

// Sets the role of each input that is still ROLE_DATA. It looks through calls, and never fails but
// for memory.
void infer_roles(struct graph *graph);
