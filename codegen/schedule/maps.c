#include "codegen/schedule/maps.h"

#include "codegen/schedule/runs.h"
#include "codegen/substitute.h"

struct map *add_map(struct builder *builder, struct span rows, struct span columns,
                    store_list stores) {
    if (stores.count == 0)
        return NULL;
    struct map *map = &add_statement(builder, STATEMENT_MAP)->map;
    map->rows = rows;
    map->columns = columns;
    for (int i = 0; i < stores.count; i++)
        PUSH(builder->context, map->stores, stores.items[i]);
    return map;
}

void add_store(struct builder *builder, struct span rows, struct span columns, struct store store) {
    add_map(builder, rows, columns, (store_list){&store, 1});
}

void add_block_map(struct builder *builder, struct span rows, struct span columns,
                   store_list stores) {
    enum {
        ELEMENTS_AHEAD = 2048,
        USUAL_WIDTH = 128, // where that is known only at run time
    };
    struct map *map = add_map(builder, rows, columns, stores);
    const struct dim *width = span_capacity(builder, columns);
    if (!map || width == columns.variable->dim)
        return;
    int64_t run = dim_is_constant(width) ? width->constant : USUAL_WIDTH;
    map->prefetch_rows = (int)((ELEMENTS_AHEAD + run - 1) / run);
}

void add_fill(struct builder *builder, const struct buffer *buffer, const struct expr *index,
              const struct expr *count, const struct expr *value) {
    const struct dim *most = index_range(builder->context, count).high;
    const struct expr *element = expr_variable(builder->pool, "element", most);
    add_store(builder, single_span(builder),
              (struct span){element, index_constant(builder->pool, 0), count},
              (struct store){buffer, index_add(builder->pool, index, element), value});
}

const struct expr *add_scalar(struct builder *builder, const char *name, enum dtype dtype) {
    return expr_load(builder->pool, dtype,
                     add_scratch(builder, SPACE_LOCAL, name, dtype, fixed(builder, 1)),
                     index_constant(builder->pool, 0), NULL);
}

struct store assignment(const struct expr *place, const struct expr *value) {
    return (struct store){place->buffer, place->operands[0], value};
}

struct store combination(const struct expr *place, enum op combine, const struct expr *value) {
    return (struct store){place->buffer, place->operands[0], value, .combines = true,
                          .combine = combine};
}

void assign(struct builder *builder, const struct expr *place, const struct expr *value) {
    add_store(builder, single_span(builder), single_span(builder), assignment(place, value));
}

// How far `index` moves from lane to lane, or NULL if that varies. A quotient by whole vectors
// stays the same within one, given that blocks begin at whole vectors.
static const struct dim *lane_stride(struct builder *builder, const struct expr *index,
                                     const struct expr *variable) {
    struct context *context = builder->context;
    if (index == variable || !expr_uses(context, index, variable))
        return fixed(builder, index == variable);
    if (index->kind == EXPR_QUOTIENT) {
        const struct dim *stride = lane_stride(builder, index->operands[0], variable);
        bool steady =
            stride &&
            (dim_equals(stride, 0) ||
             (dim_equals(stride, 1) && dim_is_multiple(index->dim, target_lanes(builder->target))));
        return steady ? fixed(builder, 0) : NULL;
    }
    if (index->kind != EXPR_SUM)
        return NULL;
    const struct dim *total = fixed(builder, 0);
    for (int i = 0; i < index->operand_count; i++) {
        const struct dim *stride = lane_stride(builder, index->operands[i], variable);
        if (!stride)
            return NULL;
        total = dim_add(context, total, times(builder, stride, index->coefficients[i]));
    }
    return total;
}

static bool is_scattered(struct builder *builder, const struct expr *index,
                         const struct expr *variable) {
    const struct dim *stride = lane_stride(builder, index, variable);
    return !stride || !(dim_equals(stride, 0) || dim_equals(stride, 1));
}

bool pairs_lanes(struct builder *builder, const struct expr *index, const struct expr *variable) {
    struct expr_pool *pool = builder->pool;
    const struct expr *half = index_quotient(pool, variable, fixed(builder, 2));
    const struct expr *odd = index_remainder(pool, variable, fixed(builder, 2));
    return !expr_uses(builder->context, index_sub(pool, index, half), variable) ||
           !expr_uses(builder->context, index_sub(pool, index, odd), variable);
}

static int count_scattered(struct builder *builder, expr_list exprs, const struct expr *variable) {
    int count = 0;
    for (int i = 0; i < exprs.count; i++)
        count += exprs.items[i]->kind == EXPR_LOAD &&
                 is_scattered(builder, exprs.items[i]->operands[0], variable) &&
                 !pairs_lanes(builder, exprs.items[i]->operands[0], variable);
    return count;
}

int scattered_loads(struct builder *builder, const struct expr *value,
                    const struct expr *variable) {
    return count_scattered(builder, exprs_below(builder->context, &value, 1), variable);
}

int scattered_stores(struct builder *builder, store_list stores, const struct expr *variable) {
    int count = 0;
    for (int i = 0; i < stores.count; i++)
        count += is_scattered(builder, stores.items[i].index, variable);
    return count;
}

int scattered_operands(struct builder *builder, store_list stores, const struct expr *variable) {
    return count_scattered(builder, store_exprs(builder->context, stores), variable);
}

