// What the parts of the search for regions share. find.c is the place to start reading.
#pragma once

#include "passes/group/grouping.h"
#include "passes/scores.h"

static inline void label(struct grouping *grouping, struct score_region *region, struct node *node,
                         enum label kind, struct axis_map map) {
    struct value_state *value = value_of(grouping, node);
    if (value->label != LABEL_NONE)
        return;
    value->region = region;
    value->label = kind;
    value->region_map = map;
    PUSH(grouping->context, region->nodes, node);
}

static inline bool is_score(const struct grouping *grouping, const struct score_region *region,
                            const struct node *node) {
    const struct value_state *value = value_of(grouping, node);
    return value->region == region && value->label == LABEL_SCORE;
}

static inline void unlabel(struct grouping *grouping, const struct node *node) {
    value_of(grouping, node)->region = NULL;
    value_of(grouping, node)->label = LABEL_NONE;
}

static inline bool contains(axis_set all, axis_set some) {
    return (all & some) == some;
}

static inline axis_set last_axis(axis_set axes) {
    return axes ? axis_bit(31 - __builtin_clz(axes)) : 0;
}

// ---- axes.c -------------------------------------------------------------------------------------

// The space axes that only operand `side` of a product has.
axis_set own_axes(const struct grouping *grouping, const struct node *product, int side);
// Whether there is a softmax, and its keys if it tells them.
bool find_softmax(const struct grouping *grouping, const struct score_region *region,
                  axis_set *keys);
// Splits the space in keys, queries and batch. False if the keys are not one operand's own.
bool choose_axes(const struct grouping *grouping, struct score_region *region, axis_set keys);

// ---- users.c ------------------------------------------------------------------------------------

struct user_summary {
    int products, contractions, reductions;
    const struct node *unfused_user; // a user that needs scores in memory
    const char *obstacle; // what is against an unfused user that is a contraction, if not its axes
    bool has_output;
};

// Labels the rows and the consumers, and drops the products whose axes do not fit.
struct user_summary take_users(struct grouping *grouping, struct score_region *region);

// ---- notes.c ------------------------------------------------------------------------------------

// Does nothing if the product has a note already.
PRINTF_LIKE(3, 4)
void note_scores(struct grouping *grouping, const struct node *product, const char *format, ...);
// Notes each softmax of a product that no region holds, once the search is over.
void note_missed_softmaxes(struct grouping *grouping);
