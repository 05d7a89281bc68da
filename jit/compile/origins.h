// Which value of the user's graph each kernel is working toward, for profiles.
#pragma once

#include "ir/hash.h"
#include "ir/plan.h"

// By kernel: a position in `form->values`, or -1. Names are not in the form, so positions are what
// an executable can keep.
const int64_t *find_origins(const struct plan *plan, const struct canonical_form *form);
