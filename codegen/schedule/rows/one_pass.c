// A kernel with no row reductions: one map over each block of the space.
#include "codegen/schedule/rows/rows.h"
#include "codegen/substitute.h"

enum {
    BLOCK_ELEMENTS = 16384,
    TRANSPOSED_SIDE = 64, // of a block that is transposed
    GROUP_ROWS = 8,
    LIGHT_TERM = 16, // expressions; a heavier one is not limited by memory
};

// The space as matrices, one for each position among the outer axes, and those in blocks.
struct walk {
    struct axes outer, rows, columns;
    bool transposes;              // memory runs along the rows too
    bool sums_rows, sums_columns; // whether they meet at an element of the totals
    const struct dim *height, *chunk;
};

// An axis other than `column` that stores or some operands run along, or NO_AXIS. Small square
// blocks then keep in cache what is reached across the columns.
static int crossing_axis(const struct probe *probe, int column) {
    struct builder *builder = probe->builder;
    const struct expr *const *at = probe->point.at;
    axis_set all = all_axes(probe->kernel->rank);
    int written = best_axis(probe, all, 0, 1);
    if (scattered_stores(builder, probe->stores, at[column]) >
        scattered_stores(builder, probe->stores, at[written]))
        return written;

    int gathered = scattered_operands(builder, probe->stores, at[column]);
    if (!gathered || has_role(probe->kernel, MEMBER_SUM))
        return NO_AXIS;
    int read = best_axis(probe, all & ~axis_bit(column), 1, 0);
    // Windows with a stride are scattered along every axis, and are best read as they are stored.
    bool is_as_good = read != NO_AXIS && scattered_operands(builder, probe->stores, at[read]) <=
                                             gathered - probe->has_windows;
    return is_as_good ? read : NO_AXIS;
}

static struct walk choose_axes(const struct probe *probe) {
    const struct kernel *kernel = probe->kernel;
    axis_set all = all_axes(kernel->rank), summed = all & ~probe->kept;
    int column = best_axis(probe, all, 2, 1);
    int crossing = summed || column == NO_AXIS ? NO_AXIS : crossing_axis(probe, column);
    struct walk walk = {.transposes = crossing != NO_AXIS,
                        .sums_rows = summed != 0,
                        .sums_columns = column != NO_AXIS && has_axis(summed, column)};

    // The axes that are walked as one are all summed or all kept.
    axis_set alike = walk.sums_columns ? summed : probe->kept;
    walk.columns =
        merged_axes(probe, column, walk.transposes ? alike & ~axis_bit(crossing) : alike);
    axis_set rest = all & ~set_of(&walk.columns);
    walk.rows = walk.transposes
                    ? merged_axes(probe, crossing, rest)
                    : axes_of(probe->builder, kernel->shape, summed ? rest & summed : rest);
    walk.outer = axes_of(probe->builder, kernel->shape, rest & ~set_of(&walk.rows));
    return walk;
}

static const struct dim *block_width(const struct builder *builder, const struct walk *walk) {
    return clamped(builder, walk->columns.extent, 1, walk->chunk);
}

static void choose_blocks(struct lowering *lowering, struct walk *walk) {
    int64_t elements = walk->transposes ? TRANSPOSED_SIDE * TRANSPOSED_SIDE : BLOCK_ELEMENTS;
    if (walk->sums_rows && !walk->sums_columns)
        elements = (int64_t)GROUP_ROWS * CHUNK_COLUMNS;
    int64_t chunk = walk->transposes ? TRANSPOSED_SIDE : walk->sums_rows ? CHUNK_COLUMNS : elements;
    struct row_block block =
        choose_row_block(lowering, walk->rows.extent, walk->columns.extent, chunk, elements, false);
    walk->chunk = block.chunk;
    walk->height = block.height;
}

struct block {
    struct span rows, columns;
    struct point point;
    total_list totals;
    const struct expr *part; // which copy of the totals it adds to
};

