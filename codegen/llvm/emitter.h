// The state of emitting one kernel, and the parts of the emitter that read tile IR.
//
// A map's column loop advances by steps of one or more vectors, called parts. An expression is
// evaluated for the current part, as a scalar where all of its lanes are the same.
#pragma once

#include "codegen/bounds.h"
#include "codegen/llvm/memory.h"
#include "codegen/tile.h"

// How an expression differs between the lanes of a vector.
enum spread {
    SPREAD_UNIFORM,
    SPREAD_LINEAR, // an index that grows by `stride` from lane to lane
    SPREAD_VARYING,
};

// What an expression can be evaluated to.
enum form {
    FORM_VALUE,
    FORM_BITS,   // of a load: before decoding
    FORM_FIRST,  // of an index: lane 0
    FORM_STEADY, // of an index: see index_steady()
    FORM_TABLE,  // see `nibbles`
    FORM_COUNT,
};

enum {
    WHOLE_STEP = 1 << 16
};

struct facts {
    bool by_row, by_column; // whether it depends on that variable of the map
    enum spread spread;
    int64_t stride; // if it varies, that of its linear part
    // A power of two. Within each group of this many parts, what is uniform stays the same and what
    // is linear goes on growing by its stride.
    int run;
    // Of an s64. The alignment is that of lane 0 of part 0.
    struct bounds bounds;
    bool is_moderate; // an s64 that is too small to wrap, in itself or in a difference
    // The 4-bit load that it is a function of, if all else in it is uniform.
    const struct expr *nibbles;
    // Checkpoints are evaluated first and in order, which limits the depth of recursion.
    int height;
    bool is_checkpoint;

    struct memo {
        ssa value;
        int part;
    } memos[FORM_COUNT];
};

struct emitter {
    struct code *code;
    const struct tile_kernel *kernel;
    ssa arguments, scalars, shared, local;
    ssa *variables;                   // by id
    struct facts *facts;              // by id
    expr_list bound;                  // the variables of the phase and of the loops that are open
    const struct statement *outlined; // NULL, or the loop that gets a function of its own

    // The statement being emitted.
    expr_list exprs;
    const struct map *map;
    bool is_scalar; // no vectors: not a map, or a map of one column
    // How far loads may be hoisted: any; those of what the map stores; those that go by column.
    struct scope *load_scope, *row_scope, *column_scope;

    int part;
    ssa mask; // NULL, or the part's lanes that are within the span; lane 0 always is
};

static inline struct facts *facts_of(const struct emitter *emitter, const struct expr *expr) {
    return &emitter->facts[expr->id];
}

// analyse.c

// Starts a statement, in the current scope.
void analyse_statement(struct emitter *emitter, const struct statement *statement);
// Starts a step, whose first column is a multiple of `alignment`.
void analyse_step(struct emitter *emitter, int64_t alignment);
// Whether a sum's term is uniform, or the column times a constant.
bool term_is_linear(const struct emitter *emitter, const struct expr *sum, int term);
// Whether an index is the quotient of one that grows by 1 from lane to lane.
bool divides_sequence(const struct emitter *emitter, const struct expr *index);
bool same_buffer(const struct buffer *a, const struct buffer *b);

// evaluate.c

ssa evaluate_dim(struct emitter *emitter, const struct dim *dim);
ssa evaluate_buffer(struct emitter *emitter, const struct buffer *buffer);
void evaluate_checkpoints(struct emitter *emitter, expr_list exprs);
ssa evaluate_expr(struct emitter *emitter, const struct expr *expr);
// The bits that a load finds.
ssa evaluate_load(struct emitter *emitter, const struct expr *load);
// As it would be in memory.
ssa evaluate_bits(struct emitter *emitter, const struct expr *expr);
// Gives that form of `expr` for `part`, from `compute` unless it is known already.
ssa remembered(struct emitter *emitter, const struct expr *expr, enum form form, int part,
               ssa (*compute)(struct emitter *, const struct expr *));

// indices.c

ssa index_value(struct emitter *emitter, const struct expr *index);
ssa index_first(struct emitter *emitter, const struct expr *index);
// Sets how far each lane is from lane 0, if that is the same in every vector.
bool index_pattern(const struct emitter *emitter, const struct expr *index, int64_t *offsets);
// Whether an index that varies is linear in this part after all. NULL if that is not worth asking.
ssa index_steady(struct emitter *emitter, const struct expr *index);
// Without a mask. `as_linear` is for an index that is steady.
struct place index_place(struct emitter *emitter, const struct buffer *buffer, enum dtype dtype,
                         const struct expr *index, bool as_linear);
// Follows the map's hint for one of its accesses.
void index_prefetch(struct emitter *emitter, const struct buffer *buffer, enum dtype dtype,
                    const struct expr *index);
// A comparison or cast of linear indices with no 64-bit lanes, or NULL if `expr` is not one.
ssa index_shortcut(struct emitter *emitter, const struct expr *expr);

// store.c

// What a store writes or combines.
struct payload {
    ssa value;  // bits, if the store does not combine
    ssa factor; // NULL, or what to multiply the value by
    ssa guard;
    bool is_reduced; // the value stands for all lanes together
};

struct payload payload_of(struct emitter *emitter, const struct store *store);
ssa payload_combine(struct code *code, const struct store *store, struct payload payload,
                    ssa total);
ssa store_identity(struct code *code, const struct store *store);
void emit_store(struct emitter *emitter, const struct store *store, struct payload payload);

// How many stores from `stores` on fill the gaps between each other's lanes; 1 if they do not.
int interleaved_count(const struct emitter *emitter, const struct store *stores, int count);
void emit_interleaved(struct emitter *emitter, const struct store *stores,
                      const struct payload *payloads, int count);

// The statements that work on tiles, in files of their names.

void emit_map(struct emitter *emitter, const struct map *map);
void emit_mma(struct emitter *emitter, const struct mma *mma);
void emit_unpack(struct emitter *emitter, const struct unpack *unpack);
void emit_transpose(struct emitter *emitter, const struct transpose *transpose);
void emit_scan(struct emitter *emitter, const struct scan *scan);

// outline.c

// The loop that best halves a long phase, or NULL.
const struct statement *choose_outlined(struct context *context, const struct phase *phase);
void emit_outlined(struct emitter *emitter, const struct statement *loop);

// statement.c

void emit_statement(struct emitter *emitter, const struct statement *statement);
void emit_entry(struct code *code, const struct tile_kernel *kernel, const char *symbol);
ssa matrix_address(struct emitter *emitter, const struct matrix *matrix, LLVMTypeRef type);
// Sets a span's variable, and opens its loop.
void span_open(struct emitter *emitter, const struct span *span, struct loop *loop);
