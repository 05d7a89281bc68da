#include "codegen/tile.h"

static void add_span(struct context *context, expr_list *exprs, struct span span) {
    PUSH(context, *exprs, span.begin);
    PUSH(context, *exprs, span.count);
}

static void add_all(struct context *context, expr_list *exprs, const struct expr *const *items,
                    int count) {
    for (int i = 0; i < count; i++)
        if (items[i])
            PUSH(context, *exprs, items[i]);
}

expr_list store_roots(struct context *context, store_list stores) {
    expr_list roots = {0};
    for (int i = 0; i < stores.count; i++) {
        const struct store *store = &stores.items[i];
        const struct expr *items[] = {store->index, store->value, store->guard};
        add_all(context, &roots, items, COUNT_OF(items));
    }
    return roots;
}

expr_list store_exprs(struct context *context, store_list stores) {
    expr_list roots = store_roots(context, stores);
    return exprs_below(context, roots.items, roots.count);
}

static void add_panels(struct context *context, buffer_list *buffers, const struct panels *panels) {
    PUSH(context, *buffers, panels->matrix.buffer);
    if (panels->table)
        PUSH(context, *buffers, panels->table);
}

buffer_list statement_results(struct context *context, const struct statement *statement) {
    buffer_list buffers = {0};
    switch (statement->kind) {
    case STATEMENT_MAP:
        for (int i = 0; i < statement->map.stores.count; i++)
            PUSH(context, buffers, statement->map.stores.items[i].buffer);
        break;
    case STATEMENT_MMA:
        PUSH(context, buffers, statement->mma.c.buffer);
        break;
    case STATEMENT_UNPACK:
        PUSH(context, buffers, statement->unpack.to.matrix.buffer);
        break;
    case STATEMENT_TRANSPOSE:
        PUSH(context, buffers, statement->transpose.to.buffer);
        break;
    case STATEMENT_SCAN:
        PUSH(context, buffers, statement->scan.tile.buffer);
        break;
    case STATEMENT_LOOP:
    case STATEMENT_IF:
        break;
    }
    return buffers;
}

buffer_list tile_operands(struct context *context, const struct statement *statement) {
    buffer_list buffers = {0};
    switch (statement->kind) {
    case STATEMENT_MMA:
        PUSH(context, buffers, statement->mma.a.buffer);
        add_panels(context, &buffers, &statement->mma.b);
        break;
    case STATEMENT_UNPACK:
        add_panels(context, &buffers, &statement->unpack.from);
        break;
    case STATEMENT_TRANSPOSE:
        PUSH(context, buffers, statement->transpose.from.buffer);
        break;
    case STATEMENT_SCAN:
        PUSH(context, buffers, statement->scan.tile.buffer);
        break;
    case STATEMENT_LOOP:
    case STATEMENT_IF:
    case STATEMENT_MAP:
        break;
    }
    return buffers;
}

expr_list statement_exprs(struct context *context, const struct statement *statement) {
    expr_list exprs = {0};
    switch (statement->kind) {
    case STATEMENT_LOOP:
        add_span(context, &exprs, statement->loop);
        break;
    case STATEMENT_IF:
        PUSH(context, exprs, statement->condition);
        break;
    case STATEMENT_MAP: {
        expr_list roots = store_roots(context, statement->map.stores);
        add_span(context, &exprs, statement->map.rows);
        add_span(context, &exprs, statement->map.columns);
        add_all(context, &exprs, roots.items, roots.count);
        break;
    }
    case STATEMENT_MMA: {
        const struct mma *mma = &statement->mma;
        const struct expr *items[] = {mma->a.index,
                                      mma->b.matrix.index,
                                      mma->c.index,
                                      mma->upcoming[0].matrix.index,
                                      mma->upcoming[1].matrix.index,
                                      mma->upcoming[2].matrix.index,
                                      mma->upcoming[3].matrix.index,
                                      mma->ahead.index,
                                      mma->rows,
                                      mma->columns,
                                      mma->depth,
                                      mma->accumulate};
        add_all(context, &exprs, items, COUNT_OF(items));
        break;
    }
    case STATEMENT_UNPACK: {
        const struct unpack *unpack = &statement->unpack;
        const struct expr *items[] = {unpack->from.matrix.index, unpack->to.matrix.index,
                                      unpack->columns, unpack->depth};
        add_all(context, &exprs, items, COUNT_OF(items));
        break;
    }
    case STATEMENT_SCAN: {
        const struct scan *scan = &statement->scan;
        const struct expr *items[] = {scan->tile.index, scan->rows, scan->columns};
        add_all(context, &exprs, items, COUNT_OF(items));
        break;
    }
    case STATEMENT_TRANSPOSE: {
        const struct transpose *move = &statement->transpose;
        const struct expr *items[] = {move->from.index, move->to.index, move->rows, move->columns};
        add_all(context, &exprs, items, COUNT_OF(items));
        break;
    }
    }
    return exprs;
}

