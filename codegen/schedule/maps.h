// Building maps, and judging which way a map should run.
#pragma once

#include "codegen/schedule/builder.h"

// NULL if there are no stores.
struct map *add_map(struct builder *builder, struct span rows, struct span columns,
                    store_list stores);
void add_store(struct builder *builder, struct span rows, struct span columns, struct store store);
// A map over a block of wider tensors. The hardware does not foresee such short runs of memory.
void add_block_map(struct builder *builder, struct span rows, struct span columns,
                   store_list stores);
// Sets `count` elements from `index` on.
void add_fill(struct builder *builder, const struct buffer *buffer, const struct expr *index,
              const struct expr *count, const struct expr *value);

void add_scan(struct builder *builder, struct scan scan);
// A value in local scratch, as the load that reads it.
const struct expr *add_scalar(struct builder *builder, const char *name, enum dtype dtype);
// The stores that set what a load reads, and that combine a value into it.
struct store assignment(const struct expr *place, const struct expr *value);
struct store combination(const struct expr *place, enum op combine, const struct expr *value);
void assign(struct builder *builder, const struct expr *place, const struct expr *value);

// Sets whole rows to 0, with their padding.
void clear_matrix(struct builder *builder, struct matrix matrix, const struct dim *rows,
                  enum dtype dtype);

// A map over both spans, with vectors along whichever suits memory; `second` on a tie. If loads run
// one way and stores the other, the values go through a transpose.
void add_transposing_map(struct builder *builder, struct span first, struct span second,
                         store_list stores);

// The same with vectors along `columns`.
void add_directed_map(struct builder *builder, struct span rows, struct span columns,
                      store_list stores);

// Whether lanes share neighbouring elements, at `j / 2` or `j % 2`, so a load is one shuffle.
bool pairs_lanes(struct builder *builder, const struct expr *index, const struct expr *variable);
// The accesses that need a gather or a scatter when vectors run along `variable`.
int scattered_loads(struct builder *builder, const struct expr *value, const struct expr *variable);
int scattered_stores(struct builder *builder, store_list stores, const struct expr *variable);
// The same for the loads of all that the stores compute.
int scattered_operands(struct builder *builder, store_list stores, const struct expr *variable);

// Sees memory as a matrix over the spans, if its index is linear in both.
bool as_matrix(struct builder *builder, const struct buffer *buffer, const struct expr *index,
               struct span rows, struct span columns, struct matrix *matrix);

// The blocks of tensors that a map of `stores` will load or store row by row. A product that comes
// before the map can fetch one, and hides a wait that the map could not.
typedef LIST(struct upcoming) upcoming_list;
upcoming_list upcoming_blocks(struct builder *builder, store_list stores, struct span rows,
                              struct span columns);

static inline bool is_plain_load(const struct expr *value) {
    return value->kind == EXPR_LOAD && value->operand_count == 1;
}

static inline bool is_transposable(const struct store *store) {
    return dtype_table[store->value->dtype].bits >= 32 && !store->combines && !store->guard;
}
