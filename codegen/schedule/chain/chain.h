// The chain schedule: products that give tiles of scores, a row program over those tiles, and
// consumers of any value in that program. No tensor of the size of the scores is ever stored.
//
//   choose.c      makes the plan: the instruction, the register tile and the blocks
//   arrange.c     sorts the axes, and lowers the operands of the contractions
//   grid.c        shares the work out, for any number of threads
//   program.c     builds the row program; row_factor.c and online.c spare it sweeps and memory
//   masks/        finds the tiles that need no work
//   tasks.c       builds tile IR from all that, and is the place to start reading
//   sweep.c       one pass over the keys; attempts.c repeats passes whose guesses failed
//   products.c    multiplies, and packing.c keeps the keys' panels
//   key_sums.c    consumers that sum over the queries
//   segments.c    rows whose keys several tasks share
#pragma once

#include "codegen/schedule/chain/masks/masks.h"
#include "codegen/schedule/factor.h"
#include "codegen/schedule/partials.h"
#include "codegen/schedule/product/request.h"
#include "codegen/schedule/totals.h"

struct chain_plan {
    enum algorithm algorithm;
    struct register_tile
        tile; // of the first product, and of any whose best instruction is the same
    const struct instruction *best;
    enum split split; // SPLIT_COLUMNS lets tasks share out the keys of a row
    int64_t block_queries, block_keys;
    int64_t chunk_keys;  // that an online softmax takes at a time
    int64_t block_depth; // of a depth or width that is multiplied in blocks; 0 if none is that long
    int64_t share_work;  // the multiply-adds that are worth a task
};

// How tasks share a head. These depend on the run's sizes and threads.
struct chain_grid {
    const struct dim *parts;     // of its blocks of queries
    const struct dim *key_parts; // of its blocks of keys, of which a task has one in each round
    const struct dim *segments;  // of each block of queries' open tiles
    const struct dim *rounds;
    bool owns_keys;     // a task is one block of keys for good, with all the queries
    bool shares_summed; // the parts are of the summed batch axes too
};

struct chain_task {
    const struct expr *part, *key_part, *segment;
    const struct expr *is_first, *is_last; // of the rounds
    const struct expr *copy;               // of the totals that have no owner
};

enum contraction_kind {
    SCORES,       // [queries, depth] by [keys, depth] gives a tile, as Q K' does
    OVER_KEYS,    // a tile by [keys, width] gives rows of the result, as P V does
    OVER_QUERIES, // a tile, transposed, by [queries, width] adds to every key's row, as P' dO does
};

// What the sums of a contraction over the keys are yet to be multiplied by.
struct row_factor {
    const struct expr *value;   // NULL for nothing
    const struct expr *is_kept; // where it is false, the row is 0
    bool is_narrow;             // the terms are rounded to a type of small range
    bool is_masked;             // some terms are 0 whatever the factor is
    // What a row's terms are multiplied by in its place: 1, or after all the factor.
    const struct expr *early;
};

// A sum of terms exp(x - shift), where the shift follows the maximum of x so far. Each of these is
// a value for each row.
struct rescaling {
    const struct expr *maximum, *shift;
    const struct expr *previous; // the maximum that the sums were formed with
    const struct expr *scale;    // which brings them up to date
};

struct chain_contraction {
    const struct member *member;
    enum contraction_kind kind;
    struct register_tile registers;
    const struct expr *free; // the variable of its depth or width
    struct point labels;
    // The operands that are not tiles. One has the queries and one has the keys, if it has either.
    const struct expr *query_operand, *key_operand;
    struct matrix staged_queries;   // for SCORES
    struct panels packed;           // the operand that the mma wants on its right
    const struct buffer *is_packed; // by block, if the keys' panels are kept
    struct matrix tile;             // of scores, or of the value that is consumed
    const struct expr *value;       // the load of the scores, or what is consumed
    int sweep;                      // -1 for scores that nothing uses
    struct row_factor row_factor;
    const struct rescaling *rescaling;
    struct matrix sums;       // of a consumer
    struct partials partials; // which hold sums that outlast a task
    axis_set summed_batch;
    struct total total; // for OVER_KEYS, if it sums over batch axes
};

struct chain_row {
    const struct member *member;
    int work;
    const struct buffer *lanes; // each row's vector of partial results
    const struct expr *result;  // their fold
    const struct rescaling *rescaling;
    const struct buffer *segments; // each segment's results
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
    struct chain_plan plan;
    struct chain_grid grid;
    struct chain_task task;

    struct axes queries, keys;
    // The batch axes: those that tasks share out, those that a task loops over, and within them
    // those that the keys' sums run over.
    axis_set owned, looped, summed;
    axis_set reusing; // batch axes along which a tensor as large as a head's scores is shared
    struct point point;
    const struct dim *block_keys, *query_blocks, *key_blocks;
    const struct expr *query_block, *key_block;
    struct span query, key; // of the current tile

    LIST(struct chain_contraction) contractions;
    LIST(struct chain_row) rows;
    LIST(struct chain_sum) sums; // reductions and scatters of tiles

    struct row_program program;
    bool is_online; // all its sweeps go over one chunk of keys before the next
    LIST(struct rescaling *) rescalings;
    const struct expr *slot;    // the current tile's place among those that a sweep covers
    struct matrix saved_tile;   // where that is in any buffer of saved values
    int attempted_sweeps;       // that run before their guesses can be checked
    const struct expr *repeats; // a flag: the block of queries takes its factors early
    struct mask mask;
};

