// A product with few rows takes as long as reading its prepared weights does. So a thread that
// would only wait, for attention or a norm, fetches its share of the next such weights.
#pragma once

#include "jit/host/threads.h"
#include "jit/run/buffer_plan.h"

struct lookahead {
    int64_t step; // whose weights these are
    const struct weights *later;
    const char *next, *end;
};

// Lists such products in the plan, whose sizes are known.
void lookahead_plan(struct buffer_plan *plan);

struct lookahead lookahead_start(const struct buffer_plan *plan);

// Moves on to the first such product from `step` on. `arguments` are as in struct dispatch.
void lookahead_aim(struct lookahead *lookahead, void *const *arguments, int64_t step,
                   struct teammate self);

// Asks for a few more lines for a struct lookahead. False if there are none.
bool lookahead_fetch(void *state);
