// The shape of a map's loops, which map_plan.c chooses and map.c builds.
#pragma once

#include "codegen/llvm/emitter.h"

enum {
    MAX_INTERLEAVE = 4
};

// A combining store may stay in registers, and reach memory after each row or after all.
enum holding {
    HELD_NOT,
    HELD_FOR_ROW,
    HELD_FOR_MAP,
};

struct held {
    enum holding holding;
    bool by_column;   // a total for each part; otherwise the parts share them
    int first, count; // among the totals
};

struct loops {
    struct emitter *emitter;
    const struct map *map;
    expr_list body;
    ssa begin, count; // of the columns
    struct bounds begin_bounds, count_bounds;

    int unroll;
    int interleave; // how many parts are evaluated side by side
    bool is_one_step;
    bool masks_are_cheap;

    struct held *held; // for each store
    ssa *totals;       // those that are held for the map come first
    int total_count, map_total_count;
};

// Fills in everything from `unroll` on.
void plan_loops(struct loops *loops);

bool count_is_multiple(const struct loops *loops, int64_t factor);
bool map_loads(const struct loops *loops, const struct buffer *buffer);