bool as_matrix(struct builder *builder, const struct buffer *buffer, const struct expr *index,
               struct span rows, struct span columns, struct matrix *matrix) {
    struct expr_pool *pool = builder->pool;
    *matrix = (struct matrix){buffer, index, index_stride(builder->context, index, rows.variable),
                              index_stride(builder->context, index, columns.variable)};
    if (!matrix->row_stride || !matrix->column_stride)
        return false;
    index = expr_substitute(pool, index, rows.variable, rows.begin);
    matrix->index = expr_substitute(pool, index, columns.variable, columns.begin);
    return true;
}

static void note_upcoming(struct builder *builder, upcoming_list *blocks, const struct expr *load,
                          struct span rows, struct span columns) {
    struct upcoming block = {.element_bytes = dtype_table[load->dtype].bits / 8};
    if (load->buffer->space != SPACE_ARGUMENT || !block.element_bytes ||
        !as_matrix(builder, load->buffer, load->operands[0], rows, columns, &block.matrix) ||
        !dim_equals(block.matrix.column_stride, 1) || dim_equals(block.matrix.row_stride, 0))
        return;
    for (int i = 0; i < blocks->count; i++)
        if (blocks->items[i].matrix.buffer == load->buffer &&
            blocks->items[i].matrix.index == block.matrix.index)
            return;
    PUSH(builder->context, *blocks, block);
}

upcoming_list upcoming_blocks(struct builder *builder, store_list stores, struct span rows,
                              struct span columns) {
    upcoming_list blocks = {0};
    expr_list exprs = store_exprs(builder->context, stores);
    for (int i = 0; i < stores.count; i++) {
        const struct store *store = &stores.items[i];
        PUSH(builder->context, exprs,
             expr_load(builder->pool, store->value->dtype, store->buffer, store->index, NULL));
    }
    for (int i = 0; i < exprs.count; i++)
        if (exprs.items[i]->kind == EXPR_LOAD)
            note_upcoming(builder, &blocks, exprs.items[i], rows, columns);
    return blocks;
}

// Whether `store` is contiguous along `rows` and can be reached by a transpose.
static bool can_transpose(struct builder *builder, const struct store *store, struct span rows,
                          struct span columns, struct matrix *to) {
    return is_transposable(store) && is_scattered(builder, store->index, columns.variable) &&
           as_matrix(builder, store->buffer, store->index, columns, rows, to) &&
           dim_equals(to->column_stride, 1);
}

static int cost_along(struct builder *builder, struct span rows, struct span columns,
                      store_list stores) {
    enum {
        TRANSPOSED = 1,
        SCATTERED = 4
    };
    int cost = SCATTERED * (scattered_operands(builder, stores, columns.variable) +
                            scattered_stores(builder, stores, columns.variable));
    struct matrix to;
    for (int i = 0; i < stores.count; i++)
        if (can_transpose(builder, &stores.items[i], rows, columns, &to))
            cost -= SCATTERED - TRANSPOSED;
    // One column leaves every lane but one idle.
    return cost + (is_at_most(span_capacity(builder, columns), 1) ? 2 * SCATTERED : 0);
}

void add_transposing_map(struct builder *builder, struct span first, struct span second,
                         store_list stores) {
    if (builder->has_runs)
        add_map_by_runs(builder, first, second, stores);
    else if (cost_along(builder, second, first, stores) <
             cost_along(builder, first, second, stores))
        add_directed_map(builder, second, first, stores);
    else
        add_directed_map(builder, first, second, stores);
}

void add_directed_map(struct builder *builder, struct span rows, struct span columns,
                      store_list stores) {
    struct context *context = builder->context;
    store_list direct = {0};
    LIST(struct transpose) transposes = {0};
    for (int i = 0; i < stores.count; i++) {
        struct store store = stores.items[i];
        const struct expr *value = store.value;
        struct transpose transpose = {.rows = rows.count,
                                      .columns = columns.count,
                                      .element_bytes = dtype_table[value->dtype].bits / 8};
        if (!can_transpose(builder, &store, rows, columns, &transpose.to)) {
            PUSH(context, direct, store);
            continue;
        }
        if (!is_plain_load(value) ||
            !as_matrix(builder, value->buffer, value->operands[0], rows, columns,
                       &transpose.from) ||
            !dim_equals(transpose.from.column_stride, 1)) {
            transpose.from = add_tile(builder, "staged", value->dtype, span_capacity(builder, rows),
                                      span_capacity(builder, columns));
            PUSH(context, direct,
                 (struct store){transpose.from.buffer,
                                tile_index(builder, transpose.from, rows, columns), value});
            struct store *kept = NEW(context, struct store, 1);
            *kept = store;
            transpose.completes = kept;
        }
        PUSH(context, transposes, transpose);
    }
    add_block_map(builder, rows, columns, direct);
    for (int i = 0; i < transposes.count; i++)
        add_statement(builder, STATEMENT_TRANSPOSE)->transpose = transposes.items[i];
}

void add_scan(struct builder *builder, struct scan scan) {
    add_statement(builder, STATEMENT_SCAN)->scan = scan;
}

void clear_matrix(struct builder *builder, struct matrix matrix, const struct dim *rows,
                  enum dtype dtype) {
    add_fill(builder, matrix.buffer, matrix.index,
             index_dim(builder->pool, times(builder, rows, matrix.row_stride)),
             expr_real(builder->pool, dtype, 0));
}
