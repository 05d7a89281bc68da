// What the parts of the rows schedule share. rows.c is the place to start reading.
#pragma once

#include "codegen/schedule/rows/probe.h"
#include "codegen/schedule/totals.h"

enum {
    ELEMENT_COST = 2, // in scalar operations
    // Of a map that reduces. It is the most terms that one register adds up, which bounds a long
    // sum's rounding error.
    CHUNK_COLUMNS = 4096,
    SHORT_ROW = 128, // of an image
};

// The rows and columns that one map takes at most.
struct row_block {
    const struct dim *height, *chunk;
};

// The block that the plan forces, or else one of about `elements`. A row of the space has `width`
// elements, of which a block holds `chunk` at a time, or with `holds_rows` all. Sets the step's
// plan.
struct row_block choose_row_block(struct lowering *lowering, const struct dim *rows,
                                  const struct dim *width, int64_t chunk, int64_t elements,
                                  bool holds_rows);

void schedule_one_pass(struct lowering *lowering, const struct probe *probe);
void schedule_sweeps(struct lowering *lowering, const struct probe *probe);

typedef LIST(struct total) total_list;

// How many private copies the totals get, when `owners` tasks each have `steps` to share out.
const struct dim *count_row_parts(struct lowering *lowering, const struct dim *owners,
                                  const struct dim *steps);
// Plans and clears a total for each of the kernel's sums.
total_list begin_row_totals(struct lowering *lowering, const struct dim *parts);
// Loops over the `steps` that are part `part` of `parts`, and gives the step.
const struct expr *enter_part(struct builder *builder, const struct expr *part,
                              const struct dim *parts, const struct dim *steps);
// What is stored, and added to the totals, at a point of the space.
store_list element_stores(struct lowering *lowering, total_list totals, const struct expr *part,
                          const struct point *point);

// A map whose rows are unrolled if they are short and padded, so that the padding's masks are
// constants.
struct map *add_row_map(const struct lowering *lowering, struct span rows, struct span columns,
                        store_list stores);

// Tasks take neighbouring blocks in turn: those further along a row, or with `downwards`, below.
// `map` may be NULL.
void prefetch_ahead(const struct lowering *lowering, struct map *map, bool downwards);