// Blocks that add to the same elements are the steps of one owner. A task is a part of those.
static struct block enter_block(struct lowering *lowering, const struct walk *walk) {
    struct builder *builder = lowering->builder;
    struct context *context = builder->context;
    struct expr_pool *pool = builder->pool;
    const struct dim *one = fixed(builder, 1);
    const struct dim *row_blocks = blocks_of(builder, walk->rows.extent, walk->height);
    const struct dim *chunks = blocks_of(builder, walk->columns.extent, walk->chunk);
    const struct dim *step_counts[] = {walk->sums_rows ? row_blocks : one,
                                       walk->sums_columns ? chunks : one};
    const struct dim *counts[4] = {walk->outer.extent, walk->sums_rows ? one : row_blocks,
                                   walk->sums_columns ? one : chunks};
    const struct dim *steps = dim_product(context, step_counts, 2);
    const struct dim *parts = counts[3] =
        count_row_parts(lowering, dim_product(context, counts, 3), steps);
    struct block block = {.totals = begin_row_totals(lowering, parts)};

    const struct dim *elements = times(builder, block_width(builder, walk), walk->height);
    const struct dim *cost = times(builder, elements, blocks_of(builder, steps, parts));
    const struct expr *task[4], *step[2];
    begin_grid(builder, counts, 4, dim_scale(context, cost, ELEMENT_COST), task);
    block.part = task[3];
    index_unflatten(pool, enter_part(builder, block.part, parts, steps), step_counts, 2, step);
    block.rows = block_span(builder, expr_variable(pool, "row", walk->rows.extent),
                            walk->sums_rows ? step[0] : task[1], walk->height);
    block.columns = block_span(builder, expr_variable(pool, "column", walk->columns.extent),
                               walk->sums_columns ? step[1] : task[2], walk->chunk);
    spread_axes(builder, &walk->outer, task[0], &block.point);
    spread_axes(builder, &walk->rows, block.rows.variable, &block.point);
    spread_axes(builder, &walk->columns, block.columns.variable, &block.point);
    return block;
}

static bool is_light_column_total(struct context *context, store_list stores, struct span rows) {
    const struct store *store = stores.items;
    return stores.count == 1 && store->combines && !store->guard &&
           !expr_uses(context, store->index, rows.variable) &&
           exprs_below(context, &store->value, 1).count <= LIGHT_TERM;
}

// Column totals take several rows at a step. That reads several streams at once, which memory
// serves faster than one, and visits the totals less often.
static void add_grouped_rows(struct lowering *lowering, const struct block *block,
                             struct store store) {
    struct builder *builder = lowering->builder;
    struct expr_pool *pool = builder->pool;
    struct groups rows = group_span(builder, block->rows, GROUP_ROWS);
    struct store grouped = store;
    for (int i = 0; i < GROUP_ROWS; i++) {
        const struct expr *row = index_add(pool, rows.first, index_constant(pool, i));
        const struct expr *term = expr_substitute(pool, store.value, block->rows.variable, row);
        grouped.value = i ? expr_binary(pool, store.combine, grouped.value, term) : term;
    }
    add_store(builder, rows.whole, block->columns, grouped);
    if (rows.has_rest)
        add_store(builder, rows.rest, block->columns, store);
}

void schedule_one_pass(struct lowering *lowering, const struct probe *probe) {
    struct builder *builder = lowering->builder;
    struct walk walk = choose_axes(probe);
    choose_blocks(lowering, &walk);
    struct block block = enter_block(lowering, &walk);
    store_list stores = element_stores(lowering, block.totals, block.part, &block.point);
    bool downwards = walk.sums_rows && !walk.sums_columns;
    if (walk.transposes)
        add_transposing_map(builder, block.rows, block.columns, stores);
    else if (downwards && !is_at_most(walk.height, GROUP_ROWS - 1) &&
             is_light_column_total(builder->context, stores, block.rows))
        add_grouped_rows(lowering, &block, stores.items[0]);
    else
        prefetch_ahead(lowering, add_row_map(lowering, block.rows, block.columns, stores),
                       downwards);
    for (int i = 0; i < block.totals.count; i++)
        finish_total(lowering, &block.totals.items[i]);
}
