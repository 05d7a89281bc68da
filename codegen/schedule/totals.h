// Sums, other reductions and scatters that many tasks add to. Each part of the work has a private
// copy of the result, and the copies are combined in a fixed order, so there is no race and every
// run gives the same bits.
#pragma once

#include "codegen/schedule/lower.h"

struct total {
    const struct member *member;
    enum op combine;
    const struct dim *parts;
    const struct buffer *copies; // NULL if the one copy is the stored result itself
};

struct total plan_total(struct lowering *lowering, const struct member *member,
                        const struct dim *parts);

struct result_block {
    struct span rows, columns;
    struct point point;
};

// Starts a phase over blocks of a result, each of whose elements is visited `visits` times.
struct result_block begin_result(struct builder *builder, const struct node *node,
                                 const struct dim *visits);

// Adds the phase that sets every copy to the identity.
void clear_total(struct lowering *lowering, const struct total *total);

// The store that adds `value` at a point of the result.
struct store total_store(struct lowering *lowering, const struct total *total,
                         const struct expr *part, const struct point *result,
                         const struct expr *value);
// The store that adds a sum's or a scatter's operand at a point of the space.
struct store contribution(struct lowering *lowering, const struct total *total,
                          const struct expr *part, const struct point *point);

// Adds the phase that combines the copies and stores the result and what follows it.
void finish_total(struct lowering *lowering, const struct total *total);
