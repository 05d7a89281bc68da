// Building tile IR: phases, loops, blocks and scratch memory.
#pragma once

#include "codegen/index.h"
#include "codegen/range.h"
#include "codegen/target.h"
#include "codegen/tile.h"

struct builder {
    struct context *context;
    struct expr_pool *pool;
    const struct target *target;
    struct tile_kernel *kernel;
    const struct dim *threads;
    statement_list *body; // where statements go; set it back to leave a loop or a condition
    bool has_runs;        // its variables stand for axes that do not lie together: see runs.h
    bool serial;          // makes each phase one task
};

struct builder *builder_create(struct context *context, const struct target *target,
                               const struct dim *threads);

// Short forms of dim arithmetic.
const struct dim *fixed(const struct builder *builder, int64_t value);
const struct dim *times(const struct builder *builder, const struct dim *a, const struct dim *b);
// How many blocks of `size` cover `extent`.
const struct dim *blocks_of(const struct builder *builder, const struct dim *extent,
                            const struct dim *size);
// `value`, but at most `high` and then at least `low`.
const struct dim *clamped(const struct builder *builder, const struct dim *value, int64_t low,
                          const struct dim *high);
// The size, a multiple of `unit`, that cuts `extent` into at most `count` even blocks.
const struct dim *even_block(const struct builder *builder, const struct dim *extent,
                             const struct dim *count, int64_t unit);
// How many rows of that width, from 1 to `most`, make a block of about `elements`.
const struct dim *rows_within(const struct builder *builder, int64_t elements,
                              const struct dim *width, const struct dim *most);
// How many parts to cut each of `tasks` into, up to `most`, for the threads to share them evenly.
const struct dim *parts_for_threads(const struct builder *builder, const struct dim *tasks,
                                    const struct dim *most);

static inline bool is_at_most(const struct dim *dim, int64_t bound) {
    return dim_is_constant(dim) && dim->constant <= bound;
}

const struct expr *identity_of(struct builder *builder, enum op combine, enum dtype dtype);

// A variable below `count`, or 0 if that is the only value.
const struct expr *counter(struct builder *builder, const char *name, const struct dim *count);
// All of `variable`'s values, and block `index` of them.
struct span whole_span(struct builder *builder, const struct expr *variable);
struct span block_span(struct builder *builder, const struct expr *variable,
                       const struct expr *index, const struct dim *size);
// Block `index` within a span, and how many such blocks the span has.
struct span inner_block(struct builder *builder, struct span span, const struct expr *index,
                        const struct dim *size);
const struct expr *count_blocks(struct builder *builder, struct span span, const struct dim *size);
// The values of a counter that are share `part` of `parts` even ones.
struct span share_of(struct builder *builder, const struct expr *counter, const struct expr *part,
                     const struct dim *parts);
// The rows of a map that has only columns.
struct span single_span(struct builder *builder);
// The most that the span's count can be.
const struct dim *span_capacity(const struct builder *builder, struct span span);
// How far the variable is into the span.
const struct expr *span_offset(struct builder *builder, struct span span);

// A span as whole groups of values, and what is left over.
struct groups {
    struct span whole, rest;
    const struct expr *first; // value of the current group
    bool has_rest;
};

struct groups group_span(struct builder *builder, struct span span, int size);

// Starts a phase over `units` of about `cost` scalar operations each, and gives the unit's number.
// Small units share a task.
const struct expr *begin_phase(struct builder *builder, const struct dim *units,
                               const struct dim *cost);
// The same for units that form a box. Gives the unit's index on each axis.
void begin_grid(struct builder *builder, const struct dim *const *counts, int rank,
                const struct dim *cost, const struct expr **indices);

// Has the current phase run that many rounds, and gives the round.
const struct expr *repeat_phase(struct builder *builder, const struct dim *rounds);
// Gives it an earlier round if `is_run` is positive, and the condition that a task is in that one.
const struct expr *run_phase_twice(struct builder *builder, const struct dim *is_run);

// Each of these makes the new statement's body the place where statements go.
void enter_span(struct builder *builder, struct span span);
void enter_loop(struct builder *builder, const struct expr *counter);
// Loops over the blocks of a span, and gives the block. Its number goes to `index`, if not NULL.
struct span enter_blocks(struct builder *builder, const char *name, struct span span,
                         const struct dim *size, const struct expr **index);
// Loops over every part but the first, and gives the part.
const struct expr *enter_later_parts(struct builder *builder, const struct dim *parts);
// Loops over the values of a span that leave the remainder `part` when divided by `parts`.
void enter_cyclic_share(struct builder *builder, struct span span, const struct expr *part,
                        const struct dim *parts);
// Gives a counter one value.
void enter_let(struct builder *builder, const struct expr *counter, const struct expr *value);
// Binds an index that is below `count` to a variable, so that it is one term in those made from it.
const struct expr *named_index(struct builder *builder, const char *name, const struct expr *index,
                               const struct dim *count);
// Gives the place for statements that run otherwise.
statement_list *enter_if(struct builder *builder, const struct expr *condition);

struct statement *add_statement(struct builder *builder, enum statement_kind kind);

const struct buffer *add_scratch(struct builder *builder, enum buffer_space space, const char *name,
                                 enum dtype dtype, const struct dim *elements);

// Local scratch for a copy of a product's operand.
const struct buffer *add_packed(struct builder *builder, const char *name, enum dtype dtype,
                                const struct dim *elements);
// The same, but while `is_shared` is positive it is shared scratch for `copies` of them, end to
// end.
const struct buffer *add_shareable(struct builder *builder, const char *name, enum dtype dtype,
                                   const struct dim *elements, const struct dim *is_shared,
                                   const struct dim *copies);

// A local row-major matrix whose rows are whole vectors and do not fall in one cache set.
struct matrix add_tile(struct builder *builder, const char *name, enum dtype dtype,
                       const struct dim *rows, const struct dim *columns);
const struct dim *padded_row(const struct builder *builder, const struct dim *columns);
const struct expr *matrix_index(struct builder *builder, struct matrix matrix,
                                const struct expr *row, const struct expr *column);
// The element of `matrix` for the spans' variables, with element [0, 0] at their beginnings.
const struct expr *tile_index(struct builder *builder, struct matrix matrix, struct span rows,
                              struct span columns);
const struct expr *load_matrix(struct builder *builder, enum dtype dtype, struct matrix matrix,
                               struct span rows, struct span columns);
