// A product with few rows takes as long as reading its prepared weights does. So a thread that
// would only wait, for attention or a norm, fetches its share of the next such weights.
#pragma once

#include "jit/host/threads.h"
#include "jit/run/buffer_plan.h"

struct lookahead {
    int64_t step; // whose weights these are
    const char *next, *end;
};

// Moves on to the first such product from `step` on. `arguments` are as in struct dispatch.
void lookahead_aim(struct lookahead *lookahead, const struct buffer_plan *plan,
                   void *const *arguments, int64_t step, struct teammate self);

// Asks for a few more lines. False if there are none.
bool lookahead_fetch(struct lookahead *lookahead);
