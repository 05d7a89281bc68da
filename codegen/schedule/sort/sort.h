// The sort schedule, which ranks one line at a time:
//
//   sort.c    turns the line into unsigned keys that rise in the order that is asked for
//   select.c  drops most of the keys, if only the first few are wanted
//   order.c   sorts what is left, and keeps equal keys in their order
#pragma once

#include "codegen/schedule/lower.h"

enum {
    FEW_KEYS = 96 // so few that each is best compared with every other
};

// One element of local scratch.
struct cell {
    const struct buffer *buffer;
    enum dtype dtype;
};

struct sorter {
    struct builder *builder;
    enum dtype dtype;                 // of the keys
    const struct dim *length, *count; // of a line, and of what is wanted of it
    // Each has two sides of `length` elements from `first` on, and a pass goes from one to the
    // other.
    const struct buffer *keys, *positions;
    const struct expr *first;
    struct cell side; // where the positions are
};

// sort.c

struct cell add_cell(struct builder *builder, const char *name, const struct expr *value);
const struct expr *cell_value(struct builder *builder, struct cell cell);
struct store cell_store(struct builder *builder, struct cell cell, const struct expr *value);
void set_cell(struct builder *builder, struct cell cell, const struct expr *value);

const struct expr *key_constant(const struct sorter *sorter, uint64_t bits);
// A new variable over the first `count` items.
struct span items_span(const struct sorter *sorter, const struct expr *count);
const struct expr *item_index(const struct sorter *sorter, const struct expr *side,
                              const struct expr *item);
const struct expr *key_at(const struct sorter *sorter, const struct expr *index);
const struct expr *position_at(const struct sorter *sorter, const struct expr *index);

// select.c: leaves on side 0 the keys that may be wanted, with their positions. Gives their number.
const struct expr *select_keys(const struct sorter *sorter);

// order.c: takes that many items from side 0, and sets `side` to where their positions are sorted.
void order_keys(const struct sorter *sorter, const struct expr *count);
