#include "codegen/schedule/partials.h"

#include "codegen/schedule/maps.h"

struct partials plan_partials(struct builder *builder, enum dtype dtype, const struct dim *parts,
                              const struct dim *matrices, const struct dim *rows,
                              const struct dim *columns) {
    const struct dim *stride = padded_row(builder, columns);
    const struct dim *elements = times(builder, times(builder, matrices, rows), stride);
    return (struct partials){add_scratch(builder, SPACE_SHARED, "partial", dtype, elements), dtype,
                             parts, rows, stride};
}

struct matrix partial_matrix(struct builder *builder, const struct partials *partials,
                             const struct expr *product, const struct expr *part,
                             const struct expr *row) {
    struct expr_pool *pool = builder->pool;
    const struct expr *matrix = index_step(pool, part, product, partials->parts);
    const struct expr *first = index_step(pool, row, matrix, partials->rows);
    return (struct matrix){partials->buffer, index_scale(pool, first, partials->row_stride),
                           partials->row_stride, fixed(builder, 1)};
}

struct matrix combine_partials(struct builder *builder, const struct partials *partials,
                               const struct expr *product, const struct expr *row, struct span rows,
                               struct span columns) {
    statement_list *outside = builder->body;
    struct matrix first =
        partial_matrix(builder, partials, product, index_constant(builder->pool, 0), row);
    struct matrix later = partial_matrix(builder, partials, product,
                                         enter_later_parts(builder, partials->parts), row);
    first.index = index_add(builder->pool, first.index, columns.begin);
    later.index = index_add(builder->pool, later.index, columns.begin);
    add_store(builder, rows, columns,
              (struct store){first.buffer, tile_index(builder, first, rows, columns),
                             load_matrix(builder, partials->dtype, later, rows, columns),
                             .combines = true, .combine = OP_ADD});
    builder->body = outside;
    return first;
}