static void gather_statements(struct context *context, statement_list body, statement_list *all) {
    for (int i = 0; i < body.count; i++) {
        PUSH(context, *all, body.items[i]);
        gather_statements(context, body.items[i]->body, all);
        gather_statements(context, body.items[i]->otherwise, all);
    }
}

statement_list tile_statements(struct context *context, const struct tile_kernel *kernel) {
    statement_list all = {0};
    for (int i = 0; i < kernel->phases.count; i++)
        gather_statements(context, kernel->phases.items[i]->body, &all);
    return all;
}

static void collect_dim(struct tile_kernel *kernel, const struct dim *dim) {
    struct context *context = kernel->pool.context;
    if (!dim || dim_is_constant(dim))
        return;
    void **slot = table_slot(context, &kernel->scalar_slots, &dim, sizeof(struct dim *));
    if (!*slot) {
        *slot = duplicate(context, &kernel->scalars.count, sizeof(int));
        PUSH(context, kernel->scalars, dim);
    }
}

static void collect_buffer(struct tile_kernel *kernel, const struct buffer *buffer) {
    for (; buffer; buffer = buffer->shared) {
        collect_dim(kernel, buffer->offset);
        collect_dim(kernel, buffer->is_shared);
    }
}

static void collect_matrix(struct tile_kernel *kernel, struct matrix matrix) {
    collect_buffer(kernel, matrix.buffer);
    collect_dim(kernel, matrix.row_stride);
    collect_dim(kernel, matrix.column_stride);
}

static void collect_panels(struct tile_kernel *kernel, const struct panels *panels) {
    collect_matrix(kernel, panels->matrix);
    collect_dim(kernel, panels->panel_stride);
    collect_buffer(kernel, panels->table);
}

static void collect_statement(struct tile_kernel *kernel, const struct statement *statement) {
    if (statement->kind == STATEMENT_MAP) {
        for (int i = 0; i < statement->map.stores.count; i++)
            collect_buffer(kernel, statement->map.stores.items[i].buffer);
    } else if (statement->kind == STATEMENT_MMA) {
        collect_matrix(kernel, statement->mma.a);
        collect_panels(kernel, &statement->mma.b);
        collect_matrix(kernel, statement->mma.c);
        collect_buffer(kernel, statement->mma.ahead.buffer);
        collect_dim(kernel, statement->mma.ahead.panel_stride);
        for (int i = 0; i < MAX_UPCOMING && statement->mma.upcoming[i].element_bytes; i++)
            collect_matrix(kernel, statement->mma.upcoming[i].matrix);
    } else if (statement->kind == STATEMENT_UNPACK) {
        collect_panels(kernel, &statement->unpack.from);
        collect_panels(kernel, &statement->unpack.to);
    } else if (statement->kind == STATEMENT_TRANSPOSE) {
        collect_matrix(kernel, statement->transpose.from);
        collect_matrix(kernel, statement->transpose.to);
    } else if (statement->kind == STATEMENT_SCAN) {
        collect_matrix(kernel, statement->scan.tile);
    }
}

void tile_collect_scalars(struct tile_kernel *kernel) {
    struct context *context = kernel->pool.context;
    statement_list statements = tile_statements(context, kernel);
    expr_list roots = {0};
    for (int i = 0; i < statements.count; i++) {
        expr_list own = statement_exprs(context, statements.items[i]);
        add_all(context, &roots, own.items, own.count);
        collect_statement(kernel, statements.items[i]);
    }
    expr_list exprs = exprs_below(context, roots.items, roots.count);
    for (int i = 0; i < exprs.count; i++) {
        const struct expr *expr = exprs.items[i];
        collect_buffer(kernel, expr->buffer);
        if (expr->kind != EXPR_VARIABLE)
            collect_dim(kernel, expr->dim);
        for (int j = 0; expr->coefficients && j < expr->operand_count; j++)
            collect_dim(kernel, expr->coefficients[j]);
    }
}

int tile_scalar_slot(const struct tile_kernel *kernel, const struct dim *dim) {
    const int *slot = table_find(&kernel->scalar_slots, &dim, sizeof(struct dim *));
    return slot ? *slot : -1;
}
