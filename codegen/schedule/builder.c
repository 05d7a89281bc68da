#include "codegen/schedule/builder.h"

enum {
    // Scalar operations that make handing a task to a thread worth it.
    TASK_COST = 1 << 16,
    // With this many tasks for each thread, an uneven last round no longer matters.
    TASKS_PER_THREAD = 8,
    // Rows that are a multiple of this many elements apart fall in a few cache sets.
    ALIASING_ROW = 256,
};

struct builder *builder_create(struct context *context, const struct target *target,
                               const struct dim *threads) {
    struct tile_kernel *kernel = NEW(context, struct tile_kernel, 1);
    kernel->pool.context = context;
    kernel->thread = expr_variable(&kernel->pool, "thread", threads);
    kernel->shared_bytes = kernel->local_bytes = dim_constant(context, 0);
    struct builder *builder = NEW(context, struct builder, 1);
    *builder = (struct builder){context, &kernel->pool, target, kernel, threads};
    return builder;
}

const struct dim *fixed(const struct builder *builder, int64_t value) {
    return dim_constant(builder->context, value);
}

const struct dim *times(const struct builder *builder, const struct dim *a, const struct dim *b) {
    return dim_mul(builder->context, a, b);
}

const struct dim *blocks_of(const struct builder *builder, const struct dim *extent,
                            const struct dim *size) {
    struct context *context = builder->context;
    // The maximum keeps the count one atom that is known not to be negative.
    return dim_max(context, dim_ceil_div(context, extent, size), fixed(builder, 0));
}

const struct dim *clamped(const struct builder *builder, const struct dim *value, int64_t low,
                          const struct dim *high) {
    struct context *context = builder->context;
    if (is_at_most(high, low) || is_at_most(value, low))
        return fixed(builder, low);
    return dim_max(context, dim_min(context, value, high), fixed(builder, low));
}

const struct dim *even_block(const struct builder *builder, const struct dim *extent,
                             const struct dim *count, int64_t unit) {
    struct context *context = builder->context;
    const struct dim *units = blocks_of(builder, extent, dim_scale(context, count, unit));
    return dim_scale(context, dim_max(context, units, fixed(builder, 1)), unit);
}

const struct dim *rows_within(const struct builder *builder, int64_t elements,
                              const struct dim *width, const struct dim *most) {
    return clamped(builder, dim_floor_div(builder->context, fixed(builder, elements), width), 1,
                   most);
}

const struct dim *parts_for_threads(const struct builder *builder, const struct dim *tasks,
                                    const struct dim *most) {
    struct context *context = builder->context;
    const struct dim *threads = builder->threads, *one = fixed(builder, 1);
    const struct dim *spare =
        dim_sub(context, tasks, times(builder, threads, dim_floor_div(context, tasks, threads)));
    const struct dim *wanted =
        blocks_of(builder, dim_scale(context, threads, TASKS_PER_THREAD), tasks);
    // No parts at all are wanted when the threads divide the tasks.
    const struct dim *parts =
        times(builder, dim_min(context, spare, one), dim_min(context, wanted, threads));
    return clamped(builder, parts, 1, most);
}

const struct expr *identity_of(struct builder *builder, enum op combine, enum dtype dtype) {
    return expr_literal(builder->pool, dtype, scalar_identity(combine, dtype));
}

const struct expr *counter(struct builder *builder, const char *name, const struct dim *count) {
    return dim_equals(count, 1) ? index_constant(builder->pool, 0)
                                : expr_variable(builder->pool, name, count);
}

struct span whole_span(struct builder *builder, const struct expr *variable) {
    return (struct span){variable, index_constant(builder->pool, 0),
                         index_dim(builder->pool, variable->dim)};
}

struct span block_span(struct builder *builder, const struct expr *variable,
                       const struct expr *index, const struct dim *size) {
    return inner_block(builder, whole_span(builder, variable), index, size);
}

struct span inner_block(struct builder *builder, struct span span, const struct expr *index,
                        const struct dim *size) {
    struct expr_pool *pool = builder->pool;
    const struct expr *skipped = index_scale(pool, index, size);
    const struct expr *left = index_sub(pool, span.count, skipped);
    if (skipped == index_constant(pool, 0) &&
        dim_is_at_most(builder->context, span_capacity(builder, span), size))
        return span;
    return (struct span){span.variable, index_add(pool, span.begin, skipped),
                         expr_binary(pool, OP_MIN, index_dim(pool, size), left)};
}

const struct expr *count_blocks(struct builder *builder, struct span span, const struct dim *size) {
    struct expr_pool *pool = builder->pool;
    const struct expr *spare = index_dim(pool, dim_offset(builder->context, size, -1));
    return index_quotient(pool, index_add(pool, span.count, spare), size);
}

struct span share_of(struct builder *builder, const struct expr *counter, const struct expr *part,
                     const struct dim *parts) {
    struct expr_pool *pool = builder->pool;
    if (counter->kind != EXPR_VARIABLE)
        return (struct span){counter, counter, index_constant(pool, 1)};
    const struct expr *next = index_add(pool, part, index_constant(pool, 1));
    const struct expr *begin = index_quotient(pool, index_scale(pool, part, counter->dim), parts);
    const struct expr *end = index_quotient(pool, index_scale(pool, next, counter->dim), parts);
    return (struct span){counter, begin, index_sub(pool, end, begin)};
}