// NOLINTBEGIN(bugprone-macro-parentheses): `each` is declared here
#define EACH_CONTRACTION(each, chain)                                                              \
    for (struct chain_contraction *each = (chain)->contractions.items;                             \
         each && each < (chain)->contractions.items + (chain)->contractions.count; each++)
#define EACH_ROW(each, chain)                                                                      \
    for (struct chain_row *each = (chain)->rows.items;                                             \
         each && each < (chain)->rows.items + (chain)->rows.count; each++)
// NOLINTEND(bugprone-macro-parentheses)

static inline const struct work *work_of(const struct chain *chain, const struct chain_row *row) {
    return &chain->program.works.items[row->work];
}

// Some of a task's open tiles, by their places in its list.
struct tiles {
    const struct expr *first, *count;
};

// choose.c

struct chain_plan choose_chain_plan(const struct lowering *lowering);
struct register_tile registers_for(const struct chain *chain, enum dtype left, enum dtype right);
const char *chain_plan_text(struct context *context, const struct chain_plan *plan);

// arrange.c

void arrange_chain(struct chain *chain);
axis_set batch_axes(const struct kernel *kernel);
// The batch axes that `value` varies along.
axis_set batch_axes_of(const struct chain *chain, const struct expr *value);
// The position among the batch axes of `set`, and how many there are.
const struct expr *batch_position(struct chain *chain, axis_set set);
const struct dim *batch_count(const struct chain *chain, axis_set set);
// Gives each batch axis of `set` its value from a position among them, or loops over them all.
void enter_position(struct chain *chain, axis_set set, const struct expr *position);
void enter_axes(struct chain *chain, axis_set set);
// Local scratch with a value for each query of a block, as the load that reads it.
const struct expr *add_row_values(struct chain *chain, const char *name, enum dtype dtype);

// grid.c

// All but the segments, which wait for the row program.
struct chain_grid cut_chain(struct chain *chain);
void cut_segments(struct chain *chain);
const struct dim *tasks_per_head(const struct chain *chain);
// Starts the phase, and binds the owned axes and `task`.
void begin_chain_task(struct chain *chain, const struct dim *copies);
// 1 if `parts` are several, and else 0.
const struct dim *are_several(const struct chain *chain, const struct dim *parts);
void enter_query_blocks(struct chain *chain);
// Loops over the task's blocks of keys among `count` from `first` on, or among all.
void enter_some_key_blocks(struct chain *chain, const struct expr *first, const struct expr *count);
void enter_key_blocks(struct chain *chain);

// program.c: builds the row program, once the totals are planned.

void lower_chain(struct chain *chain);
struct chain_contraction *contraction_for(struct chain *chain, const struct member *member);

// row_factor.c

// What `consumer` is to contract in place of `value`.
const struct expr *defer_row_factor(struct chain *chain, struct chain_contraction *consumer,
                                    const struct expr *value);
void set_early_factors(struct chain *chain);
// Sets `repeats` if the sums may have left their range.
void check_deferred_sums(struct chain *chain);
const struct expr *apply_row_factor(struct chain *chain, struct row_factor factor,
                                    const struct expr *sum);

// online.c

// Sets `is_online` if the row program allows it, and its keys are many or may be split.
void find_online_form(struct chain *chain);
void sweep_online(struct chain *chain, struct tiles tiles);
// Sets each rescaling's scale from its previous maximum, and applies it to a sum.
void set_scales(struct chain *chain);
const struct expr *rescaled(struct chain *chain, const struct rescaling *rescaling,
                            const struct expr *sum);

// sweep.c

// Readies the row reductions and the consumers of some sweeps. The second runs them too.
void clear_sweeps(struct chain *chain, int first_sweep, int end_sweep);
void run_sweeps(struct chain *chain, int first_sweep, int end_sweep, struct tiles tiles);
void add_chain_sweep(struct chain *chain, int sweep, struct tiles tiles);
// Zeroes the places that skipped tiles have in stored tensors.
void clear_closed_tiles(struct chain *chain);

// attempts.c: every sweep of a block of queries.

void sweep_block(struct chain *chain);

// packing.c

// Gives room to the panels that are kept. Where threads share them, it adds the phase that packs.
void keep_key_panels(struct chain *chain);
// Forgets the panels that change along the summed axes, or else the others.
void forget_key_panels(struct chain *chain, bool along_summed);
struct factor key_factor(struct chain *chain, const struct chain_contraction *contraction,
                         struct span free);
// The panels of the current tile, for a block of the depth or width.
struct panels key_panels(struct chain *chain, const struct chain_contraction *contraction,
                         struct span free);

// products.c

void place_query_sums(struct chain *chain);
void stage_queries(struct chain *chain);
void clear_query_sums(struct chain *chain, int first_sweep, int end_sweep);
// The load of a consumer's sum for the current query and step of its width.
const struct expr *query_sum(struct chain *chain, const struct chain_contraction *consumer);
void add_scores(struct chain *chain, const struct chain_contraction *product,
                struct upcoming upcoming);
void add_consumer(struct chain *chain, const struct chain_contraction *consumer);
void finish_queries(struct chain *chain);

// key_sums.c

bool has_key_sums(const struct chain *chain);
// These go before and after a head's blocks of queries. The second may add a phase.
void begin_key_sums(struct chain *chain);
void finish_key_sums(struct chain *chain);

// segments.c

void plan_segments(struct chain *chain);
// The task's share of the open tiles, which in the last round is all of them.
struct tiles segment_tiles(struct chain *chain);
void leave_segment(struct chain *chain);
// Gives the rows and the sums as if one task had swept every segment.
void merge_segments(struct chain *chain);
