// What the parts of the chain schedule share. tasks.c is the place to start reading.
#pragma once

#include "codegen/schedule/chain/closed.h"
#include "codegen/schedule/factor.h"
#include "codegen/schedule/partials.h"
#include "codegen/schedule/totals.h"

enum contraction_kind {
    SCORES,       // [queries, depth] by [keys, depth] gives a tile, as Q K' does
    OVER_KEYS,    // a tile by [keys, width] gives rows of the result, as P V does
    OVER_QUERIES, // a tile, transposed, by [queries, width] adds to every key's row, as P' dO does
};

// What the sums of a contraction over the keys are yet to be multiplied by.
struct row_factor {
    const struct expr *value; // NULL for nothing
    bool is_masked;           // some terms are 0 whatever the factor is
    // For each query, what the terms are multiplied by in its place: 1, or after all the factor.
    const struct buffer *early;
};

struct chain_contraction {
    const struct member *member;
    enum contraction_kind kind;
    struct register_tile registers;
    const struct expr *free; // the variable of its depth or width
    struct point labels;
    // The operands that are not tiles. One has the queries and one has the keys, if it has either.
    const struct expr *query_operand, *key_operand;
    struct matrix staged_queries; // for SCORES
    struct panels packed;         // the operand that the mma wants on its right
    struct matrix tile;           // of scores, or of the value that is consumed
    const struct expr *value;     // the load of the scores, or what is consumed
    int sweep;                    // -1 for scores that nothing uses
    struct row_factor row_factor;
    struct matrix sums;       // of a consumer
    struct partials partials; // which hold the sums, if tasks share what is summed over
    axis_set summed_batch;
    struct total total; // for OVER_KEYS, if it sums over batch axes
};

struct chain_row {
    const struct member *member;
    int work;
    const struct buffer *lanes, *results; // each row's vector of partial results, and their fold
    const struct buffer *segments;        // each segment's results, when keys are split
};

struct chain_sum {
    struct total total;
    axis_set summed_batch;
    bool is_owned;  // each element has one task, so there is one copy
    bool is_opened; // the first batch stores, and later ones add: no clearing is needed
};

struct chain {
    struct lowering *lowering;
    struct builder *builder;
    const struct kernel *kernel;
    struct axes queries, keys;
    // The batch axes: those that tasks share out, those that a task loops over, and within them
    // those that the keys' sums run over.
    axis_set owned, looped, summed;
    axis_set reusing; // batch axes along which a tensor as large as a head's scores is shared
    struct point point;

    const struct dim *block_queries, *block_keys, *query_blocks, *key_blocks;
    const struct expr *query_block, *key_block;
    struct span query, key; // of the current tile
    struct span key_range;  // of blocks that a sweep covers

    bool is_gemv;               // too few queries to pack anything for
    bool splits_keys;           // tasks share out the keys of a row
    const struct dim *parts;    // of a head's queries
    const struct dim *segments; // of a head's keys
    const struct dim *copies;   // of the totals that have no owner, or NULL
    const struct expr *part, *copy;

    LIST(struct chain_contraction) contractions;
    LIST(struct chain_row) rows;
    LIST(struct chain_sum) sums; // reductions and scatters of tiles
    struct row_program program;
    struct matrix saved_tile; // where the current tile is in any buffer of saved values
    struct closure closure;
    int checked_sweeps; // that run before the closure's rows can be checked
    const struct buffer *open_blocks;
    const struct buffer *repeats; // a flag: the block of queries takes its factors early
};

// NOLINTBEGIN(bugprone-macro-parentheses): `each` is declared here
#define EACH_CONTRACTION(each, chain)                                                              \
    for (struct chain_contraction *each = (chain)->contractions.items;                             \
         each && each < (chain)->contractions.items + (chain)->contractions.count; each++)
// NOLINTEND(bugprone-macro-parentheses)

// plan.c

void plan_chain(struct chain *chain);
struct register_tile usual_tile(const struct chain *chain, enum dtype left, enum dtype right);
// The position among the batch axes of `set`, and how many there are.
const struct expr *batch_position(struct chain *chain, axis_set set);
const struct dim *batch_count(const struct chain *chain, axis_set set);
// Gives each batch axis of `set` its value from a position among them, or loops over them all.
void enter_position(struct chain *chain, axis_set set, const struct expr *position);
void enter_axes(struct chain *chain, axis_set set);
// The multiply-adds for one position among the owned axes.
const struct dim *head_work(struct chain *chain);

// program.c: builds the row program, once the totals are planned.

void lower_chain(struct chain *chain);

// row_factor.c

// What `consumer` is to contract in place of `value`.
const struct expr *defer_row_factor(struct chain *chain, struct chain_contraction *consumer,
                                    const struct expr *value);
// These go before and after a block's sweeps, which they repeat if sums were left out of range.
void enter_attempts(struct chain *chain);
void check_deferred_sums(struct chain *chain);
const struct expr *apply_row_factor(struct chain *chain, struct row_factor factor,
                                    const struct expr *sum);

// products.c

void pack_keys(struct chain *chain);
void stage_queries(struct chain *chain, int first_sweep, int end_sweep);
void clear_query_sums(struct chain *chain, int first_sweep, int end_sweep);
void add_scores(struct chain *chain, const struct chain_contraction *product,
                struct upcoming upcoming);
void add_consumer(struct chain *chain, const struct chain_contraction *consumer);
void finish_queries(struct chain *chain);

// sweep.c

// Whether the current tile is to be computed.
const struct expr *open_flag(struct chain *chain);
// Readies the row reductions of some sweeps.
void clear_rows(struct chain *chain, int first_sweep, int end_sweep);
void add_chain_sweep(struct chain *chain, int sweep);

// skip.c: every sweep, skipping the closed tiles.

void sweep_open_tiles(struct chain *chain);

// key_sums.c

bool has_key_sums(struct chain *chain);
// These go before and after a head's blocks of queries. The second may add a phase.
void begin_key_sums(struct chain *chain);
void finish_key_sums(struct chain *chain);

// segments.c

void schedule_segments(struct chain *chain);