struct span single_span(struct builder *builder) {
    return whole_span(builder, expr_variable(builder->pool, "once", fixed(builder, 1)));
}

const struct dim *span_capacity(const struct builder *builder, struct span span) {
    const struct dim *high = index_range(builder->context, span.count).high;
    return high ? high : span.variable->dim;
}

const struct expr *span_offset(struct builder *builder, struct span span) {
    return index_sub(builder->pool, span.variable, span.begin);
}

struct groups group_span(struct builder *builder, struct span span, int size) {
    struct expr_pool *pool = builder->pool;
    const struct dim *length = fixed(builder, size);
    const struct expr *group =
        expr_variable(pool, "group", blocks_of(builder, span_capacity(builder, span), length));
    const struct expr *count = index_quotient(pool, span.count, length);
    return (struct groups){.whole = {group, index_constant(pool, 0), count},
                           .rest = {span.variable, index_step(pool, span.begin, count, length),
                                    index_remainder(pool, span.count, length)},
                           .first = index_step(pool, span.begin, group, length),
                           .has_rest = !index_is_multiple(span.count, size)};
}

const struct expr *begin_phase(struct builder *builder, const struct dim *units,
                               const struct dim *cost) {
    struct context *context = builder->context;
    const struct dim *worth = dim_floor_div(context, fixed(builder, TASK_COST), cost);
    const struct dim *grain = clamped(builder, builder->serial ? units : worth, 1, units);

    struct phase *phase = NEW(context, struct phase, 1);
    phase->task_count = blocks_of(builder, units, grain);
    phase->task = expr_variable(builder->pool, "task", phase->task_count);
    PUSH(context, builder->kernel->phases, phase);
    builder->body = &phase->body;
    if (dim_equals(units, 1))
        return index_constant(builder->pool, 0);
    if (dim_equals(grain, 1))
        return phase->task;
    const struct expr *unit = expr_variable(builder->pool, "unit", units);
    enter_span(builder, block_span(builder, unit, phase->task, grain));
    return unit;
}

void begin_grid(struct builder *builder, const struct dim *const *counts, int rank,
                const struct dim *cost, const struct expr **indices) {
    const struct expr *unit =
        begin_phase(builder, dim_product(builder->context, counts, rank), cost);
    index_unflatten(builder->pool, unit, counts, rank, indices);
}

const struct expr *repeat_phase(struct builder *builder, const struct dim *rounds) {
    struct phase *phase = builder->kernel->phases.items[builder->kernel->phases.count - 1];
    phase->rounds = rounds;
    if (is_at_most(rounds, 1))
        return index_constant(builder->pool, 0);
    return phase->round = expr_variable(builder->pool, "round", rounds);
}

const struct expr *run_phase_twice(struct builder *builder, const struct dim *is_run) {
    const struct dim *earlier = clamped(builder, is_run, 0, fixed(builder, 1));
    const struct expr *round = repeat_phase(builder, dim_offset(builder->context, earlier, 1));
    return expr_binary(builder->pool, OP_LT, round, index_dim(builder->pool, earlier));
}

struct statement *add_statement(struct builder *builder, enum statement_kind kind) {
    struct statement *statement = NEW(builder->context, struct statement, 1);
    statement->kind = kind;
    PUSH(builder->context, *builder->body, statement);
    return statement;
}

void enter_span(struct builder *builder, struct span span) {
    if (span.variable->kind != EXPR_VARIABLE)
        return;
    struct statement *loop = add_statement(builder, STATEMENT_LOOP);
    loop->loop = span;
    builder->body = &loop->body;
}

void enter_loop(struct builder *builder, const struct expr *counter) {
    if (counter->kind == EXPR_VARIABLE)
        enter_span(builder, whole_span(builder, counter));
}

struct span enter_blocks(struct builder *builder, const char *name, struct span span,
                         const struct dim *size, const struct expr **index) {
    const struct expr *block =
        counter(builder, name, blocks_of(builder, span_capacity(builder, span), size));
    enter_span(builder, (struct span){block, index_constant(builder->pool, 0),
                                      count_blocks(builder, span, size)});
    if (index)
        *index = block;
    return inner_block(builder, span, block, size);
}

const struct expr *enter_later_parts(struct builder *builder, const struct dim *parts) {
    struct expr_pool *pool = builder->pool;
    const struct expr *part = expr_variable(pool, "part", parts);
    enter_span(builder, (struct span){part, index_constant(pool, 1),
                                      index_dim(pool, dim_offset(builder->context, parts, -1))});
    return part;
}

void enter_cyclic_share(struct builder *builder, struct span span, const struct expr *part,
                        const struct dim *parts) {
    struct expr_pool *pool = builder->pool;
    if (dim_equals(parts, 1)) {
        enter_span(builder, span);
        return;
    }
    const struct expr *skipped = index_remainder(pool, index_sub(pool, part, span.begin), parts);
    const struct expr *first = index_add(pool, span.begin, skipped);
    const struct expr *iteration = expr_variable(pool, "iteration", span_capacity(builder, span));
    span.count = index_sub(pool, span.count, skipped);
    enter_span(builder, (struct span){iteration, index_constant(pool, 0),
                                      count_blocks(builder, span, parts)});
    enter_let(builder, span.variable, index_step(pool, first, iteration, parts));
}

void enter_let(struct builder *builder, const struct expr *counter, const struct expr *value) {
    enter_span(builder, (struct span){counter, value, index_constant(builder->pool, 1)});
}

const struct expr *named_index(struct builder *builder, const char *name, const struct expr *index,
                               const struct dim *count) {
    if (index->kind == EXPR_VARIABLE || index_as_dim(index))
        return index;
    const struct expr *variable = counter(builder, name, count);
    enter_let(builder, variable, index);
    return variable;
}

statement_list *enter_if(struct builder *builder, const struct expr *condition) {
    if (condition->kind == EXPR_LITERAL) {
        statement_list *never = NEW(builder->context, statement_list, 1), *always = builder->body;
        builder->body = condition->value.integer ? always : never;
        return condition->value.integer ? never : always;
    }
    struct statement *branch = add_statement(builder, STATEMENT_IF);
    branch->condition = condition;
    builder->body = &branch->body;
    return &branch->otherwise;
}

static struct buffer *reserve(struct builder *builder, enum buffer_space space, const char *name,
                              enum dtype dtype, const struct dim *elements) {
    struct context *context = builder->context;
    const struct dim **used =
        space == SPACE_SHARED ? &builder->kernel->shared_bytes : &builder->kernel->local_bytes;
    struct buffer *buffer = NEW(context, struct buffer, 1);
    *buffer = (struct buffer){.space = space, .name = name, .offset = *used};
    const struct dim *bytes = dim_scale(context, elements, (dtype_table[dtype].bits + 7) / 8);
    buffer->bytes = dim_round_up(context, bytes, CACHE_LINE);
    *used = dim_add(context, *used, buffer->bytes);
    PUSH(context, builder->kernel->scratch, buffer);
    return buffer;
}

const struct buffer *add_scratch(struct builder *builder, enum buffer_space space, const char *name,
                                 enum dtype dtype, const struct dim *elements) {
    return reserve(builder, space, name, dtype, elements);
}

const struct buffer *add_packed(struct builder *builder, const char *name, enum dtype dtype,
                                const struct dim *elements) {
    return add_shareable(builder, name, dtype, elements, fixed(builder, 0), NULL);
}

const struct buffer *add_shareable(struct builder *builder, const char *name, enum dtype dtype,
                                   const struct dim *elements, const struct dim *is_shared,
                                   const struct dim *copies) {
    struct context *context = builder->context;
    const struct dim *none = fixed(builder, 0);
    struct buffer *shared = NULL;
    if (!is_at_most(is_shared, 0)) {
        shared = reserve(builder, SPACE_SHARED, name, dtype,
                         dim_select(context, is_shared, times(builder, elements, copies), none));
        shared->is_packed = true;
        if (dim_is_constant(is_shared))
            return shared;
    }
    struct buffer *own =
        reserve(builder, SPACE_LOCAL, name, dtype, dim_select(context, is_shared, none, elements));
    own->is_packed = true;
    own->shared = shared;
    own->is_shared = shared ? is_shared : NULL;
    return own;
}

const struct dim *padded_row(const struct builder *builder, const struct dim *columns) {
    int lanes = target_lanes(builder->target);
    const struct dim *row = dim_round_up(builder->context, columns, lanes);
    bool aliases = dim_is_constant(row) && row->constant % ALIASING_ROW == 0;
    return aliases ? dim_offset(builder->context, row, CACHE_LINE / 4) : row;
}

struct matrix add_tile(struct builder *builder, const char *name, enum dtype dtype,
                       const struct dim *rows, const struct dim *columns) {
    const struct dim *stride = padded_row(builder, columns);
    return (struct matrix){
        add_scratch(builder, SPACE_LOCAL, name, dtype, times(builder, rows, stride)),
        index_constant(builder->pool, 0), stride, fixed(builder, 1)};
}

const struct expr *matrix_index(struct builder *builder, struct matrix matrix,
                                const struct expr *row, const struct expr *column) {
    const struct expr *start = index_step(builder->pool, matrix.index, row, matrix.row_stride);
    return index_step(builder->pool, start, column, matrix.column_stride);
}

const struct expr *tile_index(struct builder *builder, struct matrix matrix, struct span rows,
                              struct span columns) {
    return matrix_index(builder, matrix, span_offset(builder, rows), span_offset(builder, columns));
}

const struct expr *load_matrix(struct builder *builder, enum dtype dtype, struct matrix matrix,
                               struct span rows, struct span columns) {
    return expr_load(builder->pool, dtype, matrix.buffer,
                     tile_index(builder, matrix, rows, columns), NULL);
}
